//! What the tasks beneath a task leave to it.
//!
//! A task that fails may undo what the tasks beneath it did. So their watermarks wait with it, and become the job's
//! only once every task above them has succeeded.

use std::sync::{Arc, Mutex};

use gobblin_core::model::State;
use gobblin_core::support::sync::lock;

/// One attempt of a task, as the tasks beneath it know it. They may outlive it.
pub(super) struct Branch {
    parent: Option<Arc<Branch>>,
    figures: Mutex<Figures>,
}

struct Figures {
    state: State,
    high_watermark: Option<i64>,
    /// The tasks right beneath it that have not succeeded with all their work, and that no attempt has replaced.
    unfinished: u64,
    /// Whether a task that has ended beneath it may have started a stage or a worker.
    has_detached_work: bool,
}

impl Branch {
    pub fn new(parent: Option<Arc<Self>>, state: State) -> Self {
        Self {
            parent,
            figures: Mutex::new(Figures { state, high_watermark: None, unfinished: 0, has_detached_work: false }),
        }
    }

    pub fn add_unfinished(&self) {
        lock(&self.figures).unfinished += 1;
    }

    pub fn remove_unfinished(&self) {
        let mut figures = lock(&self.figures);
        figures.unfinished = figures.unfinished.saturating_sub(1);
    }

    pub fn has_unfinished(&self) -> bool {
        lock(&self.figures).unfinished > 0
    }

    pub fn note_detached_work(&self) {
        lock(&self.figures).has_detached_work = true;
    }

    pub fn has_detached_work(&self) -> bool {
        lock(&self.figures).has_detached_work
    }

    /// Returns the greatest watermark that has waited for this ending.
    pub fn end(&self, state: State) -> Option<i64> {
        let mut figures = lock(&self.figures);
        figures.state = state;
        figures.high_watermark.take()
    }

    /// Leaves `watermark` with the nearest running task from `branch` up. Gives it back if all have succeeded.
    pub fn pass_up(mut branch: Option<&Self>, watermark: i64) -> Option<i64> {
        while let Some(current) = branch {
            let mut figures = lock(&current.figures);
            if !figures.state.is_success() {
                figures.high_watermark = figures.high_watermark.max(Some(watermark));
                return None;
            }
            branch = current.parent.as_deref();
        }
        Some(watermark)
    }
}

impl Drop for Branch {
    /// Tasks can nest more deeply than a recursive drop could follow.
    fn drop(&mut self) {
        let mut above = self.parent.take();
        while let Some(mut branch) = above.and_then(Arc::into_inner) {
            above = branch.parent.take();
        }
    }
}
