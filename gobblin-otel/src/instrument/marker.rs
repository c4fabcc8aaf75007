//! Marks the spans of jobs and tasks in the registry, and finds the nearest of them.

use std::sync::Arc;

use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::unit_span::UnitSpan;
use crate::engine::Unit;

/// The extension of a job's or a task's span.
pub(super) struct Marker {
    /// `None` only for the moment between making a handle's span and starting its work.
    pub unit: Option<Unit>,
    /// Whether the unit ends with the span. A handle ends its own.
    pub ends_with_span: bool,
    /// Whether a destructor made the span while a panic was unwinding. That panic is not its own.
    pub was_made_in_panic: bool,
    /// The exported span of a handle, until the handle takes it.
    pub span: Option<Arc<UnitSpan>>,
    /// The OpenTelemetry context within a task whose span is deferred. The stock layer has none for it.
    pub deferred_context: Option<opentelemetry::Context>,
}

impl Marker {
    /// The marker of a handle's span that is not traced.
    pub fn of_handle(unit: Option<Unit>) -> Self {
        Self { unit, ends_with_span: false, was_made_in_panic: false, span: None, deferred_context: None }
    }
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
