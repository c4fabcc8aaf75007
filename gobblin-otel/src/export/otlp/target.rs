//! Where a signal goes, from the `OTEL_EXPORTER_OTLP_*` variables.

use std::path::PathBuf;
use std::time::Duration;

use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::{Secrets, is_secret_key};
use gobblin_net::http::{Link, proxy, url};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use percent_encoding::percent_decode_str;

use crate::export::otel_env::OtelEnv;

const SHARED: &str = "OTEL_EXPORTER_OTLP_";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Headers that describe the body or the connection, which are the transport's to set.
const RESERVED_HEADERS: [&str; 7] =
    ["connection", "content-encoding", "content-length", "content-type", "grpc-encoding", "te", "transfer-encoding"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Traces,
    Metrics,
    Logs,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::Traces, Self::Metrics, Self::Logs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
            Self::Logs => "logs",
        }
    }

    /// The variables for `option`, in the order in which they win: the signal's own, then the shared one.
    pub fn variables(self, option: &str) -> [String; 2] {
        [format!("{SHARED}{}_{option}", self.name().to_ascii_uppercase()), format!("{SHARED}{option}")]
    }

    /// The name and value of the first variable for `option` that is set.
    fn text<'a>(self, environment: &'a Environment, option: &str) -> Option<(String, &'a str)> {
        self.variables(option).into_iter().find_map(|name| {
            let value = environment.get(&name)?;
            Some((name, value))
        })
    }

    /// The first value for `option` that `read` accepts. The specification has a bad value count as unset.
    fn value<T>(self, option: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.variables(option).iter().find_map(|name| read(name))
    }

    fn is_on(self, env: OtelEnv<'_>) -> bool {
        let switch = format!("OTEL_{}_EXPORTER", self.name().to_ascii_uppercase());
        let named = env.list(&switch, &[("otlp", true), ("none", false)]);
        if !named.is_empty() {
            return named.contains(&true);
        }
        let [own, shared] = self.variables("ENDPOINT").map(|name| env.environment.get(&name).is_some());
        // Logs must be asked for by name, as an upgrade must not send new data to anyone's vendor.
        own || (shared && self != Self::Logs)
    }
}

