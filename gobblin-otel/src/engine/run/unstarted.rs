//! The stages and tasks whose futures have been made but not yet polled.
//!
//! A run that ends before them has left work undone, as one does that ends while a task is running. Which of the two
//! happens is up to the scheduler, so both must give the same outcome.

use std::collections::BTreeMap;

/// Starts the stage or the task.
type Start = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(in crate::engine) struct Unstarted {
    next_key: u64,
    starts: BTreeMap<u64, Start>,
}

impl Unstarted {
    pub fn insert(&mut self, start: Start) -> u64 {
        self.next_key += 1;
        self.starts.insert(self.next_key, start);
        self.next_key
    }

    pub fn remove(&mut self, key: u64) -> Option<Start> {
        self.starts.remove(&key)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Start> + use<> {
        std::mem::take(&mut self.starts).into_values()
    }
}
