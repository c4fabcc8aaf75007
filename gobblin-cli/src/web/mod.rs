//! The web pages, the JSON API and `/metrics`. All of them only read. `ingest` takes reports.

mod alerts;
mod api;
mod connections;
mod guard;
mod ingest;
mod job;
mod layout;
mod metrics;
mod overview;
mod parameters;
mod problem;
mod replies;
mod run;
mod site;
mod stats;
mod streaming;
mod task_search;
mod urls;
mod widgets;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::routing::get;

pub use self::connections::serve;
pub use self::ingest::Ingest;
use self::problem::Problem;
use self::site::{Site, SiteState};
use crate::context::Context;

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// They hold nothing of the history, so the page that asks for the token can have them.
const ASSETS: [(&str, &str, &str); 5] = [
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/idiomorph.js", SCRIPT, include_str!("assets/vendor/idiomorph.min.js")),
    ("/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/tips.js", SCRIPT, include_str!("assets/tips.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];
const FIRST_SEGMENTS: [&str; 6] = ["", "job", "runs", "stats", "api", "metrics"];

pub fn router(context: Context, address: SocketAddr, ingest: Option<Arc<Ingest>>) -> Router {
    let site = Arc::new(Site::new(context, address));
    let mut routes = Router::new()
        .route("/", get(overview::page))
        .route("/job", get(job::page))
        .route("/stats", get(stats::page))
        .route("/runs/{id}", get(run::page))
        .route("/runs/{id}/logs", get(run::log::page))
        .route("/runs/{id}/diff", get(run::diff::page))
        .route("/runs/{id}/tasks/{number}", get(run::task::page))
        .route("/api/jobs", get(api::lists::jobs))
        .route("/api/alerts", get(api::lists::alerts))
        .route("/api/stats", get(api::lists::stats))
        .route("/api/partitions", get(api::partitions::list))
        .route("/api/runs", get(api::lists::runs))
        .route("/api/runs/{id}", get(api::run::report))
        .route("/api/runs/{id}/logs", get(api::log::log))
        .route("/api/runs/{id}/diff", get(api::run::diff))
        .route("/api/runs/{id}/failures", get(api::run::failures))
        .route("/api/runs/{id}/tasks", get(api::run::tasks))
        .route("/api/runs/{id}/tasks/{number}", get(api::run::task))
        .route("/metrics", get(metrics::page))
        .fallback(async || Problem::not_found("There is nothing at this address."))
        .layer(from_fn_with_state(site.clone(), guard::require_token));
    for (path, kind, content) in ASSETS {
        routes = routes.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], content) }));
    }
    let routes = routes
        .layer(from_fn_with_state(site.clone(), guard::require_known_host))
        .layer(from_fn_with_state(site.clone(), replies::finish))
        .with_state(site.clone())
        .merge(ingest::routes(ingest));
    Router::new().fallback_service(routes).layer(map_request_with_state(site, strip_prefix))
}

/// A proxy may pass the path of `serve.url` on, or take it off.
async fn strip_prefix(State(site): SiteState, mut request: Request) -> Request {
    let is_ours = |path: &str| {
        let first = path.split('/').nth(1).unwrap_or_default();
        FIRST_SEGMENTS.contains(&first) || ASSETS.iter().any(|(asset, ..)| *asset == path)
    };
    if let Some(path) = site.urls.without_prefix(request.uri().path()).filter(|path| is_ours(path))
        && let Ok(uri) = format!("{path}?{}", request.uri().query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = uri;
    }
    request
}
