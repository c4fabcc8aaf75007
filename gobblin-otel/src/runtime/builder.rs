//! Sets monitoring up.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use gobblin_core::cluster::Step;
#[cfg(any(feature = "history", feature = "history-http"))]
use gobblin_core::settings::SettingsError;
use gobblin_core::settings::{Settings, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
#[cfg(unix)]
use gobblin_core::support::secrets::sharing;
use gobblin_journal::delivery::Sink;
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use super::error::InitError;
use super::features::features;
use super::log;
use super::monitor::Monitor;
use super::shutdown::Running;
use super::telemetry::Providers;
use super::wiring::{NamedSink, Setup, Wiring};
use crate::engine::{Engine, Services};
use crate::export::otel_env::OtelEnv;
use crate::instrument::layer::{self, Host, Tracing};
use crate::instrument::logging::Logging;
use crate::instrument::{early_job, handover};

/// Gathers settings and sinks. See [`builder`](crate::builder()).
#[derive(Default)]
#[must_use = "monitoring starts only with `init` or `build`"]
pub struct Builder {
    pub(crate) sources: Sources,
    pub(crate) step: Step,
    sinks: Vec<NamedSink>,
    providers: Providers,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Values may be passwords.
        let keys: Vec<_> = self.sources.code.iter().map(|(key, _)| key).collect();
        f.debug_struct("Builder").field("keys", &keys).field("files", &self.sources.files).finish_non_exhaustive()
    }
}

/// The layer that [`Builder::build`] gives, for a subscriber `S` such as `tracing_subscriber::Registry`.
pub type MonitorLayer<S> = Box<dyn Layer<S> + Send + Sync>;

/// What [`Builder::start`] has started.
struct Started {
    /// `None` if monitoring is disabled.
    engine: Option<Arc<Engine>>,
    tracing: Option<Tracing>,
    logging: Option<Arc<Logging>>,
    monitor: Monitor,
    diagnostics: Arc<Diagnostics>,
}

impl Builder {
    /// Sets `key`. This wins over the environment and files, but not over a job's own settings.
    pub fn set(mut self, key: impl Into<String>, value: impl Display) -> Self {
        self.sources.code.push((key.into(), value.to_string()));
        self
    }

