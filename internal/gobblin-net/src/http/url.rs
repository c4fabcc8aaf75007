//! The parts of a URL.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use percent_encoding::percent_decode_str;

/// `None` unless `text` is an `http` or `https` URL with a host, and with a valid port if it has one.
pub fn parse(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let after_host = host_and_port(&url).strip_prefix(url.host()?)?;
    let has_valid_port = after_host.is_empty() || url.port_u16().is_some();
    let is_valid = matches!(url.scheme_str(), Some("http" | "https")) && !host(&url).is_empty() && has_valid_port;
    is_valid.then_some(url)
}

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// The host, without the brackets of an IPv6 address.
pub fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// The host and port as written, without a user and password.
pub fn host_and_port(url: &Uri) -> &str {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    authority.rsplit_once('@').map_or(authority, |(_, rest)| rest)
}

/// The value of an authorization header for the user and password in `url`, if it has them.
pub fn basic_login(url: &Uri) -> Option<String> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let mut decoded: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        decoded.push(b':');
    }
    Some(format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}

/// The scheme, the host and the port.
pub fn origin(url: &Uri) -> String {
    format!("{}://{}", url.scheme_str().unwrap_or("http"), host_and_port(url))
}

pub(super) fn without_login(url: &Uri) -> String {
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}{}{query}", origin(url), url.path())
}
