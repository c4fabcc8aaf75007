//! Turns what a pipeline needs of its history into requests.

use std::collections::HashSet;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_alerts::{
    AlertStore, Change, Delivery, History, JobAlerts, Listing, News, Status, Storage, StoreResult, WorkerListing,
};
use gobblin_core::model::report::Report;
use gobblin_core::model::{Event, Explanation, JobId, RunRecord, State, StepAttempt, Subscriber, TaskRecord, ids};
use gobblin_core::settings::{Settings, is_loopback};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_journal::delivery::WantedTasks;
use gobblin_net::http::url;

use super::client::Client;
use super::keys::Keys;
use super::protocol::{Batch, Endpoint, MAX_EVENTS, OwnChannel, Point, Receipt, ResumeQuery, Tasks, WorkersQuery};
use crate::model::backend::{Backend, Exceptions, IDLE_LIMIT, LiveRun, Upkeep};
use crate::model::candidates::Candidates;
use crate::model::error::{Error, Failure, HistoryError};
use crate::model::filter::RunFilter;
use crate::model::news::Subscribers;
use crate::model::reduce::reduced_run;

/// The most that the events of one request weigh. They take fewer bytes as JSON.
const MAX_WEIGHT: usize = 6 << 20;
/// How long requests stay small after one was too large.
const SMALL_FOR: Duration = Duration::from_secs(300);
const MAX_NOTICES: usize = 100;

/// Clones share the connection, so that a process has one.
#[derive(Clone)]
pub(crate) struct Server(Arc<Shared>);

struct Shared {
    url: String,
    settings: Settings,
    local_alerts: Option<Box<dyn Fn() -> Vec<JobAlerts> + Send + Sync>>,
    subscribers: Subscribers,
    /// It is held for the whole of a request.
    session: Mutex<Session>,
}

struct Session {
    client: Client,
    keys: Keys,
    /// The weight to stay within since a request was too large, and when that was.
    lower_limit: Option<(usize, Instant)>,
    /// Each is said once.
    notices: Vec<String>,
    notices_taken: usize,
}

impl Session {
    fn keys(&mut self) -> Result<Vec<String>, Error> {
        self.keys.list().map_err(|message| Error::Remote { kind: Failure::Outage, message })
    }

    fn max_weight(&self) -> usize {
        self.lower_limit.filter(|(_, since)| since.elapsed() < SMALL_FOR).map_or(MAX_WEIGHT, |(weight, _)| weight)
    }

    fn post(&mut self, events: &[Event], live: &[LiveRun], channels: &[OwnChannel]) -> Result<Receipt, Error> {
        let keys = self.keys()?;
        let mut receipt: Receipt = self.client.ask(Endpoint::Events, || Batch {
            sent_us: ids::now_us(),
            keys: keys.clone(),
            events: events.to_vec(),
            live: live.to_vec(),
            channels: channels.to_vec(),
        })?;
        for notice in receipt.notices.drain(..) {
            if self.notices.len() < MAX_NOTICES && !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        Ok(receipt)
    }
}

/// `event` without what only other destinations use.
fn for_history(event: &Event) -> Event {
    let without_span = |run: &Arc<RunRecord>| match run.span {
        Some(_) => Arc::new(RunRecord { span: None, ..RunRecord::clone(run) }),
        None => run.clone(),
    };
    match event {
        Event::Run(run) => Event::Run(without_span(run)),
        Event::End(run, _) => Event::End(without_span(run), Arc::new([])),
        Event::Task(task) if task.span.is_some() => {
            Event::Task(Arc::new(TaskRecord { span: None, ..TaskRecord::clone(task) }))
        }
        _ => event.clone(),
    }
}

impl Server {
    pub fn new(
        settings: &Settings,
        environment: &Environment,
        local_alerts: Option<Box<dyn Fn() -> Vec<JobAlerts> + Send + Sync>>,
    ) -> Self {
        let session = Session {
            client: Client::new(&settings.database, environment),
            keys: Keys::new(&settings.work_dir),
            lower_limit: None,
            notices: Vec::new(),
            notices_taken: 0,
        };
        Self(Arc::new(Shared {
            url: settings.database.server_url().unwrap_or("a server").to_owned(),
            settings: settings.clone(),
            local_alerts,
            subscribers: Subscribers::default(),
            session: Mutex::new(session),
        }))
    }

    fn error(&self, cause: Error) -> HistoryError {
        HistoryError { database: self.place(), cause }
    }

    fn unsupported(&self) -> HistoryError {
        self.error(Error::OnlyOnServer(self.place()))
    }

