//! Export to an OpenTelemetry collector.
//!
//! `spans` and `metrics` make requests and decide when to retry. `client` sends them to a `target`,
//! by `http` or `grpc`, and says what went wrong.

mod backoff;
mod client;
mod failure;
#[cfg(feature = "grpc")]
mod grpc;
mod http;
mod instance;
mod metrics;
mod probe;
mod proxy;
mod request;
mod socket;
mod spans;
mod target;
mod zeros;

pub(crate) use self::instance::Instance;
pub(crate) use self::metrics::MetricExport;
pub use self::probe::try_collector;
pub(crate) use self::spans::SpanExport;
pub(crate) use self::target::add_secrets;
