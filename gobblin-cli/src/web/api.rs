//! The routes under `/api`, which give the same JSON as the command line.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, LINK};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::{StreamExt, stream};
use gobblin_core::model::report;
use gobblin_history::{RunFilter, Store};
use serde::Deserialize;

use super::layout::encoded;
use super::problem::Problem;
use super::site::{Queue, Site, SiteState, as_stored, cursor};
use crate::present::alerts::AlertList;
use crate::present::attention::AttentionFilter;
use crate::present::jobs::Selection;
use crate::present::report_stream::{Layout, ReportStream};
use crate::present::{filters, jobs};

const DEFAULT_RUNS: u32 = 20;
const MOST_RUNS: u32 = 1000;
/// A reader of a report holds a few chunks of this size at most, however slowly it reads.
const CHUNK_SIZE: usize = 256 << 10;

fn json(outcome: Result<impl IntoResponse, Problem>) -> Response {
    let content_type = [(CONTENT_TYPE, "application/json")];
    match outcome {
        Ok(body) => (content_type, body).into_response(),
        Err(Problem { status, cause }) => {
            (status, content_type, serde_json::json!({ "error": cause }).to_string()).into_response()
        }
    }
}

fn parameters<T>(query: Result<Query<T>, QueryRejection>) -> Result<T, Problem> {
    match query {
        Ok(Query(parameters)) => Ok(parameters),
        Err(rejection) => Err(Problem::bad_request(rejection.body_text())),
    }
}

#[derive(Deserialize)]
pub struct JobsQuery {
    /// Whether to list the awaited jobs that have never run.
    #[serde(default)]
    awaited: bool,
    attention: Option<String>,
}

pub async fn jobs(State(site): SiteState, query: Result<Query<JobsQuery>, QueryRejection>) -> Response {
    let body = site.read(Queue::Queries, |site, store| {
        let query = parameters(query)?;
        let filter =
            query.attention.as_deref().map(AttentionFilter::parse).transpose().map_err(Problem::bad_request)?;
        let attention = site.attention(store, None)?;
        let jobs = jobs::to_json(store, &attention, Selection { awaited: query.awaited, attention: filter })?;
        serde_json::to_string(&jobs).map_err(Problem::internal)
    });
    json(body.await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlertsQuery {
    job: Option<String>,
}

pub async fn alerts(State(site): SiteState, query: Result<Query<AlertsQuery>, QueryRejection>) -> Response {
    let body = site.read(Queue::Queries, |site, store| {
        let job = parameters(query)?.job.as_deref().map(as_stored);
        let attention = site.attention(store, job.as_deref())?;
        let settings = &site.context.settings;
        if let Some(job) = job.filter(|job| !settings.own_jobs.contains_key(job))
            && store.job(&job)?.is_none()
        {
            return Err(Problem::missing("job", &job));
        }
        serde_json::to_string(&AlertList::read(store, &attention, settings)?).map_err(Problem::internal)
    });
    json(body.await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunsQuery {
    job: Option<String>,
    state: Option<String>,
    since: Option<String>,
    /// The id of the last run of the page before.
    after: Option<String>,
    limit: Option<u32>,
}

impl RunsQuery {
    fn to_filter(&self, store: &mut Store) -> Result<RunFilter, Problem> {
        let limit = self.limit.unwrap_or(DEFAULT_RUNS);
        if limit > MOST_RUNS {
            let cause = format!("`limit` is {MOST_RUNS} at most; pass the last id as `after` for more");
            return Err(Problem::bad_request(cause));
        }
        Ok(RunFilter {
            job: self.job.as_deref().map(as_stored),
            state: self.state.as_deref().map(filters::run_state).transpose().map_err(Problem::bad_request)?,
            since_ms: self.since.as_deref().map(filters::since).transpose().map_err(Problem::bad_request)?,
            until_ms: None,
            after: self.after.as_deref().map(|id| cursor(store, id)).transpose()?,
            limit,
        })
    }

    /// The value of a `Link` header that leads to the page after the run `last_id`.
    fn next_link(&self, last_id: &str) -> String {
        let mut url = format!("/api/runs?after={}&limit={}", encoded(last_id), self.limit.unwrap_or(DEFAULT_RUNS));
        for (name, value) in [("job", &self.job), ("state", &self.state), ("since", &self.since)] {
            if let Some(value) = value {
                url += &format!("&{name}={}", encoded(value));
            }
        }
        format!("<{url}>; rel=\"next\"")
    }
}

pub async fn runs(State(site): SiteState, query: Result<Query<RunsQuery>, QueryRejection>) -> Response {
    let body = site.read(Queue::Queries, |_, store| {
        let query = parameters(query)?;
        let filter = query.to_filter(store)?;
        let page = store.page_of_runs(&filter)?;
        if let Some(job) = &filter.job
            && page.runs.is_empty()
            && store.job(job)?.is_none()
        {
            return Err(Problem::missing("job", job));
        }
        let link = page.continues_after().map(|last| (LINK, query.next_link(&last.id)));
        let reports: Vec<_> = page.runs.into_iter().map(report::without_tasks).collect();
        Ok((AppendHeaders(link), serde_json::to_string(&reports).map_err(Problem::internal)?))
    });
    json(body.await)
}

pub async fn run(State(site): SiteState, Path(id): Path<String>) -> Response {
    json(report_body(site, id).await)
}

/// Reads the first chunk of a report now, so that a failure has its status, and the others as the client takes them.
async fn report_body(site: Arc<Site>, id: String) -> Result<Body, Problem> {
    let start = site.clone().read(Queue::Reports, move |_, store| {
        let run = store.find_run(&as_stored(&id))?.ok_or_else(|| Problem::missing("run", &id))?;
        let mut report = ReportStream::new(run, Layout::Compact, CHUNK_SIZE);
        Ok((report.next_chunk(store)?, report))
    });
    let (first, report) = start.await?;
    if report.is_finished() {
        return Ok(Body::from(first));
    }
    let rest = stream::try_unfold(report, move |report| next_chunk(site.clone(), report));
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
}

/// An error here breaks the connection off without HTTP's last chunk, which tells the client that the body is cut.
async fn next_chunk(site: Arc<Site>, mut report: ReportStream) -> Result<Option<(String, ReportStream)>, Problem> {
    if report.is_finished() {
        return Ok(None);
    }
    let outcome = site.clone().read(Queue::Reports, move |_, store| Ok((report.next_chunk(store)?, report))).await;
    if let Err(problem) = &outcome {
        site.context.diagnostics.warn(format_args!("a run's report was broken off: {problem}"));
    }
    outcome.map(Some)
}
