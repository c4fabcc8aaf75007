//! What a pipeline calls: the `tracing` layer, handles and counters. They drive the engine.

mod callsites;
pub(crate) mod closing;
pub(crate) mod counter;
pub(crate) mod handle;
pub(crate) mod handover;
pub(crate) mod layer;
pub(crate) mod logging;
pub(crate) mod lookup;
mod marker;
pub(crate) mod panics;
pub(crate) mod render;
pub(crate) mod unit_span;

pub(crate) use self::callsites::would_pass;
