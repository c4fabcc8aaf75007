//! Says when a filter on the whole subscriber hides a span or an event that has our fields.
//!
//! No layer hears of what such a filter hides. But `tracing` tells every dispatcher in the process of each call site when
//! that is first reached, so a second dispatcher, which is never installed, can ask the real one about it.

use std::sync::{Arc, OnceLock};

use gobblin_core::support::diagnostics::Diagnostics;
use tracing::dispatcher::WeakDispatch;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Metadata};
use tracing_subscriber::{Layer, Registry};

use super::filter::has_our_fields;
use crate::instrument::callsites::{is_of_attribute, is_of_handle};

pub(super) struct GlobalFilterCheck {
    watched: Arc<OnceLock<WeakDispatch>>,
    _listener: Dispatch,
}

impl GlobalFilterCheck {
    pub fn new(diagnostics: Arc<Diagnostics>) -> Self {
        let watched = Arc::<OnceLock<_>>::default();
        let listener = Listener { watched: watched.clone(), diagnostics };
        Self { watched, _listener: Dispatch::new(listener.with_subscriber(Registry::default())) }
    }

    /// Starts to check the subscriber that our layer has become a part of.
    pub fn watch(&self, dispatch: &Dispatch) {
        self.watched.get_or_init(|| dispatch.downgrade());
    }
}

/// Says so if `tracing` was compiled without the level that plain spans and events have by default.
pub(super) fn check_static_level(diagnostics: &Diagnostics) {
    if STATIC_MAX_LEVEL < LevelFilter::INFO {
        diagnostics.warn(
            "a `max_level` feature of `tracing` has removed INFO spans and events from this program, so those with \
             `gobblin.*` fields are not recorded; attributes, handles and `counter()` are",
        );
    }
}

struct Listener {
    watched: Arc<OnceLock<WeakDispatch>>,
    diagnostics: Arc<Diagnostics>,
}

impl Listener {
    fn is_hidden(&self, metadata: &'static Metadata<'static>) -> bool {
        // The spans of attributes and handles pass any filter.
        if !has_our_fields(metadata) || is_of_attribute(metadata) || is_of_handle(metadata) {
            return false;
        }
        let Some(watched) = self.watched.get().and_then(WeakDispatch::upgrade) else { return false };
        watched.register_callsite(metadata).is_never() || !watched.enabled(metadata)
    }
}

impl Layer<Registry> for Listener {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.is_hidden(metadata) {
            let what = if metadata.is_span() { "span" } else { "event" };
            let file = metadata.file().unwrap_or(metadata.target());
            let line = metadata.line().unwrap_or_default();
            let warning = format_args!(
                "a filter on the whole subscriber hides the {what} at {file}:{line}, so what its `gobblin.*` fields say is \
                 not recorded; move the filter to your own layers with `Layer::with_filter`"
            );
            self.diagnostics.warn_once(&format!("hidden {what}"), warning);
        }
        Interest::never()
    }

    /// Call sites below the level of every dispatcher are never announced.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::TRACE)
    }
}
