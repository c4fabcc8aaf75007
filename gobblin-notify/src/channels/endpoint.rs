//! A URL to post to, which may be a secret.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::settings::is_loopback;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::text;
use gobblin_net::http::{Answer, Client, proxy, socket};
use gobblin_net::tls::{self, Check, Verifier};
use http::{HeaderMap, HeaderValue, Uri, header};

const TIMEOUT: Duration = Duration::from_secs(15);
const USER_AGENT: &str = concat!("gobblin-otel/", env!("CARGO_PKG_VERSION"));
/// How a connection ends that was once open.
const BROKEN_OFF: [io::ErrorKind; 3] =
    [io::ErrorKind::UnexpectedEof, io::ErrorKind::ConnectionReset, io::ErrorKind::ConnectionAborted];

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
    socket::parse_url(text)
        .ok_or_else(|| "it is not an http:// or https:// URL; copy it whole, without spaces".to_owned())
}

pub(crate) struct Endpoint {
    url: Uri,
    proxy: Result<Option<Uri>, String>,
    ca_file: Option<PathBuf>,
    /// What to do about a certificate that is not trusted.
    certificate_fix: String,
    /// It is made at the first request, as reading the system's authorities takes time.
    client: Option<Client>,
}

impl Endpoint {
    pub fn new(url: Uri, ca_file: Option<&Path>, certificate_fix: String, environment: &Environment) -> Self {
        let proxy = if is_loopback(socket::host(&url)) { Ok(None) } else { proxy::proxy_for(&url, environment) };
        Self { url, proxy, ca_file: ca_file.map(PathBuf::from), certificate_fix, client: None }
    }

    fn new_client(&self) -> Result<Client, String> {
        let describe = |error| format!("{}; {}", text::with_causes(&error), self.certificate_fix);
        let mut config = None;
        if socket::is_https(&self.url) {
            let verifier = Verifier::new(self.ca_file.as_deref(), Check::Identity).map_err(describe)?;
            config = Some(Arc::new(tls::client(verifier, None).map_err(describe)?));
        }
        Client::new(self.url.clone(), config, self.proxy.clone()?, self.ca_file.as_deref()).map_err(describe)
    }

    /// Connects, and sends nothing.
    #[cfg(feature = "http")]
    pub fn probe(&self) -> Result<(), PostError> {
        self.new_client().map_err(PostError::Mismatch)?.probe(TIMEOUT).map_err(|error| self.classify(&error))
    }

    /// Posts once, on a connection of its own. A user and password in the URL log in, unless `headers` do.
    pub fn post(
        &mut self,
        content_type: &'static str,
        mut headers: HeaderMap,
        body: &[u8],
    ) -> Result<Answer, PostError> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if let Some(Ok(login)) = socket::basic_login(&self.url).map(HeaderValue::try_from) {
            headers.entry(header::AUTHORIZATION).or_insert(login);
        }
        let client = match self.client.take() {
            Some(client) => client,
            None => self.new_client().map_err(PostError::Mismatch)?,
        };
        let client = self.client.insert(client);
        let answer = client.post(&headers, body, TIMEOUT);
        client.disconnect();
        answer.map_err(|error| self.classify(&error))
    }

    fn classify(&self, error: &io::Error) -> PostError {
        if socket::is_timeout(error) {
            return PostError::Unanswered(format!("no answer in {}", text::duration(TIMEOUT)));
        }
        match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(cause @ rustls::Error::InvalidMessage(_)) => {
                PostError::Mismatch(format!("{cause}; if the server has no TLS, start its URL with http://"))
            }
            Some(cause) => PostError::Mismatch(format!("{cause}; {}", self.certificate_fix)),
            None if BROKEN_OFF.contains(&error.kind()) => PostError::Unanswered(text::with_causes(error)),
            None => PostError::Outage(text::with_causes(error)),
        }
    }
}
