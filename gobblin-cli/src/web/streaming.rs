//! Replies that are read from the history as the client takes them.

use std::sync::Arc;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use gobblin_history::Store;

use super::problem::Problem;
use super::site::{Queue, Site};
use crate::present::stream::TextStream;

/// Reads the first chunk of what `open` gives now, so that a failure has its status, and the others later.
pub async fn body<S: TextStream + Send + 'static>(
    site: Arc<Site>,
    open: impl FnOnce(&mut Store) -> Result<S, Problem> + Send + 'static,
) -> Result<Body, Problem> {
    let start = site.clone().read(Queue::Reports, move |_, store| {
        let mut text = open(store)?;
        Ok((text.next_chunk(store)?, text))
    });
    let (first, text) = start.await?;
    if text.is_finished() {
        return Ok(Body::from(first));
    }
    let rest = stream::try_unfold(text, move |text| next_chunk(site.clone(), text));
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
}

/// An error here breaks the connection off without HTTP's last chunk, which tells the client that the body is cut.
async fn next_chunk<S: TextStream + Send + 'static>(
    site: Arc<Site>,
    mut text: S,
) -> Result<Option<(String, S)>, Problem> {
    if text.is_finished() {
        return Ok(None);
    }
    let outcome = site.clone().read(Queue::Reports, move |_, store| Ok((text.next_chunk(store)?, text))).await;
    if let Err(problem) = &outcome {
        site.context.diagnostics.warn(format_args!("a download was broken off: {problem}"));
    }
    outcome.map(Some)
}
