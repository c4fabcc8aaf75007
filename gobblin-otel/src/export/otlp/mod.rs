//! Export to an OpenTelemetry collector.

mod listener;
mod metrics;
mod probe;
mod spans;
mod target;
mod transport;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;

pub(crate) use self::metrics::MetricExport;
pub use self::probe::try_collector;
pub(crate) use self::spans::SpanExport;
use self::target::Signal;
pub(crate) use self::target::add_secrets;
use self::transport::SetupError;

/// The set-up comes from `OTEL_*` variables, so its faults are warnings.
fn or_warn<T>(signal: Signal, started: Result<T, SetupError>, diagnostics: &Diagnostics) -> Option<T> {
    let warn = |error: SetupError| {
        diagnostics.warn(format_args!("{} are not exported: {}", signal.name(), text::with_causes(&*error)))
    };
    started.map_err(warn).ok()
}
