//! Where a signal goes, from the `OTEL_EXPORTER_OTLP_*` variables.

use std::path::PathBuf;
use std::time::Duration;

use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::{Secrets, is_secret_key};
use opentelemetry_otlp::Protocol;

use crate::export::otel_env::OtelEnv;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        }
    }

    /// The variable in force for `option`: the signal's own if it is set, else the shared one.
    fn variable(self, environment: &Environment, option: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_{}_{option}", self.name().to_ascii_uppercase());
        if environment.get(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{option}") }
    }

    /// The headers as written. The exporter reads the same variables to send them.
    fn headers(self, environment: &Environment) -> impl Iterator<Item = Option<(&str, &str)>> {
        let headers = environment.get(&self.variable(environment, "HEADERS")).unwrap_or_default();
        headers.split(',').filter(|header| !header.trim().is_empty()).map(|header| header.trim().split_once('='))
    }
}

/// Adds the credentials among the endpoints and headers.
pub(crate) fn add_secrets(environment: &Environment, secrets: &mut Secrets) {
    for signal in [Signal::Traces, Signal::Metrics] {
        secrets.add_from_url(environment.get(&signal.variable(environment, "ENDPOINT")).unwrap_or_default());
        let is_credential = |name: &str| {
            is_secret_key(name) || ["key", "team"].iter().any(|end| name.to_ascii_lowercase().ends_with(end))
        };
        for (_, value) in signal.headers(environment).flatten().filter(|(name, _)| is_credential(name.trim())) {
            // The part after a scheme such as `Bearer`.
            secrets.add(value.rsplit("%20").next().and_then(|rest| rest.rsplit(' ').next()).unwrap_or(value));
        }
    }
}

#[derive(Clone)]
pub(super) struct Target {
    pub signal: Signal,
    pub endpoint: String,
    pub protocol: Protocol,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Target {
    /// `None` if the signal is off.
    pub fn of(signal: Signal, env: OtelEnv<'_>) -> Option<Self> {
        let variable = |option| signal.variable(env.environment, option);
        let endpoint = env.environment.get(&variable("ENDPOINT"));
        let switch = format!("OTEL_{}_EXPORTER", signal.name().to_ascii_uppercase());
        let named = env.environment.get(&switch).into_iter().flat_map(|names| names.split(','));
        let is_on = named.filter_map(|name| env.pick(&switch, name, &[("otlp", true), ("none", false)])).max();
        if !is_on.unwrap_or(endpoint.is_some()) {
            return None;
        }

        #[cfg(feature = "grpc")]
        let grpc = Some(Protocol::Grpc);
        #[cfg(not(feature = "grpc"))]
        let grpc = None;
        let protocols =
            [("http/protobuf", Some(Protocol::HttpBinary)), ("http/json", Some(Protocol::HttpJson)), ("grpc", grpc)];
        let Some(protocol) = env.choice(&variable("PROTOCOL"), &protocols).unwrap_or(Some(Protocol::HttpBinary)) else {
            env.diagnostics.warn_once("grpc", "nothing is exported by gRPC, which is not compiled in; turn on gobblin-otel's Cargo feature `grpc`, or use http/protobuf");
            return None;
        };
        let is_grpc = Some(protocol) == grpc;
        let is_shared = variable("ENDPOINT") == "OTEL_EXPORTER_OTLP_ENDPOINT";
        let endpoint = match endpoint.unwrap_or(if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" })
        {
            bare if is_grpc && !bare.contains("://") => {
                format!("{}://{bare}", if env.is_true(&variable("INSECURE")) { "http" } else { "https" })
            }
            base if !is_grpc && is_shared => format!("{}/v1/{}", base.trim_end_matches('/'), signal.name()),
            whole => whole.to_owned(),
        };
        // Falling back to the default would send the data somewhere that nobody chose.
        if !reqwest::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            let name = variable("ENDPOINT");
            env.diagnostics.warn_once(
                &name,
                format_args!(
                    "nothing is exported to `{endpoint}`; {name} must be a URL that starts with http:// or https://"
                ),
            );
            return None;
        }

        env.choice(&variable("COMPRESSION"), &[("gzip", ()), ("none", ())]);
        if signal.headers(env.environment).any(|header| header.is_none()) {
            env.diagnostics.warn_once(
                "headers",
                format_args!("part of {} is ignored; write name=value,name=value", variable("HEADERS")),
            );
        }
        let file = |option| env.environment.get(&variable(option)).map(PathBuf::from);
        let (certificate, key) = (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY"));
        if certificate.is_some() != key.is_some() {
            env.ignore(
                &variable(if key.is_some() { "CLIENT_KEY" } else { "CLIENT_CERTIFICATE" }),
                "a client's certificate and key go together",
            );
        }
        let overall = env.milliseconds(if signal == Signal::Traces {
            "OTEL_BSP_EXPORT_TIMEOUT"
        } else {
            "OTEL_METRIC_EXPORT_TIMEOUT"
        });
        let timeout = env
            .milliseconds(&variable("TIMEOUT"))
            .unwrap_or(Duration::from_secs(10))
            .min(overall.unwrap_or(Duration::MAX));
        Some(Self { signal, endpoint, protocol, timeout, ca_file: file("CERTIFICATE"), identity: certificate.zip(key) })
    }

    pub fn is_encrypted(&self) -> bool {
        self.endpoint.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"))
    }
}
