//! What is kept of attempts that later ones have replaced, and how workers know which attempt they serve.

use serde::{Deserialize, Serialize};

use crate::model::ids;
use crate::support::text::{self, fingerprint};

/// The most earlier attempts that a task, a stage or a run keeps.
pub const MAX_EARLIER_ATTEMPTS: usize = 10;
/// The start of an error names it, and ten whole ones could outweigh all else in a record.
const EARLIER_ERROR_LIMIT: usize = 2000;

/// An attempt of a task, a stage or a worker that a later one has replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptRecord {
    /// From 1, or 0 if the engine does not number attempts. See [`Self::number`].
    pub attempt: u32,
    /// Why it did not succeed. An attempt that did may be replaced too.
    pub error: Option<String>,
    /// The start, in epoch milliseconds.
    pub start_ms: i64,
    /// How long it took.
    pub duration_ms: u64,
    /// The machine.
    pub host: String,
    /// Whether it stands for a task's attempt of which only the worker's outcome is known.
    #[serde(skip)]
    pub is_of_whole_worker: bool,
}

impl AttemptRecord {
    /// The record of an attempt, with the start of its error.
    pub fn new(attempt: u32, error: Option<&str>, start_ms: i64, duration_ms: u64, host: &str) -> Self {
        let error = error.map(|error| text::clip(error, EARLIER_ERROR_LIMIT).into_owned());
        Self { attempt, error, start_ms, duration_ms, host: host.into(), is_of_whole_worker: false }
    }

    /// Adds it to the last attempts in `kept`, in the place of any earlier news of it.
    pub fn add_to(self, kept: &mut Vec<Self>) {
        kept.retain(|other| (other.attempt, other.start_ms, &other.host) != (self.attempt, self.start_ms, &self.host));
        kept.push(self);
        kept.sort_by_key(|attempt| (attempt.attempt, attempt.start_ms));
        if kept.len() > MAX_EARLIER_ATTEMPTS {
            kept.remove(0);
        }
    }

    /// Numbers the attempts that have no number by their order. Returns how many those were.
    pub fn number(earlier: &mut [Self]) -> u32 {
        let unnumbered = earlier.iter().filter(|attempt| attempt.attempt == 0).count() as u32;
        for (index, attempt) in (1..).zip(earlier) {
            attempt.attempt = if attempt.attempt == 0 { index } else { attempt.attempt.saturating_add(unnumbered) };
        }
        unnumbered
    }

    /// Roughly the bytes that these hold in memory.
    pub(super) fn weight(attempts: &[Self]) -> usize {
        let of_one =
            |attempt: &Self| size_of::<Self>() + attempt.host.len() + attempt.error.as_ref().map_or(0, String::len);
        attempts.iter().map(of_one).sum()
    }
}

/// One attempt of a stage, or of a task under `gobblin exec`. The workers that it starts lie within it,
/// and a later attempt replaces them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepAttempt {
    /// Stands for the step and the share that it runs in.
    pub key: u64,
    /// From 1. See also [`Self::withdrawal`].
    pub attempt: u32,
    /// The start, in epoch milliseconds.
    pub start_ms: i64,
    /// Stands for the machine whose clock gave the start.
    pub clock: u64,
}

impl StepAttempt {
    /// An attempt that starts on this machine at `start_ms`.
    pub fn new(key: u64, attempt: u32, start_ms: i64) -> Self {
        Self { key, attempt, start_ms, clock: fingerprint(&ids::host()) }
    }

    /// The attempt 0 that says that just this one has been replaced, by whatever means.
    pub fn withdrawal(self) -> Self {
        Self { attempt: 0, ..self }
    }
}
