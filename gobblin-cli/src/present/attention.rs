//! What needs attention and why, as the terminal, the pages, the API and `/metrics` all tell it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_alerts::{Alert, Delivery, JobAlerts, Kind, Scope, Source, Status, Storage};
use gobblin_core::model::{Chain, JobFilter, JobId, State};
use gobblin_core::settings::Settings;
use gobblin_core::support::text;
use gobblin_history::{HistoryError, Store, Survey, SurveyedJob};
use gobblin_notify::title_of;
use serde::Serialize;

use super::display;
use crate::context::Context;

const PARTITIONS_SHOWN: usize = 3;

/// Why a job needs attention, the gravest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    #[default]
    Failed,
    Lost,
    Cancelled,
    Upstream,
    Overdue,
    MissedDeadline,
    Stale,
    Stalled,
    TooLong,
    BrokenRule,
    Undelivered,
    NeverRun,
}

impl Reason {
    pub const ALL: [Self; 12] = {
        use Reason::*;
        [
            Failed,
            Lost,
            Cancelled,
            Upstream,
            Overdue,
            MissedDeadline,
            Stale,
            Stalled,
            TooLong,
            BrokenRule,
            Undelivered,
            NeverRun,
        ]
    };

    pub fn of(alert: &Alert) -> Self {
        match alert.kind {
            Kind::Failure if alert.latest.is_lost => Self::Lost,
            Kind::Failure => Self::Failed,
            Kind::Cancelled => Self::Cancelled,
            Kind::Overdue if alert.opened_by.is_none() => Self::NeverRun,
            Kind::Overdue => Self::Overdue,
            Kind::Deadline => Self::MissedDeadline,
            Kind::Stale => Self::Stale,
            Kind::Upstream => Self::Upstream,
            Kind::Stalled => Self::Stalled,
            Kind::TooLong => Self::TooLong,
            Kind::FewRecords | Kind::VolumeDrop | Kind::Rule(_) => Self::BrokenRule,
        }
    }

    /// Its name for people, in JSON and in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
            Self::Overdue => "overdue",
            Self::MissedDeadline => "missed deadline",
            Self::Stale => "stale",
            Self::Upstream => "upstream",
            Self::Stalled => "stalled",
            Self::TooLong => "too long",
            Self::BrokenRule => "broken rule",
            Self::Undelivered => "undelivered",
            Self::NeverRun => "never run",
        }
    }
}

impl Serialize for Reason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.label())
    }
}

/// Picks the jobs that need attention: for any reason, or for one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AttentionFilter(pub Option<Reason>);

impl AttentionFilter {
    pub fn parse(text: &str) -> Result<Self, String> {
        let wanted = text.trim().to_ascii_lowercase().replace(['-', '_'], " ");
        match Reason::ALL.into_iter().find(|reason| reason.label() == wanted) {
            None if wanted != "any" && wanted != "true" => {
                let reasons = Reason::ALL.map(|reason| reason.label().replace(' ', "-")).join(", ");
                Err(format!("a reason for attention is any, or one of {reasons}"))
            }
            reason => Ok(Self(reason)),
        }
    }

    pub fn name(self) -> String {
        self.0.map_or("any".into(), |reason| reason.label().replace(' ', "-"))
    }

    pub fn takes(self, job: &JobStatus) -> bool {
        job.concerns.iter().any(|concern| self.0.is_none_or(|reason| reason == concern.reason))
    }
}

