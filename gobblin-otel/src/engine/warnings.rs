//! The warnings and errors that were logged during a run.

use std::time::{Duration, Instant};

use gobblin_core::model::{Kept, Logged, RunRecord};

/// A change to the counts alone is not worth publishing the whole run more often than this.
const PUBLISH_COUNTS_WITHIN: Duration = Duration::from_secs(5);
/// In a storm of errors, the latest ones change all the time.
const PUBLISH_LATEST_ERRORS_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Warnings {
    kept: Vec<Logged>,
    omitted: u64,
    /// When what has changed is to be published.
    due: Option<Instant>,
}

impl Warnings {
    pub fn add(&mut self, level: &str, message: String) {
        let logged = Logged { level: level.into(), message, count: 1 };
        let delay = match logged.add_to(&mut self.kept, &mut self.omitted) {
            Kept::New => Duration::ZERO,
            Kept::InPlaceOfError => PUBLISH_LATEST_ERRORS_WITHIN,
            Kept::Counted => PUBLISH_COUNTS_WITHIN,
        };
        let due = Instant::now() + delay;
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Copies them to a record that is about to be published.
    pub fn publish_in(&mut self, record: &mut RunRecord) {
        record.warnings = self.kept.clone();
        record.warnings_omitted = self.omitted;
        self.due = None;
    }
}
