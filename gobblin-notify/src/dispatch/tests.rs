//! Dispatchers in one process, with a clock that moves by hand, a scripted channel and a history in memory.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_alerts::{
    AlertStore, Change, Delivery, History, JobAlerts, Listing, MailReceipt, News, Storage, StoreResult, TimedRun,
};
use gobblin_core::model::{
    AlertRules, ChannelKind, Event, Explanation, JobId, JobSettings, RunRecord, State, Subscriber,
};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_journal::delivery::{Destination, Origin};
use gobblin_journal::files::replace_private_file;

use super::clock::Clock;
use super::destination::{ChannelDestination, Role};
use super::dispatcher::Dispatcher;
use super::local::{LocalStore, WriteFile};
use super::review::Review;
use super::setup::Setup;
use crate::channels::channel::{Channel, ChannelError};
use crate::message::Message;

const FAILED: &str = "orders failed";
const RECOVERED: &str = "orders has succeeded again";
const NONE: [&str; 0] = [];

type Answer = Box<dyn Fn(&Message) -> Result<Option<MailReceipt>, ChannelError> + Send>;

/// All that lies outside a process.
struct World {
    now_ms: AtomicI64,
    work_dir: tempfile::TempDir,
    kind: ChannelKind,
    answer: Mutex<Answer>,
    taken: Mutex<Vec<String>>,
    tries: AtomicI64,
    /// `None` while history is down.
    stored: Mutex<Option<BTreeMap<JobId, JobAlerts>>>,
    listeners: Mutex<Vec<Sender<News>>>,
    diagnostics: Arc<Diagnostics>,
}

#[derive(Clone)]
struct Site(Arc<World>);

impl Clock for Site {
    fn now_ms(&self) -> i64 {
        self.0.now_ms.load(Relaxed)
    }

    fn sleep(&self, length: Duration) {
        self.0.now_ms.fetch_add(length.as_millis() as i64, Relaxed);
    }
}

impl Channel for Site {
    fn name(&self) -> &str {
        "team"
    }

    fn label(&self) -> String {
        "the channel `team`".into()
    }

    fn kind(&self) -> ChannelKind {
        self.0.kind
    }

    fn subscriber(&self, _: &JobSettings) -> Option<Subscriber> {
        Some(Subscriber {
            name: "team".into(),
            kind: self.0.kind,
            alerts: true,
            recoveries: true,
            notifications: false,
            mail: None,
        })
    }

    fn send(&mut self, message: &Message) -> Result<Option<MailReceipt>, ChannelError> {
        self.0.tries.fetch_add(1, Relaxed);
        let receipt = self.0.answer.lock().unwrap()(message)?;
        self.0
            .taken
            .lock()
            .unwrap()
            .push([message.title()].into_iter().chain(message.gathered()).collect::<Vec<_>>().join("|"));
        Ok(receipt)
    }
}

impl AlertStore for Site {
    fn change(&mut self, jobs: &[JobId], change: &Change) -> StoreResult<Vec<JobAlerts>> {
        let mut stored = self.0.stored.lock().unwrap();
        let stored = stored.as_mut().ok_or("it is down")?;
        let change_one = |name: &JobId| {
            let job = stored.entry(name.clone()).or_insert_with(|| JobAlerts::new(name.clone(), Storage::History, 0));
            job.now_ms = self.now_ms();
            change(job);
            job.clone()
        };
        Ok(jobs.iter().map(change_one).collect())
    }

    fn deliveries(&mut self, _: &str) -> StoreResult<(Vec<Delivery>, i64)> {
        let stored = self.0.stored.lock().unwrap();
        Ok((
            stored.as_ref().ok_or("it is down")?.values().flat_map(|job| job.deliveries.clone()).collect(),
            self.now_ms(),
        ))
    }
}

impl History for Site {
    fn subscribe(&mut self) -> Receiver<News> {
        let (sender, news) = mpsc::channel();
        self.0.listeners.lock().unwrap().push(sender);
        news
    }

    fn has_stored(&mut self, run: &RunRecord) -> StoreResult<bool> {
        let stored = self.0.stored.lock().unwrap();
        let job = stored.as_ref().ok_or("it is down")?.get(&run.job);
        Ok(job.and_then(JobAlerts::last_run).is_some_and(|last| last.id == run.id))
    }

