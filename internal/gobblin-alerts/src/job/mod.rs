//! One job's rows, and every way in which they change.
//!
//! | File | Takes in |
//! |---|---|
//! | `runs` | A run that starts, raises an alarm or ends |
//! | `review` | The time, the settings of `gobblin check`, and what people say |
//! | `partitions` | Which alerts a run of a partition raises and ends |
//! | `deadlines` | The times by which a run must have committed |
//! | `upstream` | What the jobs in `job.after` had committed when a run started |
//! | `holdups` | The open alerts of those jobs, as the cause of a delay |
//! | `messages` | The channels, which it brings up to date |
//! | `sending` | What becomes of each message |
//! | `merge` | What was sent from other rows: during an outage of history, or by an earlier release |
//! | `marks` | The same from the names of empty files, which is all that a full disk takes |

mod deadlines;
mod holdups;
mod marks;
mod merge;
mod messages;
mod partitions;
mod review;
mod rows;
mod runs;
mod sending;
#[cfg(test)]
mod tests;
mod upstream;

pub use self::holdups::{Holdup, holdups};
pub use self::rows::{JobAlerts, JobState, MAX_PARTITION_ALERTS, Storage};
pub use self::upstream::{Inputs, Upstream, closest_copies};
