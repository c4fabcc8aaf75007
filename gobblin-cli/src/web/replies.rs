//! What every reply gets on its way out: the limits on what a browser may do with it, and a body for any problem.

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;

use super::layout::Page;
use super::problem::Problem;
use super::site::SiteState;
use super::urls::Urls;
use super::widgets;

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub async fn finish(State(site): SiteState, request: Request, next: Next) -> Response {
    let route = request.uri().path().split('/').nth(1).unwrap_or_default().to_owned();
    let mut response = next.run(request).await;
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        let problem = response.extensions_mut().remove().unwrap_or_else(|| of_router(status));
        let (kind, body) = match &*route {
            "api" => ("application/json", serde_json::json!({ "error": problem.cause }).to_string()),
            "metrics" => ("text/plain; charset=utf-8", problem.cause),
            _ => ("text/html; charset=utf-8", page(&site.urls, &problem).render(&site.urls).into_string()),
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response.headers_mut().remove(CONTENT_LENGTH);
        *response.body_mut() = body.into();
    }
    (HEADERS, response).into_response()
}

/// The problem of a request that reached no handler.
fn of_router(status: StatusCode) -> Problem {
    let cause = match status {
        StatusCode::METHOD_NOT_ALLOWED => "This server only reads; use GET.",
        _ => "A part of this address is malformed. It may have been cut short when it was copied.",
    };
    Problem { status, cause: cause.into() }
}

fn page(urls: &Urls, Problem { status, cause }: &Problem) -> Page {
    let is_outage = *status == StatusCode::SERVICE_UNAVAILABLE;
    let (title, refresh_seconds) = match *status {
        StatusCode::SERVICE_UNAVAILABLE => ("The history is out of reach", Some(3)),
        StatusCode::NOT_FOUND => ("Not found", Some(10)),
        StatusCode::BAD_REQUEST => ("This address cannot be read", None),
        StatusCode::UNAUTHORIZED => ("This page needs the token", None),
        _ => (status.canonical_reason().unwrap_or("Error"), None),
    };
    let content = html! {
        section.notice #problem {
            h1 { (title) }
            @if is_outage {
                pre.cause tabindex="0" { (cause) }
                p { "Jobs are not affected: each keeps its updates in a journal until the database is back. This page tries again by itself." }
            } @else {
                p { (widgets::with_code(cause)) }
                p { a href=(urls.to("/")) { "See all jobs" } }
            }
        }
    };
    Page { title: title.into(), job: None, refresh_seconds, content }
}