    fn listing(&mut self, _: &str, _: usize) -> StoreResult<Option<Listing>> {
        Ok(None)
    }

    fn explanation(&mut self, _: &str) -> StoreResult<Explanation> {
        Ok(Explanation::default())
    }

    fn close(&mut self) {}
}

impl Site {
    fn new(kind: ChannelKind) -> Self {
        Self(Arc::new(World {
            now_ms: AtomicI64::new(1_767_571_200_000),
            work_dir: tempfile::tempdir().unwrap(),
            kind,
            answer: Mutex::new(Box::new(|_| Ok(None))),
            taken: Mutex::default(),
            tries: AtomicI64::new(0),
            stored: Mutex::new(Some(BTreeMap::new())),
            listeners: Mutex::default(),
            diagnostics: Arc::new(Diagnostics::capturing(Default::default())),
        }))
    }

    fn dispatcher(&self) -> Dispatcher {
        self.dispatcher_with(Box::new(replace_private_file))
    }

    fn dispatcher_with(&self, write: WriteFile) -> Dispatcher {
        let diagnostics = self.0.diagnostics.clone();
        let local = LocalStore::with(self.0.work_dir.path(), Arc::new(self.clone()), write, &diagnostics);
        // No test waits this out: history answers, or says that it has failed.
        let history_timeout = Duration::from_secs(600);
        let setup = Setup { local, diagnostics, serve_url: None, history_timeout, patience: Duration::from_secs(3) };
        Dispatcher::new(&setup, Box::new(self.clone()), Some(Box::new(self.clone()))).unwrap()
    }

    fn pipeline(&self) -> ChannelDestination {
        ChannelDestination::new(self.dispatcher(), Role::Pipeline)
    }

    fn check(&self) -> Review {
        self.dispatcher().review(false, false)
    }

    fn answer(&self, answer: impl Fn(&Message) -> Result<Option<MailReceipt>, ChannelError> + Send + 'static) {
        *self.0.answer.lock().unwrap() = Box::new(answer);
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.taken.lock().unwrap())
    }

    fn ending(&self, job: &str, state: State, settings: JobSettings) -> Arc<RunRecord> {
        self.sleep(Duration::from_millis(10));
        let settings = JobSettings { channels: Some(Vec::from_iter(self.subscriber(&settings))), ..settings };
        Arc::new(RunRecord { state, ..RunRecord::start(job, self.now_ms(), Arc::new(settings)) })
    }

    /// Does what history's own destination does.
    fn store(&self, run: &Arc<RunRecord>) {
        let timed = TimedRun::by_own_clock(run.clone());
        let observe: Change = Arc::new(move |job| job.observe(&timed, &timed.record.settings.subscribers()));
        let news = match self.clone().change(std::slice::from_ref(&run.job), &observe) {
            Ok(jobs) => News::Stored { keys: vec![News::key(run)], owed: jobs[0].owed() },
            Err(error) => News::Failed(error.to_string()),
        };
        self.0.listeners.lock().unwrap().retain(|listener| listener.send(news.clone()).is_ok());
    }

    fn end_with(
        &self,
        pipeline: &mut ChannelDestination,
        job: &str,
        state: State,
        settings: JobSettings,
    ) -> Arc<RunRecord> {
        let run = self.ending(job, state, settings);
        if run.settings.history {
            self.store(&run);
        }
        pipeline.deliver(&[Event::End(run.clone(), Arc::new([]))], Origin::Live).unwrap();
        run
    }

    fn end(&self, pipeline: &mut ChannelDestination, job: &str, state: State) -> Arc<RunRecord> {
        self.end_with(pipeline, job, state, with_history())
    }

    /// A process with one run.
    fn run(&self, job: &str, state: State) -> Arc<RunRecord> {
        let mut pipeline = self.pipeline();
        let run = self.end(&mut pipeline, job, state);
        pipeline.close();
        run
    }

    fn tick_after(&self, pipeline: &mut ChannelDestination, seconds: u64) {
        self.sleep(Duration::from_secs(seconds));
        pipeline.tick().unwrap();
    }
}

fn with_history() -> JobSettings {
    JobSettings { history: true, ..JobSettings::default() }
}

