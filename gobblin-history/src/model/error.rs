//! What can go wrong with a database or a server, and what each failure calls for.

use std::fmt;
use std::time::Duration;

#[cfg(feature = "sql")]
use diesel::result::{DatabaseErrorKind, Error as DieselError};
use gobblin_core::model::CURSOR_LIMIT;
use gobblin_core::support::text;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the database failed.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(feature = "_server"), allow(dead_code))]
pub(crate) enum Error {
    /// There is no connection.
    #[error("cannot connect")]
    Connect(#[source] Cause),
    /// The tables could not be made.
    #[error("cannot make its tables")]
    SetUp(#[source] Box<Error>),
    /// A statement failed on SQLite, or Diesel could not render it or decode its rows.
    #[cfg(feature = "sql")]
    #[error(transparent)]
    Statement(#[from] DieselError),
    /// A server refused a statement.
    #[error("{message}")]
    Server { kind: ErrorKind, message: String },
    /// The connection to a server broke.
    #[error(transparent)]
    Driver(Cause),
    /// A server's replies do not match the statements that were sent.
    #[error("a statement got no reply")]
    NoReply,
    /// A statement is larger than the server takes.
    #[error("a statement of {size} bytes is over the server's limit of {limit}; raise max_allowed_packet")]
    TooLarge { size: usize, limit: usize },
    #[error("its reply is over {} MiB long; check that the URL names a database server, or ask for fewer runs", .0 >> 20)]
    LongReply(usize),
    #[error("its driver panicked: {0}")]
    Panic(String),
    /// A call passed its deadline.
    #[error("no answer in {}", text::duration(*.0))]
    Timeout(Duration),
    /// The SQLite file was deleted or replaced during a write.
    #[error("its file keeps being deleted or replaced")]
    FileReplaced,
    /// A later release has changed the tables in a way that this one cannot follow.
    #[error("its tables have version {0}, which this program is too old for; upgrade gobblin-otel")]
    TooNew(i64),
    /// The tables are of an earlier release, and this caller does not upgrade them.
    #[error(
        "its tables have version {0}, which is of an earlier release; run `gobblin migrate`, \
         after which the programs of that release cannot use them"
    )]
    Outdated(i64),
    #[error("cannot upgrade its tables; run `gobblin migrate` as a user who may alter them")]
    Upgrade(#[source] Box<Error>),
    #[error("they are too large for a pipeline to upgrade")]
    TooLargeToHurry,
    /// A column's JSON cannot be read. No default stands in for it, as that would be written back.
    #[error("{what} is damaged, or was stored by a later release; mend or delete its row")]
    Unreadable { what: String, source: serde_json::Error },
    #[error("{0}; grant this user its rights on every table whose name starts with gobblin_otel_")]
    Denied(Box<Error>),
    /// The insertion of a run met a conflict, although its id is new.
    #[error("the run {0} was inserted, but is not there; the sequence of gobblin_otel_runs may be behind its rows")]
    NotInserted(String),
    /// A resume point was asked for by a name that tasks of several stages have.
    #[error("the task `{task}` is in the stages {stages}; give its stage, as with `high_watermark_in` or `cursor_in`")]
    Ambiguous { task: String, stages: String },
    /// The last cursor has not been kept.
    #[error(
        "the last cursor of `{0}` was over the limit of {CURSOR_LIMIT} bytes and was not kept; start anew, and record a shorter one"
    )]
    CursorTooLong(String),
    /// There is nothing to import.
    #[error("it has no table gobblin_job_executions, so it is not a database of Gobblin's")]
    NotGobblin,
    /// A request of a `gobblin serve` has failed. The message names the fix.
    #[error("{message}")]
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Remote { kind: Failure, message: String },
    #[error(
        "it is a `gobblin serve`, which gives a reporter only resume points; see its pages at {0}/, or its API at {0}/api/runs"
    )]
    OnlyOnServer(String),
    #[error("more of the job's events wait for it than one request can hold; run `gobblin check` to deliver them")]
    LongBacklog,
}

/// How a request of a `gobblin serve` has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) enum Failure {
    Outage,
    /// It lasts until someone changes a setting, a certificate or a proxy.
    Mismatch,
    /// The server will never take these events.
    Refused,
    TooLarge,
    /// A proxy takes less than the server does.
    ProxyLimit,
    /// Large requests are cut off, and small ones are not.
    CutOff,
}

