//! Which spans and events the layer asks for, whatever the log level.

use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Filter};

use super::verdicts;
use crate::engine::Engine;
use crate::instrument::logging::Logging;

/// What the name of each of our fields starts with.
pub(super) const PREFIX: &str = "gobblin.";

pub(super) fn has_our_fields(metadata: &Metadata<'_>) -> bool {
    metadata.fields().iter().any(|field| field.name().starts_with(PREFIX))
}

/// Whether it is an event that only counts, and so belongs in no log.
pub(crate) fn only_counts(metadata: &Metadata<'_>) -> bool {
    let has_text = || metadata.fields().iter().any(|field| matches!(field.name(), "message" | "gobblin.error"));
    metadata.is_event() && has_our_fields(metadata) && !has_text()
}

/// Whether it has the shape of the event that `#[instrument(err)]` emits.
pub(super) fn is_bare_error(metadata: &Metadata<'_>) -> bool {
    has_only_field(metadata, "error")
}

/// Whether it has the shape of the event that `#[instrument(ret)]` emits.
pub(super) fn is_bare_return(metadata: &Metadata<'_>) -> bool {
    has_only_field(metadata, "return")
}

fn has_only_field(metadata: &Metadata<'_>, name: &str) -> bool {
    metadata.fields().len() == 1 && metadata.fields().field(name).is_some()
}

/// Whether it is a span of an HTTP library. Those come with every frame and carry no pipeline's work,
/// and a pooled connection's would keep the task that opened the connection from ending.
fn is_of_connection(metadata: &Metadata<'_>) -> bool {
    matches!(metadata.target().split("::").next(), Some("h2" | "hyper" | "hyper_util"))
}

/// Which spans and events go into traces.
#[derive(Clone)]
pub(super) struct ExportFilter(pub Targets);

impl ExportFilter {
    pub fn exports(&self, metadata: &Metadata<'_>) -> bool {
        (metadata.is_span() && has_our_fields(metadata)) || self.0.would_enable(metadata.target(), metadata.level())
    }
}

/// The layer's filter. It is also how handles and `counter()` find the engine behind a dispatcher.
pub(crate) struct LayerFilter {
    /// `None` when monitoring is disabled.
    pub engine: Option<Arc<Engine>>,
    /// `None` when no logs are kept.
    pub logging: Option<Arc<Logging>>,
    /// `None` when traces are off.
    pub(super) exported: Option<ExportFilter>,
}

impl LayerFilter {
    pub fn makes_traces(&self) -> bool {
        self.exported.is_some()
    }

    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        if self.engine.is_none() {
            return false;
        }
        // Any span may carry a task to another thread, and one that no layer wants is never made.
        if has_our_fields(metadata) || (metadata.is_span() && !is_of_connection(metadata)) {
            return true;
        }
        let is_trouble = metadata.is_event() && *metadata.level() <= Level::WARN;
        let is_outcome = metadata.is_event() && (is_bare_error(metadata) || is_bare_return(metadata));
        let is_logged = |logging: &Arc<Logging>| logging.may_want(metadata.target(), *metadata.level());
        is_trouble
            || is_outcome
            || (!metadata.is_span() && self.logging.as_ref().is_some_and(is_logged))
            || self.exported.as_ref().is_some_and(|filter| filter.exports(metadata))
    }
}

impl<S> Filter<S> for LayerFilter {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        verdicts::note_asked();
        self.wants(metadata)
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        // Never `always`. That skips `enabled`, and a verdict left behind by someone's
        // `log_enabled!` would then hide the next job or count from us.
        if self.wants(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(if self.engine.is_some() { LevelFilter::TRACE } else { LevelFilter::OFF })
    }
}
