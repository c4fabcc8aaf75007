//! Says what goes wrong with exports, once for each time that it does.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;

use super::failure::{Failure, FailureKind, PartialSuccess, with_words};
use super::target::Target;

/// A failure that the next tries mend within moments is not worth a warning.
const SILENT_FAILURES: u32 = 2;
/// After so many warnings, a collector that keeps coming and going gets one in each [`WARNING_INTERVAL`].
const PROMPT_WARNINGS: u32 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Problem {
    Outage,
    Refusal,
    Rejection,
}

#[derive(Default)]
struct Record {
    /// The problem that has been said, and has lasted since.
    said: Option<Problem>,
    failures_in_a_row: u32,
    last_reason: Option<String>,
    /// What the collector last said of a request that it took whole.
    last_remark: String,
    warnings: u32,
    last_warning: Option<Instant>,
}

/// How exports have gone. Other threads can read it while a request is under way.
pub(super) struct Health {
    pub target: Arc<Target>,
    diagnostics: Arc<Diagnostics>,
    record: Mutex<Record>,
}

impl Health {
    pub fn new(target: Arc<Target>, diagnostics: Arc<Diagnostics>) -> Self {
        Self { target, diagnostics, record: Mutex::default() }
    }

    pub fn note_refusal(&self, reason: &str) {
        self.note(Problem::Refusal, reason);
    }

    pub fn note_response(&self, partial: &PartialSuccess) {
        if partial.rejected > 0 {
            return self.note(Problem::Rejection, &with_words("it rejected part of a batch", &partial.message));
        }
        let mut record = lock(&self.record);
        record.said = None;
        record.failures_in_a_row = 0;
        if partial.message.is_empty() || partial.message == record.last_remark {
            return;
        }
        record.last_remark.clone_from(&partial.message);
        let headline =
            format!("the collector at {} took the {}, and warns", self.target.url, self.target.signal.name());
        self.warn(record, &with_words(&headline, &partial.message));
    }

    pub fn note_outage(&self, failure: &Failure) {
        let mut record = lock(&self.record);
        record.failures_in_a_row = record.failures_in_a_row.saturating_add(1);
        let may_be_brief = match failure.kind {
            FailureKind::Unavailable { retry_after } => retry_after.unwrap_or_default() <= Duration::from_secs(5),
            FailureKind::Unreachable | FailureKind::Broken => true,
            _ => false,
        };
        if may_be_brief && record.failures_in_a_row <= SILENT_FAILURES {
            record.last_reason = Some(failure.reason.clone());
            return;
        }
        drop(record);
        self.note(Problem::Outage, &failure.reason);
    }

    /// Warns of a problem when it begins.
    fn note(&self, problem: Problem, reason: &str) {
        let mut record = lock(&self.record);
        record.last_reason = Some(reason.to_owned());
        if record.said.replace(problem) != Some(problem) {
            self.warn(record, &self.cannot_export(reason));
        }
    }

    /// Takes the lock's guard so as to release it before writing, which may block.
    fn warn(&self, mut record: std::sync::MutexGuard<'_, Record>, warning: &str) {
        let is_too_soon = record.last_warning.is_some_and(|last| last.elapsed() < WARNING_INTERVAL);
        if record.warnings >= PROMPT_WARNINGS && is_too_soon {
            return;
        }
        record.warnings = record.warnings.saturating_add(1);
        record.last_warning = Some(Instant::now());
        drop(record);
        self.diagnostics.warn(warning);
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.record).last_reason.is_some()
    }

    /// Why something did not arrive.
    pub fn trouble(&self) -> String {
        self.cannot_export(&self.last_reason())
    }

    pub fn last_reason(&self) -> String {
        lock(&self.record).last_reason.clone().unwrap_or_else(|| "no answer within shutdown.timeout".into())
    }

    pub fn cannot_export(&self, reason: &str) -> String {
        format!("cannot export {} to {}: {reason}", self.target.signal.name(), self.target.url)
    }
}
