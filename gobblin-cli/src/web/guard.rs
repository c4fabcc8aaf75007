//! Who may read, and what a browser may do with the answer.

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use gobblin_core::settings::is_loopback;
use subtle::ConstantTimeEq;

use super::site::SiteState;

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Any web page can point a name of its own at loopback, and then read what is served there.
fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| is_loopback(authority.host().trim_matches(['[', ']'])))
}

/// A bearer token, or the password that a browser has asked for, under any user name.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            BASE64_STANDARD.decode(credentials.trim()).ok()?.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

pub async fn admit(State(site): SiteState, request: Request, next: Next) -> Response {
    if site.address.ip().is_loopback() && !names_loopback(request.headers()) {
        return (StatusCode::FORBIDDEN, HEADERS, "This server answers only to localhost and 127.0.0.1.\n")
            .into_response();
    }
    if let Some(token) = &site.context.settings.serve_token
        && !offered_token(request.headers()).is_some_and(|offered| offered.ct_eq(token.expose().as_bytes()).into())
    {
        let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"gobblin\", charset=\"UTF-8\"")];
        return (
            StatusCode::UNAUTHORIZED,
            HEADERS,
            challenge,
            "Give serve.token as the password, or as a bearer token.\n",
        )
            .into_response();
    }
    (HEADERS, next.run(request).await).into_response()
}