    /// `None` unless this process has the channel.
    fn own_channel(&self, job: &JobId, subscriber: &Subscriber, rows: Option<&JobAlerts>) -> Option<OwnChannel> {
        Some(OwnChannel {
            job: job.clone(),
            destination: self.0.settings.destination_of(subscriber)?,
            subscriber: subscriber.clone(),
            marks: rows.map(|rows| rows.marks_of(&subscriber.name)).unwrap_or_default(),
        })
    }

    /// The channels of the runs that end or raise an alarm. What they were sent without the server goes with those
    /// events, as the server would otherwise send it again at once.
    fn channels_for(&self, events: &[Event]) -> Vec<OwnChannel> {
        let records = events.iter().filter_map(Event::record);
        let mut seen = HashSet::new();
        let mut local_rows = None;
        let mut channels = Vec::new();
        for run in records.filter(|run| run.worker.is_none() && (run.state != State::Running || run.alarm.is_some())) {
            if !seen.insert(&run.job) {
                continue;
            }
            for subscriber in run.settings.subscribers() {
                let jobs =
                    local_rows.get_or_insert_with(|| self.0.local_alerts.as_ref().map_or(Vec::new(), |read| read()));
                let rows = jobs.iter().find(|rows| rows.name == run.job && rows.storage == Storage::Provisional);
                channels.extend(self.own_channel(&run.job, &subscriber, rows));
            }
        }
        channels
    }

    /// Sends in as many requests as it takes.
    fn send(&self, events: &[Event], live: &[LiveRun], all: &mut Exceptions) -> Result<(), Error> {
        let of_live = live.iter().map(|run| Event::Run(run.record.clone()).weight());
        let weight: usize = events.iter().map(Event::weight).chain(of_live).sum();
        let is_divisible = events.len() > 1 || live.len() > 1;
        let is_small = weight <= lock(&self.0.session).max_weight() && events.len().max(live.len()) <= MAX_EVENTS;
        if is_small || !is_divisible {
            let channels = self.channels_for(events);
            let mut session = lock(&self.0.session);
            match session.post(events, live, &channels) {
                Ok(receipt) => {
                    self.take(receipt, &channels, all);
                    return Ok(());
                }
                Err(error) if is_divisible && error.is_for_size() => {
                    session.lower_limit = Some((weight / 2, Instant::now()));
                }
                Err(error) => return Err(error),
            }
        }
        if events.len() <= 1 {
            let (first, second) = live.split_at(live.len() / 2);
            self.send(events, first, all)?;
            return self.send(&[], second, all);
        }
        let (first, second) = events.split_at(events.len() / 2);
        for half in [first, second] {
            let ids: HashSet<_> = half.iter().map(Event::run_id).collect();
            self.send(half, &Vec::from_iter(live.iter().filter(|run| ids.contains(&run.record.id)).cloned()), all)?;
        }
        Ok(())
    }

    fn take(&self, receipt: Receipt, channels: &[OwnChannel], all: &mut Exceptions) {
        let Exceptions { mut unknown, not_shared, foreign, restored, warnings, owed: _ } = receipt.exceptions;
        unknown.retain(|id| !all.not_shared.contains(id));
        all.unknown.extend(unknown);
        all.not_shared.extend(not_shared);
        all.foreign.extend(foreign);
        all.restored.extend(restored);
        all.warnings.extend(warnings);
        for row in receipt.recoveries {
            if let Some(own) = channels.iter().find(|own| own.job == row.job && own.subscriber.name == row.channel) {
                self.0.subscribers.announce(&News::Recovery(own.subscriber.clone(), Box::new(row)));
            }
        }
    }

    fn probe(&self) -> Result<(), HistoryError> {
        lock(&self.0.session).post(&[], &[], &[]).map(drop).map_err(|cause| self.error(cause))
    }
}

/// Tries the token, and the server's database.
pub fn try_server(settings: &Settings, environment: &Environment) -> Result<(), HistoryError> {
    Server::new(settings, environment, None).probe()
}

impl Backend for Server {
    fn place(&self) -> String {
        self.0.url.clone()
    }

    fn fingerprint(&self) -> u64 {
        let is_local = url::parse(&self.0.url).is_some_and(|url| is_loopback(url::host(&url)));
        let host = if is_local { ids::host() } else { String::new() };
        text::fingerprint(&format!("{host} {}", self.0.url)).max(1)
    }

    fn another_handle(&self) -> Box<dyn Backend> {
        Box::new(self.clone())
    }

    fn subscribers(&self) -> &Subscribers {
        &self.0.subscribers
    }

    fn write(&mut self, events: &[Event], live: &[LiveRun]) -> Result<Exceptions, Error> {
        // A record goes with each heartbeat, and is of use only if the database has lost it.
        let live = live.iter().map(|run| LiveRun { record: reduced_run(&run.record), ..*run });
        let mut exceptions = Exceptions::default();
        self.send(&Vec::from_iter(events.iter().map(for_history)), &Vec::from_iter(live), &mut exceptions)?;
        Ok(exceptions)
    }

