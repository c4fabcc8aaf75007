//! The levels of a log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How grave a line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs, reason = "they are the levels of `tracing`")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

impl Level {
    /// All levels, the least grave first.
    pub const ALL: [Self; 5] = [Self::Trace, Self::Debug, Self::Info, Self::Warn, Self::Error];

    /// The name in capitals.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Trace => "TRACE",
            Self::Debug => "DEBUG",
            Self::Info => "INFO",
            Self::Warn => "WARN",
            Self::Error => "ERROR",
        }
    }

    /// The level with this name, in any letter case. It takes the names that Python and Java have too.
    pub fn parse(name: &str) -> Option<Self> {
        let others =
            [("WARNING", Self::Warn), ("FATAL", Self::Error), ("CRITICAL", Self::Error), ("SEVERE", Self::Error)];
        let mut names = Self::ALL.map(|level| (level.as_str(), level)).into_iter().chain(others);
        names.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, level)| level)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