/// The failures that are handled each in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code))]
pub(crate) enum ErrorKind {
    /// The data is at fault: a bad value, a broken constraint or a trigger's objection. No retry can help.
    Data,
    /// The database's encoding lacks a character.
    Encoding,
    /// A limit that either the data has passed, as of an index's row, or the database, as of transaction ids.
    Limit,
    /// The server undid this transaction to let another go on.
    Deadlock,
    /// SQLite found its file locked.
    Busy,
    /// The server takes no more connections.
    Full,
    MissingTable,
    Syntax,
    /// The user lacks a privilege on a table.
    Denied,
    /// An outage, or the like: someone can mend that.
    Other,
}

impl Error {
    pub(crate) fn connect(cause: impl Into<Cause>) -> Self {
        Self::Connect(cause.into())
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Server { kind, .. } => *kind,
            Self::TooLarge { .. } => ErrorKind::Data,
            Self::Remote { kind: Failure::Refused | Failure::TooLarge, .. } => ErrorKind::Data,
            #[cfg(feature = "sql")]
            Self::Statement(DieselError::DatabaseError(kind, details)) => sqlite_kind(*kind, details.message()),
            Self::Connect(cause) if is_server_full(&**cause) => ErrorKind::Full,
            Self::SetUp(cause) | Self::Upgrade(cause)
                if matches!(cause.kind(), ErrorKind::Busy | ErrorKind::Deadlock) =>
            {
                cause.kind()
            }
            _ => ErrorKind::Other,
        }
    }

    /// Whether other data might have been taken.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Data | ErrorKind::Encoding | ErrorKind::Limit)
    }

    /// Whether a smaller request might have been taken.
    pub(crate) fn is_for_size(&self) -> bool {
        matches!(self, Self::Remote { kind: Failure::TooLarge | Failure::ProxyLimit | Failure::CutOff, .. })
    }

    /// Whether SQLite found its file locked.
    pub(crate) fn is_busy(&self) -> bool {
        self.kind() == ErrorKind::Busy
    }
}

#[cfg(feature = "sql")]
fn sqlite_kind(kind: DatabaseErrorKind, message: &str) -> ErrorKind {
    use DatabaseErrorKind::{CheckViolation, ForeignKeyViolation, NotNullViolation, UniqueViolation};
    match kind {
        CheckViolation | ForeignKeyViolation | NotNullViolation | UniqueViolation => ErrorKind::Data,
        _ if message.contains("is locked") => ErrorKind::Busy,
        _ if message.starts_with("no such table") => ErrorKind::MissingTable,
        _ => ErrorKind::Other,
    }
}

/// Looks for a driver's error among the causes of a failure to connect.
fn is_server_full(cause: &(dyn std::error::Error + 'static)) -> bool {
    #[cfg(feature = "postgres")]
    if let Some(error) = cause.downcast_ref::<tokio_postgres::error::DbError>() {
        return postgres_kind(error.code().code()) == ErrorKind::Full;
    }
    #[cfg(feature = "mysql")]
    if let Some(mysql_async::Error::Server(error)) = cause.downcast_ref() {
        return mysql_kind(error.code, &error.state) == ErrorKind::Full;
    }
    cause.source().is_some_and(is_server_full)
}

#[cfg(feature = "postgres")]
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // The detail is left out, as it may quote a whole row.
            Some(refusal) => {
                Self::Server { kind: postgres_kind(refusal.code().code()), message: refusal.message().into() }
            }
            None => Self::Driver(error.into()),
        }
    }
}

/// The codes are those of PostgreSQL's manual, appendix A.
#[cfg(feature = "postgres")]
fn postgres_kind(sqlstate: &str) -> ErrorKind {
    match sqlstate {
        "22P05" | "22021" => ErrorKind::Encoding,
        // A sequence that has run out and a bad value for a setting are no fault of a row's.
        "42501" => ErrorKind::Denied,
        "2200H" | "22023" => ErrorKind::Other,
        "42P01" => ErrorKind::MissingTable,
        "42601" => ErrorKind::Syntax,
        "53300" => ErrorKind::Full,
        _ => match sqlstate.get(..2) {
            Some("22" | "23" | "P0") => ErrorKind::Data,
            Some("40") => ErrorKind::Deadlock,
            Some("54") => ErrorKind::Limit,
            _ => ErrorKind::Other,
        },
    }
}