#[test]
fn an_outage_loses_nothing_and_keeps_the_order_with_history_and_without() {
    for history in [true, false] {
        let site = Site::new(ChannelKind::Chat);
        site.answer(|_| Err(ChannelError::Outage("refused".into())));
        let mut pipeline = site.pipeline();
        for state in [State::Failed, State::Committed, State::Failed] {
            site.end_with(&mut pipeline, "orders", state, JobSettings { history, ..JobSettings::default() });
        }
        pipeline.close();
        assert!(site.0.diagnostics.captured().iter().any(|line| line.contains("did not take 3 messages")));
        assert_eq!(site.check().failure.as_deref(), Some("refused"));
        site.answer(|_| Ok(None));
        assert_eq!(site.check().sent, [FAILED, RECOVERED, FAILED]);
        assert_eq!(site.check().sent, NONE);
    }
}

#[test]
fn a_running_process_tries_again_with_pauses_that_grow() {
    let site = Site::new(ChannelKind::Chat);
    site.answer(|_| Err(ChannelError::Outage("refused".into())));
    let mut pipeline = site.pipeline();
    site.end(&mut pipeline, "orders", State::Failed);
    (0..600).for_each(|_| site.tick_after(&mut pipeline, 1));
    assert!((5..20).contains(&site.0.tries.load(Relaxed)));
    site.answer(|_| Ok(None));
    site.tick_after(&mut pipeline, 120);
    assert_eq!(site.take(), [FAILED]);
}

#[test]
fn a_message_that_always_fails_holds_up_no_other_job_and_is_set_aside_in_the_end() {
    let site = Site::new(ChannelKind::Webhook);
    site.answer(|message| {
        if message.title().starts_with("bad") { Err(ChannelError::Failed("HTTP 500".into())) } else { Ok(None) }
    });
    (0..20).for_each(|number| drop(site.run(&format!("bad{number}"), State::Failed)));
    site.store(&site.ending("orders", State::Failed, with_history()));
    assert_eq!(site.check().sent, [FAILED]);
    site.sleep(Duration::from_secs(6 * 86_400));
    (0..4).for_each(|_| drop(site.check()));
    assert_eq!(site.check().failure, None);
    site.answer(|_| Ok(None));
    assert_eq!(site.dispatcher().review(true, false).sent.len(), 20);
}

#[test]
fn a_short_rate_limit_is_waited_out_and_a_long_one_is_heeded() {
    for (seconds, is_sent_at_once) in [(2, true), (600, false)] {
        let site = Site::new(ChannelKind::Chat);
        let (clock, free_ms) = (site.clone(), site.now_ms() + seconds * 1000);
        let wait = Duration::from_secs(seconds as u64);
        site.answer(move |_| {
            if clock.now_ms() < free_ms { Err(ChannelError::Throttled("HTTP 429".into(), wait)) } else { Ok(None) }
        });
        let mut pipeline = site.pipeline();
        site.end(&mut pipeline, "orders", State::Failed);
        assert_eq!(site.take().len(), usize::from(is_sent_at_once));
        (0..601).for_each(|_| site.tick_after(&mut pipeline, 1));
        assert_eq!((site.take().len(), site.0.tries.load(Relaxed)), (usize::from(!is_sent_at_once), 2));
        // The answer holds the site, and with it the folder.
        site.answer(|_| Ok(None));
    }
}

#[test]
fn a_failure_goes_at_once_while_history_is_down_and_not_again_when_it_is_back() {
    let site = Site::new(ChannelKind::Chat);
    let stored = site.0.stored.lock().unwrap().take();
    let mut pipeline = site.pipeline();
    let runs = [("a", State::Committed), ("b", State::Committed), ("orders", State::Failed)]
        .map(|(job, state)| site.end(&mut pipeline, job, state));
    assert_eq!(site.take(), [FAILED]);
    pipeline.close();

    *site.0.stored.lock().unwrap() = stored;
    runs.iter().for_each(|run| site.store(run));
    assert_eq!(site.check().sent, NONE);
    site.run("orders", State::Committed);
    assert_eq!(site.take(), [RECOVERED]);
    assert!(site.dispatcher().stores.local.jobs().is_empty());
}

