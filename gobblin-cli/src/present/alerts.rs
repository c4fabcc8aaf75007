//! The list of alerts, as `gobblin alerts` and `/api/alerts` share it.

use gobblin_alerts::{Alert, Storage};
use gobblin_core::model::{JobFilter, JobId};
use gobblin_core::settings::Settings;
use gobblin_history::{HistoryError, Store};
use serde::Serialize;

use super::attention::{Attention, Concern, JobStatus, Reason, Unsent};
use crate::context::Context;

/// How many past alerts are listed, unless more or fewer are asked for.
pub const DEFAULT_PAST: u32 = 100;

#[derive(Serialize)]
pub struct OfJob<T> {
    #[serde(flatten, serialize_with = "super::display::job_keys")]
    pub job: JobId,
    #[serde(flatten)]
    pub item: T,
}

#[derive(Serialize)]
pub struct Snooze {
    #[serde(rename = "until time")]
    pub until_ms: i64,
}

/// An alert that has resolved.
#[derive(Serialize)]
pub struct Past {
    pub alert: String,
    #[serde(flatten)]
    pub concern: Concern,
    #[serde(rename = "resolved time")]
    pub resolved_ms: i64,
    pub resolution: String,
}

impl Past {
    fn of(alert: &Alert) -> Option<Self> {
        let resolution = alert.resolution.as_ref()?;
        let concern = Concern::of(alert);
        Some(Self { alert: alert.name(), concern, resolved_ms: resolution.time_ms, resolution: resolution.describe() })
    }

    /// The latest alerts to resolve, of the jobs that `only` picks, the latest first.
    pub fn read(
        store: &mut Store,
        context: &Context,
        only: &JobFilter,
        limit: u32,
    ) -> Result<Vec<OfJob<Self>>, HistoryError> {
        let mut alerts = store.past_alerts(only, limit)?;
        for job in context.local_alerts().jobs() {
            if job.storage == Storage::Local && only.matches(&job.name) {
                alerts.extend(job.alerts.into_iter().map(|alert| (job.name.clone(), alert)));
            }
        }
        let mut past: Vec<_> =
            alerts.into_iter().filter_map(|(job, alert)| Some(OfJob { job, item: Self::of(&alert)? })).collect();
        past.sort_by_key(|past| std::cmp::Reverse(past.item.resolved_ms));
        past.truncate(limit as usize);
        Ok(past)
    }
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
    /// Only if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub past: Option<Vec<OfJob<Past>>>,
}

fn of_job<T>(job: &JobStatus, item: T) -> OfJob<T> {
    OfJob { job: job.name().clone(), item }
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
            past: None,
        };
        for job in attention.troubled() {
            let alerts = job.concerns.iter().filter(|concern| concern.reason != Reason::Undelivered);
            list.open.extend(alerts.map(|concern| of_job(job, concern.clone())));
        }
        for job in attention.jobs.values() {
            list.unsent.extend(job.all_unsent(settings).into_iter().map(|unsent| of_job(job, unsent)));
            list.snoozed.extend(job.snoozed_until_ms().map(|until_ms| of_job(job, Snooze { until_ms })));
            if job.alerts.is_retired() {
                list.retired.push(job.name().to_string());
            }
        }
        list.warnings.extend(attention.unknown_names(store)?);
        list.warnings.extend(store.circles(None)?);
        list.unsent.sort_by_key(|unsent| unsent.item.since_ms);
        Ok(list)
    }
}
