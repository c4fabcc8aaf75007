//! What passes between a run's processes and the engine that starts them.

mod engines;
pub mod hadoop;
pub mod handover;
mod placement;
pub mod report_line;

pub use self::placement::{Placement, Slots, Step};
