//! One thing that is or was wrong with a job.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::JobId;
use gobblin_core::support::text::{self, fingerprint};
use serde::{Deserialize, Serialize};

use crate::baseline::Figures;
use crate::run::RunTimes;

/// What the names of a backfill's alerts start with. They open and resolve apart from the others.
const BACKFILL: &str = "backfill_";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A run failed or was lost.
    Failure,
    Cancelled,
    /// A run has started before a job in `job.after` had committed.
    Upstream,
    /// Nothing has moved for `alert.stall.after`.
    Stalled,
    /// A run has passed `alert.max.duration`.
    TooLong,
    /// No run has started when one was expected.
    Overdue,
    /// No run has committed between two times of `alert.deadline.cron`.
    Deadline,
    /// No run has committed for `alert.success.within`.
    Stale,
    /// A run committed with fewer records than `alert.min.records`.
    FewRecords,
    /// A run committed with far fewer records than is usual, in all or in a stage.
    VolumeDrop,
    /// A run committed, and the `alert.when` rule of this name held.
    Rule(String),
}

impl Kind {
    /// Whether it is raised by a run that commits.
    pub fn is_of_commit(&self) -> bool {
        matches!(self, Self::FewRecords | Self::VolumeDrop | Self::Rule(_))
    }

    /// Whether it lasts only while a run is in progress.
    pub fn is_of_running(&self) -> bool {
        matches!(self, Self::TooLong | Self::Stalled)
    }

    /// Whether it is raised by a run that ends without committing.
    pub fn is_of_ending(&self) -> bool {
        matches!(self, Self::Failure | Self::Cancelled)
    }

    /// Whether each partition has an alert of its own.
    pub(crate) fn is_by_partition(&self) -> bool {
        self.is_of_ending() || self.is_of_commit() || *self == Self::Upstream
    }

    /// Whether it is raised by the passing of time, for want of a run.
    pub fn is_of_delay(&self) -> bool {
        matches!(self, Self::Overdue | Self::Deadline | Self::Stale)
    }

    pub fn name(&self, is_backfill: bool) -> String {
        let prefix = if is_backfill { BACKFILL } else { "" };
        let name = match self {
            Self::Failure => "failure",
            Self::Cancelled => "cancelled",
            Self::FewRecords => "few_records",
            Self::VolumeDrop => "volume",
            Self::Rule(name) => return format!("{prefix}rule.{name}"),
            Self::TooLong => "duration",
            Self::Stalled => "stall",
            Self::Overdue => "overdue",
            Self::Deadline => "deadline",
            Self::Stale => "stale",
            Self::Upstream => "upstream",
        };
        format!("{prefix}{name}")
    }

    /// The kind in an alert's name, and whether the alert is a backfill's.
    pub(crate) fn parse(name: &str) -> Option<(Self, bool)> {
        let bare = name.strip_prefix(BACKFILL).unwrap_or(name);
        let is_backfill = bare != name;
        if let Some(rule) = bare.strip_prefix("rule.") {
            return Some((Self::Rule(rule.to_owned()), is_backfill));
        }
        use Kind::*;
        let kinds = [Failure, Cancelled, Stalled, TooLong, Overdue, Deadline, Stale, Upstream, FewRecords, VolumeDrop];
        kinds.into_iter().find(|kind| kind.name(false) == bare).map(|kind| (kind, is_backfill))
    }
}

/// What part of its job an alert is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Job,
    Partition(Arc<str>),
    /// The partitions in the alert's [`Overflow`], as the job has too many alerts for each to have its own.
    MorePartitions,
}

impl Scope {
    pub fn is_job(&self) -> bool {
        *self == Self::Job
    }

    /// A short stand-in for any but the whole job.
    pub(crate) fn key(&self) -> Option<u64> {
        match self {
            Self::Job => None,
            Self::Partition(name) => Some(fingerprint(name)),
            Self::MorePartitions => Some(0),
        }
    }
}

/// The partitions that share one alert.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overflow {
    /// Each with the start and the end of the last run that raised the alert for it.
    pub partitions: BTreeMap<Arc<str>, (i64, i64)>,
    /// How many runs have raised it for which there was no room here either.
    pub unnamed: u64,
}

impl Overflow {
    pub(crate) fn len(&self) -> u64 {
        self.partitions.len() as u64 + self.unnamed
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Who has set a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The settings of the job's runs.
    Pipeline,
    /// The job's section in the settings of `gobblin check`.
    Check,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// The setting and its value, as in `alert.min.records = 1000`.
    pub setting: String,
    pub source: Source,
}

/// One run's part in an alert, or a time that the job has missed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Occurrence {
    /// Every process arrives at the same one, so a channel hears of an occurrence once.
    pub id: u64,
    /// For a time that was missed it is the last run, if there is one.
    pub run_id: Option<Arc<str>>,
    pub times: RunTimes,
    /// When the trouble began.
    pub since_ms: i64,
    /// The run's error, or the rule with its figures.
    pub cause: String,
    /// Whether it was the death of a process.
    pub is_lost: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Arc<str>>,
    /// The version of the last good run before it, if that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub good_version: Option<Arc<str>>,
    /// The job in `job.after` that the cause names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<JobId>,
}

impl Occurrence {
    /// `subject` is the run's id, or else the job's name. `variant` tells one stall of a run from the next.
    pub(crate) fn id_of(subject: &str, alert: &str, is_lost: bool, variant: i64) -> u64 {
        fingerprint(&format!("{subject} {alert} {is_lost} {variant}"))
    }

