//! A URL to post to, which may be a secret.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gobblin_core::support::environment::Environment;
use gobblin_core::support::text;
use gobblin_net::http::{Client, HttpError, Link, Response, proxy, url};
use gobblin_net::tls::TlsError;
use http::{HeaderMap, HeaderValue, Uri, header};

const TIMEOUT: Duration = Duration::from_secs(15);
const USER_AGENT: &str = concat!("gobblin-otel/", env!("CARGO_PKG_VERSION"));

/// Why no answer came. It never holds the URL.
pub(crate) enum PostError {
    /// The server or the network is down.
    Outage(String),
    /// The request may have gone out.
    Unanswered(String),
    /// It lasts until someone changes a certificate or a setting.
    Mismatch(String),
}

/// The error does not repeat `text`.
pub(crate) fn parse_url(text: &str) -> Result<Uri, String> {
    url::parse(text).ok_or_else(|| "it is not an http:// or https:// URL; copy it whole, without spaces".to_owned())
}

pub(crate) struct Endpoint {
    url: Uri,
    proxy: Result<Option<Uri>, String>,
    ca_file: Option<PathBuf>,
    /// What to do about a certificate that is not trusted.
    certificate_fix: String,
    /// It is made at the first request, as reading the system's authorities takes time.
    client: Option<Client>,
    needs_bodies: bool,
}

impl Endpoint {
    pub fn new(url: Uri, ca_file: Option<&Path>, certificate_fix: String, environment: &Environment) -> Self {
        let proxy = proxy::proxy_for(&url, environment);
        Self { url, proxy, ca_file: ca_file.map(PathBuf::from), certificate_fix, client: None, needs_bodies: false }
    }

    /// For a server whose status alone is of no use, so that a slow body is waited for.
    pub fn needing_bodies(self) -> Self {
        Self { needs_bodies: true, ..self }
    }

    fn link(&self) -> Result<Link<'_>, PostError> {
        let proxy = self.proxy.as_ref().map_err(|fault| PostError::Mismatch(fault.clone()))?;
        Ok(Link { url: &self.url, proxy: proxy.as_ref(), ca_file: self.ca_file.as_deref(), identity: None })
    }

    fn unusable(&self, error: &TlsError) -> PostError {
        PostError::Mismatch(format!("{}; {}", text::with_causes(error), self.certificate_fix))
    }

    /// Connects, and sends nothing.
    #[cfg(feature = "http")]
    pub fn probe(&self) -> Result<(), PostError> {
        let outcome = Client::probe(self.link()?, TIMEOUT).map_err(|error| self.unusable(&error))?;
        outcome.map_err(|error| self.classify(&error))
    }

    /// Posts once, on a connection of its own. A user and password in the URL log in, unless `headers` do.
    pub fn post(
        &mut self,
        content_type: &'static str,
        mut headers: HeaderMap,
        body: &[u8],
    ) -> Result<Response, PostError> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if let Some(Ok(login)) = url::basic_login(&self.url).map(HeaderValue::try_from) {
            headers.entry(header::AUTHORIZATION).or_insert(login);
        }
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::new(self.link()?).map_err(|error| self.unusable(&error))?,
        };
        let client = self.client.insert(client);
        if self.needs_bodies {
            client.body_timeout = TIMEOUT;
        }
        let response = client.post(headers, body.to_vec(), TIMEOUT);
        client.disconnect();
        response.map_err(|error| self.classify(&error))
    }

    fn classify(&self, error: &HttpError) -> PostError {
        match error {
            HttpError::Tls(cause @ rustls::Error::InvalidMessage(_)) => {
                PostError::Mismatch(format!("{cause}; if the server has no TLS, start its URL with http://"))
            }
            HttpError::Tls(cause) => PostError::Mismatch(format!("{cause}; {}", self.certificate_fix)),
            HttpError::Timeout(_) | HttpError::Broken(_) => PostError::Unanswered(error.to_string()),
            HttpError::Unreachable(_) | HttpError::NotHttp => PostError::Outage(error.to_string()),
        }
    }
}
