//! Tries the collector, for `gobblin doctor`.

use std::sync::Arc;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::text;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::trace::SpanExporter;

use super::target::{Signal, Target};
use super::transport::{Outcome, SetupError, Transport};
use crate::export::otel_env::OtelEnv;

/// Sends an empty batch of each signal that is on. Returns where each goes, with its failure, and
/// the warnings about `OTEL_*` variables.
pub fn try_collector(environment: &Environment) -> (Vec<(String, Option<String>)>, Vec<String>) {
    let mut secrets = Default::default();
    super::add_secrets(environment, &mut secrets);
    let [diagnostics, unheard] = [(); 2].map(|()| Arc::new(Diagnostics::capturing(secrets.clone())));
    let env = OtelEnv { environment, diagnostics: &diagnostics };
    env.warn_of_unsupported();
    let attempt = |signal: Signal| {
        let target = Target::of(signal, env).filter(|_| !env.is_true("OTEL_SDK_DISABLED"))?;
        let name = diagnostics.line(format_args!("{} to {}", signal.name(), target.endpoint));
        let failure = send_nothing(target, &unheard).unwrap_or_else(|error| Some(text::with_causes(&*error)));
        Some((name, failure.map(|failure| diagnostics.line(failure))))
    };
    ([Signal::Traces, Signal::Metrics].into_iter().filter_map(attempt).collect(), diagnostics.captured())
}

fn send_nothing(target: Target, diagnostics: &Arc<Diagnostics>) -> Result<Option<String>, SetupError> {
    let (signal, transport) = (target.signal, Transport::new(target, diagnostics.clone())?);
    let outcome = match signal {
        Signal::Traces => transport.send(transport.span_exporter()?.export(Vec::new())),
        Signal::Metrics => {
            transport.send(transport.metric_exporter(Default::default())?.export(&ResourceMetrics::default()))
        }
    };
    Ok((!matches!(outcome, Outcome::Taken { .. })).then(|| transport.trouble()))
}
