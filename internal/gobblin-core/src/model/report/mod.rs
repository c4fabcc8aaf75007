//! A run as users read it, in Rust and as JSON.
//!
//! `gobblin-otel` re-exports the types, so what only our crates need is a free function.

mod attempt;
mod json;
mod read;
mod run;
mod stage;
mod task;

pub use self::attempt::EarlierAttempt;
pub use self::run::{Report, with_tasks, without_tasks};
pub use self::stage::StageReport;
pub use self::task::TaskReport;