/// Adds the credentials among the endpoints, headers and proxies.
pub(crate) fn add_secrets(environment: &Environment, secrets: &mut Secrets) {
    for url in proxy::urls(environment) {
        secrets.add_from_url(url);
    }
    for signal in Signal::ALL {
        if let Some((_, endpoint)) = signal.text(environment, "ENDPOINT") {
            secrets.add_from_url(endpoint);
        }
        let Some((_, headers)) = signal.text(environment, "HEADERS") else { continue };
        for (name, value) in headers.split(',').filter_map(|header| header.split_once('=')) {
            let name = name.trim().to_ascii_lowercase();
            if is_secret_key(&name) || name.ends_with("key") || name.ends_with("team") {
                // The credential is the part after a scheme such as `Bearer`.
                let written = value.trim().replace("%20", " ");
                let credential = written.rsplit(' ').next().unwrap_or_default();
                secrets.add(credential);
                secrets.add(&percent_decode_str(credential).decode_utf8_lossy());
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    HttpProtobuf,
    HttpJson,
    Grpc,
}

pub(super) struct Target {
    pub signal: Signal,
    pub url: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
    proxy: Option<Uri>,
    ca_file: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Target {
    /// `None` if the signal is off, or cannot be sent, which is said.
    pub fn of(signal: Signal, env: OtelEnv<'_>) -> Option<Self> {
        if !signal.is_on(env) {
            return None;
        }
        match Self::read(signal, env) {
            Ok(target) => Some(target),
            Err(fault) => {
                env.diagnostics.warn_once(&fault, &fault);
                None
            }
        }
    }

    fn read(signal: Signal, env: OtelEnv<'_>) -> Result<Self, String> {
        let protocols =
            [("http/protobuf", Protocol::HttpProtobuf), ("http/json", Protocol::HttpJson), ("grpc", Protocol::Grpc)];
        let protocol = signal.value("PROTOCOL", |name| env.choice(name, &protocols)).unwrap_or(Protocol::HttpProtobuf);
        if protocol == Protocol::Grpc && !cfg!(feature = "grpc") {
            return Err("nothing is exported by gRPC, which is not compiled in; turn on gobblin-otel's Cargo feature `grpc`, or use http/protobuf".into());
        }
        let url = endpoint(signal, protocol, env)?;
        let proxy = match protocol {
            Protocol::Grpc => None,
            _ => proxy::proxy_for(&url, env.environment).map_err(|fault| format!("nothing is exported: {fault}"))?,
        };

        let gzip = signal.value("COMPRESSION", |name| env.choice(name, &[("gzip", true), ("none", false)]));
        let mut timeout = signal.value("TIMEOUT", |name| env.timeout(name)).unwrap_or(DEFAULT_TIMEOUT);
        let overall = match signal {
            Signal::Traces => "OTEL_BSP_EXPORT_TIMEOUT",
            Signal::Metrics => "OTEL_METRIC_EXPORT_TIMEOUT",
            Signal::Logs => "OTEL_BLRP_EXPORT_TIMEOUT",
        };
        if let Some(overall) = env.timeout(overall) {
            timeout = timeout.min(overall);
        }

        let ca_file = signal.text(env.environment, "CERTIFICATE");
        let certificate = signal.text(env.environment, "CLIENT_CERTIFICATE");
        let key = signal.text(env.environment, "CLIENT_KEY");
        if !url::is_https(&url) && !proxy.as_ref().is_some_and(url::is_https) {
            for (name, _) in [&ca_file, &certificate, &key].into_iter().flatten() {
                env.ignore(name, format_args!("{url} has no TLS; start the endpoint with https://"));
            }
        }
        let identity = match (certificate, key) {
            (Some((_, certificate)), Some((_, key))) => Some((certificate.into(), key.into())),
            (Some((name, _)), None) | (None, Some((name, _))) => {
                env.ignore(&name, "a client's certificate and key go together");
                None
            }
            (None, None) => None,
        };
        Ok(Self {
            signal,
            protocol,
            headers: headers(signal, &url, env),
            url,
            gzip: gzip.unwrap_or(false),
            timeout,
            proxy,
            ca_file: ca_file.map(|(_, path)| path.into()),
            identity,
        })
    }

    pub fn link(&self) -> Link<'_> {
        Link {
            url: &self.url,
            proxy: self.proxy.as_ref(),
            ca_file: self.ca_file.as_deref(),
            identity: self.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path())),
        }
    }
}

fn endpoint(signal: Signal, protocol: Protocol, env: OtelEnv<'_>) -> Result<Uri, String> {
    let is_grpc = protocol == Protocol::Grpc;
    let shared = format!("{SHARED}ENDPOINT");
    let usual = if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" };
    let (name, given) = signal.text(env.environment, "ENDPOINT").unwrap_or((shared.clone(), usual));
    let is_insecure = signal.value("INSECURE", |name| env.flag(name)).unwrap_or(false);
    let whole = if is_grpc && !given.contains("://") {
        format!("{}://{given}", if is_insecure { "http" } else { "https" })
    } else if !is_grpc && name == shared {
        let (base, query) = given.split_at(given.find(['?', '#']).unwrap_or(given.len()));
        format!("{}/v1/{}{query}", base.trim_end_matches('/'), signal.name())
    } else {
        given.to_owned()
    };
    // Falling back to the default would send the data somewhere that nobody chose.
    let Some(url) = url::parse(&whole) else {
        return Err(format!(
            "nothing is exported to `{given}`; {name} must be a URL that starts with http:// or https://"
        ));
    };
    if is_grpc && url.path() != "/" {
        env.diagnostics.warn_once(&name, format_args!("the path in {name} is ignored, as gRPC has its own"));
    }
    Ok(url)
}

/// The list is `name=value,name=value`, with percent-encoded values. No warning quotes a value.
fn headers(signal: Signal, url: &Uri, env: OtelEnv<'_>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(agent));
    if let Some(Ok(login)) = url::basic_login(url).map(HeaderValue::try_from) {
        headers.insert(header::AUTHORIZATION, login);
    }
    let Some((variable, list)) = signal.text(env.environment, "HEADERS") else { return headers };
    for (index, entry) in list.split(',').enumerate() {
        if entry.trim().is_empty() {
            continue;
        }
        let fault = match parse_header(entry) {
            Ok((name, value)) => match headers.try_insert(name, value) {
                Ok(_) => continue,
                Err(_) => "there are too many",
            },
            Err(fault) => fault,
        };
        let warning = format!("entry {} of {variable} is ignored: {fault}", index + 1);
        env.diagnostics.warn_once(&warning, &warning);
    }
    headers
}

fn parse_header(entry: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, value) = entry.split_once('=').ok_or("write name=value,name=value, and a comma in a value as %2C")?;
    let name = HeaderName::try_from(name.trim()).map_err(|_| "its name is not one that HTTP allows")?;
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return Err("that header follows from the protocol and the compression");
    }
    let decoded: Vec<u8> = percent_decode_str(value.trim()).collect();
    let mut value = HeaderValue::try_from(decoded).map_err(|_| "its value has a control character")?;
    value.set_sensitive(true);
    Ok((name, value))
}
