//! Runs a stock OTLP exporter on a runtime of its own, so that the user's does not matter.

use std::error::Error;
use std::sync::{Arc, Mutex};

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use gobblin_core::support::{text, tls};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::Temporality;
use tokio::runtime::Runtime;
use tracing::Dispatch;

use super::listener::Listener;
use super::target::Target;

pub(super) type SetupError = Box<dyn Error + Send + Sync>;

/// What became of one export.
pub(super) enum Outcome {
    /// The collector took all but `rejected` items.
    Taken {
        rejected: u64,
    },
    Refused,
    /// It may work later, or only much later.
    Outage {
        is_overdue: bool,
    },
}

pub(super) struct Transport {
    target: Target,
    runtime: Option<Runtime>,
    listener: Dispatch,
    last_failure: Mutex<Option<String>>,
    diagnostics: Arc<Diagnostics>,
}

/// The two exporters' builders have the same methods, but no trait for them.
macro_rules! build {
    ($transport:expr, $builder:expr) => {{
        let target = &$transport.target;
        let _context = $transport.runtime.as_ref().map(Runtime::enter);
        let _quiet = tracing::dispatcher::set_default(&$transport.listener);
        Ok(match target.protocol {
            #[cfg(feature = "grpc")]
            opentelemetry_otlp::Protocol::Grpc => {
                let mut builder = $builder.with_tonic().with_endpoint(&target.endpoint).with_timeout(target.timeout);
                if target.is_encrypted() {
                    builder = opentelemetry_otlp::WithTonicConfig::with_tls_config(builder, grpc_tls(target)?);
                }
                builder.build()?
            }
            protocol => $builder
                .with_http()
                .with_protocol(protocol)
                .with_endpoint(&target.endpoint)
                .with_timeout(target.timeout)
                .with_http_client(Http::new(target)?)
                .build()?,
        })
    }};
}

impl Transport {
    pub fn new(target: Target, diagnostics: Arc<Diagnostics>) -> Result<Self, SetupError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        Ok(Self {
            target,
            runtime: Some(runtime),
            listener: Dispatch::new(Listener::default()),
            last_failure: Mutex::default(),
            diagnostics,
        })
    }

    pub fn span_exporter(&self) -> Result<SpanExporter, SetupError> {
        build!(self, SpanExporter::builder())
    }

    pub fn metric_exporter(&self, temporality: Temporality) -> Result<MetricExporter, SetupError> {
        build!(self, MetricExporter::builder().with_temporality(temporality))
    }

    /// Blocks on `export`, and warns of its first failure.
    pub fn send(&self, export: impl Future<Output = OTelSdkResult>) -> Outcome {
        let Some(runtime) = &self.runtime else { return Outcome::Refused };
        let timeout = self.target.timeout;
        let result = tracing::dispatcher::with_default(&self.listener, || {
            runtime.block_on(async { tokio::time::timeout(timeout, export).await })
        });
        let heard = self
            .listener
            .downcast_ref::<Listener>()
            .map(|listener| std::mem::take(&mut *lock(&listener.0)))
            .unwrap_or_default();
        let (outcome, failure) = match result {
            Ok(Ok(())) => (
                Outcome::Taken { rejected: heard.rejected },
                (heard.rejected > 0).then(|| "it rejected part of a batch".to_owned()),
            ),
            Ok(Err(error)) if heard.is_permanent => (Outcome::Refused, Some(describe(&error))),
            Ok(Err(error)) => (Outcome::Outage { is_overdue: heard.is_overdue }, Some(describe(&error))),
            Err(_) => {
                (Outcome::Outage { is_overdue: false }, Some(format!("no answer in {}", text::duration(timeout))))
            }
        };
        if let Some(mut failure) = failure {
            if let Some(detail) = heard.detail.filter(|detail| !failure.contains(detail)) {
                failure = format!("{failure}: {detail}");
            }
            *lock(&self.last_failure) = Some(failure);
            self.diagnostics.warn_once(self.target.signal.name(), self.trouble());
        }
        outcome
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.last_failure).is_some()
    }

    /// Why something did not arrive.
    pub fn trouble(&self) -> String {
        let cause = lock(&self.last_failure).clone().unwrap_or_else(|| "no answer within shutdown.timeout".into());
        format!("cannot export {} to {}: {cause}", self.target.signal.name(), self.target.endpoint)
    }
}

fn describe(error: &opentelemetry_sdk::error::OTelSdkError) -> String {
    match error {
        opentelemetry_sdk::error::OTelSdkError::InternalFailure(cause) => cause.clone(),
        other => other.to_string(),
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // A plain drop blocks, which panics inside the user's runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// reqwest, with errors that keep their cause when the exporter turns them into text.
#[derive(Debug)]
struct Http(reqwest::Client);

impl Http {
    fn new(target: &Target) -> Result<Self, SetupError> {
        // Reading the system's authorities takes milliseconds, which a plain link is spared.
        let tls = match target.is_encrypted() {
            true => {
                let identity =
                    target.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path()));
                tls::identify(tls::client()?.with_root_certificates(tls::roots(target.ca_file.as_deref())?), identity)?
            }
            false => tls::trusting_nobody()?,
        };
        // A redirect would turn the POST into a GET, whose success would pass for a delivery.
        Ok(Self(
            reqwest::Client::builder()
                .tls_backend_preconfigured(tls)
                .redirect(reqwest::redirect::Policy::none())
                .build()?,
        ))
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.0
            .send_bytes(request)
            .await
            .map_err(|error| error.source().map_or_else(|| error.to_string(), text::with_causes).into())
    }
}

#[cfg(feature = "grpc")]
fn grpc_tls(target: &Target) -> Result<opentelemetry_otlp::tonic_types::transport::ClientTlsConfig, SetupError> {
    use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
    let read = |path: &std::path::Path| {
        std::fs::read(path).map_err(|error| format!("{} cannot be read: {error}", path.display()))
    };
    let tls = match &target.ca_file {
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(match &target.identity {
        Some((certificate, key)) => tls.identity(Identity::from_pem(read(certificate)?, read(key)?)),
        None => tls,
    })
}
