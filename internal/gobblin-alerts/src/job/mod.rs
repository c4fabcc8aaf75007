//! One job's rows, and every way in which they change.
//!
//! | File | Takes in |
//! |---|---|
//! | `runs` | A run that starts, raises an alarm or ends |
//! | `review` | The time, the settings of `gobblin check`, and what people say |
//! | `deadlines` | The times by which a run must have committed |
//! | `messages` | The channels, which it brings up to date |
//! | `sending` | What becomes of each message |
//! | `merge` | What was sent from other rows: during an outage of history, or by an earlier release |
//! | `marks` | The same from the names of empty files, which is all that a full disk takes |

mod deadlines;
mod marks;
mod merge;
mod messages;
mod review;
mod rows;
mod runs;
mod sending;
#[cfg(test)]
mod tests;

pub use self::rows::{JobAlerts, JobState, Storage};
