//! History as a destination of run events, with heartbeats and retention.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_alerts::{News, Owed, condition};
use gobblin_core::model::{Event, JobId, JobSettings, RunRecord, State, Subscriber};
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::text;
use gobblin_journal::delivery::{Destination, Origin, Route, SinkError};

use crate::db::Db;
use crate::db::address::Place;
use crate::db::error::{Error, ErrorKind};
use crate::db::store::Store;
use crate::ingest::batch::{self, Batch};
use crate::ingest::fold::RunUpdate;
use crate::ingest::logs::{self, Logs};
use crate::ingest::reduce::reduced;

/// How long retention may go on after a run, before the rest is left for the next.
const RETENTION_BUDGET: Duration = Duration::from_secs(1);

/// How long a worker looks for its run in a database that the owner knows by another address.
const SEARCH_FOR_RUN: Duration = Duration::from_secs(2);

/// How long a process keeps a connection that it does not use.
const IDLE_LIMIT: Duration = Duration::from_secs(2);
/// The same for a worker at a server, which may have far fewer connections than a run has workers.
const WORKER_IDLE_LIMIT: Duration = Duration::from_millis(100);
/// A worker that is never idle gives up its connection this often, so that others get their turn.
const WORKER_TURN: Duration = Duration::from_secs(3);

struct HistoryDestination {
    store: Store,
    /// This process's open runs.
    live: HashMap<Arc<str>, LiveRun>,
    /// Open runs of jobs that keep no history, and workers whose run is elsewhere.
    excluded: HashSet<Arc<str>>,
    /// The open runs that have logged.
    logged: HashSet<Arc<str>>,
    /// The jobs whose rules have been checked against their earlier runs.
    checked_jobs: HashSet<JobId>,
    /// This process's channels, which stand in for those of a run from release 0.1.
    channels: Vec<Subscriber>,
    /// What the last write has left channels owed.
    owed: Vec<Owed>,
    /// Whether dispatchers have been told of a failure, and of nothing since.
    has_announced_failure: bool,
    heartbeat: Duration,
    /// Whether this process has worked for another's run.
    is_worker: bool,
    /// Whether the last failure will not pass within a shutdown.
    has_lasting_failure: bool,
    diagnostics: Arc<Diagnostics>,
}

struct LiveRun {
    /// The run as it was last stored.
    record: Arc<RunRecord>,
    written: Instant,
    /// Whether the database has lost it once.
    was_restored: bool,
}

