//! What sets one HTTP channel apart from another.

use std::time::Duration;

use gobblin_core::support::secrets::Secret;
use gobblin_net::http::Response;
use http::{HeaderMap, HeaderValue, Uri, header};
use serde_json::Value;

use crate::message::Message;

/// The key of a channel that is at fault, such as `url`, and the fix.
pub(super) type SettingFault = (&'static str, String);

pub(super) trait Service: Send {
    /// Where to post.
    fn url(&self) -> &Uri;

    /// The JSON for `message`, within the service's limits.
    fn body(&self, message: &Message) -> Value;

    /// The headers for one try.
    fn headers(&self, _message: &Message, _body: &str) -> HeaderMap {
        HeaderMap::new()
    }

    /// The secret that requests carry, which an answer may repeat.
    fn secret(&self) -> Option<&str> {
        None
    }

    /// How long to wait after an answer that throttles.
    fn wait(&self, response: &Response) -> Duration {
        response.retry_after.unwrap_or(Duration::from_secs(5))
    }
}

/// For a service whose URL is its only credential.
pub(super) fn refuse_secret(secret: Option<&Secret>) -> Result<(), SettingFault> {
    match secret {
        Some(_) => Err(("secret", "a channel of this type needs only its URL; remove this key".into())),
        None => Ok(()),
    }
}

/// The headers that log in with `token`, if there is one.
pub(super) fn bearer(token: Option<&Secret>) -> Result<HeaderMap, SettingFault> {
    let mut headers = HeaderMap::new();
    if let Some(token) = token {
        let login = HeaderValue::try_from(format!("Bearer {}", token.expose()));
        headers.insert(
            header::AUTHORIZATION,
            login.map_err(|_| ("secret", "it is no token; give it on one line".into()))?,
        );
    }
    Ok(headers)
}

/// `url` with another path and query.
pub(super) fn with_path(url: &Uri, path: &str, query: Option<&str>) -> Result<Uri, SettingFault> {
    let whole = query.map_or(path.to_owned(), |query| format!("{path}?{query}"));
    let mut parts = url.clone().into_parts();
    parts.path_and_query = whole.parse().ok();
    Uri::from_parts(parts).map_err(|_| ("url", "its path cannot be used; copy the URL again".into()))
}
