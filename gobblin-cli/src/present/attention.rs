//! What needs attention and why, as the terminal, the pages, the API and `/metrics` all tell it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_alerts::mail::{MailKey, SendOutcome};
use gobblin_alerts::{Alert, AlertStore, JobFacts, Kind, Ledger, Scope, Topic, next_expected_ms, open_alerts};
use gobblin_core::model::{MAIL_CHANNEL, State};
use gobblin_core::settings::Settings;
use gobblin_history::{Store, Survey};
use gobblin_notify::title_of;
use serde::Serialize;

use super::display;

/// Why a job needs attention, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Failed,
    Lost,
    Overdue,
    Stalled,
    TooLong,
    BrokenRule,
    Undelivered,
    NeverRun,
}

impl Reason {
    pub const ALL: [Self; 8] = {
        use Reason::*;
        [Failed, Lost, Overdue, Stalled, TooLong, BrokenRule, Undelivered, NeverRun]
    };

    pub fn of(alert: &Alert) -> Self {
        match alert.kind {
            Kind::Failure if alert.is_lost => Self::Lost,
            Kind::Failure => Self::Failed,
            Kind::Overdue if alert.run_id.is_none() => Self::NeverRun,
            Kind::Overdue => Self::Overdue,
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
            Self::Overdue => "overdue",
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
#[derive(Clone, Serialize)]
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
    /// Whether there may be more, which a list of all jobs does not count.
    #[serde(rename = "more failures")]
    pub has_more_failures: bool,
    #[serde(rename = "backfill")]
    pub is_backfill: bool,
}

impl Concern {
    pub fn of(alert: &Alert) -> Self {
        Self {
            reason: Reason::of(alert),
            name: alert.name(),
            cause: alert.cause.clone(),
            since_ms: alert.since_ms,
            run_id: alert.run_id.clone(),
            failures: alert.failures,
            has_more_failures: false,
            is_backfill: alert.is_backfill,
        }
    }

    /// Its reason, with what sets it apart, as in `failed (3 in a row)`.
    pub fn heading(&self) -> String {
        let backfill = if self.is_backfill { "backfill " } else { "" };
        let more = if self.has_more_failures { "+" } else { "" };
        let times = if self.failures > 1 { format!(" ({}{more} in a row)", self.failures) } else { String::new() };
        format!("{backfill}{}{times}", self.reason.label())
    }

    /// Its cause on one line.
    pub fn summary(&self) -> String {
        if matches!(self.reason, Reason::Failed | Reason::Lost) {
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
}

/// A job that may need attention.
pub struct JobStatus {
    pub facts: JobFacts,
    pub concerns: Vec<Concern>,
    pub unsent: Vec<Unsent>,
    /// By their channels.
    ledgers: BTreeMap<String, Ledger>,
}

impl JobStatus {
    fn new(facts: JobFacts) -> Self {
        Self { facts, concerns: Vec::new(), unsent: Vec::new(), ledgers: BTreeMap::new() }
    }

    /// `FAILED` while a failure stands, and else the state of its last run that is no backfill.
    pub fn state(&self) -> Option<State> {
        let last = self.facts.last_regular().or(self.facts.runs.first())?;
        Some(if self.failure().is_some() { State::Failed } else { last.state })
    }

    /// The failure that stands.
    pub fn failure(&self) -> Option<&Concern> {
        self.concerns.iter().find(|concern| concern.failures > 0 && !concern.is_backfill)
    }

    pub fn is_running(&self) -> bool {
        self.facts.runs.iter().any(|run| run.state == State::Running)
    }

    pub fn snoozed_until_ms(&self) -> Option<i64> {
        self.facts.snoozed_until_ms.filter(|_| self.facts.is_snoozed())
    }

    pub fn next_expected_ms(&self) -> Option<i64> {
        next_expected_ms(&self.facts)
    }

    /// [`Self::unsent`], and the alerts that nobody has queued for the channels in `settings` yet.
    pub fn all_unsent(&self, settings: &Settings) -> Vec<Unsent> {
        let mut unsent = self.unsent.clone();
        let awake = JobFacts { snoozed_until_ms: None, ..self.facts.clone() };
        for channel in &settings.channels {
            let mut ledger = self.ledgers.get(&channel.name).cloned().unwrap_or_default();
            let queued = ledger.waiting().len();
            ledger.plan(channel, &awake, Scope::Everything);
            for notice in ledger.waiting()[queued..].iter().filter(|notice| !matches!(notice.topic, Topic::Reminder(_)))
            {
                unsent.push(Unsent {
                    channel: channel.name.clone(),
                    message: title_of(notice),
                    since_ms: notice.topic.alerts().first().map_or(notice.time_ms, |alert| alert.since_ms),
                    is_set_aside: false,
                    failure: None,
                });
            }
        }
        unsent
    }

    fn add_ledger(&mut self, channel: String, ledger: Ledger) {
        let waiting = ledger.waiting().iter().map(|notice| (notice, false, ledger.failure()));
        let refused = ledger.refused().iter().map(|refusal| (&refusal.notice, true, Some(&*refusal.reason)));
        self.unsent.extend(refused.chain(waiting).map(|(notice, is_set_aside, failure)| Unsent {
            channel: channel.clone(),
            message: title_of(notice),
            since_ms: notice.time_ms,
            is_set_aside,
            failure: failure.map(str::to_owned),
        }));
        self.ledgers.entry(channel).or_default().absorb(&ledger);
    }

    /// Adds a concern for each channel that has failed.
    fn note_undelivered(&mut self) {
        for unsent in &self.unsent {
            let is_noted = |concern: &Concern| concern.reason == Reason::Undelivered && concern.name == unsent.channel;
            let Some(failure) = unsent.failure.as_ref().filter(|_| !self.concerns.iter().any(is_noted)) else {
                continue;
            };
            self.concerns.push(Concern {
                reason: Reason::Undelivered,
                name: unsent.channel.clone(),
                cause: format!("`{}` has not taken \"{}\": {failure}", unsent.channel, unsent.message),
                since_ms: unsent.since_ms,
                run_id: None,
                failures: 0,
                has_more_failures: false,
                is_backfill: false,
            });
        }
    }
}

/// The jobs that may need attention. Any other has committed its last run, and has no rules.
pub struct Attention {
    pub jobs: BTreeMap<Arc<str>, JobStatus>,
    pub last_check_ms: Option<i64>,
    /// Whether some rule needs `gobblin check`, and that has not run lately.
    pub lacks_check: bool,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Attention {
    pub fn of_all(store: &mut Store, settings: &Settings) -> Result<Self, Failure> {
        let survey = store.survey(settings)?;
        Self::new(store, settings, survey, None)
    }

    pub fn of_job(store: &mut Store, settings: &Settings, name: &str) -> Result<Self, Failure> {
        let facts = store.job_facts(name, settings)?;
        let survey = Survey { now_ms: facts.now_ms, last_check: store.last_check()?, jobs: vec![facts] };
        Self::new(store, settings, survey, Some(name))
    }

    fn new(store: &mut Store, settings: &Settings, survey: Survey, only: Option<&str>) -> Result<Self, Failure> {
        let Survey { jobs, last_check, now_ms } = survey;
        let needs_check =
            |job: &JobFacts| (job.rules.need_check() || job.is_snoozed()) && !job.is_disabled && !job.is_retired();
        let lacks_check = jobs.iter().any(needs_check) && !last_check.is_some_and(|check| check.is_recent(now_ms));
        let mut statuses = BTreeMap::new();
        let mut mailed = Vec::new();
        for facts in jobs {
            let alerts = open_alerts(&facts, now_ms);
            let has_mail = |run_id: &str| facts.run(run_id)?.record.as_ref().map(|run| run.settings.mail.is_some());
            for alert in alerts
                .iter()
                .filter(|alert| alert.kind == Kind::Overdue || alert.run_id.as_deref().and_then(has_mail) == Some(true))
            {
                mailed.push((MailKey::of_alert(&facts.name, alert), Concern::of(alert)));
            }
            let concern = |alert: &Alert| {
                let has_more_failures = facts.may_have_more_failures && alert.failures > 0 && !alert.is_backfill;
                Concern { has_more_failures, ..Concern::of(alert) }
            };
            let concerns = alerts.iter().map(concern).collect();
            statuses.insert(facts.name.clone(), JobStatus { concerns, ..JobStatus::new(facts) });
        }
        let mut attention = Self { jobs: statuses, last_check_ms: last_check.map(|check| check.last_ms), lacks_check };
        attention.add_unsent_mail(store, mailed)?;
        let ledgers = store.busy_ledgers()?.into_iter().chain(gobblin_notify::local_ledgers(settings));
        for (channel, job, ledger) in
            ledgers.filter(|(_, job, ledger)| only.is_none_or(|only| only == job) && !ledger.is_idle())
        {
            let job: Arc<str> = job.into();
            let unsurveyed =
                || JobStatus::new(JobFacts { name: job.clone(), now_ms, is_partial: true, ..JobFacts::default() });
            attention.jobs.entry(job.clone()).or_insert_with(unsurveyed).add_ledger(channel, ledger);
        }
        attention.jobs.values_mut().filter(|job| !job.facts.is_retired()).for_each(JobStatus::note_undelivered);
        Ok(attention)
    }

    fn add_unsent_mail(&mut self, store: &mut Store, mut mailed: Vec<(MailKey, Concern)>) -> Result<(), Failure> {
        // Rules that one run has broken share a mail.
        mailed.dedup_by(|a, b| a.0.run_id == b.0.run_id && a.0.occasion == b.0.occasion);
        let run_ids: Vec<_> = mailed.iter().map(|(key, _)| key.run_id.clone()).collect();
        let records = if run_ids.is_empty() { Default::default() } else { store.mail_records(&run_ids)? };
        for (key, concern) in mailed {
            let record = records
                .get(&*key.run_id)
                .and_then(|records| records.iter().find(|record| record.occasion == key.occasion));
            let outcome = record.and_then(|record| record.outcome);
            let failure = match outcome {
                Some(SendOutcome::NotSent) => {
                    Some("the mail server has not taken it; `gobblin check` on the job's machine says why")
                }
                Some(SendOutcome::Refused) => {
                    Some("the mail server refused it; `gobblin check` on the job's machine says why")
                }
                Some(SendOutcome::Snoozed) => None,
                Some(SendOutcome::Delivered) | None => continue,
            };
            let Some(job) = self.jobs.get_mut(&key.job) else { continue };
            job.unsent.push(Unsent {
                channel: MAIL_CHANNEL.into(),
                message: format!("{}: {}", key.job, concern.heading()),
                since_ms: concern.since_ms,
                is_set_aside: outcome == Some(SendOutcome::Refused),
                failure: failure.map(str::to_owned),
            });
        }
        Ok(())
    }

    /// The jobs that need attention, the gravest first, and then by name.
    pub fn troubled(&self) -> Vec<&JobStatus> {
        let mut jobs: Vec<_> = self.jobs.values().filter(|job| !job.concerns.is_empty()).collect();
        jobs.sort_by_key(|job| job.concerns.iter().map(|concern| concern.reason).min());
        jobs
    }

    pub fn is_retired(&self, job: &str) -> bool {
        self.jobs.get(job).is_some_and(|job| job.facts.is_retired())
    }

    /// The jobs that have a schedule, and have never run.
    pub fn awaited(&self) -> impl Iterator<Item = &JobStatus> {
        let is_awaited = |job: &&JobStatus| {
            job.facts.runs.is_empty() && job.concerns.iter().any(|concern| concern.reason == Reason::NeverRun)
        };
        self.jobs.values().filter(is_awaited)
    }

    /// What to say if rules need `gobblin check`, and that has not run lately.
    pub fn check_warning(&self) -> Option<String> {
        let when =
            self.last_check_ms.map_or("has never run".to_owned(), |time| format!("last ran {}", display::ago(time)));
        self.lacks_check.then(|| {
            format!(
                "`gobblin check` {when}, so nobody is told of a missed start, reminded, or told after a snooze. \
                 Run it from cron, or keep `gobblin check --every 1m` running."
            )
        })
    }
}
