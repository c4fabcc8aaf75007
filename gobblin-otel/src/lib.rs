//! Monitoring for batch pipelines, on [`tracing`] and OpenTelemetry.
//!
//! Mark a job and its tasks, and get traces, record and byte rates, and a report of
//! each run that stays exact and true whatever the sampler, the log level or the way it ended.
//!
//! ```no_run
//! fn main() -> anyhow::Result<()> {
//!     let _monitor = gobblin_otel::init()?;
//!     ingest(&["monday.csv", "tuesday.csv"])
//! }
//!
//! #[gobblin_otel::job("orders")]
//! fn ingest(files: &[&str]) -> anyhow::Result<()> {
//!     files.iter().try_for_each(|file| load(file))
//! }
//!
//! #[gobblin_otel::task(file)]
//! fn load(file: &str) -> anyhow::Result<()> {
//!     let counter = gobblin_otel::counter();
//!     for line in std::fs::read_to_string(file)?.lines() {
//!         counter.add_record(line.len());
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # Span fields
//!
//! Each attribute makes an ordinary span. A library needs only `tracing` and these fields to mark its work.
//!
//! | Field | On | Meaning |
//! |---|---|---|
//! | `gobblin.job`, `gobblin.stage`, `gobblin.task` | span | The span is a job, a stage or a task of that name |
//! | `gobblin.label.<name>` | job span | Tells this copy of the job from others, such as those of other tenants |
//! | `gobblin.partition` | job span | The piece of data that the run is for, most often a date |
//! | `gobblin.attempt` | stage or task span | From 1. A higher attempt replaces the stage, or the failed task of the same name, stage and parent task |
//! | `gobblin.records`, `gobblin.bytes`, `gobblin.count.<name>` | event | Adds to the nearest task, stage or job |
//! | `gobblin.expected_records`, `gobblin.expected_bytes`, `gobblin.expected_tasks` | span or event | The size of the whole |
//! | `gobblin.low_watermark`, `gobblin.high_watermark` | span or event | An `i64`. The least low and the greatest high win |
//! | `gobblin.cursor` | span or event | A text of up to 4 KiB at which the next run resumes. The last one wins |
//! | `gobblin.error` | span or event | Fails the nearest task, stage or job with this text |
//! | any other | job, stage or task span | A property of it |
//!
//! A plain span sees an `Err` only through `#[instrument(err)]`, and never a dropped future. So
//! its success is [unconfirmed](Report::is_confirmed) unless it has `ret`. The attributes, and the handles
//! that [`job()`] makes, see every outcome.
//!
//! # Cargo features
//!
//! | Feature | Default | |
//! |---|---|---|
//! | `macros` | yes | The attributes `job`, `stage` and `task` |
//! | `otlp` | yes | OTLP over HTTP, with TLS and gzip |
//! | `files` | yes | Each run's metric log and trace log |
//! | `process` | yes | Process metrics, and `CountingAllocator` |
//! | `history` | | A history of runs, in SQLite with no set-up, and queries of it |
//! | `history-postgres`, `history-mysql` | | The same in PostgreSQL, or in MySQL or MariaDB |
//! | `history-http` | | Reports to a `gobblin serve`, and reads resume points from it. It has no SQL in it |
//! | `notify` | | Alerts and notifications by mail |
//! | `notify-http` | | The same, and by Slack, Teams, Discord, PagerDuty, ntfy, Alertmanager or a webhook |
//! | `progress` | | Live progress on a terminal |
//! | `prometheus` | | `/metrics`, served by the pipeline's process |
//! | `grpc` | | OTLP over gRPC |
//! | `futures` | | [`Counter::wrap`] for streams and async I/O |
//! | `testing` | | `testing::capture()`, for your own tests |
//! | `opentelemetry-0_33` | | Our providers or yours, and the crates themselves. Tied to that version |

#![deny(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]
// With no exporter compiled in, the parts that would feed one are idle.
#![cfg_attr(not(all(feature = "otlp", feature = "files")), allow(dead_code))]

mod engine;
mod export;
mod instrument;
#[doc(hidden)]
pub mod internal;
mod runtime;
#[cfg(feature = "testing")]
pub mod testing;

