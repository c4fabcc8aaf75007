//! The route of a run's log.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;

use super::{Reply, json};
use crate::present::log::RunLog;
use crate::present::log_text::LogDownload;
use crate::web::parameters::Parameters;
use crate::web::run::log::{FILTERS, filter};
use crate::web::site::{Queue, Site, SiteState, find_run};
use crate::web::streaming;

/// File systems take 255 bytes.
const MAX_FILE_STEM_LEN: usize = 200;

pub async fn log(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> Reply {
    parameters.allow_only(&[&FILTERS[..], &["format"]].concat())?;
    if parameters.choice("format", &[("json", false), ("text", true)])? == Some(true) {
        return download(site, id, parameters).await;
    }
    site.read(Queue::Queries, move |_, store| {
        let run = find_run(store, &id)?;
        json(&RunLog::read(store, &run, filter(&parameters)?)?)
    })
    .await
}

async fn download(site: Arc<Site>, id: String, parameters: Parameters) -> Reply {
    let disposition = format!("attachment; filename=\"{}.log\"", file_stem(&id));
    let body = streaming::body(site, move |store| {
        let run = find_run(store, &id)?;
        let shows_gaps = parameters.only(&FILTERS).pairs().is_empty();
        Ok(LogDownload::start(store, run, filter(&parameters)?, shows_gaps)?)
    });
    let headers = [(CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, disposition)];
    Ok((headers, body.await?).into_response())
}

/// The end of `id`, which tells runs apart, in characters that need no escape in a header or a file's name.
fn file_stem(id: &str) -> String {
    let plain: String = id.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    plain[plain.len().saturating_sub(MAX_FILE_STEM_LEN)..].to_owned()
}
