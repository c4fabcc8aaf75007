//! What a pipeline calls: attributes, handles, counters and the `tracing` layer. They drive the engine.

pub(crate) mod attribute;
mod callsites;
pub(crate) mod closing;
pub(crate) mod counter;
pub(crate) mod early_job;
pub(crate) mod handle;
pub(crate) mod handover;
pub(crate) mod layer;
pub(crate) mod logging;
pub(crate) mod lookup;
mod marker;
pub(crate) mod outcome;
pub(crate) mod panics;
mod plain_span;
pub(crate) mod render;
mod scope;
pub(crate) mod unit_span;

pub(crate) use self::callsites::would_pass;
