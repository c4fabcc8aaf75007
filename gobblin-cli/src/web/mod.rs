//! The web pages, the JSON API and `/metrics`. All of them only read.

mod alerts;
mod api;
mod guard;
mod job;
mod job_list;
mod layout;
mod metrics;
mod overview;
mod problem;
mod run;
mod site;
mod stages;
mod timeline;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use axum::routing::get;

use self::problem::Problem;
use self::site::Site;
use crate::context::Context;

pub fn router(context: Context, address: SocketAddr) -> Router {
    let site = Arc::new(Site::new(context, address));
    let asset =
        |kind: &'static str, content: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], content) });
    Router::new()
        .route("/", get(overview::page))
        .route("/job", get(job::page))
        .route("/runs/{id}", get(run::page))
        .route("/api/jobs", get(api::jobs))
        .route("/api/alerts", get(api::alerts))
        .route("/api/runs", get(api::runs))
        .route("/api/runs/{id}", get(api::run))
        .route("/metrics", get(metrics::page))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(not_found)
        .layer(axum::middleware::from_fn_with_state(site.clone(), guard::admit))
        .with_state(site)
}

async fn not_found() -> Response {
    layout::problem(&Problem { status: StatusCode::NOT_FOUND, cause: "There is no page at this address.".into() })
}
