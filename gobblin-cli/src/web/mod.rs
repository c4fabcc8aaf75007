//! The web pages, the JSON API and `/metrics`. All of them only read.

mod api;
mod guard;
mod job;
mod layout;
mod overview;
mod run;
mod timeline;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_history::{HistoryError, Store};
use maud::Markup;

use crate::context::Context;

struct Site {
    context: Context,
    address: SocketAddr,
    idle: Mutex<Vec<Store>>,
}

type Shared = axum::extract::State<Arc<Site>>;

/// Why a request has no ordinary answer.
struct Problem(StatusCode, String);

impl Problem {
    fn missing(what: &str, name: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("No {what} `{name}` is in the history. It may have been pruned."))
    }

    fn bad(cause: String) -> Self {
        Self(StatusCode::BAD_REQUEST, cause)
    }
}

impl From<HistoryError> for Problem {
    fn from(error: HistoryError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, text::with_causes(&error))
    }
}

impl Site {
    /// Runs `work` on a thread that may block.
    async fn read<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&mut Store) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let answer = tokio::task::spawn_blocking(move || {
            let mut store = lock(&self.idle).pop().unwrap_or_else(|| self.context.reader());
            let answer = work(&mut store);
            lock(&self.idle).push(store);
            answer.map_err(|Problem(status, cause)| Problem(status, self.context.diagnostics.line(cause)))
        });
        answer.await.unwrap_or_else(|error| Err(Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())))
    }

    async fn page(
        self: Arc<Self>,
        render: impl FnOnce(&mut Store) -> Result<Markup, Problem> + Send + 'static,
    ) -> Response {
        match self.read(render).await {
            Ok(page) => Html(page.into_string()).into_response(),
            Err(problem) => (problem.0, Html(layout::problem(&problem).into_string())).into_response(),
        }
    }
}

/// A name or an id from a URL, as it would have been stored.
fn stored(text: &str) -> String {
    text::clip(text, text::NAME_LIMIT).into_owned()
}

pub fn router(context: Context, address: SocketAddr) -> Router {
    let site = Arc::new(Site { context, address, idle: Mutex::default() });
    let asset =
        |kind: &'static str, content: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], content) });
    let nowhere = || async {
        let problem = Problem(StatusCode::NOT_FOUND, "There is no page at this address.".into());
        (problem.0, Html(layout::problem(&problem).into_string()))
    };
    Router::new()
        .route("/", get(overview::page))
        .route("/job", get(job::page))
        .route("/runs/{id}", get(run::page))
        .route("/api/jobs", get(api::jobs))
        .route("/api/runs", get(api::runs))
        .route("/api/runs/{id}", get(api::run))
        .route("/metrics", get(api::metrics))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(nowhere)
        .layer(axum::middleware::from_fn_with_state(site.clone(), guard::admit))
        .with_state(site)
}
