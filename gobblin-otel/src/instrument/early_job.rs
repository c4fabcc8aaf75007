//! Remembers a job that started before monitoring did, as one does whose attribute stands on `main`.

use std::cell::Cell;

use gobblin_core::support::diagnostics::Diagnostics;

thread_local! {
    /// The last job that this thread has started with no monitor.
    static UNMONITORED_JOB: Cell<Option<String>> = const { Cell::new(None) };
}

pub(super) fn remember(job: &str) {
    let _ = UNMONITORED_JOB.try_with(|last| last.set(Some(job.to_owned())));
}

/// Says so if this thread, which now starts monitoring, has already started a job.
pub(crate) fn warn(diagnostics: &Diagnostics) {
    if let Ok(Some(job)) = UNMONITORED_JOB.try_with(Cell::take) {
        diagnostics.warn(format_args!(
            "job `{job}` started before monitoring did, and is not recorded; call `init()` in `main`, and mark a \
             function that `main` calls afterwards"
        ));
    }
}
