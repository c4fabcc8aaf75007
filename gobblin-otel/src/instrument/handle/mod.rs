//! Jobs, stages and tasks whose outcome is a closure's `Result`.

mod plan;
pub(crate) mod reported;
mod setters;

use std::fmt::{self, Display};

use tracing::Span;

use self::plan::Plan;
use self::setters::{note, setters};
use super::callsites::Part;
use super::counter::Counter;
use super::handover::Handover;
use super::lookup::current_unit;
use super::render::render;
use super::scope::Scope;

/// Prepares a run of the job called `name`.
///
/// It does for a closure what the attribute of the same name does for a function. Its tasks are made from
/// the handle, so they find their run on any thread, however many jobs are running.
///
/// ```
/// # let capture = gobblin_otel::testing::capture();
/// gobblin_otel::job("orders").run(|job| {
///     for (name, text) in [("part-0", "17"), ("part-1", "4")] {
///         job.task(name).run(|task| {
///             task.counter().add_record(text.len());
///             text.parse::<u32>()
///         })?;
///     }
///     anyhow::Ok(())
/// })?;
/// # assert_eq!((capture.reports()[0].task_count(), capture.reports()[0].bytes()), (2, 3));
/// # anyhow::Ok(())
/// ```
pub fn job(name: impl Display) -> JobBuilder {
    JobBuilder(Plan::job(name))
}

/// The id of the run that the current span belongs to, or `None` outside a monitored run.
///
/// The span of a job's attribute or handle has it as the field `gobblin.job.id`, so `tracing`'s formatters print it on
/// each line. This gives it to any other logger. In a worker, it is the id of the run that the worker has joined.
///
/// ```
/// # let capture = gobblin_otel::testing::capture();
/// let id = gobblin_otel::job("orders").run(|job| job.task("eu").run(|_| anyhow::Ok(gobblin_otel::run_id())))?;
/// assert_eq!(id.as_deref(), Some(capture.reports()[0].job_id()));
/// # anyhow::Ok(())
/// ```
pub fn run_id() -> Option<String> {
    current_unit().run_id()
}

/// A run that has not started. See [`job()`].
#[must_use = "a job starts only with `run` or `run_async`"]
pub struct JobBuilder(Plan);

impl JobBuilder {
    /// Gives the run a property, as a field of a job's span does.
    pub fn property(self, key: &str, value: impl Display) -> Self {
        Self(self.0.property(key, value))
    }

    /// Tells this copy of the job from others, such as those of other tenants. A job has up to 8 labels.
    ///
    /// A name with its labels is a job of its own, with its own alerts, schedule, baseline and resume points.
    ///
    /// ```
    /// # let capture = gobblin_otel::testing::capture();
    /// gobblin_otel::job("load").label("tenant", "t03").partition("2026-12-01").run(|_| anyhow::Ok(()))?;
    ///
    /// let report = &capture.reports()[0];
    /// assert_eq!((report.label("tenant"), report.partition()), (Some("t03"), Some("2026-12-01")));
    /// # anyhow::Ok(())
    /// ```
    pub fn label(self, key: &str, value: impl Display) -> Self {
        Self(self.0.label(key, value))
    }

    /// Names the piece of data that the run is for, most often a date.
    ///
    /// If the run fails, its alert stays open until a later run of this partition commits.
    pub fn partition(self, partition: impl Display) -> Self {
        Self(self.0.partition(partition))
    }

    /// With `true`, marks the run as one that redoes old work, as `job.backfill` does.
    ///
    /// It is stored and alerts if it fails, but moves no cursor or watermark and enters no baseline.
    pub fn backfill(self, is_backfill: bool) -> Self {
        Self(self.0.backfill(is_backfill))
    }

    /// Makes this a worker of the run that `handover`, a [`Handover`] or its text, names.
    ///
    /// Its tasks and counts go to that run, whose owner ends it and mails for it. If `handover` is
    /// empty the job gets a run of its own, and so it does, with a warning, if it is malformed.
    ///
    /// ```
    /// # let _capture = gobblin_otel::testing::capture();
    /// # let message = gobblin_otel::job("orders").run(|job| anyhow::Ok(job.handover().to_string()))?;
    /// # let deliveries = 1;
    /// gobblin_otel::job("orders").join(&message).worker("part-7", deliveries).run(|job| {
    ///     job.task("part-7").run(|task| anyhow::Ok(task.counter().add_records(50)))
    /// })?;
    /// # anyhow::Ok(())
    /// ```
    pub fn join(self, handover: impl Display) -> Self {
        Self(self.0.join(&render(format_args!("{handover}"))))
    }

    /// As [`Self::join`], for the run in `GOBBLIN_RUN`: one program can then run alone or as a shard.
    pub fn join_inherited(self) -> Self {
        Self(self.0.join_inherited())
    }

    /// Names this worker's share of the run that it joins, and numbers its attempt from 1. A higher
    /// attempt replaces all that a lower one did. This wins over what the environment says.
    pub fn worker(self, share: impl Display, attempt: u32) -> Self {
        Self(self.0.worker(share, attempt))
    }

