//! One thing that is wrong with a job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What the names of a backfill's alerts start with. They open and resolve apart from the others.
pub const BACKFILL: &str = "backfill_";

/// The rule behind an alert.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A run failed or was lost.
    Failure,
    /// A run committed with fewer records than `alert.min.records`.
    FewRecords,
    /// A run committed with far fewer records than is usual.
    VolumeDrop,
    /// A run committed, and the `alert.when` rule of this name held.
    Rule(String),
    /// A run has passed `alert.max.duration`.
    TooLong,
    /// Nothing has moved for `alert.stall.after`.
    Stalled,
    /// No run has started when one was expected.
    Overdue,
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
}

/// An open alert. A job has one at most of each [name](Self::name).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// The rule behind it.
    pub kind: Kind,
    /// Whether it is a backfill's.
    pub is_backfill: bool,
    /// The run that raised it. For an overdue job it is the last run, if there is one.
    pub run_id: Option<Arc<str>>,
    /// When that run raised it, in epoch milliseconds.
    pub since_ms: i64,
    /// The run's error, or the rule with its figures.
    pub cause: String,
    /// For a failure, how many stand.
    pub failures: u64,
    /// For a failure, whether the latest was the death of a process.
    pub is_lost: bool,
    /// Whether anyone is to be told yet. Until then it only shows on the pages.
    pub is_due: bool,
}

impl Alert {
    /// Its name among the job's alerts, such as `failure`, `backfill_stall` or `rule.slow`.
    pub fn name(&self) -> String {
        let prefix = if self.is_backfill { BACKFILL } else { "" };
        let name = match &self.kind {
            Kind::Failure => "failure",
            Kind::FewRecords => "few_records",
            Kind::VolumeDrop => "volume",
            Kind::Rule(name) => return format!("{prefix}rule.{name}"),
            Kind::TooLong => "duration",
            Kind::Stalled => "stall",
            Kind::Overdue => "overdue",
        };
        format!("{prefix}{name}")
    }

    /// Whether `other` has the same name.
    pub fn is_same_kind(&self, other: &Self) -> bool {
        self.kind == other.kind && self.is_backfill == other.is_backfill
    }

    /// Whether the run with this id raised it.
    pub fn is_of_run(&self, run_id: &str) -> bool {
        self.run_id.as_deref() == Some(run_id)
    }
}
