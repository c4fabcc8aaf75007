//! How monitoring speaks of itself: warnings, and the count of whatever it had to drop.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::support::secrets::Secrets;
use crate::support::signals::without_file_size_signal;
use crate::support::stderr;
use crate::support::sync::lock;
use crate::support::text::{self, VALUE_LIMIT};

/// The topics of warnings are limited, as a bad field name may be made in a loop.
const MAX_TOPICS: usize = 200;

/// Something that was dropped, or that no run's totals include.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Loss::describe` documents each")]
pub enum Loss {
    Spans,
    TraceLogSpans,
    MetricPoints,
    MetricLogPoints,
    LogRecords,
    LogLines,
    TaskDetails,
    Endings,
    DeferredMail,
    DeferredMessages,
    Rejected,
    LateRecords,
    LateBytes,
    LateCounts,
    LateTasks,
    OrphanRecords,
    OrphanBytes,
    OrphanCounts,
    OrphanTasks,
    OrphanFailures,
}

impl Loss {
    /// Every kind.
    pub const ALL: [Self; 20] = {
        use Loss::*;
        [
            Spans,
            TraceLogSpans,
            MetricPoints,
            MetricLogPoints,
            LogRecords,
            LogLines,
            TaskDetails,
            Endings,
            DeferredMail,
            DeferredMessages,
            Rejected,
            LateRecords,
            LateBytes,
            LateCounts,
            LateTasks,
            OrphanRecords,
            OrphanBytes,
            OrphanCounts,
            OrphanTasks,
            OrphanFailures,
        ]
    };

    /// The value of the metric's attribute, the thing counted, and what became of it.
    fn describe(self) -> (&'static str, &'static str, &'static str) {
        const LATE: &str = "came after the end of their task or job";
        const ORPHAN: &str = "belonged to no job";
        match self {
            Self::Spans => ("spans", "span", "did not reach the collector"),
            Self::TraceLogSpans => ("trace_log_spans", "span", "did not reach the trace log"),
            Self::MetricPoints => ("metric_points", "metric point", "did not reach the collector"),
            Self::MetricLogPoints => ("metric_log_points", "metric point", "did not reach the metric log"),
            Self::LogRecords => ("log_records", "log record", "did not reach the collector"),
            Self::LogLines => ("log_lines", "log line", "did not reach the history"),
            Self::TaskDetails => ("task_details", "task", "went unlisted for lack of room (totals include them)"),
            Self::Endings => ("run_endings", "run ending", "could not be queued for lack of room"),
            Self::DeferredMail => ("deferred_mail", "mail", "had to be kept for a later try"),
            Self::DeferredMessages => ("deferred_messages", "message", "had to be kept for a later try"),
            Self::Rejected => ("rejected", "update", "had to be set aside"),
            Self::LateRecords => ("late_records", "record", LATE),
            Self::LateBytes => ("late_bytes", "byte", LATE),
            Self::LateCounts => ("late_counts", "named count", LATE),
            Self::LateTasks => ("late_tasks", "task", "started after the end of their job"),
            Self::OrphanRecords => ("orphan_records", "record", ORPHAN),
            Self::OrphanBytes => ("orphan_bytes", "byte", ORPHAN),
            Self::OrphanCounts => ("orphan_counts", "named count", ORPHAN),
            Self::OrphanTasks => ("orphan_tasks", "task", ORPHAN),
            Self::OrphanFailures => ("orphan_failures", "failure", "belonged to no running task or job"),
        }
    }

    /// The kind's name in metrics.
    pub fn label(self) -> &'static str {
        self.describe().0
    }

    /// Whether a destination missed it, as opposed to the pipeline counting in the wrong place.
    pub fn is_undelivered(self) -> bool {
        self as usize <= Self::Rejected as usize
    }
}

/// One monitor's warnings and losses. It writes to stderr directly, so that no log filter can silence a loss.
#[derive(Debug, Default)]
pub struct Diagnostics {
    secrets: Secrets,
    captured: Option<Mutex<Vec<String>>>,
    topics: Mutex<HashSet<String>>,
    losses: [AtomicU64; Loss::ALL.len()],
    acknowledged: AtomicU64,
}

impl Diagnostics {
    /// Warns on stderr.
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, ..Self::default() }
    }

    /// Keeps warnings for [`Self::captured`].
    pub fn capturing(secrets: Secrets) -> Self {
        Self { captured: Some(Mutex::default()), ..Self::new(secrets) }
    }

    /// The warnings kept so far.
    pub fn captured(&self) -> Vec<String> {
        self.captured.as_ref().map(|captured| lock(captured).clone()).unwrap_or_default()
    }

    /// The secrets to keep out of every output.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// `message` as one line that is safe to print.
    pub fn line(&self, message: impl Display) -> String {
        text::printable(&self.secrets.clean(&message.to_string(), VALUE_LIMIT)).into_owned()
    }

    /// Says `message`.
    pub fn warn(&self, message: impl Display) {
        let line = self.line(message);
        match &self.captured {
            Some(captured) => lock(captured).push(line),
            None => without_file_size_signal(|| stderr::write(format!("gobblin-otel: {line}\n").as_bytes())),
        }
    }

    /// Says `message`, unless something has been said about `topic`.
    pub fn warn_once(&self, topic: &str, message: impl Display) {
        let mut topics = lock(&self.topics);
        if topics.len() < MAX_TOPICS && !topics.contains(topic) {
            topics.insert(topic.to_owned());
            drop(topics);
            self.warn(message);
        }
    }

    /// Counts a loss.
    pub fn lose(&self, loss: Loss, amount: u64) {
        self.losses[loss as usize].fetch_add(amount, Relaxed);
    }

    /// How much of this kind has been lost.
    pub fn lost(&self, loss: Loss) -> u64 {
        self.losses[loss as usize].load(Relaxed)
    }

    /// A sentence for each kind of loss that `wanted` picks and that has occurred.
    pub fn totals(&self, wanted: impl Fn(Loss) -> bool) -> Vec<String> {
        let occurred = Loss::ALL.into_iter().filter(|&loss| wanted(loss) && self.lost(loss) > 0);
        occurred
            .map(|loss| {
                let (_, noun, fate) = loss.describe();
                format!("{} {fate}", text::counted(self.lost(loss), noun))
            })
            .collect()
    }

    /// Notes that a destination took a batch, which earns a shutdown more time.
    pub fn acknowledge(&self) {
        self.acknowledged.fetch_add(1, Relaxed);
    }

    /// How many batches destinations have taken.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Relaxed)
    }
}
