//! Monitoring for batch pipelines, on [`tracing`] and OpenTelemetry.
//!
//! A job and its tasks are spans. From them come traces, record and byte rates, and a report of
//! each run that stays exact and true whatever the sampler, the log level or the way it ended.
//!
//! ```no_run
//! fn main() -> anyhow::Result<()> {
//!     let _monitor = gobblin_otel::init()?;
//!     ingest(&["monday.csv", "tuesday.csv"])
//! }
//!
//! #[tracing::instrument(skip_all, fields(gobblin.job = "orders"), err)]
//! fn ingest(files: &[&str]) -> anyhow::Result<()> {
//!     files.iter().try_for_each(|file| load(file))
//! }
//!
//! #[tracing::instrument(skip_all, fields(gobblin.task = file), err)]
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
//! | Field | On | Meaning |
//! |---|---|---|
//! | `gobblin.job`, `gobblin.stage`, `gobblin.task` | span | The span is a job, a stage or a task of that name |
//! | `gobblin.attempt` | stage or task span | From 1. A higher attempt replaces the stage, or the failed task of the same name, stage and parent task |
//! | `gobblin.records`, `gobblin.bytes`, `gobblin.count.<name>` | event | Adds to the nearest task, stage or job |
//! | `gobblin.expected_records`, `gobblin.expected_bytes`, `gobblin.expected_tasks` | span or event | The size of the whole |
//! | `gobblin.low_watermark`, `gobblin.high_watermark` | span or event | An `i64`. The least low and the greatest high win |
//! | `gobblin.cursor` | span or event | A text of up to 4 KiB at which the next run resumes. The last one wins |
//! | `gobblin.error` | span or event | Fails the nearest task, stage or job with this text |
//! | any other | job, stage or task span | A property of it |
//!
//! A plain span sees an `Err` only through `#[instrument(err)]`, and never a dropped future. The
//! handles that [`job()`] makes see both, so use them in async code.
//!
//! # Cargo features
//!
//! | Feature | Default | |
//! |---|---|---|
//! | `otlp` | yes | OTLP over HTTP, with TLS and gzip |
//! | `files` | yes | Each run's metric log and trace log |
//! | `process` | yes | Process metrics, and `CountingAllocator` |
//! | `history` | | A history of runs, in SQLite with no set-up, and queries of it |
//! | `history-postgres`, `history-mysql` | | The same in PostgreSQL, or in MySQL or MariaDB |
//! | `notify` | | Alerts and notifications by mail |
//! | `notify-http` | | The same, and by Slack, Teams, Discord, PagerDuty, ntfy, Alertmanager or a webhook |
//! | `progress` | | Live progress on a terminal |
//! | `prometheus` | | `/metrics`, served by the pipeline's process |
//! | `grpc` | | OTLP over gRPC |
//! | `futures` | | [`Counter::wrap`] for streams and async I/O |
//! | `testing` | | `testing::capture()`, for your own tests |
//! | `opentelemetry-0_33` | | Our providers or yours, and the crates themselves. Tied to that version |

#![deny(missing_docs)]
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

pub use gobblin_core::model::State;
pub use gobblin_core::model::report::{EarlierAttempt, Report, StageReport, TaskReport};
pub use gobblin_core::settings::SettingsError;
#[cfg(feature = "history")]
pub use gobblin_history::History;
#[cfg(feature = "history")]
pub use gobblin_history::HistoryError;
#[cfg(feature = "history")]
pub use gobblin_history::ResumePoints;
#[cfg(feature = "history")]
pub use gobblin_history::RunQuery;
pub use gobblin_journal::delivery::{Sink, SinkError};
#[cfg(feature = "opentelemetry-0_33")]
pub use opentelemetry;
#[cfg(feature = "opentelemetry-0_33")]
pub use opentelemetry_sdk;
#[cfg(feature = "opentelemetry-0_33")]
pub use tracing_opentelemetry;

#[cfg(feature = "process")]
pub use self::export::process::CountingAllocator;
pub use self::instrument::counter::{Counted, Counter, NamedCounter, counter};
pub use self::instrument::handle::{Job, JobBuilder, Stage, StageBuilder, Task, TaskBuilder, job};
pub use self::instrument::handover::{Handover, handover};
pub use self::runtime::builder::Builder;
pub use self::runtime::error::InitError;
pub use self::runtime::monitor::Monitor;
pub use self::runtime::shutdown::ShutdownError;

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