#[test]
fn a_message_is_not_repeated_if_history_fails_just_as_it_has_gone() {
    let site = Site::new(ChannelKind::Chat);
    let (world, kept) = (site.clone(), Arc::new(Mutex::new(None)));
    let keeper = kept.clone();
    site.answer(move |_| {
        *keeper.lock().unwrap() = world.0.stored.lock().unwrap().take();
        Ok(None)
    });
    let mut pipeline = site.pipeline();
    site.end(&mut pipeline, "orders", State::Failed);
    site.answer(|_| Ok(None));
    *site.0.stored.lock().unwrap() = kept.lock().unwrap().take();
    site.tick_after(&mut pipeline, 300);
    site.check();
    assert_eq!(site.take(), [FAILED]);
}

#[test]
fn what_holds_at_the_end_of_a_quiet_time_is_sent_by_the_running_process() {
    let site = Site::new(ChannelKind::Chat);
    let alerts = Some(AlertRules { repeat_interval: Some(Duration::from_secs(3600)), ..AlertRules::default() });
    let mut pipeline = site.pipeline();
    for state in [State::Failed, State::Committed].repeat(9).into_iter().chain([State::Failed]) {
        site.end_with(&mut pipeline, "orders", state, JobSettings { alerts: alerts.clone(), ..with_history() });
    }
    site.tick_after(&mut pipeline, 3590);
    assert_eq!(site.take(), [FAILED, RECOVERED]);
    site.tick_after(&mut pipeline, 11);
    assert_eq!(site.take(), [FAILED]);
}

#[test]
fn people_get_the_rest_of_a_burst_as_one_message_and_machines_get_each() {
    for (kind, at_first) in [(ChannelKind::Chat, 10), (ChannelKind::Mail, 10), (ChannelKind::Pager, 30)] {
        let site = Site::new(kind);
        let mut daemon = site.pipeline();
        (0..29).for_each(|number| drop(site.run(&format!("j{number:02}"), State::Failed)));
        site.end(&mut daemon, "j29", State::Failed);
        assert_eq!(site.take().len(), at_first);
        site.tick_after(&mut daemon, 61);
        let rest = site.take();
        let titles: Vec<_> = (at_first..30).map(|number| format!("|j{number} failed")).collect();
        assert_eq!(rest.len(), usize::from(at_first < 30));
        assert!(rest.concat().ends_with(&titles.concat()), "{rest:?}");
        assert_eq!(site.check().sent, NONE);
    }
}

#[test]
fn a_claim_holds_others_off_until_it_has_run_out() {
    let site = Site::new(ChannelKind::Pager);
    site.store(&site.ending("orders", State::Failed, with_history()));
    let row = site.clone().deliveries("team").unwrap().0.remove(0);
    let on_another_host: Change = Arc::new(move |job| job.claim(&row, 7, None));
    site.clone().change(&["orders".into()], &on_another_host).unwrap();
    site.run("orders", State::Committed);
    assert_eq!(site.take(), NONE);
    site.sleep(Duration::from_secs(61));
    assert_eq!(site.check().sent, [FAILED, RECOVERED]);
    // The first holder's request may still have been on its way.
    site.sleep(Duration::from_secs(61));
    assert_eq!(site.check().sent, [RECOVERED]);
    assert_eq!(site.check().sent, NONE);
}

#[test]
fn a_process_whose_disk_was_full_overwrites_nothing_that_another_has_saved() {
    let site = Site::new(ChannelKind::Pager);
    let stored = site.0.stored.lock().unwrap().take();
    let is_full = Arc::new(AtomicBool::new(true));
    let disk = is_full.clone();
    let write = move |path: &Path, json: &[u8]| {
        if disk.load(Relaxed) { Err(io::ErrorKind::StorageFull.into()) } else { replace_private_file(path, json) }
    };
    let mut daemon = ChannelDestination::new(site.dispatcher_with(Box::new(write)), Role::Pipeline);
    site.end(&mut daemon, "orders", State::Failed);
    site.run("orders", State::Cancelled);
    is_full.store(false, Relaxed);
    site.end(&mut daemon, "orders", State::Failed);
    assert_eq!(site.take(), [FAILED, "orders was cancelled", "orders failed: 2 failures in a row"]);

    *site.0.stored.lock().unwrap() = stored;
    site.run("orders", State::Committed);
    assert_eq!(site.take(), [RECOVERED; 2]);
}
