//! The one place where destinations are wired to the engine.
//!
//! An exporter that follows runs in memory is an [`Observer`], added with [`Wiring::observe`]. One that
//! takes run events on a thread of its own is a `Destination`, whose [`Route`] goes into an outbox.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use gobblin_core::model::JobSettings;
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use gobblin_journal::delivery::{Outbox, Route, Sink, SinkDestination};
use gobblin_journal::files::JournalSettings;

use super::error::InitError;
use super::telemetry::{Providers, Telemetry};
use crate::engine::{Observer, UsageReader, WorkerSource};
use crate::export::drain::Drain;
use crate::export::events::EventExport;
use crate::export::hadoop::HadoopCounters;
use crate::export::otel_env::OtelEnv;
use crate::export::process::UsageMeter;
use crate::export::traces::Traces;
use crate::instrument::layer::Tracing;
use crate::instrument::logging::LogExporter;

/// A sink of the user's, with its name.
pub(super) type NamedSink = (String, Box<dyn Sink>);

/// What destinations are started from.
#[derive(Clone, Copy)]
pub(super) struct Setup<'a> {
    pub settings: &'a Settings,
    pub environment: &'a Environment,
    pub diagnostics: &'a Arc<Diagnostics>,
    /// Whether the subscriber, and so the log and the terminal, is ours.
    #[cfg_attr(not(feature = "progress"), allow(dead_code))]
    pub owns_process: bool,
}

/// Every destination that the settings turn on, started.
#[derive(Default)]
pub(super) struct Wiring {
    /// What the engine tells of runs.
    pub observers: Vec<Arc<dyn Observer>>,
    /// What a shutdown waits for.
    pub drains: Vec<Box<dyn Drain>>,
    pub worker_source: Option<Box<dyn WorkerSource>>,
    pub start_measuring: Option<fn() -> UsageReader>,
    pub providers: Providers,
    /// How the layer makes traces, if they are on.
    pub tracing: Option<Tracing>,
    pub log_exporter: Option<Arc<dyn LogExporter>>,
}

impl Wiring {
    /// For a signal that `providers` has a provider for, no exporter is started.
    pub fn start(setup: Setup<'_>, sinks: Vec<NamedSink>, providers: Providers) -> Result<Self, InitError> {
        let mut wiring = Self::default();
        let (mut routes, worker_source) = journaled_routes(setup, Purpose::Pipeline)?;
        wiring.worker_source = worker_source;
        routes.extend(sink_routes(sinks)?);
        let Setup { settings, environment, diagnostics, .. } = setup;
        let env = OtelEnv { environment, diagnostics };
        let mut telemetry = Telemetry::start(settings, env, providers, !routes.is_empty(), diagnostics)?;
        let mut are_spans_journaled = false;
        // Spans use a journal that is there for other destinations, and turn none on themselves.
        if !routes.is_empty() {
            let (span_route, spans) = telemetry.journaled_spans.take().unzip();
            are_spans_journaled = spans.is_some();
            routes.extend(span_route);
            let outbox = wiring.start_outbox(setup, routes, Some(JournalSettings::of(settings)))?;
            wiring.observe(EventExport { outbox, takes_job: |_| true, takes_logs: true, spans });
            // Only these destinations keep a run's memory and CPU time.
            wiring.start_measuring = Some(start_measuring);
        }
        wiring.add_telemetry(setup, telemetry, are_spans_journaled)?;
        if setup.settings.job_counters {
            let route = HadoopCounters::route(setup.settings, setup.environment);
            wiring.add_outbox(setup, route, |job| job.metrics)?;
        }
        #[cfg(feature = "progress")]
        if setup.settings.progress.unwrap_or(setup.owns_process)
            && let Some(display) = crate::export::progress::ProgressDisplay::start(setup.environment)?
        {
            wiring.observe(display);
        }
        Ok(wiring)
    }

    fn observe(&mut self, observer: impl Observer + 'static) {
        self.observers.push(Arc::new(observer));
    }

    /// Delivers to `route` the events of each job that `takes_job` accepts. There is no journal, so
    /// what is not delivered by the end of the process is lost, and nothing is delivered twice.
    fn add_outbox(
        &mut self,
        setup: Setup<'_>,
        route: Arc<Route>,
        takes_job: fn(&JobSettings) -> bool,
    ) -> io::Result<()> {
        let outbox = self.start_outbox(setup, vec![route], None)?;
        self.observe(EventExport { outbox, takes_job, takes_logs: false, spans: None });
        Ok(())
    }

    fn start_outbox(
        &mut self,
        setup: Setup<'_>,
        routes: Vec<Arc<Route>>,
        journal: Option<JournalSettings>,
    ) -> io::Result<Arc<Outbox>> {
        let outbox = Arc::new(Outbox::start(routes, journal, setup.diagnostics)?);
        self.drains.push(Box::new(outbox.clone()));
        Ok(outbox)
    }