    pub(crate) fn is_of_run(&self, run_id: &str) -> bool {
        self.run_id.as_deref() == Some(run_id)
    }
}

/// Why an alert has resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Succeeded,
    /// A run committed, and kept the rule.
    Passed,
    Started,
    Moved,
    Ended,
    /// A run that was taken for lost is alive.
    Resumed,
    /// The commit that was missed had happened, and history has heard of it only now.
    InTime,
    ByHand,
    Retired,
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    pub time_ms: i64,
    pub reason: Reason,
    /// The run that is the evidence.
    pub run_id: Option<Arc<str>>,
    pub note: Option<String>,
}

impl Resolution {
    /// The reason as a sentence, with the note.
    pub fn describe(&self) -> String {
        let reason = match self.reason {
            Reason::Succeeded => "A run has committed since",
            Reason::Passed => "A later run has kept the rule",
            Reason::Started => "A run has started",
            Reason::Moved => "The run has moved again",
            Reason::Ended => "The run has ended",
            Reason::Resumed => "The run was only silent, and has gone on",
            Reason::InTime => "The commit that was missed had come in time, and was reported late",
            Reason::ByHand => "It was resolved by hand",
            Reason::Retired => "The job was retired",
            Reason::Withdrawn => "Its rule was withdrawn",
        };
        match &self.note {
            Some(note) => format!("{reason}: {note}"),
            None => format!("{reason}."),
        }
    }
}

/// A job has at most one open alert of each [name](Self::name) in each scope.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// It comes from the run that opened the alert, so no other installation has it.
    pub id: u64,
    pub kind: Kind,
    pub is_backfill: bool,
    #[serde(default, skip_serializing_if = "Scope::is_job")]
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "Overflow::is_empty")]
    pub overflow: Overflow,
    /// A failure and a cancellation need none.
    pub rule: Option<Rule>,
    pub opened_by: Option<Arc<str>>,
    pub opened_ms: i64,
    /// The start of the run that opened it.
    pub first_start_ms: i64,
    pub latest: Occurrence,
    /// The occurrences before the latest that still stand, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Occurrence>,
    /// How many more stand that are only counted.
    pub unlisted: u64,
    /// Whether anyone is to be told. A failure below `job.max.failures` only shows in lists.
    pub is_due: bool,
    /// What the latest occurrence was compared with.
    pub usual: Option<Figures>,
    pub resolution: Option<Resolution>,
}

impl Alert {
    pub(crate) fn new(kind: Kind, is_backfill: bool, first: Occurrence) -> Self {
        Self {
            id: fingerprint(&format!("alert {}", first.id)),
            kind,
            is_backfill,
            scope: Scope::Job,
            overflow: Overflow::default(),
            rule: None,
            opened_by: first.run_id.clone(),
            opened_ms: first.since_ms,
            first_start_ms: first.times.start_ms,
            latest: first,
            earlier: Vec::new(),
            unlisted: 0,
            is_due: true,
            usual: None,
            resolution: None,
        }
    }

    /// Its name among the job's alerts, such as `failure`, `backfill_stall` or `rule.slow`.
    pub fn name(&self) -> String {
        self.kind.name(self.is_backfill)
    }

    pub fn is_open(&self) -> bool {
        self.resolution.is_none()
    }

    /// Its name with its scope, as in `failure (partition 2026-12-01)`.
    pub fn full_name(&self) -> String {
        match self.describe_scope() {
            Some(scope) => format!("{} ({scope})", self.name()),
            None => self.name(),
        }
    }

    /// As in `partition 2026-12-01` or `3 more partitions`, unless it is about the whole job.
    pub fn describe_scope(&self) -> Option<String> {
        match &self.scope {
            Scope::Job => None,
            Scope::Partition(name) => Some(format!("partition {}", text::printable(name))),
            Scope::MorePartitions => Some(text::counted(self.count(), "more partition")),
        }
    }

    /// Its partition, or that of the run in progress that it is about.
    pub fn partition(&self) -> Option<&Arc<str>> {
        match &self.scope {
            Scope::Job => self.latest.partition.as_ref(),
            Scope::Partition(name) => Some(name),
            Scope::MorePartitions => None,
        }
    }

    /// Whether it belongs to this partition, alone or with others.
    pub(crate) fn holds(&self, partition: &str) -> bool {
        match &self.scope {
            Scope::Job => false,
            Scope::Partition(name) => **name == *partition,
            Scope::MorePartitions => self.overflow.partitions.contains_key(partition),
        }
    }

    /// Whether the two have one name and one scope.
    pub(crate) fn has_name_of(&self, other: &Self) -> bool {
        self.kind == other.kind && self.is_backfill == other.is_backfill && self.scope == other.scope
    }

    /// How many runs, missed deadlines or partitions of its overflow stand in it.
    pub fn count(&self) -> u64 {
        1 + self.earlier.len() as u64 + self.unlisted
    }

    pub(crate) fn occurrences(&self) -> impl Iterator<Item = &Occurrence> {
        self.earlier.iter().chain([&self.latest])
    }

    /// A copy for a message, which only counts the earlier occurrences.
    pub(crate) fn summary(&self) -> Self {
        Self { earlier: Vec::new(), overflow: Overflow::default(), unlisted: self.count() - 1, ..self.clone() }
    }
}
