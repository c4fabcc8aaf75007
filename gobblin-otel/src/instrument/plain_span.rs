//! What can be told of the way in which a plain span's work ended.
//!
//! `tracing` enters the span of a future at each poll, and once more to drop the future, whether or not that has
//! finished. So a span is taken for a future's if it was entered again, and nothing of a pipeline's work happened within
//! its last entry. A loop that calls `in_scope` does its work in the last entry too.

use std::cell::RefCell;

use gobblin_core::model::Evidence;
use tracing::span::Id;

thread_local! {
    /// The plain spans that this thread is in, and in which it has started no task and recorded no field of ours.
    static IDLE_ENTRIES: RefCell<Vec<Id>> = const { RefCell::new(Vec::new()) };
}

/// Notes that this thread does a pipeline's work.
pub(super) fn note_work() {
    let _ = IDLE_ENTRIES.try_with(|idle| idle.borrow_mut().clear());
}

/// Runs `start`, which starts a task only because a future is being dropped. That is no work.
pub(super) fn as_part_of_drop<T>(start: impl FnOnce() -> T) -> T {
    let before = IDLE_ENTRIES.try_with(RefCell::take).unwrap_or_default();
    let started = start();
    let _ = IDLE_ENTRIES.try_with(|idle| idle.replace(before));
    started
}

pub(super) struct PlainSpan {
    /// Whether a destructor made the span while a panic was unwinding. That panic is not its own.
    pub was_made_in_panic: bool,
    /// Whether the event of `#[instrument(ret)]` or `#[instrument(err)]` has come.
    pub has_returned: bool,
    open_entries: u32,
    /// How often it was entered while no thread was in it.
    outermost_entries: u32,
    was_last_entry_idle: bool,
}

impl PlainSpan {
    pub fn new() -> Self {
        Self {
            was_made_in_panic: std::thread::panicking(),
            has_returned: false,
            open_entries: 0,
            outermost_entries: 0,
            was_last_entry_idle: false,
        }
    }

    /// For a span that was named a job or a task by a later `record`, and so may have been entered before.
    pub fn named_later() -> Self {
        Self { outermost_entries: 1, ..Self::new() }
    }

    pub fn enter(&mut self, id: &Id) {
        if self.open_entries == 0 {
            self.outermost_entries = self.outermost_entries.saturating_add(1);
        }
        self.open_entries += 1;
        self.was_last_entry_idle = false;
        let _ = IDLE_ENTRIES.try_with(|idle| idle.borrow_mut().push(id.clone()));
    }

    pub fn exit(&mut self, id: &Id) {
        self.open_entries = self.open_entries.saturating_sub(1);
        let take = |idle: &RefCell<Vec<Id>>| {
            let mut idle = idle.borrow_mut();
            let at = idle.iter().rposition(|entered| entered == id)?;
            Some(idle.remove(at))
        };
        // A thread that is ending runs only destructors.
        self.was_last_entry_idle |= !matches!(IDLE_ENTRIES.try_with(take), Ok(None));
    }

    /// What is known of the work, if the span closes now with no error.
    pub fn evidence(&self) -> Evidence {
        if self.has_returned {
            Evidence::Confirmed
        } else if self.outermost_entries > 1 && self.was_last_entry_idle {
            Evidence::FutureClosed
        } else {
            Evidence::SpanClosed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The evidence after these steps: `(` enters the span, `)` leaves it, `w` works, and `d` drops an unstarted task.
    fn evidence_after(steps: &str) -> Evidence {
        let id = Id::from_u64(1);
        let mut span = PlainSpan::new();
        for step in steps.chars() {
            match step {
                '(' => span.enter(&id),
                ')' => span.exit(&id),
                'd' => as_part_of_drop(note_work),
                _ => note_work(),
            }
        }
        span.evidence()
    }

    #[test]
    fn a_span_is_a_futures_if_its_last_entry_could_be_a_drop() {
        for steps in ["", "()", "(w)", "(()())", "(w)(w)", "()(w)"] {
            assert_eq!(evidence_after(steps), Evidence::SpanClosed, "{steps}");
        }
        for steps in ["()()", "(w)()", "(w)(w)()", "(w)(d)", "(w)(w())"] {
            assert_eq!(evidence_after(steps), Evidence::FutureClosed, "{steps}");
        }
    }
}
