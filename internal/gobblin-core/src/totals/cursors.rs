//! Which of the cursors of a run's processes is the last, when their hosts' clocks disagree.
//!
//! Cursors go by their clocks, except where one is known to follow another, as with Lamport's clocks:
//!
//! - A worker follows the cursors that were recorded before the run was handed to it.
//! - Work follows the workers that history has seen end. History goes by that only where a clock is proved wrong, because
//!   such an end is still in the future. Otherwise a journal that came late would pass for later work.

use crate::model::{Cursor, RunRecord, State, Workers};

/// A run's start and its duration are each rounded down to milliseconds.
const ROUNDING_US: u64 = 2000;

impl RunRecord {
    /// A cursor of this worker or of one of its tasks, in its place among those of the run's other processes.
    pub fn placed(&self, cursor: &Cursor) -> Cursor {
        cursor.following(self.known_to_follow_us())
    }

    fn known_to_follow_us(&self) -> u64 {
        self.worker.as_ref().map_or(0, |worker| worker.handed_over_us.max(worker.follows_us))
    }
}

impl Workers {
    /// Puts a new worker after those that have ended. `now_us` is by that worker's clock.
    pub fn place_after_the_ended(&self, record: &mut RunRecord, now_us: u64) {
        if let Some(worker) = &mut record.worker
            && self.last_end_us > now_us.saturating_add(ROUNDING_US)
        {
            worker.follows_us = self.last_end_us;
        }
    }

    /// Puts a new cursor of the owner's after those of the workers that have ended. `now_us` is by the owner's clock.
    pub fn give_way_to(&mut self, owners: &Cursor, now_us: u64) {
        let is_known_to_be_earlier = owners.time_us() <= self.stages.cursor_handed_over_us;
        self.stages.cursor.take_if(|cursor| cursor.time_us() > now_us && !is_known_to_be_earlier);
    }

    pub(super) fn add_cursor(&mut self, worker: &RunRecord) {
        if worker.state == State::Running {
            return;
        }
        let cursor = worker.progress.cursor.as_ref().map(|cursor| worker.placed(cursor));
        let end_us = worker.last_ms().max(0).unsigned_abs().saturating_mul(1000).saturating_add(ROUNDING_US);
        let placed_us = cursor.as_ref().map_or(0, Cursor::time_us).max(worker.known_to_follow_us().saturating_add(1));
        self.last_end_us = self.last_end_us.max(end_us).max(placed_us);

        let Some(cursor) = cursor.filter(|_| worker.state.is_success()) else { return };
        if self.stages.cursor.as_ref().is_none_or(|kept| !cursor.is_before(kept)) {
            self.stages.cursor = Some(cursor);
            self.stages.cursor_handed_over_us = worker.worker.as_ref().map_or(0, |worker| worker.handed_over_us);
        }
    }
}
