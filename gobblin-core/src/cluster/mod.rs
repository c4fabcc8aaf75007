//! What passes between a run's processes and the engine that starts them.

pub mod hadoop;
pub mod handover;
mod placement;

pub use self::placement::Placement;
