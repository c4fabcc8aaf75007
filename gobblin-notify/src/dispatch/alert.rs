//! The identity of one mail, by which it is sent only once.

use std::sync::Arc;
use std::time::Duration;

use gobblin_core::alerts::AlertKey;
use gobblin_core::alerts::rules::Reason;
use gobblin_core::model::{Alarm, RunRecord, State};
use serde::{Deserialize, Serialize};

use crate::message::Message;

/// What happened. A run gives one mail at most for each.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Occasion {
    TooLong,
    Stalled,
    Cancelled,
    Lost,
    Failed,
    Committed,
    Overdue,
}

impl Occasion {
    pub fn of(run: &RunRecord) -> Self {
        match run.state {
            State::Running if run.alarm == Some(Alarm::TooLong) => Self::TooLong,
            State::Running => Self::Stalled,
            State::Cancelled => Self::Cancelled,
            State::Failed if run.lost => Self::Lost,
            State::Failed => Self::Failed,
            _ => Self::Committed,
        }
    }

    /// The name that history stores.
    fn as_str(self) -> &'static str {
        match self {
            Self::TooLong => "duration",
            Self::Stalled => "stall",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
            Self::Failed => "failed",
            Self::Committed => "committed",
            Self::Overdue => "overdue",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Alert {
    pub job: Arc<str>,
    run_id: Arc<str>,
    occasion: Occasion,
    reason: Reason,
    /// How long after another mail of its kind this one is left out.
    pub quiet: Duration,
    /// Whether history keeps the record of this job's mail.
    pub has_history: bool,
    #[serde(default)]
    is_backfill: bool,
}

impl Alert {
    pub fn new(message: &Message, run_id: Arc<str>, occasion: Occasion, has_history: bool) -> Self {
        let quiet = if message.reason.is_alert() { message.rules.repeat_interval } else { Duration::ZERO };
        let is_backfill = message.is_of_backfill();
        Self { job: message.job.clone(), run_id, occasion, reason: message.reason, quiet, has_history, is_backfill }
    }

    /// What goes before the `@` of the `Message-ID`.
    pub fn id(&self) -> String {
        format!("{}.{}", self.run_id, self.occasion.as_str())
    }

    pub fn key(&self) -> AlertKey {
        AlertKey {
            job: self.job.clone(),
            run_id: self.run_id.clone(),
            occasion: self.occasion.as_str(),
            kind: if self.is_backfill { self.reason.kind_of_backfill() } else { self.reason.kind() },
        }
    }
}
