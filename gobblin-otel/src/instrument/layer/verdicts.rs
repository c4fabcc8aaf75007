//! Keeps what the other layers' filters have said of a span while we format its fields.
//!
//! `tracing-subscriber` holds those verdicts for one span or event at a time. If a field's `Display` logs, they are lost,
//! and a later layer that has refused the span is told of it all the same. The `fmt` layer then panics.

use std::cell::Cell;

use tracing::{Metadata, dispatcher};

thread_local! {
    static TIMES_ASKED: Cell<u32> = const { Cell::new(0) };
}

/// Notes that the filters are being asked about a span or an event.
pub(super) fn note_asked() {
    TIMES_ASKED.set(TIMES_ASKED.get().wrapping_add(1));
}

/// Runs `read_fields`, and asks the filters about the new span again if they were asked about another meanwhile.
pub(super) fn preserve(span: &Metadata<'_>, read_fields: impl FnOnce()) {
    let before = TIMES_ASKED.get();
    read_fields();
    if TIMES_ASKED.get() != before {
        dispatcher::get_default(|dispatch| dispatch.enabled(span));
    }
}
