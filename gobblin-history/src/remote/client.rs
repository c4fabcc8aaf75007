//! Makes a request of the server, and says what each kind of failure calls for.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use gobblin_core::settings::{DatabaseSettings, is_loopback};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secret;
use gobblin_core::support::text;
use gobblin_net::http::{self as net, HttpError, Link, Response, proxy, status_line, url};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Uri};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::protocol::{Endpoint, MAX_BODY_BYTES, Reply};
use crate::model::error::{Error, Failure};

/// It is longer than a server waits for a connection to its database and then for one answer.
const TIMEOUT: Duration = Duration::from_secs(20);
/// How long a request waits out an overload, before that counts as an outage.
const PATIENCE: Duration = Duration::from_secs(10);
/// A longer `Retry-After` would keep heartbeats from a server that is long back.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MIN_RETRY_AFTER: Duration = Duration::from_millis(500);
/// It has room for the resume points of a million tasks.
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// A smaller body fits in one packet anyway.
const MIN_PACKED_BYTES: usize = 1400;
/// A server that refuses a request unread may cut off a body larger than this, and its answer with it.
const SMALL_BODY_BYTES: usize = 16 << 10;

const URL_KEY: &str = "job.history.store.url";

/// Checks an `http` or `https` URL. No message quotes it.
pub(crate) fn check_url(text: &str) -> Result<(), String> {
    let url = url::parse(text).ok_or("it is no URL; write it like https://jobs.example.com/etl")?;
    if url::basic_login(&url).is_some() || text.contains(['?', '#']) {
        return Err("a server's URL takes no login and no options; put its token in job.history.store.token".into());
    }
    Ok(())
}

pub(super) struct Client {
    /// The URL and the proxy, or why there can be no request.
    link: Result<(Uri, Option<Uri>), String>,
    token: Option<Secret>,
    ca_file: Option<PathBuf>,
    /// It is made at the first request, as reading the system's authorities takes time.
    client: Option<net::Client>,
    last_used: Option<Instant>,
    /// The end of the pause that the server has asked for.
    paused_until: Option<Instant>,
}

fn failure(kind: Failure, message: impl Into<String>) -> Error {
    Error::Remote { kind, message: message.into() }
}

impl Client {
    pub fn new(settings: &DatabaseSettings, environment: &Environment) -> Self {
        let url = settings.server_url().and_then(url::parse).ok_or_else(|| format!("{URL_KEY} is not set"));
        Self {
            link: url.and_then(|url| Ok((url.clone(), proxy::proxy_for(&url, environment)?))),
            token: settings.token.clone(),
            ca_file: settings.ca_file.clone(),
            client: None,
            last_used: None,
            paused_until: None,
        }
    }

    /// Posts what `request` makes, which is asked anew for each try. Every request bears being repeated.
    pub fn ask<R: Serialize, A: DeserializeOwned>(
        &mut self,
        endpoint: Endpoint,
        mut request: impl FnMut() -> R,
    ) -> Result<A, Error> {
        let deadline = Instant::now() + PATIENCE;
        let mut has_broken = false;
        loop {
            if let Some(until) = self.paused_until {
                if until > deadline {
                    return Err(failure(Failure::Outage, "it is overloaded, and has asked for a pause"));
                }
                std::thread::sleep(until.saturating_duration_since(Instant::now()));
                self.paused_until = None;
            }
            let body = serde_json::to_vec(&request()).map_err(|error| failure(Failure::Refused, error.to_string()))?;
            if body.len() > MAX_BODY_BYTES {
                return Err(failure(
                    Failure::TooLarge,
                    format!("it takes {} at once", text::size(MAX_BODY_BYTES as u64)),
                ));
            }
            let is_large = body.len() > SMALL_BODY_BYTES;
            match self.post(endpoint, body)? {
                Ok(response) if response.status == 429 => self.pause(&response),
                Ok(response) => return read(&response),
                // One of several servers may have died, or a proxy have closed an idle connection.
                Err(HttpError::Broken(_)) if !has_broken => has_broken = true,
                Err(error @ HttpError::Broken(_)) if is_large => return Err(self.explain_cut(endpoint, &error)),
                Err(error) => return Err(classify(&error)),
            }
        }
    }

    /// Many pipelines have had the same answer, and must not come back at once.
    fn pause(&mut self, response: &Response) {
        let wait = response.retry_after.unwrap_or_default().clamp(MIN_RETRY_AFTER, MAX_RETRY_AFTER);
        self.paused_until = Some(Instant::now() + wait.mul_f64(1.0 + fastrand::f64() / 2.0));
    }

    /// Finds out with an empty body why a large one keeps being cut off.
    fn explain_cut(&mut self, endpoint: Endpoint, cut: &HttpError) -> Error {
        let Ok(Ok(response)) = self.post(endpoint, Vec::new()) else { return classify(cut) };
        match read::<IgnoredAny>(&response) {
            // It has got as far as the server's parser, so the size may be at fault.
            Err(Error::Remote { kind: Failure::Refused, .. }) => failure(Failure::CutOff, cut.to_string()),
            Err(error) => error,
            Ok(_) => classify(cut),
        }
    }

