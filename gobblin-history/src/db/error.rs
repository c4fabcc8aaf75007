//! What can go wrong with a database.

use std::fmt;
use std::time::Duration;

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use gobblin_core::support::text;

pub(crate) type Result<T> = std::result::Result<T, Error>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the database failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// There is no connection.
    #[error("cannot connect")]
    Connect(#[source] Cause),
    /// A statement failed.
    #[error(transparent)]
    Statement(#[from] DieselError),
    /// A call passed its deadline.
    #[error("no answer in {}", text::duration(*.0))]
    #[cfg_attr(not(feature = "_server"), allow(dead_code))]
    Timeout(Duration),
    /// A later release has changed the tables in a way that this one cannot follow.
    #[error("its tables have version {0}, which this program is too old for; upgrade gobblin-otel")]
    TooNew(i64),
    /// Tasks or figures came for a run that is not there.
    #[error("the run {0} is not stored")]
    UnknownRun(String),
    /// A worker's run is not in the worker's database.
    #[error("the run of the worker {0} is not there")]
    NotShared(std::sync::Arc<str>),
    /// There is nothing to import.
    #[error("it has no table gobblin_job_executions, so it is not a database of Gobblin's")]
    NotGobblin,
}

impl Error {
    pub(crate) fn connect(cause: impl Into<Cause>) -> Self {
        Self::Connect(cause.into())
    }

    /// Whether the data is at fault, so that no retry can help. Anything else is an outage, a
    /// missing privilege too: someone can mend that.
    pub(crate) fn is_refusal(&self) -> bool {
        use DatabaseErrorKind::{CheckViolation, ForeignKeyViolation, NotNullViolation, UniqueViolation};
        match self {
            Self::UnknownRun(_) => true,
            Self::Statement(DieselError::DatabaseError(kind, details)) => {
                // Bad data, a broken constraint, a limit, or a trigger's objection.
                let is_of_data =
                    |state: &str| ["22", "23", "54", "45", "P0"].iter().any(|class| state.starts_with(class));
                matches!(kind, CheckViolation | ForeignKeyViolation | NotNullViolation | UniqueViolation)
                    || details.sqlstate().is_some_and(|state| is_of_data(&state.to_string()))
            }
            _ => false,
        }
    }

    /// Whether the server undid this transaction to let another go on.
    pub(crate) fn is_deadlock(&self) -> bool {
        let is_rollback = |state: String| state.starts_with("40");
        matches!(self, Self::Statement(DieselError::DatabaseError(kind, details))
            if *kind == DatabaseErrorKind::SerializationFailure || details.sqlstate().is_some_and(|state| is_rollback(state.to_string())))
    }

    /// Whether SQLite found its file locked.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Statement(DieselError::DatabaseError(_, details)) if details.message().contains("is locked"))
    }
}

/// Why the history could not be read. A database that is out of reach never passes for an empty one.
#[derive(Debug)]
pub struct HistoryError {
    pub(crate) database: String,
    pub(crate) cause: Error,
}

impl fmt::Display for HistoryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use the history at {}", self.database)
    }
}

impl std::error::Error for HistoryError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.cause)
    }
}
