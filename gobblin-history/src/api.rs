//! The queries that pipelines use. `gobblin-otel` re-exports the types.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use gobblin_core::model::ids::epoch_ms;
use gobblin_core::model::report::{self, Report};
use gobblin_core::model::{JobFilter, JobId, Labels, State};
use gobblin_core::settings::Settings;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::signals::without_file_size_signal;
use gobblin_core::support::sync::lock;
use gobblin_journal::delivery::{WantedTasks, pending_events};
use gobblin_journal::files::JournalSettings;

use crate::connection::Connection;
use crate::model::backend::Backend;
use crate::model::candidates::Candidates;
use crate::model::error::{Error, HistoryError};
use crate::model::filter::RunFilter;
use crate::model::points::ResumePoints;

/// How long a question waits for a backlog that is too large to go with it.
const BACKLOG_WAIT: Duration = Duration::from_secs(30);

/// Reads the history of runs. It never writes.
///
/// It connects at its first use. Calls block, each within a deadline, and work inside an async
/// runtime too. A run of this process appears a moment after it starts or ends, and for certain
/// after a shutdown that succeeded. Only watermarks and cursors see it at once.
///
/// If the URL is that of a `gobblin serve`, it gives resume points, and [`Self::runs`] and [`Self::report`] are errors.
///
/// # Where to resume
///
/// Each watermark and each cursor is that of the last committed run that had one, and `None` means that
/// there has been no such run. Backfills do not count. A run counts as soon as this process has ended it,
/// and so does one that waits for this database in a journal under the same `work.dir`, unless it still
/// awaits workers. A load may resume too early, but never too late. A database that is out of reach is an error.
///
/// The calls for cursors give the last checkpoint instead if that is later, whatever has become of its run. They find
/// it in those journals too, 200 ms after it was made at the latest.
pub struct History {
    store: Arc<Mutex<Connection>>,
    settings: Arc<Settings>,
    /// Those of [`Self::with_label`].
    labels: Vec<(String, String)>,
    /// That of [`Self::with_partition`].
    partition: Option<String>,
    /// Where the journals lie in which runs may wait for the database.
    journals: PathBuf,
}

/// The history that `settings` name.
pub fn history(settings: &Settings) -> History {
    History {
        store: Arc::new(Mutex::new(Connection::reader(settings, &Environment::of_process()))),
        settings: Arc::new(settings.clone()),
        labels: Vec::new(),
        partition: None,
        journals: JournalSettings::of(settings).root,
    }
}

impl History {
    /// The history of the jobs that have this label too, besides those of the process. The two share one connection.
    ///
    /// A name with its labels is a job of its own. So to learn where a run with a label resumes, ask with that label.
    #[must_use]
    pub fn with_label(&self, key: &str, value: impl fmt::Display) -> Self {
        let mut labels = self.labels.clone();
        labels.push((key.to_owned(), value.to_string()));
        Self { labels, ..self.copy() }
    }

    /// The history as a run of this partition sees it. The two share one connection.
    ///
    /// A checkpoint that a run of one partition has made is given only to a run of the same one. Beneath
    /// `gobblin exec --partition`, and in a worker, the partition is known without this.
    #[must_use]
    pub fn with_partition(&self, partition: impl fmt::Display) -> Self {
        Self { partition: Some(partition.to_string()), ..self.copy() }
    }

    fn copy(&self) -> Self {
        Self {
            store: self.store.clone(),
            settings: self.settings.clone(),
            labels: self.labels.clone(),
            partition: self.partition.clone(),
            journals: self.journals.clone(),
        }
    }

    /// The runs that `query` picks among the jobs that have at least this history's labels, newest first, without their tasks.
    pub fn runs(&self, query: &RunQuery) -> Result<Vec<Report>, HistoryError> {
        let jobs = match &query.0.jobs {
            JobFilter::Matching { name: Some(name), .. } => {
                let job = self.job(name);
                JobFilter::new(Some(job.name.to_string()), job.labels)
            }
            _ => JobFilter::new(None, self.settings.labels(&self.labels)),
        };
        let filter = RunFilter { jobs, ..query.0.clone() };
        Ok(self.ask(|store| store.list_runs(&filter))?.into_iter().map(report::without_tasks).collect())
    }

    /// The run with this id, and all its tasks.
    pub fn report(&self, job_id: &str) -> Result<Option<Report>, HistoryError> {
        self.ask(|store| store.whole_report(job_id))
    }

    /// The high watermark of the task of this name. It is an error if there is one in several stages.
    pub fn high_watermark(&self, job: &str, task: &str) -> Result<Option<i64>, HistoryError> {
        self.points_of_task(job, task)?.high_watermark(task)
    }

    /// The high watermark of the task of this name in this stage.
    pub fn high_watermark_in(&self, job: &str, stage: &str, task: &str) -> Result<Option<i64>, HistoryError> {
        Ok(self.points_of_task(job, task)?.high_watermark_in(stage, task))
    }

    /// The greatest high watermark of the job, its stages and its successful tasks.
    pub fn job_high_watermark(&self, job: &str) -> Result<Option<i64>, HistoryError> {
        Ok(self.points(job, WantedTasks::None)?.job_high_watermark())
    }

