//! What is known of runs and tasks, the events that carry it, and the report that users read.
//!
//! The journal stores these types as JSON. A new field needs a default, and none may be renamed.

mod event;
mod fields;
pub mod ids;
mod job_settings;
mod logged;
mod progress;
pub mod report;
mod run;
mod span;
pub mod state;
mod task;
mod task_list;
mod workers;

pub use self::event::Event;
pub use self::fields::Properties;
pub use self::job_settings::{CommitPolicy, JobSettings, LogFormat, LogSettings, MailRules};
pub use self::logged::{Kept, Logged};
pub use self::progress::{Counts, Expected, MOST_COUNTERS, OTHER_COUNTER, Progress, TaskTotals, Usage, Watermarks};
pub use self::run::{Alarm, RunRecord};
pub use self::span::EncodedSpan;
pub use self::state::State;
pub use self::task::{TaskKey, TaskRecord};
pub use self::task_list::TaskList;
pub use self::workers::{Finished, ShardAttempt, Sharing, Worker, Workers};
