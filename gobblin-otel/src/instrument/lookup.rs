//! Finds the engine and the current job or task from anywhere in a pipeline.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tracing::dispatcher::DefaultGuard;
use tracing::span::Id;
use tracing::{Dispatch, Subscriber, dispatcher};
use tracing_subscriber::registry::{LookupSpan, Registry};

use super::layer::LayerFilter;
use super::logging::Logging;
use super::marker::{Marker, with_nearest};
use crate::engine::{Engine, Unit};

static LOOKUPS_WITHOUT_ENGINE: AtomicU64 = AtomicU64::new(0);

/// The engine behind `dispatch`.
pub(crate) fn engine_of(dispatch: &Dispatch) -> Option<&Arc<Engine>> {
    dispatch.downcast_ref::<LayerFilter>()?.engine.as_ref()
}

/// Makes `dispatch` this thread's subscriber if it has an engine, unless it is already: a scoped one slows every
/// thread's events.
pub(super) fn make_current(dispatch: &Dispatch) -> Option<DefaultGuard> {
    let engine = engine_of(dispatch)?;
    let is_current = dispatcher::get_default(|current| engine_of(current).is_some_and(|its| Arc::ptr_eq(its, engine)));
    (!is_current).then(|| dispatcher::set_default(dispatch))
}

/// The nearest job, stage or task at or above the span `id`.
pub(super) fn nearest_unit(dispatch: &Dispatch, id: &Id) -> Option<Unit> {
    with_nearest(dispatch.downcast_ref::<Registry>()?.span(id), Unit::clone)
}

/// The job, stage or task that the span `id` itself stands for.
pub(super) fn own_unit(dispatch: &Dispatch, id: &Id) -> Option<Unit> {
    let span = dispatch.downcast_ref::<Registry>()?.span(id)?;
    let extensions = span.extensions();
    extensions.get::<Marker>()?.unit.clone()
}

/// How the current dispatcher keeps logs, if it does.
pub(crate) fn current_logging() -> Option<Arc<Logging>> {
    dispatcher::get_default(|dispatch| dispatch.downcast_ref::<LayerFilter>()?.logging.clone())
}

/// What a count made here and now belongs to.
pub(crate) fn current_unit() -> Unit {
    dispatcher::get_default(|dispatch| {
        let (Some(engine), Some(registry)) = (engine_of(dispatch), dispatch.downcast_ref::<Registry>()) else {
            if cfg!(feature = "testing") {
                LOOKUPS_WITHOUT_ENGINE.fetch_add(1, Relaxed);
            }
            return Unit::Unmonitored;
        };
        if engine.warn_if_forked() {
            return Unit::Unmonitored;
        }
        let span = registry.current_span().id().and_then(|id| registry.span(id));
        with_nearest(span, Unit::clone).unwrap_or_else(|| engine.adopt())
    })
}

/// How often a counter has been asked for on a thread that no monitor sees.
#[cfg(feature = "testing")]
pub(crate) fn lookups_without_engine() -> u64 {
    LOOKUPS_WITHOUT_ENGINE.load(Relaxed)
}
