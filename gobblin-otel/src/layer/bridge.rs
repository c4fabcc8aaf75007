//! The stock OpenTelemetry layer, switched off if the subscriber already has one.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::OnceLock;

use gobblin_core::diagnostics::Diagnostics;
use opentelemetry_sdk::trace::SdkTracer;
use tracing::{Dispatch, Subscriber, span};
use tracing_opentelemetry::{OpenTelemetryLayer, get_otel_context};
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

thread_local! {
    /// The last type that a downcast found in the stock layer.
    static LAST_FOUND: Cell<Option<TypeId>> = const { Cell::new(None) };
}

pub(super) struct Bridge<S> {
    stock: OpenTelemetryLayer<S, SdkTracer>,
    is_alone: OnceLock<bool>,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Bridge<S> {
    pub fn new(tracer: SdkTracer) -> Self {
        let stock = OpenTelemetryLayer::new(tracer).with_tracked_inactivity(false).with_threads(false).with_target(false);
        Self { stock, is_alone: OnceLock::new() }
    }

    pub fn stock(&self) -> Option<&OpenTelemetryLayer<S, SdkTracer>> {
        (self.is_alone.get() != Some(&false)).then_some(&self.stock)
    }

    /// Two stock layers panic on their first shared span, so this looks for another before that.
    pub fn look_for_rival(&self, span: &span::Id, dispatch: impl FnOnce() -> Option<Dispatch>, diagnostics: &Diagnostics) {
        self.is_alone.get_or_init(|| {
            let is_alone = dispatch().is_none_or(|dispatch| !Self::has_rival(span, &dispatch));
            if !is_alone {
                diagnostics.warn(
                    "the subscriber already has an OpenTelemetry layer, so spans are left to it, and lack their run's outcome; \
                     remove it and pass its provider to `Builder::tracer_provider`",
                );
            }
            is_alone
        });
    }

    /// A stock layer is found by a private type, from the outside in. If the search for it never
    /// reaches us, a rival is outside. If it does, we have the type with which to look inside.
    #[allow(unsafe_code, reason = "a downcast by `TypeId` has no safe form")]
    fn has_rival(span: &span::Id, dispatch: &Dispatch) -> bool {
        LAST_FOUND.set(None);
        get_otel_context(span, dispatch);
        let Some(private_type) = LAST_FOUND.get() else { return true };
        // SAFETY: the pointer is only tested for presence.
        dispatch.downcast_ref::<S>().is_some_and(|inner| unsafe { inner.downcast_raw(private_type) }.is_some())
    }

    /// # Safety
    /// As [`Layer::downcast_raw`].
    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    pub unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: the stock layer upholds the same contract.
        let found = unsafe { self.stock()?.downcast_raw(id) }?;
        if id != TypeId::of::<OpenTelemetryLayer<S, SdkTracer>>() {
            LAST_FOUND.set(Some(id));
        }
        Some(found)
    }
}