    /// Runs `work` as the job, and returns its result unchanged.
    ///
    /// An `Err` fails the run with the error's `{:#}` text. So does a panic, which goes on unwinding.
    pub fn run<T, E: Display>(self, work: impl FnOnce(&Job) -> Result<T, E>) -> Result<T, E> {
        self.0.run(|scope| work(&Job(scope)))
    }

    /// As [`Self::run`], for a future. The run starts at the first poll, and is cancelled if the
    /// future is dropped before it completes.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let capture = gobblin_otel::testing::capture();
    /// gobblin_otel::job("orders").run_async(|job| async move {
    ///     let page = job.task("page-0").run_async(|task| async move {
    ///         task.counter().add_records(50);
    ///         anyhow::Ok(())
    ///     });
    ///     tokio::spawn(page).await?
    /// }).await?;
    /// # assert_eq!(capture.reports()[0].records(), 50);
    /// # Ok(()) }
    /// ```
    pub fn run_async<T, E, F, W>(self, work: W) -> impl Future<Output = Result<T, E>> + use<T, E, F, W>
    where
        E: Display,
        F: Future<Output = Result<T, E>>,
        W: FnOnce(Job) -> F,
    {
        self.0.run_async(|scope| work(Job(scope)))
    }
}

/// A running job. Clones may go to other threads, and do not keep the run open.
#[derive(Clone)]
pub struct Job(Scope);

impl Job {
    /// Prepares a task of this run. It may run on any thread.
    pub fn task(&self, name: impl Display) -> TaskBuilder {
        TaskBuilder(Plan::part(Part::Task, &self.0, name))
    }

    /// Prepares a stage of this run: a named step with its own state, times, counts and tasks.
    ///
    /// ```
    /// # let capture = gobblin_otel::testing::capture();
    /// gobblin_otel::job("orders").run(|job| {
    ///     job.stage("extract").run(|stage| anyhow::Ok(stage.counter().add_records(100)))?;
    ///     job.stage("load").run(|stage| stage.task("eu").run(|task| anyhow::Ok(task.counter().add_records(97))))
    /// })?;
    /// let report = &capture.reports()[0];
    /// assert_eq!(report.stage("load").map(|stage| stage.records()), Some(97));
    /// # anyhow::Ok(())
    /// ```
    pub fn stage(&self, name: impl Display) -> StageBuilder {
        StageBuilder(Plan::part(Part::Stage, &self.0, name))
    }

    /// Says how many tasks the run has in all, as `gobblin.expected_tasks` does.
    pub fn set_expected_tasks(&self, tasks: u64) {
        note(&self.0, |_, notes| notes.expected.tasks = Some(tasks));
    }

    setters!("job");

    /// The counter for work that the job does outside its tasks.
    pub fn counter(&self) -> Counter {
        Counter::of(&self.0.unit)
    }

    /// The run's id, or `None` if it is not monitored.
    pub fn id(&self) -> Option<String> {
        self.0.unit.id()
    }

    /// The id of its run, as [`run_id`] gives it, on any thread.
    pub fn run_id(&self) -> Option<String> {
        self.0.unit.run_id()
    }

    /// The context with which other processes join this run.
    pub fn handover(&self) -> Handover {
        Handover::of(&self.0.unit)
    }

    /// The job's span, to be the `parent:` of spans on other threads.
    pub fn span(&self) -> &Span {
        &self.0.span
    }
}

/// A stage that has not started. See [`Job::stage`].
#[must_use = "a stage starts only with `run` or `run_async`"]
pub struct StageBuilder(Plan);

impl StageBuilder {
    /// Numbers this attempt, from 1. A higher attempt replaces all that lower ones did, with their
    /// tasks and their workers. Stages of the same name and attempt add up to one.
    pub fn attempt(self, attempt: u32) -> Self {
        Self(self.0.attempt(attempt))
    }

    /// Gives the stage a property, as a field of a stage's span does.
    pub fn property(self, key: &str, value: impl Display) -> Self {
        Self(self.0.property(key, value))
    }

    /// Runs `work` as the stage, as [`JobBuilder::run`] does for a job.
    pub fn run<T, E: Display>(self, work: impl FnOnce(&Stage) -> Result<T, E>) -> Result<T, E> {
        self.0.run(|scope| work(&Stage(scope)))
    }

    /// Runs a future as the stage, as [`JobBuilder::run_async`] does for a job.
    pub fn run_async<T, E, F, W>(self, work: W) -> impl Future<Output = Result<T, E>> + use<T, E, F, W>
    where
        E: Display,
        F: Future<Output = Result<T, E>>,
        W: FnOnce(Stage) -> F,
    {
        self.0.run_async(|scope| work(Stage(scope)))
    }
}