/// The route through a writer, whose connection the caller may have [shared](Store::share).
pub fn route_through(store: Store, settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Arc<Route> {
    let name = store.route_name();
    store.note_as_pipelines();
    let destination = HistoryDestination {
        store,
        live: HashMap::new(),
        excluded: HashSet::new(),
        logged: HashSet::new(),
        checked_jobs: HashSet::new(),
        channels: settings.subscribers(),
        owed: Vec::new(),
        has_announced_failure: false,
        heartbeat: settings.any_job.settings.heartbeat,
        is_worker: false,
        has_lasting_failure: false,
        diagnostics: diagnostics.clone(),
    };
    Route::new(name, destination, |_| 0)
}

impl HistoryDestination {
    fn with_channels<'a>(&self, event: &'a Event) -> Cow<'a, Event> {
        let Event::End(run, tasks) = event else { return Cow::Borrowed(event) };
        if run.settings.channels.is_some() || self.channels.is_empty() {
            return Cow::Borrowed(event);
        }
        let settings =
            Arc::new(JobSettings { channels: Some(self.channels.clone()), ..JobSettings::clone(&run.settings) });
        Cow::Owned(Event::End(Arc::new(RunRecord { settings, ..RunRecord::clone(run) }), tasks.clone()))
    }

    /// Tells this process's dispatchers which endings and alarms are stored, and what their channels are owed.
    fn announce(&mut self, events: &[Event]) {
        let awaited = events
            .iter()
            .filter_map(|event| event.record().filter(|run| matches!(event, Event::End(..)) || run.alarm.is_some()));
        let keys: Vec<_> = awaited.map(|run| News::key(run)).collect();
        if std::mem::take(&mut self.has_announced_failure) || !keys.is_empty() || !self.owed.is_empty() {
            self.store.announce(&News::Stored { keys, owed: std::mem::take(&mut self.owed) });
        }
    }

    fn write_events(&mut self, events: &[Event]) -> Result<(), Error> {
        let events: Vec<_> = events.iter().map(|event| self.with_channels(event)).collect();
        let mut batch = Batch::new();
        let mut logs = Logs::new();
        for event in events.iter().map(|event| &**event).filter(|event| !self.excluded.contains(event.run_id())) {
            match event {
                Event::Log(lines) => logs.entry(&lines.run).or_default().push(lines),
                _ => batch.entry(event.run_id()).or_default().events.push(event),
            }
        }
        self.write(batch, logs)
    }

    fn write(&mut self, mut batch: Batch<'_>, mut logs: Logs<'_>) -> Result<(), Error> {
        for (id, update) in &mut batch {
            if let Some(live) = self.live.get(*id) {
                update.known = Some(live.record.clone());
                update.was_restored = live.was_restored;
            }
        }
        let began = Instant::now();
        while !batch.is_empty() || !logs.is_empty() {
            // They go in one call, so that an alert of this process never finds an ending without its log.
            let apply = |db: &mut Db| {
                let exceptions = if batch.is_empty() { Default::default() } else { batch::apply(db, &batch)? };
                if !logs.is_empty() {
                    logs::store(db, &logs)?;
                }
                Ok(exceptions)
            };
            let mut exceptions: batch::Exceptions = self.store.call(apply).map_err(|error| error.cause)?;
            self.owed.append(&mut exceptions.owed);
            for id in batch.keys() {
                if let Some(live) = self.live.get_mut(*id) {
                    live.written = Instant::now();
                }
            }
            for warning in &exceptions.warnings {
                self.diagnostics.warn_once(warning, warning);
            }
            for id in &exceptions.restored {
                self.report_restored(id);
            }
            for id in &exceptions.unknown {
                self.report_unknown(id, batch.get(id.as_str()).map_or(0, |update| update.events.len()));
            }
            let not_shared: HashSet<&str> = exceptions.not_shared.iter().map(String::as_str).collect();
            batch.retain(|id, _| not_shared.contains(id));
            logs.retain(|id, _| not_shared.contains(id));
            if began.elapsed() >= SEARCH_FOR_RUN {
                break;
            }
            if !batch.is_empty() {
                std::thread::sleep(SEARCH_FOR_RUN / 8);
            }
        }
        for worker in batch.keys() {
            self.exclude_worker(worker);
        }
        Ok(())
    }

    /// Stores an event that was refused once more, with as little text as can be.
    fn write_reduced(&mut self, event: &Event, refusal: Error) -> Result<(), Error> {
        self.write_events(&[reduced(event)])?;
        let message = format_args!(
            "the history at {} refused an update of {}, so it is stored with a short cause and no properties: {}",
            self.store.address(),
            event.run_id(),
            text::with_causes(&refusal)
        );
        self.diagnostics.warn_once("reduced for history", message);
        Ok(())
    }

    fn report_restored(&mut self, id: &str) {
        let Some(live) = self.live.get_mut(id) else { return };
        live.was_restored = true;
        let tasks = live.record.progress.tasks;
        self.diagnostics.lose(Loss::TaskDetails, tasks.succeeded + tasks.failed + tasks.cancelled);
        self.diagnostics.warn(format_args!(
            "the history at {} was deleted or replaced; {id} is stored again with its totals, but not its earlier tasks",
            self.store.address()
        ));
    }

    fn report_unknown(&self, id: &str, updates: usize) {
        self.diagnostics.lose(Loss::Rejected, updates as u64);
        let message =
            format_args!("some tasks or figures of {id} are not stored: it is not in {}", self.store.address());
        self.diagnostics.warn_once("unknown to history", message);
    }

    fn exclude_worker(&mut self, worker: &str) {
        self.diagnostics.lose(Loss::Rejected, 1);
        self.diagnostics.warn(format_args!(
            "the tasks of {worker} are in no history: its run is not in {}, so that database is not shared; \
             give the job and its workers the same job.history.store.url",
            self.store.address()
        ));
        self.excluded.insert(worker.into());
        self.live.remove(worker);
    }

    fn is_sqlite(&self) -> bool {
        matches!(self.store.address().0, Place::Sqlite(..))
    }

    /// Tells the delivery worker whether to try the same `events` events again.
    fn classify(&mut self, cause: Error, events: usize) -> SinkError {
        // A full or read-only disk does not mend in the seconds of a shutdown, as a server may.
        self.has_lasting_failure = self.is_sqlite() && !cause.is_busy();
        let is_permanent = match cause.kind() {
            // A limit that even one reduced event meets is the database's own, and someone can mend that.
            ErrorKind::Limit => events > 1,
            _ => cause.is_refusal(),
        };
        if is_permanent { SinkError::permanent(cause) } else { SinkError::retry(cause) }
    }

    /// Keeps `live` up to date with stored events, and returns the runs of this process's own that they end.
    fn track<'a>(&mut self, events: &'a [Event], origin: Origin) -> Vec<&'a Arc<RunRecord>> {
        let mut ended = Vec::new();
        for event in events {
            match event {
                Event::Run(run) | Event::End(run, _) if run.own_state() != State::Running => {
                    self.excluded.remove(&run.id);
                    if self.live.remove(&run.id).is_some() && run.worker.is_none() {
                        ended.push(run);
                    }
                }
                Event::Run(run) if origin == Origin::Live && !self.excluded.contains(&run.id) => {
                    self.is_worker |= run.worker.is_some();
                    let was_restored = self.live.get(&run.id).is_some_and(|live| live.was_restored);
                    self.live
                        .insert(run.id.clone(), LiveRun { record: run.clone(), written: Instant::now(), was_restored });
                }
                Event::Progress(id, progress) => {
                    if let Some(live) = self.live.get_mut(id) {
                        Arc::make_mut(&mut live.record).progress = (**progress).clone();
                    }
                }
                _ => {}
            }
        }
        ended
    }

    /// A mistyped name in an `alert.when` rule counts as 0, so the rule would stay silent for ever.
    fn warn_of_unknown_names(&mut self, run: &Arc<RunRecord>) {
        let Some(rules) = run.settings.alerts.as_ref().filter(|_| run.state == State::Committed) else { return };
        if condition::unknown_names(rules, &[run]).is_empty() || !self.checked_jobs.insert(run.job.clone()) {
            return;
        }
        // A failure here shows with the next write.
        for warning in self.store.unknown_names(&run.job, rules).unwrap_or_default() {
            self.diagnostics.warn(warning);
        }
    }

    fn apply_retention(&mut self, run: &RunRecord) {
        let Some(older_than) = run.settings.retention else { return };
        if let Err(error) = self.store.apply_retention(&run.job, older_than, RETENTION_BUDGET) {
            self.diagnostics
                .warn_once("retention", format_args!("old runs are not removed: {}", text::with_causes(&error)));
        }
    }

    /// Applies `job.log.keep` to the jobs of which `events` end a run that may have a log.
    fn remove_old_logs(&mut self, events: &[Event]) {
        let mut jobs = BTreeMap::new();
        for event in events {
            match event {
                Event::Log(batch) => drop(self.logged.insert(batch.run.clone())),
                Event::End(run, _) => {
                    let may_have_log = self.logged.remove(&run.id) || run.has_workers() || run.lost;
                    if may_have_log && run.worker.is_none() && run.settings.history {
                        let (keep, endings) = jobs.entry(&run.job).or_insert((0, 0));
                        *keep = run.settings.log_limits.keep;
                        *endings += 1;
                    }
                }
                _ => {}
            }
        }
        for (job, (keep, endings)) in jobs {
            if let Err(error) = self.store.keep_latest_logs(job, keep, endings) {
                let warning = format_args!("old logs are not removed: {}", text::with_causes(&error));
                self.diagnostics.warn_once("old logs", warning);
            }
        }
    }

    fn report_notices(&mut self) {
        for notice in self.store.take_notices() {
            self.diagnostics.warn(notice);
        }
    }
}

