//! The states of runs and tasks.

use std::fmt;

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

/// The state with this name, in any letter case.
pub fn parse(name: &str) -> Option<State> {
    use State::*;
    [Running, Successful, Committed, Failed, Cancelled]
        .into_iter()
        .find(|state| state.as_str().eq_ignore_ascii_case(name))
}

/// The state of a task or a stage whose own is `own`, in a run whose state is `of_run`.
pub fn within(own: State, of_run: State) -> State {
    if own == State::Successful && of_run == State::Committed { State::Committed } else { own }
}