/// A running stage. Clones may go to other threads, and do not keep the stage open.
///
/// Its watermarks and its cursor become the job's once it has succeeded, and its checkpoints at once.
#[derive(Clone)]
pub struct Stage(Scope);

impl Stage {
    /// Prepares a task of this stage. It may run on any thread.
    pub fn task(&self, name: impl Display) -> TaskBuilder {
        TaskBuilder(Plan::part(Part::Task, &self.0, name))
    }

    /// The counter for work that the stage does outside its tasks.
    pub fn counter(&self) -> Counter {
        Counter::of(&self.0.unit)
    }

    /// The id of its run, as [`run_id`] gives it, on any thread.
    pub fn run_id(&self) -> Option<String> {
        self.0.unit.run_id()
    }

    /// The context with which other processes join this stage.
    pub fn handover(&self) -> Handover {
        Handover::of(&self.0.unit)
    }

    /// The stage's span, to be the `parent:` of spans on other threads.
    pub fn span(&self) -> &Span {
        &self.0.span
    }

    setters!("stage");
}

/// A task that has not started. See [`Job::task`].
#[must_use = "a task starts only with `run` or `run_async`"]
pub struct TaskBuilder(Plan);

impl TaskBuilder {
    /// Numbers this attempt, from 1. A higher attempt replaces the failed task of the same name.
    ///
    /// ```
    /// # let capture = gobblin_otel::testing::capture();
    /// # let fetch = |attempt| if attempt < 2 { Err("timed out") } else { Ok(()) };
    /// gobblin_otel::job("orders").run(|job| {
    ///     let try_once = |attempt| job.task("part-0").attempt(attempt).run(|_| fetch(attempt));
    ///     try_once(1).or_else(|_| try_once(2))
    /// })?;
    /// # assert_eq!(capture.reports()[0].state(), gobblin_otel::State::Committed);
    /// # Ok::<(), &str>(())
    /// ```
    pub fn attempt(self, attempt: u32) -> Self {
        Self(self.0.attempt(attempt))
    }

    /// Gives the task a property, as a field of a task's span does.
    pub fn property(self, key: &str, value: impl Display) -> Self {
        Self(self.0.property(key, value))
    }

    /// Runs `work` as the task, as [`JobBuilder::run`] does for a job.
    pub fn run<T, E: Display>(self, work: impl FnOnce(&Task) -> Result<T, E>) -> Result<T, E> {
        self.0.run(|scope| work(&Task(scope)))
    }

    /// Runs a future as the task, as [`JobBuilder::run_async`] does for a job.
    pub fn run_async<T, E, F, W>(self, work: W) -> impl Future<Output = Result<T, E>> + use<T, E, F, W>
    where
        E: Display,
        F: Future<Output = Result<T, E>>,
        W: FnOnce(Task) -> F,
    {
        self.0.run_async(|scope| work(Task(scope)))
    }
}

/// A running task. Clones may go to other threads, and do not keep the task open.
#[derive(Clone)]
pub struct Task(Scope);

impl Task {
    /// Prepares a task beneath this one. It may run on any thread.
    ///
    /// ```
    /// # let capture = gobblin_otel::testing::capture();
    /// gobblin_otel::job("orders").run(|job| {
    ///     job.task("eu").run(|region| region.task("page-1").run(|page| anyhow::Ok(page.counter().add_records(50))))
    /// })?;
    /// assert_eq!((capture.reports()[0].task_count(), capture.reports()[0].records()), (2, 50));
    /// # anyhow::Ok(())
    /// ```
    pub fn task(&self, name: impl Display) -> TaskBuilder {
        TaskBuilder(Plan::part(Part::Task, &self.0, name))
    }

    /// The task's counter.
    pub fn counter(&self) -> Counter {
        Counter::of(&self.0.unit)
    }

    /// The task's id, or `None` if it is not monitored.
    pub fn id(&self) -> Option<String> {
        self.0.unit.id()
    }

    /// The id of its run, as [`run_id`] gives it, on any thread.
    pub fn run_id(&self) -> Option<String> {
        self.0.unit.run_id()
    }

    /// The context with which other processes add work beneath this task.
    pub fn handover(&self) -> Handover {
        Handover::of(&self.0.unit)
    }

    /// The task's span, to be the `parent:` of spans and events on other threads.
    pub fn span(&self) -> &Span {
        &self.0.span
    }

    setters!("task");
}

macro_rules! debug_as {
    ($type:ident, $field:literal, |$handle:ident| $value:expr) => {
        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $handle = &self.0;
                f.debug_struct(stringify!($type)).field($field, &$value).finish_non_exhaustive()
            }
        }
    };
}

debug_as!(JobBuilder, "name", |plan| plan.name());
debug_as!(StageBuilder, "name", |plan| plan.name());
debug_as!(TaskBuilder, "name", |plan| plan.name());
debug_as!(Job, "id", |scope| scope.unit.id());
debug_as!(Stage, "stage_name", |scope| scope.unit.stage_name());
debug_as!(Task, "id", |scope| scope.unit.id());