#[cfg(feature = "mysql")]
impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(refusal) => {
                Self::Server { kind: mysql_kind(refusal.code, &refusal.state), message: refusal.message }
            }
            other => Self::Driver(other.into()),
        }
    }
}

/// MySQL gives many of its errors the general SQLSTATE, so their numbers come first.
#[cfg(feature = "mysql")]
fn mysql_kind(code: u16, sqlstate: &str) -> ErrorKind {
    match code {
        // A column's character set lacks a character.
        1366 | 3854 | 3988 => ErrorKind::Encoding,
        // A row is too large, or fails a CHECK.
        1118 | 3819 => ErrorKind::Data,
        // An AUTO_INCREMENT has run out, as MariaDB and MySQL say it.
        167 | 1467 => ErrorKind::Other,
        // The server, or this account, has all the connections that it may.
        1040 | 1203 | 1226 => ErrorKind::Full,
        1142 => ErrorKind::Denied,
        1146 => ErrorKind::MissingTable,
        1064 => ErrorKind::Syntax,
        _ => match sqlstate.get(..2) {
            Some("22" | "23" | "45") => ErrorKind::Data,
            Some("40") => ErrorKind::Deadlock,
            _ => ErrorKind::Other,
        },
    }
}

/// Why the history could not be read. A database that is out of reach never passes for an empty one.
#[derive(Debug)]
pub struct HistoryError {
    pub(crate) database: String,
    pub(crate) cause: Error,
}

/// What a [`HistoryError`] calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HistoryErrorKind {
    /// There is no connection or no answer, or the login has failed. A later try may work.
    Unavailable,
    /// The database or the server has answered, and refuses until a right, a token or the URL is changed.
    Refused,
    /// The tables are of another release, and they or this program must be upgraded.
    Incompatible,
    /// Something that is stored cannot be read.
    Damaged,
    /// Tasks of this name have resume points in several stages, so the stage must be given.
    AmbiguousTask,
    /// The last cursor was over the limit, and has not been kept.
    CursorTooLong,
    /// The history is a `gobblin serve`, which gives a pipeline only resume points.
    Unsupported,
    /// Any other failure. A later release may give it a kind of its own.
    Other,
}

impl HistoryError {
    /// What kind of failure it is.
    pub fn kind(&self) -> HistoryErrorKind {
        match &self.cause {
            Error::Ambiguous { .. } => HistoryErrorKind::AmbiguousTask,
            Error::CursorTooLong(_) => HistoryErrorKind::CursorTooLong,
            Error::OnlyOnServer(_) => HistoryErrorKind::Unsupported,
            Error::Unreadable { .. } => HistoryErrorKind::Damaged,
            Error::TooNew(_) | Error::Outdated(_) | Error::Upgrade(_) | Error::TooLargeToHurry => {
                HistoryErrorKind::Incompatible
            }
            Error::Connect(_) | Error::Driver(_) | Error::Timeout(_) | Error::Remote { kind: Failure::Outage, .. } => {
                HistoryErrorKind::Unavailable
            }
            Error::Denied(_) | Error::Remote { .. } => HistoryErrorKind::Refused,
            other => match other.kind() {
                ErrorKind::Busy | ErrorKind::Deadlock | ErrorKind::Full => HistoryErrorKind::Unavailable,
                ErrorKind::Denied => HistoryErrorKind::Refused,
                _ => HistoryErrorKind::Other,
            },
        }
    }

    /// Whether the database has answered, and it is the answer that cannot be used.
    fn is_about_answer(&self) -> bool {
        matches!(self.cause, Error::Ambiguous { .. } | Error::CursorTooLong(_))
    }
}

impl fmt::Display for HistoryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_about_answer() {
            return write!(f, "cannot tell where to resume: {}", self.cause);
        }
        write!(f, "cannot use the history at {}", self.database)
    }
}

impl std::error::Error for HistoryError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if self.is_about_answer() { None } else { Some(&self.cause) }
    }
}
