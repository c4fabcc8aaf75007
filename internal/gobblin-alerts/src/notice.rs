//! One message, apart from its wording and its channel.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::alert::Alert;
use super::facts::JobFacts;
use super::run_facts::Figures;
use gobblin_core::model::RunRecord;

/// Why a message is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// These alerts have been raised, all by one run.
    Alert(Vec<Alert>),
    /// They are still open.
    Reminder(Vec<Alert>),
    /// They have resolved. Mail does not know which they were.
    Recovery(Vec<Alert>),
    /// They have been given up, as the job was retired or turned off.
    Retirement(Vec<Alert>),
    /// A run ended, and nothing else is to be said.
    Notification,
    /// Someone is trying the settings.
    Test,
}

impl Topic {
    /// The alerts that it tells of.
    pub fn alerts(&self) -> &[Alert] {
        match self {
            Self::Alert(alerts) | Self::Reminder(alerts) | Self::Recovery(alerts) | Self::Retirement(alerts) => alerts,
            Self::Notification | Self::Test => &[],
        }
    }

    /// Whether it tells of trouble.
    pub fn is_trouble(&self) -> bool {
        matches!(self, Self::Alert(_) | Self::Reminder(_))
    }
}

/// A message with all that it may tell, but for the run's tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// It is the same for each try, and for each process that sends the same news.
    pub id: u64,
    /// The job.
    pub job: Arc<str>,
    /// Why it is sent.
    pub topic: Topic,
    /// The run that it tells of. For an overdue job, the last one.
    pub run: Option<Arc<RunRecord>>,
    /// The usual figures before that run.
    pub usual: Option<Figures>,
    /// Whether earlier runs should have been considered, and could not be.
    pub lacks_history: bool,
    /// When it fell due, in epoch milliseconds.
    pub time_ms: i64,
}

impl Notice {
    /// A message on the run with this id, if `job` has that run.
    pub fn new(id: u64, topic: Topic, job: &JobFacts, run_id: Option<&str>) -> Self {
        let run = run_id.and_then(|id| job.run(id)?.record.clone());
        Self {
            id,
            job: job.name.clone(),
            topic,
            usual: run_id.and_then(|id| job.usual_before(id)),
            lacks_history: job.is_partial && run.as_ref().is_some_and(|run| run.settings.history),
            run,
            time_ms: job.now_ms,
        }
    }
}
