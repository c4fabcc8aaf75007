//! The warnings and errors that a run keeps.

use serde::{Deserialize, Serialize};

/// The most distinct warnings that a run keeps.
const MAX_WARNINGS: usize = 20;

/// Once a run has kept nothing but errors, so many of the places are for the latest ones.
const LATEST_ERRORS: usize = 5;
const ERROR: &str = "ERROR";

/// What [`Logged::add_to`] did with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// It took a free place, or that of a warning.
    New,
    /// It took the place of another error.
    InPlaceOfError,
    /// It only added to a count.
    Counted,
}

/// A warning or an error that was logged during a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logged {
    /// `WARN` or `ERROR`.
    pub level: String,
    /// The text.
    pub message: String,
    /// How often it came.
    pub count: u64,
}

impl Logged {
    /// Whether the two differ in their counts at most.
    pub fn is_like(&self, other: &Self) -> bool {
        self.level == other.level && self.message == other.message
    }

    /// Adds the message to those that a run keeps, or to its count of `omitted` ones.
    ///
    /// An error is always kept, as the last errors usually say why a run failed. It takes the place
    /// of the latest warning, or else of the oldest among the latest errors.
    pub fn add_to(self, kept: &mut Vec<Self>, omitted: &mut u64) -> Kept {
        if let Some(earlier) = kept.iter_mut().find(|earlier| earlier.is_like(&self)) {
            earlier.count += self.count;
            return Kept::Counted;
        }
        if kept.len() < MAX_WARNINGS {
            kept.push(self);
            return Kept::New;
        }
        if self.level != ERROR {
            *omitted += self.count;
            return Kept::Counted;
        }
        let last_warning = kept.iter().rposition(|earlier| earlier.level != ERROR);
        let displaced = kept.remove(last_warning.unwrap_or(MAX_WARNINGS - LATEST_ERRORS));
        *omitted += displaced.count;
        kept.push(self);
        if last_warning.is_some() { Kept::New } else { Kept::InPlaceOfError }
    }

    /// Takes back what [`Self::add_to`] added, whether it is still kept or has been displaced.
    pub fn remove_from(&self, kept: &mut Vec<Self>, omitted: &mut u64) {
        let mut rest = self.count;
        if let Some(earlier) = kept.iter_mut().find(|earlier| earlier.is_like(self)) {
            let taken = earlier.count.min(rest);
            earlier.count -= taken;
            rest -= taken;
        }
        *omitted = omitted.saturating_sub(rest);
        kept.retain(|earlier| earlier.count > 0);
    }
}