    /// Traces and metrics, wherever they go: OTLP, files, `/metrics` or the program's own providers.
    fn add_telemetry(&mut self, setup: Setup<'_>, telemetry: Telemetry, are_spans_journaled: bool) -> io::Result<()> {
        if let Some(tracer) = telemetry.tracer() {
            // The settings were checked with the same parser.
            let filter = setup.settings.traces_filter.parse().unwrap_or_default();
            self.tracing = Some(Tracing { tracer, filter, is_ours: telemetry.processor.is_some() });
            self.observe(Traces { processor: telemetry.processor, are_failures_journaled: are_spans_journaled });
        }
        if let Some(metrics) = telemetry.metrics {
            self.observers.push(metrics);
        }
        if let Some(route) = telemetry.metric_logs {
            // A replay would write their lines twice, so they skip the journal.
            self.add_outbox(setup, route, |job| job.logs.as_ref().is_some_and(|logs| logs.metrics.is_some()))?;
        }
        self.drains.extend(telemetry.exports);
        self.log_exporter = telemetry.log_exporter;
        self.providers = telemetry.providers;
        Ok(())
    }
}

/// Who delivers to the destinations behind the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Pipeline,
    /// `gobblin check`, which delivers what dead processes have left.
    Replay,
}

/// The routes by which `gobblin check` delivers the journals of dead processes.
pub fn replay_routes(
    settings: &Settings,
    environment: &Environment,
    diagnostics: &Arc<Diagnostics>,
) -> io::Result<Vec<Arc<Route>>> {
    let setup = Setup { settings, environment, diagnostics, owns_process: false };
    let (routes, _) = journaled_routes(setup, Purpose::Replay)?;
    #[cfg(feature = "otlp")]
    let routes = routes.into_iter().chain(crate::export::otlp::collector_route(environment, settings)).collect();
    Ok(routes)
}

type JournaledRoutes = (Vec<Arc<Route>>, Option<Box<dyn WorkerSource>>);

/// History and alerts, which must outlast an outage. A pipeline also gets the means to ask history for workers.
#[allow(unused_variables, unused_mut, reason = "history and alerts are features")]
fn journaled_routes(setup: Setup<'_>, purpose: Purpose) -> io::Result<JournaledRoutes> {
    let Setup { settings, environment, diagnostics, .. } = setup;
    let mut routes = Vec::new();
    let mut worker_source: Option<Box<dyn WorkerSource>> = None;
    #[cfg(feature = "notify")]
    let (alerts, role) = match purpose {
        Purpose::Pipeline => {
            (gobblin_notify::Setup::for_pipeline(settings, diagnostics), gobblin_notify::Role::Pipeline)
        }
        Purpose::Replay => (gobblin_notify::Setup::for_command(settings, diagnostics), gobblin_notify::Role::Check),
    };
    #[cfg(feature = "notify")]
    let mut alert_store: Box<dyn Fn() -> Option<Box<dyn gobblin_alerts::History>>> = Box::new(|| None);
    #[cfg(any(feature = "history", feature = "history-http"))]
    if settings.some_job(|job| job.history) {
        #[cfg(feature = "history")]
        if purpose == Purpose::Pipeline
            && let Some(warning) = gobblin_history::Address::of(settings).warning_for_first_run(settings, environment)
        {
            diagnostics.warn(warning);
        }
        #[cfg(feature = "notify")]
        let local_alerts = {
            let local = alerts.local_store();
            move || local.jobs()
        };
        #[cfg(not(feature = "notify"))]
        let local_alerts = Vec::new;
        // All take turns at one connection.
        let connection = gobblin_history::Connection::writer(settings, environment, Box::new(local_alerts));
        #[cfg(feature = "notify")]
        {
            let shared = connection.share();
            alert_store = Box::new(move || Some(shared.for_alerts()));
        }
        let for_workers = connection.share();
        let route = gobblin_history::route_through(connection, settings, diagnostics);
        if purpose == Purpose::Pipeline {
            let workers =
                super::worker_source::HistoryWorkers::start(for_workers, route.clone(), settings, diagnostics)?;
            worker_source = Some(Box::new(workers));
        }
        routes.push(route);
    }
    #[cfg(feature = "notify")]
    {
        use gobblin_notify::Dispatcher;

        // A journal holds its job's own recipients, so for a replay mail is on whatever the settings say.
        let has_mail = purpose == Purpose::Replay || settings.some_job(|job| job.mail.is_some());
        for channel in gobblin_notify::channels(settings, environment, has_mail)? {
            routes.push(gobblin_notify::route(Dispatcher::new(&alerts, channel, alert_store())?, role));
        }
    }
    Ok((routes, worker_source))
}

fn sink_routes(sinks: Vec<NamedSink>) -> Result<Vec<Arc<Route>>, InitError> {
    let mut names = HashSet::new();
    let mut routes = Vec::new();
    for (name, sink) in sinks {
        if !names.insert(name.clone()) {
            return Err(InitError::DuplicateSink(name));
        }
        routes.push(SinkDestination::route(&name, sink));
    }
    Ok(routes)
}

fn start_measuring() -> UsageReader {
    let meter = UsageMeter::start();
    Box::new(move |max_age| meter.clone().read(max_age))
}
