//! The stock OpenTelemetry layer, switched off if the subscriber already has one.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock};

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use opentelemetry_sdk::trace::SdkTracer;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Subscriber, span};
use tracing_opentelemetry::{OpenTelemetryLayer, get_otel_context};
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

thread_local! {
    /// Whether a search for the stock layer has reached ours.
    static WAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Bridge<S> {
    stock: OpenTelemetryLayer<S, SdkTracer>,
    private_type: Option<TypeId>,
    is_alone: OnceLock<bool>,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Bridge<S> {
    pub fn new(tracer: SdkTracer) -> Self {
        let stock =
            OpenTelemetryLayer::new(tracer).with_tracked_inactivity(false).with_threads(false).with_target(false);
        Self { stock, private_type: private_type(), is_alone: OnceLock::new() }
    }

    pub fn stock(&self) -> Option<&OpenTelemetryLayer<S, SdkTracer>> {
        (self.is_alone.get() != Some(&false)).then_some(&self.stock)
    }

    /// Two stock layers panic on their first shared span, so this looks for another before that.
    pub fn look_for_rival(
        &self,
        span: &span::Id,
        dispatch: impl FnOnce() -> Option<Dispatch>,
        diagnostics: &Diagnostics,
    ) {
        self.is_alone.get_or_init(|| {
            let is_alone = dispatch().is_none_or(|dispatch| !self.has_rival(span, &dispatch));
            if !is_alone {
                diagnostics.warn(
                    "the subscriber already has an OpenTelemetry layer, so spans are left to it, and lack their run's outcome; \
                     remove it and pass its provider to `Builder::tracer_provider`",
                );
            }
            is_alone
        });
    }

    /// A downcast asks layers from the outside in. A rival inside shows in a downcast of our own.
    /// One outside answers in our place, and has yet to see `span`, so asking changes nothing.
    #[allow(unsafe_code, reason = "a downcast by `TypeId` has no safe form")]
    fn has_rival(&self, span: &span::Id, dispatch: &Dispatch) -> bool {
        // SAFETY: the pointer is only tested for presence.
        let is_inside = |(inner, id): (&S, TypeId)| unsafe { inner.downcast_raw(id) }.is_some();
        dispatch.downcast_ref::<S>().zip(self.private_type).is_some_and(is_inside) || {
            WAS_ASKED.set(false);
            get_otel_context(span, dispatch);
            !WAS_ASKED.get()
        }
    }

    /// # Safety
    /// As [`Layer::downcast_raw`].
    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    pub unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if Some(id) == self.private_type {
            WAS_ASKED.set(true);
        }
        // SAFETY: the stock layer upholds the same contract.
        unsafe { self.stock()?.downcast_raw(id) }
    }
}

/// The private type by which `tracing-opentelemetry` finds its layer, learned by being asked for it.
fn private_type() -> Option<TypeId> {
    struct Probe(Arc<Mutex<Option<TypeId>>>);

    impl Layer<NoSubscriber> for Probe {
        fn max_level_hint(&self) -> Option<LevelFilter> {
            Some(LevelFilter::OFF)
        }

        #[allow(unsafe_code, reason = "the trait's method is unsafe")]
        unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
            *lock(&self.0) = Some(id);
            None
        }
    }

    let last_asked = Arc::default();
    let dispatch = Dispatch::new(Probe(Arc::clone(&last_asked)).with_subscriber(NoSubscriber::new()));
    get_otel_context(&span::Id::from_u64(1), &dispatch);
    *lock(&last_asked)
}
