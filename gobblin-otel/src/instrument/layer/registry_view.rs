//! A subscriber that only shows the spans of the real registry, and calls a hook before it shows one.
//!
//! `OpenTelemetrySpanExt` looks a span up through the subscriber type that its layer was made for.
//! With this as that type, we learn which span is wanted in time to give it its OpenTelemetry data.

use std::cell::RefCell;
use std::sync::OnceLock;

use tracing::dispatcher::WeakDispatch;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};
use tracing_subscriber::registry::{self, Extensions, ExtensionsMut, LookupSpan, Registry, SpanData};

thread_local! {
    /// The span that this thread is setting up through [`while_setting_up`].
    static SETTING_UP: RefCell<Option<Id>> = const { RefCell::new(None) };
}

/// Runs `work`, during which the hook is not called, and a "new" span of the view is the span `id`.
pub(super) fn while_setting_up(id: &Id, work: impl FnOnce()) {
    SETTING_UP.set(Some(id.clone()));
    work();
    SETTING_UP.set(None);
}

/// Whether this thread is within [`while_setting_up`].
pub(super) fn is_setting_up() -> bool {
    SETTING_UP.with_borrow(Option::is_some)
}

pub(super) struct RegistryView {
    dispatch: OnceLock<WeakDispatch>,
    before_lookup: fn(&Dispatch, &Id),
}

impl RegistryView {
    pub fn new(before_lookup: fn(&Dispatch, &Id)) -> Self {
        Self { dispatch: OnceLock::new(), before_lookup }
    }
}

impl Subscriber for RegistryView {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.dispatch.get_or_init(|| dispatch.downgrade());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        SETTING_UP.with_borrow(Clone::clone).unwrap_or_else(|| Id::from_u64(u64::MAX))
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

impl<'a> LookupSpan<'a> for RegistryView {
    type Data = ViewData<'a>;

    #[allow(unsafe_code, reason = "the data borrows from the dispatcher that it is stored with")]
    fn span_data(&'a self, id: &Id) -> Option<ViewData<'a>> {
        let dispatch = self.dispatch.get()?.upgrade()?;
        if !is_setting_up() {
            (self.before_lookup)(&dispatch, id);
        }
        let registry: *const Registry = dispatch.downcast_ref::<Registry>()?;
        // SAFETY: the registry lies in the allocation that `dispatch` keeps alive, and does not move
        // with it. `ViewData` holds `dispatch` until after it has dropped `data`, and lends out
        // nothing for longer than it is itself borrowed.
        let data = unsafe { &*registry }.span_data(id)?;
        Some(ViewData { data, _dispatch: dispatch })
    }
}

/// A span of the real registry. The order of the fields is the order in which they must be dropped.
pub(super) struct ViewData<'a> {
    data: registry::Data<'a>,
    _dispatch: Dispatch,
}

impl<'a> SpanData<'a> for ViewData<'a> {
    fn id(&self) -> Id {
        self.data.id()
    }

    fn metadata(&self) -> &'static Metadata<'static> {
        self.data.metadata()
    }

    fn parent(&self) -> Option<&Id> {
        self.data.parent()
    }

    fn extensions(&self) -> Extensions<'_> {
        self.data.extensions()
    }

    fn extensions_mut(&self) -> ExtensionsMut<'_> {
        self.data.extensions_mut()
    }
}
