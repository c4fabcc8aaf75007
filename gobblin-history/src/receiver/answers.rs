//! Answers the requests of reporters, through the same ingest and the same queries as a pipeline's own database has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gobblin_alerts::{News, WorkerListing, condition};
use gobblin_core::model::{Event, JobId, LogLimits, RunRecord, State};
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;
use gobblin_journal::delivery::{SinkDestination, WantedTasks};
use serde::Serialize;

use super::channels;
use super::checks::{Checker, MAX_RETRIES, MAX_TIME_US, at_most, check_id};
use super::claims::{Claims, Reporter};
use super::parse::{Body, Refusal};
use crate::db::clock::ClientClock;
use crate::db::store::Store;
use crate::model::backend::Backend;
use crate::model::error::{Error, ErrorKind};
use crate::remote::protocol::{
    Batch, Endpoint, MAX_EVENTS, Point, Receipt, Reply, ResumeQuery, Tasks, VERSION, WorkersQuery,
};

/// How long retention may go on after a run. Other reporters wait for the connection.
const RETENTION_BUDGET: Duration = Duration::from_millis(100);

pub struct Receiver {
    settings: Arc<Settings>,
    checker: Checker,
    diagnostics: Arc<Diagnostics>,
}

impl Receiver {
    pub fn new(settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Self {
        let settings = Arc::new(settings.clone());
        Self { checker: Checker::new(settings.clone()), settings, diagnostics: diagnostics.clone() }
    }

    /// The body of the reply, which is given only once all is stored. The token must have been checked.
    pub fn answer(&self, store: &mut Store, endpoint: Endpoint, body: Body) -> Result<Vec<u8>, Refusal> {
        let received_us = body.received_us;
        let clock = |sent_us: u64| {
            at_most("sent_us", sent_us, MAX_TIME_US).map(|()| ClientClock::of_reporter(sent_us, received_us))
        };
        let answer = match endpoint {
            Endpoint::Events => {
                let batch: Batch = body.parse()?;
                store.clock = clock(batch.sent_us)?;
                self.store(store, batch).map(to_reply)
            }
            Endpoint::ResumePoints => {
                let query: ResumeQuery = body.parse()?;
                store.clock = clock(query.sent_us)?;
                self.resume_points(store, query).map(to_reply)
            }
            Endpoint::Workers => self.workers(store, &body.parse()?).map(to_reply),
        };
        store.clock = ClientClock::default();
        for notice in store.take_notices() {
            self.diagnostics.warn(notice);
        }
        answer
    }

    /// The cause may name the database, which is none of a reporter's business.
    fn outage(&self, error: &(dyn std::error::Error + 'static)) -> Refusal {
        let cause = text::with_causes(error);
        self.diagnostics.warn_once(&cause, format_args!("reports cannot be taken: {cause}"));
        Refusal::new(503, "the server cannot use its database; its log says why")
    }

    fn store(&self, store: &mut Store, batch: Batch) -> Result<Receipt, Refusal> {
        let Batch { keys, mut events, mut live, mut channels, .. } = batch;
        let reporter = Reporter::new(&keys)?;
        if events.len().max(live.len()) > MAX_EVENTS {
            return Err(Refusal::new(413, format!("a batch may have {MAX_EVENTS} events, and as many live runs")));
        }
        let mut receipt = Receipt { notices: self.ignored_settings(&events), ..Receipt::default() };
        events.iter_mut().try_for_each(|event| self.checker.event(event))?;
        live.iter_mut().try_for_each(|run| self.checker.run(Arc::make_mut(&mut run.record)))?;
        channels::check(&channels)?;
        channels.iter_mut().for_each(|channel| channel.job = self.checker.job(&channel.job));

        let ids: BTreeSet<Arc<str>> =
            events.iter().map(Event::run_id).chain(live.iter().map(|run| &run.record.id)).cloned().collect();
        if ids.is_empty() && channels.is_empty() {
            store.try_writing().map_err(|error| self.outage(&error))?;
            return Ok(receipt);
        }
        let ids = Vec::from_iter(ids.iter().map(|id| &**id));
        let claims = store.call(|db| Claims::read(db, &ids)).map_err(|error| self.outage(&error))?;
        let foreign =
            Vec::from_iter(ids.iter().filter(|id| reporter.claim(id, &claims).is_none()).map(|id| id.to_string()));
        if !foreign.is_empty() {
            events.retain(|event| reporter.claim(event.run_id(), &claims).is_some());
            live.retain(|run| reporter.claim(&run.record.id, &claims).is_some());
        }
        let of_events = events.iter_mut().filter_map(|event| match event {
            Event::Run(run) | Event::End(run, _) => Some(run),
            Event::Progress(..) | Event::Task(_) | Event::Log(_) => None,
        });
        for run in of_events.chain(live.iter_mut().map(|run| &mut run.record)).map(Arc::make_mut) {
            Arc::make_mut(&mut run.settings).reporter = reporter.claim(&run.id, &claims).cloned();
        }

        receipt.exceptions = store.write(&events, &live).map_err(|error| self.classify(&error, events.len()))?;
        receipt.exceptions.foreign = foreign;
        let mut owed = std::mem::take(&mut receipt.exceptions.owed);
        let exchanged = channels::exchange(store, &self.settings, channels, &mut owed, &mut receipt);
        if !owed.is_empty() {
            store.subscribers.announce(&News::Stored { keys: Vec::new(), owed });
        }
        exchanged.map_err(|error| self.outage(&*error))?;
        self.tend_jobs(store, &events, &mut receipt.notices);
        Ok(receipt)
    }

    fn classify(&self, error: &Error, events: usize) -> Refusal {
        // A limit that even one event meets is the database's own, and someone can mend that.
        if error.is_refusal() && (error.kind() != ErrorKind::Limit || events > 1) {
            let cause = self.diagnostics.line(text::with_causes(error));
            return Refusal::new(422, format!("the server's database has refused it: {cause}"));
        }
        self.outage(error)
    }

    /// A sentence on each setting of a starting run that the server does not follow.
    fn ignored_settings(&self, events: &[Event]) -> Vec<String> {
        let mut notices = BTreeSet::new();
        for run in events.iter().filter_map(Event::record).filter(|run| run.progress.sequence == 0) {
            let (theirs, own) = (&run.settings, &self.settings.job(&run.job.name).settings);
            let keep = theirs.log_limits.keep;
            let differences = [
                ("job.history.retention", theirs.retention.is_some() && theirs.retention != own.retention),
                ("job.log.keep", keep != LogLimits::default().keep && keep != own.log_limits.keep),
            ];
            for (key, _) in differences.into_iter().filter(|(_, differs)| *differs) {
                notices.insert(format!("the server goes by its own {key}, and not by this process's; set it there"));
            }
            let names = theirs.alerts.iter().flat_map(|rules| rules.channels.iter().flatten()).take(10);
            let mail = own.subscribers().into_iter().filter(|subscriber| subscriber.mail.is_some());
            let known = Vec::from_iter(mail.chain(self.settings.subscribers()).map(|subscriber| subscriber.name));
            for name in names.filter(|name| !known.contains(name)) {
                notices.insert(format!(
                    "alert.channels names `{}`, which the server does not have, so it sends no alert there; correct the name, \
                     or set the channel up there",
                    text::clip(name, 100)
                ));
            }
        }
        notices.into_iter().collect()
    }

    /// Applies the server's own retention to the jobs whose runs have ended, and looks for mistyped names in their rules.
    fn tend_jobs(&self, store: &mut Store, events: &[Event], notices: &mut Vec<String>) {
        let mut jobs = BTreeMap::<&JobId, (&RunRecord, usize)>::new();
        for event in events {
            if let Event::End(run, _) = event
                && run.worker.is_none()
            {
                let (last, endings) = jobs.entry(&run.job).or_insert((run, 0));
                *last = run;
                *endings += 1;
            }
        }
        for (job, (run, endings)) in jobs {
            let mut removed = store.keep_latest_logs(job, run.settings.log_limits.keep, endings);
            if let Some(older_than) = run.settings.retention {
                removed = removed.and(store.apply_retention(job, older_than, RETENTION_BUDGET));
            }
            if let Err(error) = removed {
                let warning = format!("old runs or logs are not removed: {}", text::with_causes(&error));
                self.diagnostics.warn_once("retention", warning);
            }
            if let Some(rules) = run.settings.alerts.as_ref().filter(|_| run.state == State::Committed)
                && !condition::unknown_names(rules, &[run]).is_empty()
            {
                // A failure here shows with the next write.
                notices.extend(store.unknown_names(job, rules).unwrap_or_default());
            }
            if run.settings.alerts.as_ref().is_some_and(|rules| !rules.after.is_empty()) {
                notices.extend(store.circles(Some(&job.name)).unwrap_or_default());
            }
        }
    }

    fn resume_points(&self, store: &mut Store, query: ResumeQuery) -> Result<Vec<Point>, Refusal> {
        let ResumeQuery { job, partition, tasks, mut pending, .. } = query;
        // Nothing of them is stored, so they are used as they came: the workers that an owner has read bear on its points.
        // One that fails the checks will be refused, and so will never count.
        pending.retain(|event| self.checker.event(&mut event.clone()).is_ok());
        let wanted = match &tasks {
            Tasks::None => WantedTasks::None,
            Tasks::Named(task) => WantedTasks::Named(task),
            Tasks::All => WantedTasks::All,
        };
        let candidates = store.candidates(&self.checker.job(&job), partition.as_deref(), wanted, &pending);
        Ok(Point::list(&candidates.map_err(|error| self.outage(&error))?))
    }

    fn workers(&self, store: &mut Store, query: &WorkersQuery) -> Result<WorkerListing, Refusal> {
        let reporter = Reporter::new(&query.keys)?;
        check_id(&query.run)?;
        at_most("the number of retries", query.final_retries.as_ref().map_or(0, Vec::len), MAX_RETRIES)?;
        let claims = store.call(|db| Claims::read(db, &[&query.run])).map_err(|error| self.outage(&error))?;
        if reporter.claim(&query.run, &claims).is_none() {
            return Err(Refusal::new(403, "only the reporter that started a run may ask for its workers"));
        }
        let limit = query.limit.min(SinkDestination::MAX_TASKS);
        store.workers(&query.run, query.final_retries.as_deref(), limit).map_err(|error| self.outage(&*error))
    }
}

fn to_reply(answer: impl Serialize) -> Vec<u8> {
    // Our maps have text keys, so this cannot fail.
    serde_json::to_vec(&Reply { protocol: Some(VERSION), answer: Some(answer), error: None }).unwrap_or_default()
}
