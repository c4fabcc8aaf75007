//! A second stock layer, which is in the subscriber only so that `OpenTelemetrySpanExt` finds one there.
//!
//! The bridge decides what its own stock layer is told of each span. The twin must be told nothing, as two such layers
//! panic on a span that they share.

use std::sync::{Arc, OnceLock};

use tracing::dispatcher::WeakDispatch;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter};
use tracing_subscriber::registry::LookupSpan;

use super::stand_in::StockLayer;

type Twin<S> = Filtered<StockLayer<S>, LevelFilter, S>;

/// `dispatch` will hold the subscriber that the twin becomes a part of.
pub(super) fn new<S>(stock: StockLayer<S>, dispatch: Arc<OnceLock<WeakDispatch>>) -> impl Layer<S> + Send + Sync
where
    S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
{
    let twin: Twin<S> = stock.with_filter(LevelFilter::OFF);
    twin.with_filter(RefuseAll { dispatch })
}

struct RefuseAll {
    dispatch: Arc<OnceLock<WeakDispatch>>,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Filter<S> for RefuseAll {
    fn callsite_enabled(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        false
    }

    fn event_enabled(&self, _: &Event<'_>, _: &Context<'_, S>) -> bool {
        false
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    /// A filter's refusal is forgotten if the code of a span's field logs, and is never asked for if a global filter
    /// refuses first. The span then arrives here all the same, and the inner filter is asked in time to stop it.
    fn on_new_span(&self, attributes: &Attributes<'_>, _: &Id, ctx: Context<'_, S>) {
        let Some(dispatch) = self.dispatch.get().and_then(WeakDispatch::upgrade) else { return };
        if let Some(twin) = dispatch.downcast_ref::<Twin<S>>() {
            twin.enabled(attributes.metadata(), ctx);
        }
    }
}
