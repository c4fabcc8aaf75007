//! Tries the collector, for `gobblin doctor`.

use std::sync::Arc;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::text;

use super::client::Client;
use super::payload::Payload;
use super::target::{Signal, Target, add_secrets};
use crate::export::otel_env::OtelEnv;

/// Sends an empty batch of each signal that is on. Returns where each goes, with its failure, and
/// the warnings about `OTEL_*` variables.
pub fn try_collector(environment: &Environment) -> (Vec<(String, Option<String>)>, Vec<String>) {
    let mut secrets = Secrets::default();
    add_secrets(environment, &mut secrets);
    let diagnostics = Arc::new(Diagnostics::capturing(secrets));
    let env = OtelEnv { environment, diagnostics: &diagnostics };
    env.warn_of_unsupported();
    let mut outcomes = Vec::new();
    if !env.is_true("OTEL_SDK_DISABLED") {
        for target in Signal::ALL.into_iter().filter_map(|signal| Target::of(signal, env)) {
            let name = diagnostics.line(format_args!("{} to {}", target.signal.name(), target.url));
            let failure = send_nothing(target, &diagnostics).err();
            outcomes.push((name, failure.map(|failure| diagnostics.line(failure))));
        }
    }
    (outcomes, diagnostics.captured())
}

fn send_nothing(target: Target, diagnostics: &Arc<Diagnostics>) -> Result<(), String> {
    let mut client = Client::new(target, diagnostics).map_err(|error| text::with_causes(&error))?;
    let outcome = client.send(&Payload::default());
    outcome.map_err(|failure| client.health.cannot_export(&failure.reason))?;
    Ok(())
}