pub use gobblin_core::model::report::{EarlierAttempt, Report, StageReport, TaskReport};
pub use gobblin_core::model::{ParseStateError, State};
pub use gobblin_core::settings::SettingsError;
#[cfg(any(feature = "history", feature = "history-http"))]
pub use gobblin_history::History;
#[cfg(any(feature = "history", feature = "history-http"))]
pub use gobblin_history::ResumePoints;
#[cfg(any(feature = "history", feature = "history-http"))]
pub use gobblin_history::RunQuery;
#[cfg(any(feature = "history", feature = "history-http"))]
pub use gobblin_history::{HistoryError, HistoryErrorKind};
pub use gobblin_journal::delivery::{Sink, SinkError};
/// Makes each call of a function a run of a job.
///
/// The name is any expression that has `Display`, and by default the function's name. `fields(…)` gives the
/// run properties, in the syntax of `tracing`. `labels(tenant = tenant)`, `partition = day` and `join_inherited` do as
/// [`JobBuilder::label`], [`JobBuilder::partition`] and [`JobBuilder::join_inherited`].
///
/// The function returns `()`, or a `Result` whose error has `Display`. An `Err` fails the run with the error and
/// its causes, and so does a panic. A future that is dropped cancels the run. The run ends when the function does,
/// whoever still holds its span, and no level filter hides it.
///
/// ```
/// #[gobblin_otel::job("orders", fields(%day))]
/// fn ingest(day: &str) -> std::io::Result<()> {
///     Err(std::io::Error::other("the source is gone"))
/// }
///
/// let capture = gobblin_otel::testing::capture();
/// assert!(ingest("2026-12-01").is_err());
/// let report = &capture.reports()[0];
/// assert_eq!((report.error(), report.property("day")), (Some("the source is gone"), Some("2026-12-01")));
/// ```
#[cfg(feature = "macros")]
pub use gobblin_macros::job;
/// Makes each call of a function a stage of the job above it: a named step with its own state, counts and tasks.
///
/// It takes a name, `attempt = …` and `fields(…)`, and sees the outcome as [`macro@job`] does.
///
/// ```
/// #[gobblin_otel::job]
/// fn orders() {
///     load(&["a", "b"]);
/// }
///
/// #[gobblin_otel::stage]
/// fn load(rows: &[&str]) {
///     gobblin_otel::counter().add_records(rows.len() as u64);
/// }
///
/// let capture = gobblin_otel::testing::capture();
/// orders();
/// assert_eq!(capture.reports()[0].stage("load").map(|stage| stage.records()), Some(2));
/// ```
#[cfg(feature = "macros")]
pub use gobblin_macros::stage;
/// Makes each call of a function a task of the job, stage or task above it.
///
/// It takes a name, `attempt = …` and `fields(…)`, and sees the outcome as [`macro@job`] does. Attempts are
/// numbered from 1, and a higher one replaces the failed task of the same name.
///
/// ```
/// #[gobblin_otel::job]
/// async fn orders() -> anyhow::Result<()> {
///     if fetch(7, 1).await.is_err() {
///         tokio::spawn(fetch(7, 2)).await??;
///     }
///     Ok(())
/// }
///
/// #[gobblin_otel::task(format_args!("page-{page}"), attempt = attempt)]
/// async fn fetch(page: u32, attempt: u32) -> anyhow::Result<()> {
///     anyhow::ensure!(attempt > 1, "429 Too Many Requests");
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let capture = gobblin_otel::testing::capture();
/// orders().await?;
/// assert_eq!(capture.reports()[0].state(), gobblin_otel::State::Committed);
/// # Ok(()) }
/// ```
#[cfg(feature = "macros")]
pub use gobblin_macros::task;
#[cfg(feature = "opentelemetry-0_33")]
pub use opentelemetry;
#[cfg(feature = "opentelemetry-0_33")]
pub use opentelemetry_sdk;
#[cfg(feature = "opentelemetry-0_33")]
pub use tracing_opentelemetry;

#[cfg(feature = "process")]
pub use self::export::process::CountingAllocator;
pub use self::instrument::counter::{Counted, Counter, NamedCounter, counter};
pub use self::instrument::handle::{Job, JobBuilder, Stage, StageBuilder, Task, TaskBuilder, job, run_id};
pub use self::instrument::handover::{Handover, handover};
pub use self::runtime::builder::{Builder, MonitorLayer};
pub use self::runtime::error::InitError;
pub use self::runtime::monitor::Monitor;
pub use self::runtime::shutdown::ShutdownError;

/// What the attributes expand to. It is no API.
#[doc(hidden)]
pub mod __private {
    pub use tracing::field::{debug, display};
    pub use tracing_core;

    pub use crate::instrument::attribute::Call;
    pub use crate::instrument::outcome::{Cause, DescribeDisplay, DescribeError, DescribePointer};
}

/// Starts monitoring with the settings of the environment. It is short for `builder().init()`.
pub fn init() -> Result<Monitor, InitError> {
    builder().init()
}

/// Prepares monitoring with settings, files or sinks from code.
///
/// ```no_run
/// let _monitor = gobblin_otel::builder().config_file("gobblin.toml").set("metrics.log.dir", "logs").init()?;
/// # Ok::<(), gobblin_otel::InitError>(())
/// ```
pub fn builder() -> Builder {
    Builder::default()
}
