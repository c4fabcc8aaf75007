//! One message, apart from its wording and its channel.

use std::sync::Arc;

use gobblin_core::model::{JobId, Progress, RunRecord, TaskRecord, Workers};
use gobblin_core::support::text;
use serde::{Deserialize, Serialize};

use crate::alert::Alert;
use crate::baseline::Figures;

/// A waiting message keeps only so much of its run's properties and warnings.
const MAX_TEXTS: usize = 50;
const MAX_TEXT_BYTES: usize = 300;

/// Why a message is sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// These alerts have been raised, all by one run, or each for a partition of its own.
    Alert(Vec<Alert>),
    /// They are still open.
    Reminder(Vec<Alert>),
    /// They have resolved. The last to do so comes first.
    Recovery(Vec<Alert>),
    /// A run ended, and nothing else is to be said.
    #[default]
    Notification,
    /// Stands for the messages with these titles. It is trouble if any of them is.
    Burst { titles: Vec<String>, is_trouble: bool },
    /// Someone is trying the settings.
    Test,
}

impl Topic {
    pub fn alerts(&self) -> &[Alert] {
        match self {
            Self::Alert(alerts) | Self::Reminder(alerts) | Self::Recovery(alerts) => alerts,
            Self::Notification | Self::Burst { .. } | Self::Test => &[],
        }
    }

    pub fn is_trouble(&self) -> bool {
        matches!(self, Self::Alert(_) | Self::Reminder(_) | Self::Burst { is_trouble: true, .. })
    }
}

/// What a pager knows an alert by, beside its job and its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PagerKey {
    /// Nothing more, as before alerts had ids.
    #[default]
    Released,
    Alert(u64),
}

/// What only a mail has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub from: String,
    /// Mailboxes, with commas between them.
    pub to: String,
    /// What goes before the `@` of the `Message-ID`.
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub composed: Option<ComposedMail>,
}

/// A mail that an earlier release has made and deferred.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComposedMail {
    pub subject: String,
    /// The headers and the body.
    pub content: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    /// It is the same for each try, and for each process that sends the same news.
    pub id: u64,
    pub job: JobId,
    pub topic: Topic,
    pub key: PagerKey,
    /// The run that it tells of. For an overdue job, the last one.
    pub run_id: Option<Arc<str>>,
    /// That run, if it was at hand when the message fell due.
    pub run: Option<Arc<RunRecord>>,
    /// Some of its tasks, where no history has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Arc<TaskRecord>>,
    /// The usual figures before that run.
    pub usual: Option<Figures>,
    /// How many partitions have an open alert, besides those that it tells of.
    pub other_partitions: u64,
    /// Whether it is a recovery of only a part of the job, and another part still has an open alert.
    pub is_partial: bool,
    /// Whether earlier runs should have been considered, and could not be.
    pub lacks_history: bool,
    /// How many earlier messages were dropped, as too many waited.
    pub dropped: u64,
    /// When it fell due, in epoch milliseconds.
    pub time_ms: i64,
    pub envelope: Option<Envelope>,
}

/// `run` without what no message shows.
pub(crate) fn shortened(run: &RunRecord) -> Arc<RunRecord> {
    let mut run = RunRecord { span: None, ..run.clone() };
    run.shorten(MAX_TEXTS, MAX_TEXT_BYTES);
    run.error = run.error.map(|error| text::clip(&error, 10 * MAX_TEXT_BYTES).into_owned());
    for stage in &mut run.progress.stages {
        stage.properties.clear();
        stage.earlier.clear();
        for error in [&mut stage.own_error, &mut stage.task_cause].into_iter().flatten() {
            *error = text::clip(error, MAX_TEXT_BYTES).into_owned();
        }
    }
    if let Some(sharing) = &mut run.sharing {
        sharing.error = None;
        sharing.progress = Progress::default();
        sharing.warnings.clear();
        sharing.workers = Workers { count: sharing.workers.count, ..Workers::default() };
    }
    Arc::new(run)
}

/// `task` likewise.
pub(crate) fn shortened_task(task: &TaskRecord) -> Arc<TaskRecord> {
    let error = task.error.as_ref().map(|error| text::clip(error, MAX_TEXT_BYTES).into_owned());
    Arc::new(TaskRecord { error, span: None, earlier: Vec::new(), properties: Default::default(), ..task.clone() })
}