impl Destination for HistoryDestination {
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError> {
        for run in events.iter().filter_map(Event::record) {
            if !run.settings.history {
                self.excluded.insert(run.id.clone());
            }
        }
        // A batch that is refused comes again in halves, until the event at fault stands alone.
        let outcome = match (self.write_events(events), events) {
            (Err(refusal), [event]) if refusal.is_refusal() => self.write_reduced(event, refusal),
            (outcome, _) => outcome,
        };
        self.report_notices();
        if let Err(cause) = outcome {
            self.has_announced_failure = true;
            self.store.announce(&News::Failed(format!(
                "cannot use the history at {}: {}",
                self.store.address(),
                text::with_causes(&cause)
            )));
            let error = self.classify(cause, events.len());
            if let [Event::End(run, _)] = events
                && error.is_permanent()
            {
                // A run whose ending is set aside must not be kept alive by heartbeats.
                self.live.remove(&run.id);
            }
            return Err(error);
        }
        self.announce(events);
        if origin == Origin::Early {
            // These endings come again in their proper places.
            return Ok(());
        }
        self.remove_old_logs(events);
        let ended = self.track(events, origin);
        let last_of_each_job: BTreeMap<_, _> = ended.into_iter().map(|run| (&run.job, run)).collect();
        for run in last_of_each_job.into_values() {
            self.warn_of_unknown_names(run);
            self.apply_retention(run);
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), SinkError> {
        // When one run is due, those that soon will be go with it, so that many runs share few heartbeats.
        if self.live.values().any(|live| live.written.elapsed() >= self.heartbeat) {
            let due = self.live.iter().filter(|(_, live)| live.written.elapsed() >= self.heartbeat / 2);
            let ids: Vec<Arc<str>> = due.map(|(id, _)| id.clone()).collect();
            let outcome = self.write(ids.iter().map(|id| (&**id, RunUpdate::default())).collect(), Logs::new());
            self.report_notices();
            outcome.map_err(|cause| self.classify(cause, 0))?;
        }
        if self.is_worker && !self.is_sqlite() {
            self.store.release(WORKER_IDLE_LIMIT, WORKER_TURN);
        } else {
            self.store.release(IDLE_LIMIT, Duration::MAX);
        }
        Ok(())
    }

    fn close(&mut self) {
        self.store.close();
    }

    fn batch_limit(&self) -> usize {
        10_000
    }

    fn max_retry_delay(&self) -> Duration {
        // `check` waits two beats for a run that an outage has silenced.
        self.heartbeat
    }

    fn is_worth_waiting_for(&self) -> bool {
        !self.has_lasting_failure
    }

    fn takes_endings_first(&self) -> bool {
        true
    }
}
