//! Why a mail did not go.

use gobblin_core::support::text;

/// Why a mail did not go, and the fix where one is known.
#[derive(Debug, thiserror::Error)]
pub enum MailError {
    /// The server is down or busy. Trying again may help.
    #[error("{0}")]
    Outage(String),
    /// Another process has claimed this mail, and may yet fail.
    #[error("another process is sending this mail")]
    Held,
    /// The settings do not suit the server. The mail can go once they are mended.
    #[error("{0}")]
    Mismatch(String),
    /// The server will never take this mail, or not for everyone.
    #[error("{0}")]
    Refused(String),
}

impl MailError {
    pub(crate) fn unusable(cause: impl std::error::Error + 'static) -> Self {
        Self::Refused(format!("the mail cannot be made: {}", text::with_causes(&cause)))
    }
}
