//! The warnings and errors that a run keeps.

use serde::{Deserialize, Serialize};

/// The most distinct warnings that a run keeps.
pub const MOST_WARNINGS: usize = 20;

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
}
