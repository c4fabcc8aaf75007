//! What is known of runs and tasks, the events that carry it, and the report that users read.
//!
//! The journal stores these types as JSON. A new field needs a default, and none may be renamed.

mod alert_rules;
mod attempts;
mod chain;
mod cursor;
mod event;
mod failures;
mod fields;
mod figures;
pub mod ids;
mod job;
mod job_settings;
mod labels;
mod log;
mod logged;
pub(crate) mod outcome;
mod progress;
pub mod report;
mod run;
mod span;
mod stage;
pub mod state;
mod stored;
mod subscriber;
mod task;
mod task_list;
mod tracking;
pub mod version_1;
mod workers;

pub use self::alert_rules::{AlertRules, CRON_SEPARATOR, Expectation, MAIL_CHANNEL};
pub use self::attempts::{AttemptRecord, MAX_EARLIER_ATTEMPTS, StepAttempt};
pub use self::chain::Chain;
pub use self::cursor::{CURSOR_LIMIT, Cursor};
pub use self::event::{CheckpointOwner, Event};
pub use self::failures::{EXCERPT_LINES, Explanation, FailedTask, FailureGroup, FailureGroups, MAX_GROUPED, Variant};
pub use self::fields::Properties;
pub use self::figures::{Counts, Expected, MAX_COUNTERS, OTHER_COUNTER, TaskTotals, Usage, Watermarks};
pub use self::job::{JobFilter, JobId};
pub use self::job_settings::{CommitPolicy, JobSettings, LogFormat, LogSettings};
pub use self::labels::{Labels, MAX_LABEL_VALUE_LEN, MAX_LABELS, label_list, parse_label, split_label_list};
pub use self::log::{LogBatch, LogLimits, LogLine, LogThreshold};
pub use self::logged::{Kept, Logged};
pub use self::progress::Progress;
pub use self::run::{Alarm, Evidence, RESOURCE_PROPERTIES, RunRecord, TRACKING_URL, VERSION};
pub use self::span::EncodedSpan;
pub use self::stage::{MAX_STAGES, StageRecord};
pub use self::state::{ParseStateError, State};
pub use self::subscriber::{ChannelKind, MailRules, Subscriber};
pub use self::task::{LOST_TASK, TaskKey, TaskRecord};
pub use self::task_list::TaskList;
pub use self::workers::{Finished, ShardAttempt, Sharing, StageSum, Worker, WorkerStages, Workers};
pub use crate::support::level::Level;
