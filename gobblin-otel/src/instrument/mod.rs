//! What a pipeline calls: the `tracing` layer, handles and counters. They drive the engine.

pub(crate) mod counter;
pub(crate) mod handle;
pub(crate) mod handover;
pub(crate) mod layer;
pub(crate) mod panics;
