//! Text that is read from the history a chunk at a time, so that memory does not grow with its length.

use gobblin_history::{HistoryError, Store};

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error("cannot write the report as JSON")]
    Json(#[from] serde_json::Error),
    #[error("cannot write the text")]
    Text(#[from] std::io::Error),
    #[error("the run was pruned while its report was being read")]
    Pruned,
    #[error("the log was removed while it was being read")]
    LogRemoved,
}

pub trait TextStream {
    /// Whether the last chunk has been given.
    fn is_finished(&self) -> bool;

    fn next_chunk(&mut self, store: &mut Store) -> Result<String, StreamError>;
}
