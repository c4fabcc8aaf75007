//! Why a request has no ordinary answer.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gobblin_core::support::text;
use gobblin_history::HistoryError;

use crate::present::stream::StreamError;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub status: StatusCode,
    pub cause: String,
}

impl Problem {
    pub fn missing(what: &str, name: &str) -> Self {
        Self::not_found(&format!(
            "No {what} `{name}` is in the history. It may have been pruned, or not be stored yet."
        ))
    }

    pub fn not_found(cause: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, cause: cause.into() }
    }

    pub fn bad_request(cause: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, cause }
    }

    pub fn internal(error: impl std::error::Error + 'static) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, cause: text::with_causes(&error) }
    }
}

/// The reply gets its body on the way out, in the format of its route.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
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
            StreamError::Json(_) | StreamError::Text(_) => Self::internal(error),
            StreamError::Pruned | StreamError::LogRemoved => {
                Self { status: StatusCode::NOT_FOUND, cause: error.to_string() }
            }
        }
    }
}
