//! Finds out whether the subscriber has another `tracing-opentelemetry` layer. Two of them panic on
//! their first shared span, so ours is switched off then.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock};

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Subscriber, span};
use tracing_opentelemetry::get_otel_context;
use tracing_subscriber::Layer;

thread_local! {
    /// Whether a search for the stock layer has reached ours.
    static WAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct RivalCheck {
    private_type: Option<TypeId>,
    has_rival: OnceLock<bool>,
}

impl RivalCheck {
    pub fn new() -> Self {
        Self { private_type: private_type(), has_rival: OnceLock::new() }
    }

    /// Whether a rival has been found.
    pub fn has_rival(&self) -> bool {
        self.has_rival.get() == Some(&true)
    }

    /// Looks for a rival in the subscriber that is built on `S`, if `span` is the first that we see.
    pub fn run_once<S: Subscriber>(
        &self,
        span: &span::Id,
        dispatch: impl FnOnce() -> Option<Dispatch>,
        diagnostics: &Diagnostics,
    ) {
        self.has_rival.get_or_init(|| {
            let has_rival = dispatch().is_some_and(|dispatch| self.search::<S>(span, &dispatch));
            if has_rival {
                diagnostics.warn(
                    "the subscriber already has an OpenTelemetry layer, so spans are left to it, and lack their run's outcome; \
                     remove it and pass its provider to `Builder::tracer_provider`",
                );
            }
            has_rival
        });
    }

    /// A downcast asks layers from the outside in. A rival inside shows in a downcast of our own.
    /// One outside answers in our place, and has yet to see `span`, so asking changes nothing.
    #[allow(unsafe_code, reason = "a downcast by `TypeId` has no safe form")]
    fn search<S: Subscriber>(&self, span: &span::Id, dispatch: &Dispatch) -> bool {
        if let (Some(inner), Some(private_type)) = (dispatch.downcast_ref::<S>(), self.private_type) {
            // SAFETY: the pointer is only tested for presence.
            if unsafe { inner.downcast_raw(private_type) }.is_some() {
                return true;
            }
        }
        WAS_ASKED.set(false);
        get_otel_context(span, dispatch);
        !WAS_ASKED.get()
    }

    /// Notes that a downcast to `id` has reached our layer.
    pub fn note_downcast(&self, id: TypeId) {
        if Some(id) == self.private_type {
            WAS_ASKED.set(true);
        }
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