    /// Reads a settings file: `.toml`, or Java properties as `.properties`, `.pull` or `.job`.
    ///
    /// A later file wins over an earlier one, and those in `GOBBLIN_CONFIG` come last.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.sources.files.push(path.into());
        self
    }

    /// Sends each ended run's report to `sink`, through the journal.
    ///
    /// `name` identifies the sink from one run of this program to the next.
    ///
    /// ```
    /// use gobblin_otel::{Report, SinkError};
    ///
    /// let builder = gobblin_otel::builder().sink("audit", |report: &Report| {
    ///     std::fs::write(report.job_id(), report.state().as_str()).map_err(SinkError::retry)
    /// });
    /// ```
    pub fn sink(mut self, name: impl Into<String>, sink: impl Sink) -> Self {
        self.sinks.push((name.into(), Box::new(sink)));
        self
    }

    /// Sends spans to `provider`, in the place of OTLP and trace logs. The monitor never shuts it down.
    #[cfg(feature = "opentelemetry-0_33")]
    pub fn tracer_provider(mut self, provider: opentelemetry_sdk::trace::SdkTracerProvider) -> Self {
        self.providers.tracer = Some(provider);
        self
    }

    /// Registers the instruments with `provider`, in the place of OTLP. The monitor never shuts it
    /// down: do that after [`Monitor::shutdown`].
    #[cfg(feature = "opentelemetry-0_33")]
    pub fn meter_provider(mut self, provider: opentelemetry_sdk::metrics::SdkMeterProvider) -> Self {
        self.providers.meter = Some(provider);
        self
    }

    /// The history that these settings name, for queries. It starts no monitoring.
    ///
    /// ```no_run
    /// let builder = gobblin_otel::builder();
    /// let history = builder.history()?;
    /// let _monitor = builder.init()?;
    ///
    /// let resume_after = history.high_watermark("orders", "eu")?.unwrap_or(0);
    /// let failures = history.runs(&gobblin_otel::RunQuery::new().state(gobblin_otel::State::Failed))?;
    /// # anyhow::Ok(())
    /// ```
    #[cfg(any(feature = "history", feature = "history-http"))]
    pub fn history(&self) -> Result<gobblin_history::History, SettingsError> {
        let sources = Sources { environment: Environment::of_process(), ..self.sources.clone() };
        Settings::load_strictly(&sources, features()).map(|settings| gobblin_history::history(&settings))
    }

    /// Starts monitoring for the whole process.
    ///
    /// It installs a subscriber that logs to stderr under `RUST_LOG`, the global OpenTelemetry
    /// providers, and [the hooks](Monitor::install_hooks).
    pub fn init(self) -> Result<Monitor, InitError> {
        let environment = Environment::of_process();
        let Started { engine, tracing, logging, monitor, diagnostics } = self.start(&environment, true)?;
        let kept_level = logging.as_ref().map_or(LevelFilter::INFO, |logging| logging.deepest_level());
        let layer = layer::new(engine, tracing, logging, Host::Ours);
        log::install(layer, kept_level, &environment, diagnostics.secrets().clone())
            .map_err(InitError::SubscriberExists)?;
        if let Some(provider) = monitor.providers.tracer.clone() {
            opentelemetry::global::set_tracer_provider(provider);
            opentelemetry::global::set_text_map_propagator(
                OtelEnv { environment: &environment, diagnostics: &diagnostics }.propagator(),
            );
        }
        if let Some(provider) = monitor.providers.meter.clone() {
            opentelemetry::global::set_meter_provider(provider);
        }
        monitor.install_hooks()?;
        Ok(monitor)
    }

    /// Starts monitoring for a subscriber of your own, and installs nothing.
    ///
    /// The layer has a filter of its own. Give the other layers theirs, as a filter on the whole
    /// subscriber would hide plain spans and events from it. If one does, the monitor says so.
    ///
    /// ```
    /// use tracing_subscriber::{EnvFilter, fmt, prelude::*};
    ///
    /// # let builder = || gobblin_otel::builder().set("job.history.store.enabled", false);
    /// let (layer, monitor) = builder().build()?;
    /// tracing_subscriber::registry().with(layer).with(fmt::layer().with_filter(EnvFilter::new("warn"))).init();
    /// monitor.install_hooks()?;
    /// assert!(monitor.sees_spans_of(module_path!()));
    /// # Ok::<(), gobblin_otel::InitError>(())
    /// ```
    pub fn build<S>(self) -> Result<(MonitorLayer<S>, Monitor), InitError>
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    {
        let Started { engine, tracing, logging, monitor, .. } = self.start(&Environment::of_process(), false)?;
        Ok((layer::new(engine, tracing, logging, Host::Theirs).boxed(), monitor))
    }

    /// `owns_process` says whether the subscriber, and so the log, is ours.
    fn start(self, environment: &Environment, owns_process: bool) -> Result<Started, InitError> {
        let Self { sources, step, sinks, providers } = self;
        let settings = Settings::load(&Sources { environment: environment.clone(), ..sources }, features())?;
        #[allow(unused_mut, reason = "only OTLP has secrets outside the settings")]
        let mut secrets = settings.secrets.clone();
        #[cfg(feature = "otlp")]
        crate::export::otlp::add_secrets(environment, &mut secrets);
        let diagnostics = Arc::new(Diagnostics::new(secrets));
        if settings.disabled {
            return Ok(Started {
                engine: None,
                tracing: None,
                logging: None,
                monitor: Monitor::disabled(),
                diagnostics,
            });
        }
        // A `gobblin exec` above stores this process's stderr, where a panic or `main` prints errors unmasked.
        #[cfg(unix)]
        if step == Step::Program
            && let Some(socket) = environment.get(sharing::VARIABLE)
        {
            // It is usual to be out of its reach, as in a job that was submitted to a cluster.
            let _ = sharing::send(socket.as_ref(), diagnostics.secrets());
        }
        settings.remarks().iter().for_each(|warning| diagnostics.warn(warning));
        early_job::warn(&diagnostics);

        let setup = Setup { settings: &settings, environment, diagnostics: &diagnostics, owns_process };
        let has_their_providers = providers.tracer.is_some() || providers.meter.is_some();
        let wiring = Wiring::start(setup, sinks, providers)?;
        let mut logging = Logging::new(&settings, environment.get("RUST_LOG"), wiring.log_exporter);
        if step != Step::Program {
            logging = logging.without_events();
        }
        let mut services = Services::new(settings, diagnostics.clone(), wiring.observers);
        services.inherited = handover::inherited(environment, step, &diagnostics);
        services.resource = OtelEnv { environment, diagnostics: &diagnostics }.run_properties();
        services.worker_source = wiring.worker_source;
        services.start_measuring = wiring.start_measuring;
        let engine = Engine::new(services);
        let monitor = Monitor::new(Running::new(engine.clone(), wiring.drains), wiring.providers, has_their_providers);
        engine.start_ticking()?;
        Ok(Started {
            engine: Some(engine),
            tracing: wiring.tracing,
            logging: Some(Arc::new(logging)),
            monitor,
            diagnostics,
        })
    }
}
