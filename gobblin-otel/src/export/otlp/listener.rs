//! The subscriber under which exports run.
//!
//! It keeps their traffic out of the user's traces and logs. It also hears what the exporter only
//! logs: that a collector rejected part of a batch, and whether a failure is worth a retry.

use std::fmt;
use std::sync::Mutex;

use gobblin_core::support::sync::lock;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

/// What the exporter said during one export.
#[derive(Default)]
pub(super) struct Heard {
    pub rejected: u64,
    /// The collector's or the network's own words.
    pub detail: Option<String>,
    pub is_permanent: bool,
    /// Whether the exporter ran out of time, as it does when told to come back much later.
    pub is_overdue: bool,
}

#[derive(Default)]
pub(super) struct Listener(pub Mutex<Heard>);

const NAMES: [&str; 5] = ["PartialSuccess", "NonRetryable", "DeadlineExceeded", "NetworkError", "ExportFailed"];

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && metadata.target().starts_with("opentelemetry")
            && NAMES.iter().any(|name| metadata.name().ends_with(name))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        let mut heard = lock(&self.0);
        heard.is_permanent |= event.metadata().name().ends_with("NonRetryable");
        heard.is_overdue |= event.metadata().name().ends_with("DeadlineExceeded");
        event.record(&mut *heard);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(u64::MAX)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

impl Visit for Heard {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name().starts_with("rejected_") {
            self.rejected = value.max(0) as u64;
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if matches!(field.name(), "error_message" | "error" | "grpc_message") && !value.is_empty() {
            self.detail = Some(value.to_owned());
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
