//! The rows of a query that may not have been sent yet.

use crate::db::error::Result;

/// What `request!` returns. [`Db::rows`](super::Db::rows) gives the rows.
#[must_use]
pub(crate) enum Pending<T> {
    /// SQLite answers at once.
    Ready(Vec<T>),
    /// Decodes a server's reply, or gives `None` while there is none.
    #[cfg_attr(not(feature = "_server"), allow(dead_code))]
    Queued(Box<dyn Fn() -> Option<Result<Vec<T>>>>),
}
