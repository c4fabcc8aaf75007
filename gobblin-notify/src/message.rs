//! What a mail says, apart from its form.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_core::alerts::Figures;
use gobblin_core::alerts::rules::Reason;
use gobblin_core::model::report::{self, StageReport};
use gobblin_core::model::{MailRules, RunRecord, State, TaskRecord, ids};
use gobblin_core::support::text;

/// Mail programs show no more of a subject, and some servers refuse a long header.
const NAME_IN_SUBJECT: usize = 200;
const STAGES_SHOWN: usize = 12;

/// An alert, a recovery or a notification, with all that it may tell.
pub(crate) struct Message {
    pub reason: Reason,
    pub rules: MailRules,
    pub job: Arc<str>,
    /// The run that it tells of. For an overdue job, the last one.
    pub run: Option<Arc<RunRecord>>,
    /// Failures first.
    pub tasks: Vec<Arc<TaskRecord>>,
    pub usual: Option<Figures>,
    /// Why earlier runs could not be considered.
    pub history_error: Option<String>,
}

/// One line of the summary.
pub(crate) struct Fact {
    pub label: &'static str,
    pub value: String,
    pub usual: Option<String>,
}

fn time(epoch_ms: i64) -> String {
    // `humantime` fails past the year 9999.
    let time = ids::system_time(epoch_ms).min(SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799));
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', " UTC")
}

fn limit(rule: Option<Duration>) -> String {
    humantime::format_duration(rule.unwrap_or_default()).to_string()
}

/// A line for each stage. Of many, those that did not succeed are shown first.
fn stage_facts(run: &Arc<RunRecord>) -> Vec<Fact> {
    let report = report::without_tasks(run.clone());
    let mut stages: Vec<_> = report.stages().iter().collect();
    if stages.len() > STAGES_SHOWN {
        stages.sort_by_key(|stage| stage.state().is_success());
    }
    let line = |stage: &StageReport| {
        let attempt = if stage.attempt() > 1 { format!(", attempt {}", stage.attempt()) } else { String::new() };
        let name = text::printable(stage.name());
        let records = text::counted(stage.records(), "record");
        let duration = text::duration(stage.duration());
        format!("{}: {}, {records} in {duration}{attempt}", text::clip(&name, NAME_IN_SUBJECT), stage.state())
    };
    let mut lines: Vec<_> = stages.iter().take(STAGES_SHOWN).map(|stage| line(stage)).collect();
    if stages.len() > STAGES_SHOWN {
        lines.push(format!("and {} more", stages.len() - STAGES_SHOWN));
    }
    lines.into_iter().map(|value| Fact { label: "Stage", value, usual: None }).collect()
}

impl Message {
    pub fn new(reason: Reason, rules: &MailRules, job: &Arc<str>) -> Self {
        Self {
            reason,
            rules: rules.clone(),
            job: job.clone(),
            run: None,
            tasks: Vec::new(),
            usual: None,
            history_error: None,
        }
    }

