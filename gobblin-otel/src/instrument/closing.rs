//! Tells the span processor which run an ordinary span lies in. The SDK calls the processor from
//! within the span's `end`, on the same thread, and has no other way to pass it anything.

use std::cell::RefCell;
use std::sync::Arc;

use crate::engine::RunInfo;

thread_local! {
    static RUN: RefCell<Option<Arc<RunInfo>>> = const { RefCell::new(None) };
}

/// Runs `end_span`, which ends a span that lies within `run`.
pub(super) fn within(run: Option<Arc<RunInfo>>, end_span: impl FnOnce()) {
    // On a thread that is ending, the span is exported as one outside any run.
    let _ = RUN.try_with(|slot| slot.replace(run));
    end_span();
    take_run();
}

/// The run of the span that this thread is ending.
pub(crate) fn take_run() -> Option<Arc<RunInfo>> {
    RUN.try_with(RefCell::take).ok().flatten()
}
