//! What dispatchers are started from.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;

use super::local::LocalStore;
use crate::channels::channel::Channel;
use crate::channels::mail::mailer::Mailer;

/// What all the dispatchers of a process share.
#[derive(Clone)]
pub struct Setup {
    pub(super) local: LocalStore,
    pub(super) diagnostics: Arc<Diagnostics>,
    pub(super) serve_url: Option<String>,
    /// How long a message waits for each answer of history, before it goes without.
    pub(super) history_timeout: Duration,
    /// How long a rate limit is waited out, or a process that ends tries again, before a message is left for later.
    pub(super) patience: Duration,
}

impl Setup {
    /// Waits for history and for rate limits as long as a command may.
    pub fn for_command(settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Self {
        Self {
            local: LocalStore::new(settings, diagnostics),
            diagnostics: diagnostics.clone(),
            serve_url: settings.serve_url.clone(),
            history_timeout: Duration::from_secs(10),
            patience: Duration::from_secs(65),
        }
    }

    pub fn local_store(&self) -> LocalStore {
        self.local.clone()
    }

    /// History may take its time, as long as an alert can still go within a shutdown.
    pub fn for_pipeline(settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Self {
        let of_command = Self::for_command(settings, diagnostics);
        let history_timeout = of_command.history_timeout.min(settings.shutdown_timeout * 2 / 5);
        Self { history_timeout, patience: history_timeout * 3 / 2, ..of_command }
    }
}

/// The channels of the settings, after mail if that is wanted.
pub fn channels(settings: &Settings, environment: &Environment, with_mail: bool) -> io::Result<Vec<Box<dyn Channel>>> {
    let mut channels: Vec<Box<dyn Channel>> = Vec::new();
    if with_mail {
        channels.push(Box::new(Mailer::new(settings, environment)?));
    }
    #[cfg(feature = "http")]
    for channel in &settings.channels {
        channels.push(Box::new(crate::channels::http::HttpChannel::new(channel, environment)?));
    }
    Ok(channels)
}