    pub fn is_of_backfill(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.settings.backfill)
    }

    /// Where Gobblin has a subject, this is the same, so that mail filters go on working.
    pub fn subject(&self) -> String {
        // A mail program would decode what follows `=?`.
        let name = text::printable(&self.job).replace("=?", r"=\?");
        let name = text::clip(&name, NAME_IN_SUBJECT);
        let alert = |what: &str| format!("Gobblin alert: job {name} {what}");
        match (self.reason, &self.run) {
            (Reason::Failure(1), _) => alert("has failed 1 time consecutively in the past"),
            (Reason::Failure(times), _) => alert(&format!("has failed {times} times consecutively in the past")),
            (Reason::FewRecords, _) => alert("has completed with too few records"),
            (Reason::VolumeDrop, _) => alert("has completed with far fewer records than usual"),
            (Reason::TooLong, _) => alert("is running for too long"),
            (Reason::Stalled, _) => alert("has stalled"),
            (Reason::Overdue(_), _) => alert("has not run"),
            (Reason::Recovery, _) => format!("Gobblin recovery: job {name} has succeeded again"),
            (Reason::Notification, Some(run)) if run.state == State::Cancelled => {
                format!("Gobblin notification: job {} has been cancelled", run.id)
            }
            (Reason::Notification, Some(run)) => {
                format!("Gobblin notification: job {} has completed with state {}", run.id, run.state)
            }
            (Reason::Notification | Reason::Test, _) => "Gobblin notification: test mail".into(),
        }
    }

    /// What happened, in a few words that follow the job's name.
    pub fn headline(&self) -> String {
        if self.is_of_backfill() { format!("(backfill) {}", self.event()) } else { self.event() }
    }

    fn event(&self) -> String {
        let state = self.run.as_ref().map_or(State::Running, |run| run.state);
        let is_lost = self.run.as_ref().is_some_and(|run| run.lost);
        let failed = if is_lost { "was lost" } else { "failed" };
        match (self.reason, state) {
            (Reason::Failure(times @ 2..), _) => format!("{failed}: {times} failures in a row"),
            (Reason::Failure(_), _) | (Reason::Notification, State::Failed) => failed.into(),
            (Reason::FewRecords | Reason::VolumeDrop, _) => "committed, but with too little data".into(),
            (Reason::TooLong, _) => "is running for too long".into(),
            (Reason::Stalled, _) => "has stalled".into(),
            (Reason::Overdue(_), _) => "has not run".into(),
            (Reason::Recovery, _) => "has succeeded again".into(),
            (Reason::Notification, State::Cancelled) => "was cancelled".into(),
            (Reason::Notification, _) => "committed".into(),
            (Reason::Test, _) => "can send mail".into(),
        }
    }

    /// Why: the run's error, or the rule that it broke.
    pub fn cause(&self) -> Option<String> {
        let rules = &self.rules;
        let records = text::counted(self.run.as_ref().map_or(0, |run| run.progress.counts.records), "record");
        Some(match self.reason {
            Reason::FewRecords => {
                format!("It moved {records}, and alert.min.records is {}.", text::grouped(rules.min_records?))
            }
            Reason::VolumeDrop => format!(
                "It moved {records}, against the usual {}, and alert.volume.drop is {}.",
                text::grouped(self.usual?.records),
                rules.volume_drop?
            ),
            Reason::TooLong => {
                format!("It was still running after {} (alert.max.duration).", limit(rules.max_duration))
            }
            Reason::Stalled => {
                format!("No count, task or watermark had moved for {} (alert.stall.after).", limit(rules.stall_after))
            }
            Reason::Overdue(since_ms) => format!(
                "It is expected every {} (alert.expected.every), and no run has started since {}.{}",
                limit(rules.expected_every),
                time(since_ms),
                if self.run.is_some() { " What follows tells of that last run." } else { " It has never run." }
            ),
            Reason::Test => "This is a test, sent by `gobblin doctor --send-test-mail`.".into(),
            _ => self.run.as_ref()?.error.clone()?,
        })
    }

    pub fn facts(&self) -> Vec<Fact> {
        let Some(run) = &self.run else { return Vec::new() };
        let plain = |label, value| Fact { label, value, usual: None };
        let figure = |label, value, of: fn(Figures) -> u64, show: fn(u64) -> String| Fact {
            label,
            value: show(value),
            usual: self.usual.map(of).map(show),
        };
        let mut facts = vec![
            figure("Records", run.progress.counts.records, |usual| usual.records, text::grouped),
            figure("Bytes", run.progress.counts.bytes, |usual| usual.bytes, text::size),
            figure("Duration", run.progress.duration_ms, |usual| usual.duration_ms, text::milliseconds),
        ];
        facts.extend(stage_facts(run));
        facts.extend([
            plain("Tasks", run.progress.task_outcomes()),
            plain("Started", time(run.start_ms)),
            plain("Host", run.host.clone()),
            plain("Run", run.id.to_string()),
        ]);
        facts.extend(run.trace_id.clone().map(|id| plain("Trace", id)));
        facts
    }

    pub fn tracking_url(&self) -> Option<&str> {
        self.run.as_ref()?.properties.get("job.tracking.url").map(String::as_str)
    }

    /// The lines that end the summary.
    pub fn footnotes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(cause) = &self.history_error {
            notes.push(format!("Earlier runs were not considered: {cause}"));
        }
        notes.push(format!("This email was sent from host: {}", ids::host()));
        notes
    }
}
