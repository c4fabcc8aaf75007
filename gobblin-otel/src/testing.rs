//! Checks a pipeline's instrumentation in its own tests.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};

use gobblin_core::settings::{Settings, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use tracing::Dispatch;
use tracing::dispatcher::{
    DefaultGuard, {self},
};
use tracing::subscriber::NoSubscriber;
use tracing_subscriber::Registry;
use tracing_subscriber::layer::SubscriberExt;

use crate::engine::{Engine, Outputs};
use crate::instrument::layer::{
    LayerFilter, {self},
};
use crate::{Report, SettingsError};

/// Captures the runs on this thread, until the result is dropped.
///
/// It reads no environment, opens no file or socket, and is isolated from parallel tests. Handles
/// and counters carry it to other threads. For plain spans there, see [`Capture::dispatch`].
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
    let settings = Settings::load(&Sources { code, ..Sources::default() }, crate::internal::features())?;
    let diagnostics = Arc::new(Diagnostics::capturing(settings.secrets.clone()));
    settings.warnings.iter().for_each(|warning| diagnostics.warn(warning));
    let engine = Engine::new(
        settings,
        diagnostics,
        Outputs { captured: Some(Mutex::default()), ..Outputs::default() },
        Default::default(),
        true,
    );
    let dispatch = Dispatch::new(
        Registry::default().with(layer::new(LayerFilter { engine: Some(engine.clone()), exported: None }, None)),
    );
    Ok(Capture { engine, _guard: dispatcher::set_default(&dispatch), dispatch })
}

/// The runs that have been captured. See [`capture`].
#[must_use = "capturing stops when this is dropped"]
pub struct Capture {
    engine: Arc<Engine>,
    dispatch: Dispatch,
    _guard: DefaultGuard,
}

impl Capture {
    /// The report of each run that has ended, in the order of their ends.
    pub fn reports(&self) -> Vec<Report> {
        self.engine.outputs.captured.as_ref().map(|reports| lock(reports).clone()).unwrap_or_default()
    }

    /// What a monitor would have said on stderr, of orphans, late counts and bad fields.
    pub fn warnings(&self) -> Vec<String> {
        self.engine.report_strays();
        let diagnostics = &self.engine.diagnostics;
        [diagnostics.captured(), diagnostics.totals(|_| true)].concat()
    }

    /// The capturing subscriber, for other threads to use through [`dispatcher::with_default`].
    pub fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("reports", &self.reports()).finish_non_exhaustive()
    }
}
