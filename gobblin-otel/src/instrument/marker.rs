//! Marks the spans of jobs and tasks in the registry, and finds the nearest of them.

use std::sync::Arc;

use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::plain_span::PlainSpan;
use super::unit_span::UnitSpan;
use crate::engine::Unit;

/// The extension of a job's, a stage's or a task's span.
#[derive(Default)]
pub(super) struct Marker {
    /// `None` only for the moment between making a handle's span and starting its work.
    pub unit: Option<Unit>,
    /// Set if the unit ends with the span. An attribute or a handle ends its own.
    pub plain: Option<PlainSpan>,
    /// The exported span of a handle, until the handle takes it.
    pub span: Option<Arc<UnitSpan>>,
    /// Whether the stock layer has only a stand-in for the span.
    pub is_deferred: bool,
}

/// Calls `action` on the nearest job or task at or above `span`.
#[inline]
pub(super) fn with_nearest<'a, R: LookupSpan<'a>, T>(
    mut span: Option<SpanRef<'a, R>>,
    action: impl FnOnce(&Unit) -> T,
) -> Option<T> {
    while let Some(current) = span {
        if let Some(Marker { unit: Some(unit), .. }) = current.extensions().get() {
            return Some(action(unit));
        }
        span = current.parent();
    }
    None
}
