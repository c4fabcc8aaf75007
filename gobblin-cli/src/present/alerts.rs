//! The list of alerts, as `gobblin alerts` and `/api/alerts` share it.

use gobblin_core::settings::Settings;
use gobblin_history::{HistoryError, Store};
use serde::Serialize;

use super::attention::{Attention, Concern, JobStatus, Reason, Unsent};

#[derive(Serialize)]
pub struct OfJob<T> {
    #[serde(rename = "job name")]
    pub job: String,
    #[serde(flatten)]
    pub item: T,
}

#[derive(Serialize)]
pub struct Snooze {
    #[serde(rename = "until time")]
    pub until_ms: i64,
}

#[derive(Serialize)]
pub struct AlertList {
    pub open: Vec<OfJob<Concern>>,
    /// What channels have yet to take, oldest first.
    pub unsent: Vec<OfJob<Unsent>>,
    pub snoozed: Vec<OfJob<Snooze>>,
    pub retired: Vec<String>,
    #[serde(rename = "last check time")]
    pub last_check_ms: Option<i64>,
    pub warnings: Vec<String>,
}

fn of_job<T>(job: &JobStatus, item: T) -> OfJob<T> {
    OfJob { job: job.facts.name.to_string(), item }
}

impl AlertList {
    pub fn read(store: &mut Store, attention: &Attention, settings: &Settings) -> Result<Self, HistoryError> {
        let mut list = Self {
            open: Vec::new(),
            unsent: Vec::new(),
            snoozed: Vec::new(),
            retired: Vec::new(),
            last_check_ms: attention.last_check_ms,
            warnings: Vec::from_iter(attention.check_warning()),
        };
        for job in attention.troubled() {
            let alerts = job.concerns.iter().filter(|concern| concern.reason != Reason::Undelivered);
            list.open.extend(alerts.map(|concern| of_job(job, concern.clone())));
        }
        for job in attention.jobs.values() {
            list.unsent.extend(job.all_unsent(settings).into_iter().map(|unsent| of_job(job, unsent)));
            list.snoozed.extend(job.snoozed_until_ms().map(|until_ms| of_job(job, Snooze { until_ms })));
            list.warnings.extend(store.unknown_names(&job.facts)?);
            if job.facts.is_retired() {
                list.retired.push(job.facts.name.to_string());
            }
        }
        list.unsent.sort_by_key(|unsent| unsent.item.since_ms);
        Ok(list)
    }
}