    fn post(&mut self, endpoint: Endpoint, mut body: Vec<u8>) -> Result<Result<Response, HttpError>, Error> {
        let (url, proxy) = self.link.as_ref().map_err(|cause| failure(Failure::Mismatch, cause))?;
        let mut headers = HeaderMap::new();
        headers.insert(AUTHORIZATION, bearer(self.token.as_ref())?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("gobblin-otel/", env!("CARGO_PKG_VERSION"))));
        // On loopback, packing takes longer than sending.
        let is_near = !url::is_https(url) && is_loopback(url::host(url));
        if body.len() >= MIN_PACKED_BYTES && !is_near {
            body = pack(&body).map_err(|error| failure(Failure::Outage, error.to_string()))?;
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let client = match self.client.take() {
            Some(client) => client,
            None => connect(Link { url, proxy: proxy.as_ref(), ca_file: self.ca_file.as_deref(), identity: None })?,
        };
        let response = self.client.insert(client).post_beneath(endpoint.path(), headers, body, TIMEOUT);
        self.last_used = Some(Instant::now());
        Ok(response)
    }

    /// Closes the connection, if it has not been used for so long.
    pub fn close_if_idle(&mut self, idle_limit: Duration) {
        if self.last_used.take_if(|time| time.elapsed() >= idle_limit).is_some()
            && let Some(client) = &mut self.client
        {
            client.disconnect();
        }
    }
}

fn connect(link: Link<'_>) -> Result<net::Client, Error> {
    let unusable = |cause| failure(Failure::Mismatch, format!("{cause}; check job.history.store.ca.file"));
    let mut client = net::Client::new(link).map_err(|error| unusable(text::with_causes(&error)))?;
    client.body_timeout = TIMEOUT;
    client.max_response_bytes = MAX_ANSWER_BYTES;
    Ok(client)
}

fn bearer(token: Option<&Secret>) -> Result<HeaderValue, Error> {
    let value = token.and_then(|token| HeaderValue::try_from(format!("Bearer {}", token.expose().trim())).ok());
    let mut value = value.ok_or_else(|| {
        failure(Failure::Mismatch, "it needs a token; set job.history.store.token to the server's serve.ingest.token")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn pack(body: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

fn classify(error: &HttpError) -> Error {
    match error {
        HttpError::Tls(cause @ rustls::Error::InvalidMessage(_)) => {
            failure(Failure::Mismatch, format!("{cause}; if the server has no TLS, start {URL_KEY} with http://"))
        }
        HttpError::Tls(cause) => failure(
            Failure::Mismatch,
            format!(
                "{cause}; check the host in {URL_KEY}, or name the certificate's authority in job.history.store.ca.file"
            ),
        ),
        HttpError::NotHttp => failure(Failure::Mismatch, error.to_string()),
        HttpError::Unreachable(cause) => failure(Failure::Outage, format!("cannot connect: {cause}")),
        HttpError::Broken(_) | HttpError::Timeout(_) => failure(Failure::Outage, error.to_string()),
    }
}

/// Only the server's own word stores a batch or refuses it. Whatever else answers, the events wait.
fn read<A: DeserializeOwned>(response: &Response) -> Result<A, Error> {
    let status = status_line(response.status);
    let reply = serde_json::from_slice::<Reply<A>>(&response.body);
    let (kind, message) = match (response.status, reply) {
        (200, Ok(Reply { protocol: Some(_), answer: Some(answer), .. })) => return Ok(answer),
        (code, Ok(Reply { protocol: Some(_), error: Some(error), .. })) => {
            let kind = match code {
                400 | 422 => Failure::Refused,
                413 => Failure::TooLarge,
                401 | 403 | 404 | 405 => Failure::Mismatch,
                _ => Failure::Outage,
            };
            (kind, format!("{status}: {}", text::clip(&error, 1000)))
        }
        (300..=399, _) => {
            let location = response.location.as_deref().and_then(|location| location.split(['?', '#']).next());
            let place = location.map(|location| format!(" to {}", text::clip(location, 200))).unwrap_or_default();
            let fix = format!("set {URL_KEY} to the server's final address, and let /api/v1/ pass any login page");
            (Failure::Mismatch, format!("{status}: it redirects{place}, and the token is not sent on; {fix}"))
        }
        (413, _) => {
            let fix = "raise its limit, such as nginx's client_max_body_size, to 8 MiB";
            (Failure::ProxyLimit, format!("{status}: a proxy takes no request of this size; {fix}"))
        }
        (401 | 403 | 404 | 405, Ok(Reply { error: Some(_), .. })) => {
            let fix = format!("upgrade `gobblin serve`, set its serve.ingest.token, and check the path in {URL_KEY}");
            (Failure::Mismatch, format!("{status}: the server is too old to take these reports; {fix}"))
        }
        (200, Err(error)) if response.body.starts_with(b"{\"protocol\"") => {
            (Failure::Outage, format!("its answer cannot be read: {error}"))
        }
        (code, _) => {
            let is_page = response.body.trim_ascii_start().starts_with(b"<");
            let what = if is_page { "an HTML page, such as a proxy's" } else { "not that of `gobblin serve`" };
            if code >= 500 || code == 408 {
                let fix = "check that `gobblin serve` is running behind the proxy";
                (Failure::Outage, format!("{status}: the answer is {what}; {fix}"))
            } else {
                let fix = format!(
                    "check {URL_KEY}, and that any proxy passes /api/v1/ beneath it on, with no login of its own"
                );
                (Failure::Mismatch, format!("{status}: the answer is {what}; {fix}"))
            }
        }
    };
    Err(failure(kind, message))
}