/// An open alert, or a channel that has failed to take a job's messages.
#[derive(Clone, Default, Serialize)]
pub struct Concern {
    pub reason: Reason,
    /// The name of the alert, or of the channel.
    pub name: String,
    pub cause: String,
    #[serde(rename = "since time")]
    pub since_ms: i64,
    #[serde(rename = "job id")]
    pub run_id: Option<Arc<str>>,
    /// How many failures stand.
    pub failures: u64,
    /// It is always false, as every failure is counted.
    #[serde(rename = "more failures")]
    pub has_more_failures: bool,
    #[serde(rename = "backfill")]
    pub is_backfill: bool,
    pub partition: Option<Arc<str>>,
    /// The partitions that share this alert, as the job has too many for each to have its own.
    #[serde(rename = "more partitions", skip_serializing_if = "Vec::is_empty")]
    pub more_partitions: Vec<Arc<str>>,
    /// How many share it, with those that it could not list.
    #[serde(skip)]
    pub partition_count: u64,
    pub version: Option<Arc<str>>,
    /// The version of the last good run before it, if that differs.
    #[serde(rename = "last good version")]
    pub good_version: Option<Arc<str>>,
    /// The job in `job.after` that the cause names.
    pub upstream: Option<String>,
    /// The alert's id, in hexadecimal.
    pub id: Option<String>,
    /// The setting behind the alert, with its value, and who has set it.
    pub rule: Option<String>,
    #[serde(rename = "rule source")]
    pub rule_source: Option<Source>,
}

impl Concern {
    pub fn of(alert: &Alert) -> Self {
        Self {
            reason: Reason::of(alert),
            name: alert.name(),
            cause: alert.latest.cause.clone(),
            since_ms: alert.opened_ms,
            run_id: alert.latest.run_id.clone(),
            failures: if alert.kind == Kind::Failure { alert.count() } else { 0 },
            has_more_failures: false,
            is_backfill: alert.is_backfill,
            partition: alert.partition().cloned(),
            more_partitions: alert.overflow.partitions.keys().cloned().collect(),
            partition_count: if alert.scope == Scope::MorePartitions { alert.count() } else { 0 },
            version: alert.latest.version.clone(),
            good_version: alert.latest.good_version.clone(),
            upstream: alert.latest.upstream.as_ref().map(JobId::to_string),
            id: Some(format!("{:016x}", alert.id)),
            rule: alert.rule.as_ref().map(|rule| rule.setting.clone()),
            rule_source: alert.rule.as_ref().map(|rule| rule.source),
        }
    }

    /// Its reason, with what sets it apart, as in `failed (2026-12-01, 3 in a row)`.
    pub fn heading(&self) -> String {
        let backfill = if self.is_backfill { "backfill " } else { "" };
        let mut marks = Vec::from_iter(self.partition.as_deref().map(|name| text::printable(name).into_owned()));
        if self.partition_count > 0 {
            marks.push(text::counted(self.partition_count, "more partition"));
        } else if self.failures > 1 {
            marks.push(format!("{} in a row", self.failures));
        }
        let marks = if marks.is_empty() { String::new() } else { format!(" ({})", marks.join(", ")) };
        format!("{backfill}{}{marks}", self.reason.label())
    }

    /// A sentence on the versions, if the last good run had another.
    pub fn change_of_version(&self) -> Option<String> {
        let (own, good) = (self.version.as_deref().unwrap_or("unknown"), self.good_version.as_ref()?);
        Some(format!("Its version is {own}, and the last good run had {good}."))
    }

