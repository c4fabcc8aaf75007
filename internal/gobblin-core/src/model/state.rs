//! The states of runs and tasks.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where a run or a task stands. The names are Gobblin's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum State {
    /// Started, and not yet ended.
    Running,
    /// A task that ended well, in a run that has not committed.
    Successful,
    /// A run that ended well, or a successful task of such a run.
    Committed,
    /// Ended by an error, a panic, an exit, or the death of its process.
    Failed,
    /// Stopped from outside: by a signal, a shutdown, or a dropped future.
    Cancelled,
}

impl State {
    /// The name in reports, spans and SQL, such as `COMMITTED`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "RUNNING",
            Self::Successful => "SUCCESSFUL",
            Self::Committed => "COMMITTED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
        }
    }

    /// Whether the work ended well.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Successful | Self::Committed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Reads a state's name, in any letter case.
///
/// ```
/// # use gobblin_core::model::State;
/// assert_eq!("failed".parse(), Ok(State::Failed));
/// assert!("broken".parse::<State>().is_err());
/// ```
impl FromStr for State {
    type Err = ParseStateError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let all = [Self::Running, Self::Successful, Self::Committed, Self::Failed, Self::Cancelled];
        all.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(name.trim())).ok_or(ParseStateError)
    }
}

/// A text that names no [`State`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseStateError;

impl fmt::Display for ParseStateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a state is running, successful, committed, failed or cancelled")
    }
}

impl std::error::Error for ParseStateError {}

/// The state with this name, if there is one.
pub fn parse(name: &str) -> Option<State> {
    name.parse().ok()
}

/// The state of a task or a stage whose own is `own`, in a run whose state is `of_run`.
pub fn within(own: State, of_run: State) -> State {
    if own == State::Successful && of_run == State::Committed { State::Committed } else { own }
}
