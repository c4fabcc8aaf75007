//! Who may read.

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use gobblin_core::settings::is_loopback;
use subtle::ConstantTimeEq;

use super::problem::Problem;
use super::site::SiteState;

/// A page sends this when it refreshes itself.
const REFRESH_HEADER: &str = "x-gobblin-refresh";

/// A bearer token, or the password that a browser has asked for, under any user name.
pub fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            BASE64_STANDARD.decode(credentials.trim()).ok()?.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

/// Any web page can point a name of its own at loopback, and then read what is served there.
pub async fn require_known_host(State(site): SiteState, request: Request, next: Next) -> Response {
    let authority = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_known = |host: &str| is_loopback(host.trim_matches(['[', ']'])) || site.urls.is_public_host(host);
    if site.address.ip().is_loopback() && !authority.is_some_and(|authority| is_known(authority.host())) {
        let cause = "This server answers only to localhost, 127.0.0.1 and the host of serve.url. Behind a proxy, set serve.url to the public address.";
        return Problem { status: StatusCode::FORBIDDEN, cause: cause.into() }.into_response();
    }
    next.run(request).await
}

pub async fn require_token(State(site): SiteState, request: Request, next: Next) -> Response {
    let Some(token) = &site.context.settings.serve_token else { return next.run(request).await };
    let offered = offered_token(request.headers());
    let cause = match &offered {
        Some(offered) if offered.ct_eq(token.expose().as_bytes()).into() => return next.run(request).await,
        Some(_) => {
            "The token is wrong, or has been changed. Give the current serve.token as the password, or as a bearer token."
        }
        None => "Give serve.token as the password, or as a bearer token.",
    };
    // A challenge would make the browser cover an open page with its dialog at each refresh.
    let is_page_open = offered.is_some() && request.headers().contains_key(REFRESH_HEADER);
    let challenge = (!is_page_open).then_some((WWW_AUTHENTICATE, "Basic realm=\"gobblin\", charset=\"UTF-8\""));
    (AppendHeaders(challenge), Problem { status: StatusCode::UNAUTHORIZED, cause: cause.into() }).into_response()
}
