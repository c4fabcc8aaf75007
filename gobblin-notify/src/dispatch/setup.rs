//! What mail and channels are started from.

use std::sync::Arc;
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;

/// What mail and channels are started from.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// The settings.
    pub settings: &'a Settings,
    /// The environment, which may name a proxy.
    pub environment: &'a Environment,
    /// Where to warn.
    pub diagnostics: &'a Arc<Diagnostics>,
    /// How long an alert waits for each answer of history, before it goes without.
    pub history_timeout: Duration,
    /// How long a channel's rate limit is waited out, before the message is left for later.
    pub longest_throttle: Duration,
}

impl<'a> Setup<'a> {
    /// Waits for history and for rate limits as long as a command may.
    pub fn for_command(
        settings: &'a Settings,
        environment: &'a Environment,
        diagnostics: &'a Arc<Diagnostics>,
    ) -> Self {
        let (history_timeout, longest_throttle) = (Duration::from_secs(10), Duration::from_secs(65));
        Self { settings, environment, diagnostics, history_timeout, longest_throttle }
    }
}
