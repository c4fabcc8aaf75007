//! History as a destination of run events, with heartbeats and retention.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::delivery::{Destination, Origin, Route, SinkError};
use gobblin_core::model::{Event, RunRecord, State};
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::text;

use crate::admin::prune::Pruning;
use crate::db::address::{Address, Place};
use crate::db::error::{Error, HistoryError};
use crate::db::store::Store;
use crate::ingest::write::{
    RunUpdate, {self},
};

/// How long retention may go on after a run, before the rest is left for the next.
const RETENTION_BUDGET: Duration = Duration::from_secs(1);

/// How long a worker looks for its run in a database that the owner knows by another address.
const SEARCH_FOR_RUN: Duration = Duration::from_secs(2);

struct HistoryDestination {
    store: Store,
    /// This process's open runs, and when each was last written.
    live: HashMap<Arc<str>, (Arc<RunRecord>, Instant)>,
    /// Open runs of jobs that keep no history, and workers whose run is elsewhere.
    excluded: HashSet<Arc<str>>,
    heartbeat: Duration,
    is_hopeless: bool,
    diagnostics: Arc<Diagnostics>,
}

/// The route to the history that `settings` name.
pub fn route(settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Arc<Route> {
    let address = Address::of(settings);
    let name = format!("the history at {address}");
    let destination = HistoryDestination {
        store: Store::writer(address),
        live: HashMap::new(),
        excluded: HashSet::new(),
        heartbeat: settings.any_job.settings.heartbeat,
        is_hopeless: false,
        diagnostics: diagnostics.clone(),
    };
    Route::new(name, destination, |_| 0)
}

impl HistoryDestination {
    fn write(&mut self, mut batch: BTreeMap<&str, RunUpdate<'_>>) -> Result<(), SinkError> {
        batch.iter_mut().for_each(|(id, news)| news.known = self.live.get(*id).map(|(record, _)| record.clone()));
        let began = Instant::now();
        while !batch.is_empty() {
            match self.store.call(|db| write::apply(db, &batch)) {
                Ok(()) => break,
                Err(HistoryError { cause: Error::NotShared(_), .. }) if began.elapsed() < SEARCH_FOR_RUN => {
                    std::thread::sleep(SEARCH_FOR_RUN / 8)
                }
                Err(HistoryError { cause: Error::NotShared(worker), database }) => {
                    batch.remove(&*worker);
                    self.diagnostics.lose(Loss::Rejected, 1);
                    self.diagnostics.warn(format_args!("the tasks of {worker} are in no history: its run is not in {database}, so that database is not shared; give the job and its workers the same job.history.store.url"));
                    self.excluded.insert(worker);
                }
                Err(error) => return Err(self.classify(error)),
            }
        }
        for id in batch.keys() {
            self.live.get_mut(*id).into_iter().for_each(|(_, written)| *written = Instant::now());
        }
        Ok(())
    }

    fn classify(&mut self, HistoryError { cause, .. }: HistoryError) -> SinkError {
        // A full or read-only disk does not mend in the seconds of a shutdown, as a server may.
        self.is_hopeless = matches!(self.store.address().0, Place::Sqlite(..)) && !cause.is_busy();
        if cause.is_refusal() { SinkError::permanent(cause) } else { SinkError::retry(cause) }
    }

    fn apply_retention(&mut self, run: &RunRecord) {
        let Some(older_than) = run.settings.retention else { return };
        let began = Instant::now();
        let pruning = Pruning { job: &run.name, older_than, dry_run: false };
        if let Err(error) = self.store.prune(&pruning, |_| began.elapsed() < RETENTION_BUDGET) {
            self.diagnostics
                .warn_once("retention", format_args!("old runs are not removed: {}", text::with_causes(&error)));
        }
    }
}

impl Destination for HistoryDestination {
    fn deliver(&mut self, events: &[Event], origin: Origin) -> Result<(), SinkError> {
        let records = || events.iter().filter_map(Event::record);
        self.excluded.extend(records().filter(|run| !run.settings.history).map(|run| run.id.clone()));
        let mut batch = BTreeMap::<&str, RunUpdate>::new();
        for event in events.iter().filter(|event| !self.excluded.contains(event.run_id())) {
            batch.entry(event.run_id()).or_default().events.push(event);
        }
        let outcome = self.write(batch);
        // A run whose ending is refused must not be kept alive by heartbeats.
        if outcome.as_ref().is_err_and(|error| !error.is_permanent() || events.len() > 1) {
            return outcome;
        }
        for run in records() {
            if run.state != State::Running {
                self.excluded.remove(&run.id);
                if self.live.remove(&run.id).is_some() && run.worker.is_none() {
                    self.apply_retention(run);
                }
            } else if origin == Origin::Live && !self.excluded.contains(&run.id) && outcome.is_ok() {
                self.live.insert(run.id.clone(), (run.clone(), Instant::now()));
            }
        }
        outcome
    }

    fn tick(&mut self) -> Result<(), SinkError> {
        let silent = self.live.iter().filter(|(_, (_, written))| written.elapsed() >= self.heartbeat);
        let ids: Vec<_> = silent.map(|(id, _)| id.clone()).collect();
        self.write(ids.iter().map(|id| (&**id, RunUpdate::default())).collect())
    }

    fn close(&mut self) {
        self.store.close();
    }

    fn batch_limit(&self) -> usize {
        10_000
    }

    fn longest_pause(&self) -> Duration {
        // `check` waits two beats for a run that an outage has silenced.
        self.heartbeat
    }

    fn is_worth_waiting_for(&self) -> bool {
        !self.is_hopeless
    }

    fn wants(&self, _: &Event) -> bool {
        true
    }
}