    /// The cursor of the task of this name, exactly as it was given. It is an error if there is one in
    /// several stages, or if it was over the limit of 4 KiB.
    pub fn cursor(&self, job: &str, task: &str) -> Result<Option<String>, HistoryError> {
        self.points_of_task(job, task)?.cursor(task)
    }

    /// As [`Self::cursor`], for the task of this name in this stage.
    pub fn cursor_in(&self, job: &str, stage: &str, task: &str) -> Result<Option<String>, HistoryError> {
        self.points_of_task(job, task)?.cursor_in(stage, task)
    }

    /// As [`Self::cursor`], for the last one that the job or a stage recorded outside any task.
    pub fn job_cursor(&self, job: &str) -> Result<Option<String>, HistoryError> {
        self.points(job, WantedTasks::None)?.job_cursor()
    }

    /// The watermarks and cursors of a job and of all its tasks, in a few round trips however many they are.
    pub fn resume_points(&self, job: &str) -> Result<ResumePoints, HistoryError> {
        self.points(job, WantedTasks::All)
    }

    /// The run itself warns of labels that had to change.
    fn job(&self, name: &str) -> JobId {
        self.settings.job_id(name, &self.labels).0
    }

    fn points_of_task(&self, job: &str, task: &str) -> Result<ResumePoints, HistoryError> {
        self.points(job, WantedTasks::Named(&self.settings.secrets.name(task)))
    }

    fn points(&self, job: &str, wanted: WantedTasks<'_>) -> Result<ResumePoints, HistoryError> {
        let job = self.job(job);
        self.ask(|store| {
            let candidates = self.candidates(store, &job, wanted)?;
            Ok(ResumePoints { job, candidates, secrets: self.settings.secrets.clone(), database: store.place() })
        })
    }

    /// What waits is read before the history is asked. Events only ever move that way, so none can slip between the two.
    fn candidates(
        &self,
        store: &mut dyn Backend,
        job: &JobId,
        wanted: WantedTasks<'_>,
    ) -> Result<Candidates, HistoryError> {
        let began = Instant::now();
        let partition = self.settings.partition(self.partition.as_deref());
        loop {
            let pending = pending_events(&self.journals, &store.route_name(), job, wanted);
            match store.resume_points(job, partition.as_deref(), wanted, &pending) {
                // More waits than a server takes at once. It is in reach, so that is being delivered.
                Err(error) if error.cause.is_for_size() && began.elapsed() < BACKLOG_WAIT => sleep(BACKLOG_WAIT / 30),
                Err(error) if error.cause.is_for_size() => {
                    return Err(HistoryError { cause: Error::LongBacklog, ..error });
                }
                outcome => return outcome,
            }
        }
    }

    /// Asks on another thread, as one runtime cannot be driven from within another.
    fn ask<T: Send>(
        &self,
        question: impl FnOnce(&mut dyn Backend) -> Result<T, HistoryError> + Send,
    ) -> Result<T, HistoryError> {
        let store = &mut *lock(&self.store).0;
        let database = store.place();
        std::thread::scope(|scope| {
            // Even a reader of SQLite may make files beside the database.
            let ask = || without_file_size_signal(|| question(store));
            let asking = std::thread::Builder::new().spawn_scoped(scope, ask).map_err(Error::connect);
            let answer = asking.and_then(|thread| thread.join().map_err(|_| Error::connect("the driver panicked")));
            answer.map_err(|cause| HistoryError { database, cause })?
        })
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").finish_non_exhaustive()
    }
}

/// Picks runs for [`History::runs`]. At first it picks the latest 20 of all jobs.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunQuery(RunFilter);

impl Default for RunQuery {
    fn default() -> Self {
        Self(RunFilter { limit: 20, ..RunFilter::default() })
    }
}

impl RunQuery {
    /// The latest 20 runs of all jobs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only runs of this job.
    pub fn job(self, name: impl Into<String>) -> Self {
        Self(RunFilter { jobs: JobFilter::new(Some(name.into()), Labels::default()), ..self.0 })
    }

    /// Only runs in this state. A lost run is [`State::Failed`].
    pub fn state(self, state: State) -> Self {
        Self(RunFilter { state: Some(state), ..self.0 })
    }

    /// Only runs that started at or after `time`.
    pub fn since(self, time: SystemTime) -> Self {
        Self(RunFilter { since_ms: Some(epoch_ms(time)), ..self.0 })
    }

    /// Only runs that started before `time`.
    pub fn until(self, time: SystemTime) -> Self {
        let until_ms = epoch_ms(time).min(self.0.until_ms.unwrap_or(i64::MAX));
        Self(RunFilter { until_ms: Some(until_ms), ..self.0 })
    }

    /// The next page: only runs that are listed after `last`. New runs do not shift it.
    pub fn after(self, last: &Report) -> Self {
        Self(RunFilter { after: Some((epoch_ms(last.start_time()), last.job_id().to_owned())), ..self.0 })
    }

    /// At most this many runs.
    pub fn limit(self, limit: u32) -> Self {
        Self(RunFilter { limit, ..self.0 })
    }
}
