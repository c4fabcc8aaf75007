//! Why a request got no response.

use std::error::Error;
use std::io;
use std::time::Duration;

use gobblin_core::support::text;

/// It never holds the URL, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// No connection was made, so nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Tls(rustls::Error),
    #[error("its answer is not HTTP/1.1; check the scheme and the port of its URL")]
    NotHttp,
    /// The connection ended early. The request may have arrived.
    #[error("{0}")]
    Broken(String),
    #[error("no answer in {}", text::duration(*.0))]
    Timeout(Duration),
}

impl HttpError {
    /// Classes a library's error. `was_connecting` tells whether it came before there was a connection.
    pub fn of(error: &(dyn Error + 'static), was_connecting: bool) -> Self {
        if let Some(tls) = causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
            return Self::Tls(tls.clone());
        }
        if causes(error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse)) {
            return Self::NotHttp;
        }
        // The outer errors name only the layers that it passed through, and the URL.
        let cause = causes(error).last().unwrap_or(error).to_string();
        if was_connecting { Self::Unreachable(cause) } else { Self::Broken(cause) }
    }
}

/// `error` and its causes, with those that an I/O error wraps and leaves out of its `source`.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    })
}
