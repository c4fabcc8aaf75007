//! History as a destination of run events, with heartbeats and retention.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_alerts::{News, Owed, condition};
use gobblin_core::model::{Event, JobId, JobSettings, RunRecord, State, Subscriber};
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::text;
use gobblin_journal::delivery::{Destination, Origin, Route, SinkError};

use crate::connection::Connection;
use crate::model::backend::{Backend, LiveRun};
use crate::model::error::{Error, ErrorKind};
use crate::model::reduce::reduced;

/// How long a worker looks for its run in a database that the owner knows by another address.
const SEARCH_FOR_RUN: Duration = Duration::from_secs(2);

struct HistoryDestination {
    store: Box<dyn Backend>,
    /// This process's open runs.
    live: HashMap<Arc<str>, Tracked>,
    /// Open runs of jobs that keep no history, and workers whose run is elsewhere.
    excluded: HashSet<Arc<str>>,
    /// The open runs that have logged.
    logged: HashSet<Arc<str>>,
    /// The jobs whose rules have been checked against their earlier runs.
    checked_jobs: HashSet<JobId>,
    /// The names whose `job.after` has been checked against that of other programs.
    checked_chains: HashSet<Arc<str>>,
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

struct Tracked {
    run: LiveRun,
    written: Instant,
}

/// The route through a writer's connection, which the caller may have [shared](Connection::share).
pub fn route_through(connection: Connection, settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Arc<Route> {
    let store = connection.0;
    let name = store.route_name();
    let destination = HistoryDestination {
        store,
        live: HashMap::new(),
        excluded: HashSet::new(),
        logged: HashSet::new(),
        checked_jobs: HashSet::new(),
        checked_chains: HashSet::new(),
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
    fn with_channels(&self, event: &Event) -> Event {
        let Event::End(run, tasks) = event else { return event.clone() };
        if run.settings.channels.is_some() || self.channels.is_empty() {
            return event.clone();
        }
        let settings =
            Arc::new(JobSettings { channels: Some(self.channels.clone()), ..JobSettings::clone(&run.settings) });
        Event::End(Arc::new(RunRecord { settings, ..RunRecord::clone(run) }), tasks.clone())
    }

    /// Tells this process's dispatchers which endings and alarms are stored, and what their channels are owed.
    fn announce(&mut self, events: &[Event]) {
        let awaited = events
            .iter()
            .filter_map(|event| event.record().filter(|run| matches!(event, Event::End(..)) || run.alarm.is_some()));
        let keys: Vec<_> = awaited.map(|run| News::key(run)).collect();
        if std::mem::take(&mut self.has_announced_failure) || !keys.is_empty() || !self.owed.is_empty() {
            self.store.subscribers().announce(&News::Stored { keys, owed: std::mem::take(&mut self.owed) });
        }
    }

    fn write_events(&mut self, events: &[Event]) -> Result<(), Error> {
        let wanted = events.iter().filter(|event| !self.excluded.contains(event.run_id()));
        let events: Vec<_> = wanted.map(|event| self.with_channels(event)).collect();
        let ids = events.iter().filter(|event| !matches!(event, Event::Log(_))).map(Event::run_id);
        let live = BTreeSet::from_iter(ids).into_iter().filter_map(|id| Some(self.live.get(id)?.run.clone())).collect();
        self.write(events, live)
    }

    fn write(&mut self, mut events: Vec<Event>, mut live: Vec<LiveRun>) -> Result<(), Error> {
        let began = Instant::now();
        while !events.is_empty() || !live.is_empty() {
            let mut exceptions = self.store.write(&events, &live)?;
            self.owed.append(&mut exceptions.owed);
            for run in &live {
                if let Some(tracked) = self.live.get_mut(&run.record.id) {
                    tracked.written = Instant::now();
                }
            }
            for warning in &exceptions.warnings {
                self.diagnostics.warn_once(warning, warning);
            }
            let updates = |id: &str| events.iter().filter(|event| **event.run_id() == *id).count();
            for id in &exceptions.restored {
                self.report_restored(id);
            }
            for id in &exceptions.unknown {
                self.report_unknown(id, updates(id));
            }
            for id in &exceptions.foreign {
                self.report_foreign(id, updates(id));
            }
            if began.elapsed() >= SEARCH_FOR_RUN {
                BTreeSet::from_iter(&exceptions.not_shared).into_iter().for_each(|worker| self.exclude_worker(worker));
                break;
            }
            let not_shared: HashSet<&str> = exceptions.not_shared.iter().map(String::as_str).collect();
            events.retain(|event| not_shared.contains(&**event.run_id()));
            live.retain(|run| not_shared.contains(&*run.record.id));
            if !not_shared.is_empty() {
                std::thread::sleep(SEARCH_FOR_RUN / 8);
            }
        }
        Ok(())
    }

    /// Stores an event that was refused once more, with as little text as can be.
    fn write_reduced(&mut self, event: &Event, refusal: Error) -> Result<(), Error> {
        self.write_events(&[reduced(event)])?;
        let message = format_args!(
            "the history at {} refused an update of {}, so it is stored with a short cause and no properties: {}",
            self.store.place(),
            event.run_id(),
            text::with_causes(&refusal)
        );
        self.diagnostics.warn_once("reduced for history", message);
        Ok(())
    }

    fn report_restored(&mut self, id: &str) {
        let Some(Tracked { run: live, .. }) = self.live.get_mut(id) else { return };
        live.was_restored = true;
        let tasks = live.record.progress.tasks;
        self.diagnostics.lose(Loss::TaskDetails, tasks.succeeded + tasks.failed + tasks.cancelled);
        self.diagnostics.warn(format_args!(
            "the history at {} was deleted or replaced; {id} is stored again with its totals, but not its earlier tasks",
            self.store.place()
        ));
    }

    fn report_unknown(&self, id: &str, updates: usize) {
        self.diagnostics.lose(Loss::Rejected, updates as u64);
        let message = format_args!("some tasks or figures of {id} are not stored: it is not in {}", self.store.place());
        self.diagnostics.warn_once("unknown to history", message);
    }

    fn report_foreign(&self, id: &str, updates: usize) {
        self.diagnostics.lose(Loss::Rejected, updates as u64);
        let message = format_args!(
            "{id} was not started from this work.dir, so {} takes none of its events from here; \
             keep the folder reporter-keys with the journals",
            self.store.place()
        );
        self.diagnostics.warn_once("foreign to history", message);
    }

    fn exclude_worker(&mut self, worker: &str) {
        self.diagnostics.lose(Loss::Rejected, 1);
        self.diagnostics.warn(format_args!(
            "the tasks of {worker} are in no history: its run is not in {}, so that database is not shared; \
             give the job and its workers the same job.history.store.url",
            self.store.place()
        ));
        self.excluded.insert(worker.into());
        self.live.remove(worker);
    }

    /// Tells the delivery worker whether to try the same `events` events again.
    fn classify(&mut self, cause: Error, events: usize) -> SinkError {
        self.has_lasting_failure = self.store.is_lasting(&cause);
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
                    let was_restored = self.live.get(&run.id).is_some_and(|live| live.run.was_restored);
                    let live = LiveRun { record: run.clone(), was_restored };
                    self.live.insert(run.id.clone(), Tracked { run: live, written: Instant::now() });
                }
                Event::Progress(id, progress) => {
                    if let Some(live) = self.live.get_mut(id) {
                        Arc::make_mut(&mut live.run.record).progress = (**progress).clone();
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
        let Some(upkeep) = self.store.upkeep() else { return };
        // A failure here shows with the next write.
        for warning in upkeep.find_unknown_names(&run.job, rules).unwrap_or_default() {
            self.diagnostics.warn(warning);
        }
    }

    fn warn_of_circles(&mut self, run: &RunRecord) {
        let has_links = run.settings.alerts.as_ref().is_some_and(|rules| !rules.after.is_empty());
        if !has_links || !self.checked_chains.insert(run.job.name.clone()) {
            return;
        }
        let Some(upkeep) = self.store.upkeep() else { return };
        // A failure here shows with the next write.
        for warning in upkeep.find_circles(&run.job.name).unwrap_or_default() {
            self.diagnostics.warn_once(&warning, &warning);
        }
    }

    fn apply_retention(&mut self, run: &RunRecord) {
        let (Some(upkeep), Some(older_than)) = (self.store.upkeep(), run.settings.retention) else { return };
        if let Err(error) = upkeep.remove_old_runs(&run.job, older_than) {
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
        let Some(upkeep) = self.store.upkeep() else { return };
        for (job, (keep, endings)) in jobs {
            if let Err(error) = upkeep.remove_old_logs(job, keep, endings) {
                let warning = format!("old logs are not removed: {}", text::with_causes(&error));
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
            self.store.subscribers().announce(&News::Failed(format!(
                "cannot use the history at {}: {}",
                self.store.place(),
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
            self.warn_of_circles(run);
            self.apply_retention(run);
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), SinkError> {
        // When one run is due, those that soon will be go with it, so that many runs share few heartbeats.
        if self.live.values().any(|live| live.written.elapsed() >= self.heartbeat) {
            let due = self.live.values().filter(|live| live.written.elapsed() >= self.heartbeat / 2);
            let outcome = self.write(Vec::new(), due.map(|live| live.run.clone()).collect());
            self.report_notices();
            outcome.map_err(|cause| self.classify(cause, 0))?;
        }
        self.store.release(self.is_worker);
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
