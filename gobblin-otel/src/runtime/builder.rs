//! Sets monitoring up.

use std::fmt::{
    Display, {self},
};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use gobblin_core::delivery::{Outbox, Route, Sink, SinkDestination};
use gobblin_core::journal::JournalSettings;
use gobblin_core::settings::{Settings, SettingsError, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use opentelemetry_sdk::trace::SdkTracer;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::engine::{Engine, Outputs};
use crate::export::hadoop::HadoopCounters;
use crate::export::otel_env::OtelEnv;
use crate::instrument::handover::Inherited;
use crate::instrument::layer::{
    LayerFilter, {self},
};
use crate::internal::features;
use crate::runtime::monitor::Monitor;
use crate::runtime::shutdown::Running;
use crate::runtime::telemetry::{Providers, Telemetry};

/// Why monitoring could not start. A destination that is merely down is no such reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InitError {
    /// Some settings are wrong. The error lists them all.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The process already has a global subscriber.
    #[error("a global `tracing` subscriber is already set; add the layer from `gobblin_otel::builder().build()` to it")]
    SubscriberExists(#[source] tracing::subscriber::SetGlobalDefaultError),
    /// Two sinks have this name.
    #[error("two sinks are named `{0}`; the journal tells sinks apart by name, so rename one")]
    DuplicateSink(String),
    /// The system refused a thread or a hook.
    #[error("the system refused a thread or a hook that monitoring needs")]
    System(#[from] io::Error),
}

/// Gathers settings and sinks. See [`builder`](crate::builder()).
#[derive(Default)]
#[must_use = "monitoring starts only with `init` or `build`"]
pub struct Builder {
    pub(crate) sources: Sources,
    sinks: Vec<(String, Box<dyn Sink>)>,
    providers: Providers,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Values may be passwords.
        let keys: Vec<_> = self.sources.code.iter().map(|(key, _)| key).collect();
        f.debug_struct("Builder").field("keys", &keys).field("files", &self.sources.files).finish_non_exhaustive()
    }
}

/// What [`Builder::start`] has started.
struct Started {
    wanted: LayerFilter,
    tracer: Option<SdkTracer>,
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
    #[cfg(feature = "history")]
    pub fn history(&self) -> Result<crate::History, SettingsError> {
        let sources = Sources { environment: Environment::of_process(), ..self.sources.clone() };
        Settings::load_strictly(&sources, features()).map(|settings| gobblin_history::history(&settings))
    }

    /// Starts monitoring for the whole process.
    ///
    /// It installs a subscriber that logs to stderr under `RUST_LOG`, the global OpenTelemetry
    /// providers, and [the hooks](Monitor::install_hooks).
    pub fn init(self) -> Result<Monitor, InitError> {
        let environment = Environment::of_process();
        let Started { wanted, tracer, monitor, diagnostics } = self.start(&environment, true)?;
        crate::runtime::log::install(layer::new(wanted, tracer), &environment, diagnostics.secrets().clone())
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
    /// subscriber would hide job spans from it.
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
    pub fn build<S>(self) -> Result<(impl Layer<S> + Send + Sync, Monitor), InitError>
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    {
        let Started { wanted, tracer, monitor, .. } = self.start(&Environment::of_process(), false)?;
        Ok((layer::new(wanted, tracer), monitor))
    }

    /// `owns_process` says whether the subscriber, and so the log, is ours.
    fn start(self, environment: &Environment, owns_process: bool) -> Result<Started, InitError> {
        let Self { sources, sinks, providers } = self;
        let settings = Settings::load(&Sources { environment: environment.clone(), ..sources }, features())?;
        #[allow(unused_mut, reason = "only OTLP has secrets outside the settings")]
        let mut secrets = settings.secrets.clone();
        #[cfg(feature = "otlp")]
        crate::export::otlp::add_secrets(environment, &mut secrets);
        let diagnostics = Arc::new(Diagnostics::new(secrets));
        if settings.disabled {
            return Ok(Started {
                wanted: LayerFilter { engine: None, exported: None },
                tracer: None,
                monitor: Monitor::disabled(),
                diagnostics,
            });
        }
        settings.warnings.iter().for_each(|warning| diagnostics.warn(warning));

        #[cfg(feature = "history")]
        let history = settings.some_job(|job| job.history).then(|| gobblin_history::route(&settings, &diagnostics));
        #[cfg(not(feature = "history"))]
        let history: Option<Arc<Route>> = None;
        let sinks = start_sinks(&settings, history.clone(), sinks, &diagnostics)?;
        let foreign_tracer = providers.tracer.is_some();
        let telemetry =
            Telemetry::start(&settings, OtelEnv { environment, diagnostics: &diagnostics }, providers, &diagnostics)?;
        let tracer = telemetry.tracer();
        let exported = tracer.as_ref().and_then(|_| settings.traces_filter.parse().ok());
        let start_counters = || Outbox::start(vec![HadoopCounters::route(&settings, environment)], None, &diagnostics);
        let outputs = Outputs {
            sinks,
            files: telemetry.metric_logs,
            metrics: telemetry.metrics,
            foreign_tracer,
            counters: settings.job_counters.then(start_counters).transpose()?,
            #[cfg(feature = "progress")]
            progress: crate::export::progress::Display::start(settings.progress.unwrap_or(owns_process), environment)?,
            ..Outputs::default()
        };
        #[cfg(feature = "history")]
        let outputs = history
            .into_iter()
            .try_fold(outputs, |outputs, history| with_roster(outputs, history, &settings, &diagnostics))?;
        let inherited = Inherited::read(environment, &diagnostics);
        let engine = Engine::new(settings, diagnostics.clone(), outputs, inherited, owns_process);
        let monitor = Monitor::new(Running::new(engine.clone(), telemetry.exports), telemetry.providers);
        engine.start_ticking()?;
        Ok(Started { wanted: LayerFilter { engine: Some(engine), exported }, tracer, monitor, diagnostics })
    }
}

#[cfg(feature = "history")]
fn with_roster(
    outputs: Outputs,
    history: Arc<Route>,
    settings: &Settings,
    diagnostics: &Arc<Diagnostics>,
) -> io::Result<Outputs> {
    let address = gobblin_history::Address::of(settings);
    let database = address.fingerprint();
    let archive = Box::new(gobblin_history::Store::reader(address));
    let roster = crate::engine::Roster {
        archive,
        history,
        journals: JournalSettings::of(settings),
        diagnostics: diagnostics.clone(),
    };
    Ok(Outputs { roster: Some(gobblin_core::support::actor::Actor::start("workers", roster)?), database, ..outputs })
}

#[cfg(feature = "notify")]
fn mail_route(settings: &Settings) -> io::Result<Arc<Route>> {
    #[cfg(feature = "history")]
    let archive = settings
        .some_job(|job| job.history)
        .then(|| Box::new(gobblin_history::Store::writer(gobblin_history::Address::of(settings))) as _);
    #[cfg(not(feature = "history"))]
    let archive = None;
    // History may take its time, as long as the mail can still go within a shutdown.
    let patience = (settings.shutdown_timeout * 2 / 5).min(std::time::Duration::from_secs(10));
    gobblin_notify::Mailer::new(&settings.mail_server, archive, patience).map(gobblin_notify::route)
}

fn start_sinks(
    settings: &Settings,
    history: Option<Arc<Route>>,
    sinks: Vec<(String, Box<dyn Sink>)>,
    diagnostics: &Arc<Diagnostics>,
) -> Result<Option<Outbox>, InitError> {
    let mut routes = Vec::from_iter(history);
    #[cfg(feature = "notify")]
    if settings.some_job(|job| job.mail.is_some()) {
        routes.push(mail_route(settings)?);
    }
    let mut names = std::collections::HashSet::new();
    for (name, sink) in sinks {
        routes.push(SinkDestination::route(&name, sink));
        if let Some(name) = names.replace(name) {
            return Err(InitError::DuplicateSink(name));
        }
    }
    let start = || Outbox::start(routes.clone(), Some(JournalSettings::of(settings)), diagnostics);
    Ok((!routes.is_empty()).then(start).transpose()?)
}