    fn is_lasting(&self, error: &Error) -> bool {
        matches!(error, Error::Remote { kind: Failure::Mismatch | Failure::ProxyLimit, .. })
    }

    fn take_notices(&mut self) -> Vec<String> {
        let session = &mut *lock(&self.0.session);
        let first = std::mem::replace(&mut session.notices_taken, session.notices.len());
        session.notices[first..].to_vec()
    }

    fn release(&mut self, _: bool) {
        lock(&self.0.session).client.close_if_idle(IDLE_LIMIT);
    }

    fn resume_points(
        &mut self,
        job: &JobId,
        partition: Option<&str>,
        wanted: WantedTasks<'_>,
        pending: &[Event],
    ) -> Result<Candidates, HistoryError> {
        let query = || ResumeQuery {
            sent_us: ids::now_us(),
            job: job.clone(),
            partition: partition.map(String::from),
            tasks: match wanted {
                WantedTasks::None => Tasks::None,
                WantedTasks::Named(task) => Tasks::Named(task.to_owned()),
                WantedTasks::All => Tasks::All,
            },
            pending: pending.iter().map(for_history).collect(),
        };
        let points = lock(&self.0.session).client.ask(Endpoint::ResumePoints, query);
        points.map(Point::gather).map_err(|cause| self.error(cause))
    }

    fn workers_of(
        &mut self,
        run_id: &str,
        final_retries: Option<&[StepAttempt]>,
        limit: usize,
    ) -> StoreResult<WorkerListing> {
        let mut session = lock(&self.0.session);
        let keys = session.keys()?;
        let final_retries = final_retries.map(<[_]>::to_vec);
        let query = WorkersQuery { keys, run: run_id.to_owned(), final_retries, limit };
        Ok(session.client.ask(Endpoint::Workers, || &query).map_err(|cause| self.error(cause))?)
    }

    fn list_runs(&mut self, _: &RunFilter) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        Err(self.unsupported())
    }

    fn whole_report(&mut self, _: &str) -> Result<Option<Report>, HistoryError> {
        Err(self.unsupported())
    }

    fn upkeep(&mut self) -> Option<&mut dyn Upkeep> {
        None
    }
}

/// The server's rows are its own to change and to send.
impl AlertStore for Server {
    fn change(&mut self, _: &[JobId], _: &Change) -> StoreResult<Vec<JobAlerts>> {
        Err(self.unsupported().into())
    }

    fn deliveries(&mut self, _: &str) -> StoreResult<(Vec<Delivery>, i64)> {
        Ok((Vec::new(), ids::now_ms()))
    }
}

impl History for Server {
    fn subscribe(&mut self) -> Receiver<News> {
        self.0.subscribers.add()
    }

    /// A reporter cannot read runs. But an ending may go ahead of its run's other events, so this stores it.
    fn has_stored(&mut self, run: &RunRecord) -> StoreResult<bool> {
        if run.own_state() == State::Running {
            // An alarm must wait its turn, which will come as the server is in reach.
            self.probe()?;
            return Ok(true);
        }
        let ending = Event::End(Arc::new(run.clone()), Arc::new([]));
        let exceptions = self.write(&[ending], &[]).map_err(|cause| self.error(cause))?;
        Ok(exceptions.foreign.is_empty())
    }

    fn take_in(&mut self, rows: &JobAlerts, channel: &str, subscriber: Option<&Subscriber>) -> StoreResult<bool> {
        // The marks of a full disk do not say whom a mail went to.
        let mail = self.0.settings.job(&rows.name.name).settings.mail.as_ref().map(Subscriber::of_mail);
        let subscriber =
            rows.subscriber_of(channel).or(subscriber).or(mail.as_ref().filter(|mail| mail.name == channel));
        let own = subscriber.and_then(|subscriber| self.own_channel(&rows.name, subscriber, Some(rows)));
        let mut is_shared = false;
        if let Some(own) = own {
            let channels = [own];
            let receipt = lock(&self.0.session).post(&[], &[], &channels).map_err(|cause| self.error(cause))?;
            is_shared = receipt.shared_destinations.contains(&channels[0].destination);
            self.take(receipt, &channels, &mut Exceptions::default());
        }
        // The server can send nothing to a channel that it lacks.
        Ok(is_shared || rows.deliveries.iter().all(|row| row.channel != channel || row.status == Status::Sent))
    }

    fn listing(&mut self, _: &str, _: usize) -> StoreResult<Option<Listing>> {
        Ok(None)
    }

    fn explanation(&mut self, _: &str) -> StoreResult<Explanation> {
        Ok(Explanation::default())
    }

    fn close(&mut self) {
        lock(&self.0.session).client.close_if_idle(Duration::ZERO);
    }
}
