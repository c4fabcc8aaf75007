//! Export to an OpenTelemetry collector.
//!
//! `spans`, `metrics` and `logs` make requests and decide when to retry. `client` sends them to a `target`,
//! by `http` or `grpc`, and says what went wrong. Where a journal is on, the spans of jobs and failed
//! tasks go from `journal_source` through it to `journal_destination`.

mod backoff;
mod client;
mod failure;
#[cfg(feature = "grpc")]
mod grpc;
mod http;
mod instance;
mod journal_destination;
mod journal_source;
mod log_record;
mod logs;
mod metrics;
mod probe;
mod request;
mod shared_client;
mod spans;
mod target;
mod zeros;

pub(crate) use self::instance::Instance;
pub use self::journal_destination::collector_route;
pub(crate) use self::journal_source::JournalSource;
pub(crate) use self::logs::LogExport;
pub(crate) use self::metrics::MetricExport;
pub use self::probe::try_collector;
pub(crate) use self::spans::SpanExport;
pub(crate) use self::target::add_secrets;