    /// Its cause on one line.
    pub fn summary(&self) -> String {
        if matches!(self.reason, Reason::Failed | Reason::Lost | Reason::Cancelled) {
            return display::headline(Some(&self.cause));
        }
        self.cause.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// A message that a channel has yet to take.
#[derive(Clone, Serialize)]
pub struct Unsent {
    pub channel: String,
    pub message: String,
    #[serde(rename = "since time")]
    pub since_ms: i64,
    /// Whether the channel has refused it for good.
    #[serde(rename = "set aside")]
    pub is_set_aside: bool,
    /// Why it has not gone, if it has been tried.
    pub failure: Option<String>,
    /// The end of the quiet time that holds it.
    #[serde(rename = "quiet until time")]
    pub quiet_until_ms: Option<i64>,
}

impl Unsent {
    fn of(row: &Delivery) -> Self {
        Self {
            channel: row.channel.clone(),
            message: row.notice.as_deref().map(title_of).unwrap_or_default(),
            since_ms: row.queued_ms,
            is_set_aside: row.status == Status::SetAside,
            failure: row.attempts.failure.clone(),
            quiet_until_ms: None,
        }
    }
}

/// A job that may need attention.
pub struct JobStatus {
    pub alerts: JobAlerts,
    pub concerns: Vec<Concern>,
    pub unsent: Vec<Unsent>,
    is_running: bool,
}

impl JobStatus {
    pub fn new(alerts: JobAlerts, is_running: bool) -> Self {
        let concerns = alerts.open().into_iter().map(Concern::of).collect();
        let mut status = Self { concerns, unsent: Vec::new(), is_running, alerts };
        let deliveries = std::mem::take(&mut status.alerts.deliveries);
        status.add_unsent(&deliveries);
        status
    }

    pub fn name(&self) -> &JobId {
        &self.alerts.name
    }

    /// Whether history has runs of it.
    pub fn is_stored(&self) -> bool {
        self.alerts.storage == Storage::History && self.alerts.has_run()
    }

    /// Whether it has a schedule, and has never run.
    pub fn is_awaited(&self) -> bool {
        !self.alerts.has_run() && (self.alerts.awaits_run() || !self.alerts.open().is_empty())
    }

    /// `FAILED` while a failure stands, and else the state of its last run that is no backfill.
    pub fn state(&self) -> Option<State> {
        if self.failure().is_some() { Some(State::Failed) } else { Some(self.alerts.last_run()?.state) }
    }

    /// The latest of the failures that stand.
    pub fn failure(&self) -> Option<&Concern> {
        let failures = self.concerns.iter().filter(|concern| concern.failures > 0 && !concern.is_backfill);
        failures.max_by_key(|concern| concern.since_ms)
    }

    /// Its concerns for a list of many jobs, and how many are left out. Of the partitions of one alert, the last stay.
    pub fn brief_concerns(&self) -> (Vec<&Concern>, usize) {
        let is_alike = |a: &Concern, b: &Concern| a.name == b.name && a.partition.is_some() && b.partition.is_some();
        let groups = self.concerns.chunk_by(is_alike);
        let shown = Vec::from_iter(groups.flat_map(|group| &group[group.len().saturating_sub(PARTITIONS_SHOWN)..]));
        let left_out = self.concerns.len() - shown.len();
        (shown, left_out)
    }

    /// The gravest of its concerns, if a last run in this state would hide that the job has any.
    pub fn concern_despite(&self, last_state: State) -> Option<&Concern> {
        let looks_well = matches!(last_state, State::Committed | State::Running);
        self.concerns.iter().min_by_key(|concern| concern.reason).filter(|_| looks_well)
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn snoozed_until_ms(&self) -> Option<i64> {
        self.alerts.snoozed_until_ms()
    }

    pub fn next_expected_ms(&self) -> Option<i64> {
        self.alerts.next_expected_ms()
    }

    /// [`Self::unsent`], and the alerts that are held, or that nobody has queued for the channels in `settings` yet.
    pub fn all_unsent(&self, settings: &Settings) -> Vec<Unsent> {
        let section = settings.section(self.name());
        let unqueued = self.alerts.unqueued(&self.alerts.subscribers(&settings.subscribers(), section));
        let since_ms = |row: &Delivery| Some(row.notice.as_ref()?.topic.alerts().first()?.latest.since_ms);
        let unqueued = unqueued.iter().map(|row| Unsent {
            since_ms: since_ms(row).unwrap_or(row.queued_ms),
            quiet_until_ms: self.alerts.held_until_ms(&row.channel),
            ..Unsent::of(row)
        });
        self.unsent.iter().cloned().chain(unqueued).collect()
    }

    /// Lists the messages that have not gone, and adds a concern for each channel that has failed.
    fn add_unsent(&mut self, deliveries: &[Delivery]) {
        // A recovery that is only to be repeated has been taken.
        for row in deliveries.iter().filter(|row| row.status != Status::Sent && row.attempts.repeat_at_ms.is_none()) {
            let unsent = Unsent::of(row);
            let is_noted = |concern: &Concern| concern.reason == Reason::Undelivered && concern.name == unsent.channel;
            if let Some(failure) = &unsent.failure
                && !self.alerts.is_retired()
                && !self.concerns.iter().any(is_noted)
            {
                self.concerns.push(Concern {
                    reason: Reason::Undelivered,
                    name: unsent.channel.clone(),
                    cause: format!("`{}` has not taken \"{}\": {failure}", unsent.channel, unsent.message),
                    since_ms: unsent.since_ms,
                    ..Concern::default()
                });
            }
            self.unsent.push(unsent);
        }
    }
}

/// The jobs that may need attention. Any other has committed its last run, and has no schedule.
pub struct Attention {
    pub jobs: BTreeMap<JobId, JobStatus>,
    /// The links between all jobs' names. They are read only with one job.
    pub links: Chain,
    pub last_check_ms: Option<i64>,
    /// Whether some rule needs `gobblin check`, and that has not run lately.
    pub lacks_check: bool,
}

impl Attention {
    /// Reads the jobs that `only` picks.
    pub fn read(store: &mut Store, context: &Context, only: &JobFilter) -> Result<Self, HistoryError> {
        let Survey { jobs, links, last_check, now_ms } = store.survey(&context.settings, only)?;
        let needs_check = jobs.iter().any(|job| job.alerts.needs_check());
        let mut statuses = BTreeMap::new();
        for SurveyedJob { alerts, is_running, .. } in jobs {
            statuses.insert(alerts.name.clone(), JobStatus::new(alerts, is_running));
        }
        for local in context.local_alerts().jobs().into_iter().filter(|job| only.matches(&job.name)) {
            match statuses.get_mut(&local.name).filter(|status| status.is_stored()) {
                Some(status) => status.add_unsent(&local.deliveries),
                None if local.is_watched() => drop(statuses.insert(local.name.clone(), JobStatus::new(local, false))),
                None => {}
            }
        }
        Ok(Self {
            jobs: statuses,
            links,
            last_check_ms: last_check.map(|check| check.last_ms),
            lacks_check: needs_check && !last_check.is_some_and(|check| check.is_recent(now_ms)),
        })
    }

    /// The jobs that need attention, the gravest first, and then by name.
    pub fn troubled(&self) -> Vec<&JobStatus> {
        let mut jobs: Vec<_> = self.jobs.values().filter(|job| !job.concerns.is_empty()).collect();
        jobs.sort_by_key(|job| job.concerns.iter().map(|concern| concern.reason).min());
        jobs
    }

    pub fn is_retired(&self, job: &JobId) -> bool {
        self.jobs.get(job).is_some_and(|job| job.alerts.is_retired())
    }

    /// A sentence on each name in the jobs' rules that none of their latest runs has had.
    pub fn unknown_names(&self, store: &mut Store) -> Result<Vec<String>, HistoryError> {
        let mut warnings = Vec::new();
        for job in self.jobs.values().filter(|job| job.alerts.may_have_unknown_names()) {
            warnings.extend(store.unknown_names(job.name(), &job.alerts.rules())?);
        }
        Ok(warnings)
    }

    /// What to say if rules need `gobblin check`, and that has not run lately.
    pub fn check_warning(&self) -> Option<String> {
        let when =
            self.last_check_ms.map_or("has never run".to_owned(), |time| format!("last ran {}", display::ago(time)));
        self.lacks_check.then(|| {
            format!(
                "`gobblin check` {when}, so nobody is told of a missed start or deadline, reminded, or told after a snooze or a quiet time. \
                 Run it from cron, or keep `gobblin check --every 1m` running."
            )
        })
    }
}
