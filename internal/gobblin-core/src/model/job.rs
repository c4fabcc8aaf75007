//! Which job a run is of.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::labels::Labels;
use crate::support::text;

/// A name with its labels. Each is a job of its own, with its own alerts, schedule, baseline and resume points.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredJobId", into = "StoredJobId")]
pub struct JobId {
    pub name: Arc<str>,
    pub labels: Labels,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredJobId {
    Name(Arc<str>),
    Labelled { name: Arc<str>, labels: Labels },
}

impl From<StoredJobId> for JobId {
    fn from(stored: StoredJobId) -> Self {
        match stored {
            StoredJobId::Name(name) => Self::new(name, Labels::default()),
            StoredJobId::Labelled { name, labels } => Self { name, labels },
        }
    }
}

impl From<JobId> for StoredJobId {
    fn from(JobId { name, labels }: JobId) -> Self {
        if labels.is_empty() { Self::Name(name) } else { Self::Labelled { name, labels } }
    }
}

/// The job of this name that has no labels.
impl From<&str> for JobId {
    fn from(name: &str) -> Self {
        Self::new(name, Labels::default())
    }
}

impl JobId {
    pub fn new(name: impl Into<Arc<str>>, labels: Labels) -> Self {
        Self { name: name.into(), labels }
    }

    /// A text that no other job has, as no name or label holds a NUL. Stored keys come from it, so it must never change.
    pub fn identity(&self) -> Arc<str> {
        if self.labels.is_empty() {
            return self.name.clone();
        }
        format!("\0{}\0{}", self.labels, self.name).into()
    }

    /// The job on one line, fit for a terminal or a page.
    pub fn printable(&self) -> String {
        text::printable(&self.to_string()).into_owned()
    }
}

/// `load`, or `load{tenant=t03}`.
impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.labels.is_empty() { f.write_str(&self.name) } else { write!(f, "{}{{{}}}", self.name, self.labels) }
    }
}

/// Picks jobs.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum JobFilter {
    #[default]
    All,
    One(JobId),
    /// Those that have the name, if there is one, and at least these labels.
    Matching {
        name: Option<String>,
        labels: Labels,
    },
}

impl JobFilter {
    /// `name` may also be a job as it is shown, with its labels.
    pub fn new(name: Option<String>, labels: Labels) -> Self {
        if name.is_none() && labels.is_empty() { Self::All } else { Self::Matching { name, labels } }
    }

    pub fn matches(&self, job: &JobId) -> bool {
        match self {
            Self::All => true,
            Self::One(one) => one == job,
            Self::Matching { name, labels } => {
                let has_name = |name: &String| *job.name == **name || (name.ends_with('}') && job.to_string() == *name);
                name.as_ref().is_none_or(has_name) && job.labels.includes(labels)
            }
        }
    }

    pub fn only(&self) -> Option<&JobId> {
        if let Self::One(job) = self { Some(job) } else { None }
    }
}

impl From<&JobId> for JobFilter {
    fn from(job: &JobId) -> Self {
        Self::One(job.clone())
    }
}
