//! A span that travels with the record of its run or task.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A span in the exporter's encoding, with secrets masked. It is one pointer wide, as few tasks have one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EncodedSpan(pub Arc<String>);

impl EncodedSpan {
    /// The bytes that a record's span holds, if it has one.
    pub(super) fn weight(span: Option<&Self>) -> usize {
        span.map_or(0, |span| span.0.len())
    }
}
