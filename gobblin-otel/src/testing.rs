//! Checks a pipeline's instrumentation in its own tests.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};

use gobblin_core::model::RunRecord;
use gobblin_core::model::report::{self, Report};
use gobblin_core::settings::{Settings, SettingsError, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use tracing::Dispatch;
use tracing::dispatcher::{self, DefaultGuard};
use tracing::subscriber::NoSubscriber;
use tracing_subscriber::Registry;
use tracing_subscriber::layer::SubscriberExt;

use crate::engine::{Change, Engine, Observer, RunInfo, Services};
use crate::instrument::layer;
use crate::instrument::lookup::lookups_without_engine;
use crate::runtime::features::features;

/// Captures the runs on this thread, until the result is dropped.
///
/// It reads no environment, opens no file or socket, and is isolated from parallel tests. Handles
/// and counters carry it to other threads. For plain spans there, see [`Capture::on_thread_start`].
///
/// ```
/// use gobblin_otel::{State, testing};
///
/// let capture = testing::capture();
/// tracing::info_span!("ingest", gobblin.job = "orders").in_scope(|| tracing::info!(gobblin.records = 3));
///
/// let report = &capture.reports()[0];
/// assert_eq!((report.state(), report.records()), (State::Committed, 3));
/// ```
pub fn capture() -> Capture {
    capture_with(std::iter::empty::<(&str, &str)>()).expect("the defaults are valid settings")
}

/// As [`capture`], with settings such as `job.commit.policy`. No destination is started.
pub fn capture_with<K: Into<String>, V: fmt::Display>(
    settings: impl IntoIterator<Item = (K, V)>,
) -> Result<Capture, SettingsError> {
    // While there is one dispatcher, `tracing` lets the first thread at a call site decide for all,
    // and a parallel test that captures nothing would switch it off.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
    LazyLock::force(&SECOND);

    let code = settings.into_iter().map(|(key, value)| (key.into(), value.to_string())).collect();
    let settings = Settings::load(&Sources { code, ..Sources::default() }, features())?;
    let diagnostics = Arc::new(Diagnostics::capturing(settings.secrets.clone()));
    for remark in settings.remarks() {
        diagnostics.warn(remark);
    }
    let reports =
        Arc::new(Reports { diagnostics: diagnostics.clone(), ended: Mutex::default(), open: Mutex::default() });
    let observers: Vec<Arc<dyn Observer>> = vec![reports.clone()];
    let engine = Engine::new(Services::new(settings, diagnostics, observers));
    let dispatch =
        Dispatch::new(Registry::default().with(layer::new(Some(engine.clone()), None, None, layer::Host::Ours)));
    Ok(Capture { engine, reports, _guard: dispatcher::set_default(&dispatch), dispatch })
}

/// The observer of a capture.
struct Reports {
    diagnostics: Arc<Diagnostics>,
    ended: Mutex<Vec<Report>>,
    /// For each open run, what [`lookups_without_engine`] gave at its start.
    open: Mutex<HashMap<Arc<str>, u64>>,
}

impl Reports {
    /// A pool's threads have no subscriber, so their work cannot be told from that of a parallel
    /// test. All that can be done is to say what is likely.
    fn hint_at_thread_pool(&self, run: &RunRecord) {
        let hint = format!(
            "while `{}` ran, `counter()` was called on a thread that no capture sees; run thread pools with \
             `Capture::on_thread_start`, as its documentation shows",
            run.job
        );
        // The test harness shows what `eprintln!` prints beside a test that fails.
        eprintln!("gobblin-otel: {}", self.diagnostics.line(&hint));
        // A run with figures of its own may be whole, and its test may assert that there is no warning.
        if run.progress.tasks.started == 0 && run.progress.counts == Default::default() {
            self.diagnostics.warn(hint);
        }
    }
}

impl Observer for Reports {
    fn observe(&self, run: &Arc<RunInfo>, change: Change<'_>) {
        match change {
            _ if run.start.settings.disabled => {}
            Change::Started => {
                lock(&self.open).insert(run.start.id.clone(), lookups_without_engine());
            }
            Change::Ended(ended) => {
                lock(&self.ended).push(report::with_tasks(ended.record.clone(), ended.tasks.iter().cloned()));
                let lookups_at_start = lock(&self.open).remove(&run.start.id);
                if lookups_at_start != Some(lookups_without_engine()) {
                    self.hint_at_thread_pool(&ended.record);
                }
            }
            _ => {}
        }
    }

    fn tasks_wanted(&self, _: &RunRecord) -> usize {
        usize::MAX
    }
}

/// The runs that have been captured. See [`capture`].
#[must_use = "capturing stops when this is dropped"]
pub struct Capture {
    engine: Arc<Engine>,
    reports: Arc<Reports>,
    dispatch: Dispatch,
    _guard: DefaultGuard,
}

impl Capture {
    /// The report of each run that has ended, in the order of their ends.
    pub fn reports(&self) -> Vec<Report> {
        lock(&self.reports.ended).clone()
    }

    /// What a monitor would have said on stderr, of orphans, late counts and bad fields.
    pub fn warnings(&self) -> Vec<String> {
        self.engine.report_unattributed();
        let diagnostics = self.engine.diagnostics();
        [diagnostics.captured(), diagnostics.totals(|_| true)].concat()
    }

    /// The capturing subscriber, for other threads to use through [`dispatcher::with_default`].
    pub fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }

    /// A hook for a thread pool, which makes each of its threads part of the capture for good.
    ///
    /// A global pool, such as rayon's, is shared with parallel tests. Give the test a pool of its own.
    /// With tokio, pass the hook to the runtime builder's `on_thread_start`.
    ///
    /// ```
    /// use rayon::prelude::*;
    ///
    /// let capture = gobblin_otel::testing::capture();
    /// let on_thread_start = capture.on_thread_start();
    /// let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| on_thread_start()).build()?;
    /// pool.install(|| {
    ///     let _job = tracing::info_span!("ingest", gobblin.job = "orders").entered();
    ///     ["a", "b"].par_iter().for_each(|file| {
    ///         let _task = tracing::info_span!("load", gobblin.task = file).entered();
    ///         gobblin_otel::counter().add_records(5);
    ///     });
    /// });
    /// assert_eq!(capture.reports()[0].records(), 10);
    /// # anyhow::Ok(())
    /// ```
    pub fn on_thread_start(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        thread_local! {
            static GUARD: std::cell::Cell<Option<DefaultGuard>> = const { std::cell::Cell::new(None) };
        }
        let dispatch = self.dispatch.clone();
        move || {
            // An earlier guard must restore its subscriber before the new one is set.
            GUARD.take();
            let guard = dispatcher::set_default(&dispatch);
            GUARD.set(Some(guard));
        }
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("reports", &self.reports()).finish_non_exhaustive()
    }
}
