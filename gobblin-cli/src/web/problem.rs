//! Why a request has no ordinary answer.

use axum::http::StatusCode;
use gobblin_core::support::text;
use gobblin_history::HistoryError;

use crate::present::report_stream::StreamError;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub status: StatusCode,
    pub cause: String,
}

impl Problem {
    pub fn missing(what: &str, name: &str) -> Self {
        let cause = format!("No {what} `{name}` is in the history. It may have been pruned.");
        Self { status: StatusCode::NOT_FOUND, cause }
    }

    pub fn bad_request(cause: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, cause }
    }

    pub fn internal(error: impl std::error::Error + 'static) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, cause: text::with_causes(&error) }
    }
}

impl From<HistoryError> for Problem {
    fn from(error: HistoryError) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, cause: text::with_causes(&error) }
    }
}

impl From<StreamError> for Problem {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::History(error) => error.into(),
            StreamError::Json(_) => Self::internal(error),
            StreamError::Pruned => Self { status: StatusCode::NOT_FOUND, cause: error.to_string() },
        }
    }
}
