//! The guard that keeps monitoring alive.

use std::fmt;
use std::sync::Arc;

use super::error::InitError;
use super::hooks;
use super::shutdown::{Closing, Running, ShutdownError};
use super::telemetry::Providers;
use crate::instrument::lookup::engine_of;
use crate::instrument::{panics, would_pass};

/// Keeps monitoring alive. Hold it until the end of `main`.
///
/// Dropping it does what [`Monitor::shutdown`] does, and says on stderr what was not delivered.
///
/// `main` drops its monitor before the exit status is known, and two things depend on that status: a worker
/// with no job of its own, and a job whose plain span has just closed without showing a result. So where the
/// exit hook can learn the status, a monitor with either shuts down at the exit and not at the drop.
#[must_use = "monitoring stops when the monitor is dropped; bind it, as in `let _monitor = …`"]
pub struct Monitor {
    running: Option<Arc<Running>>,
    pub(crate) providers: Providers,
    has_their_providers: bool,
}

impl Monitor {
    pub(crate) fn new(running: Arc<Running>, providers: Providers, has_their_providers: bool) -> Self {
        Self { running: Some(running), providers, has_their_providers }
    }

    pub(crate) fn disabled() -> Self {
        Self { running: None, providers: Providers::default(), has_their_providers: false }
    }

    /// Installs the process-wide hooks, which [`init`](crate::init) has already done.
    ///
    /// - A panic hook, which notes each panic's message and place, and calls the earlier hook.
    /// - An exit hook, which fails open runs on `process::exit`, and delivers what is left. A failing exit
    ///   also fails a job whose plain span has just closed without showing a result.
    /// - With `shutdown.on.signal=true`, a handler that cancels open runs on SIGTERM or SIGINT,
    ///   and then lets the signal end the process.
    pub fn install_hooks(&self) -> Result<(), InitError> {
        match &self.running {
            Some(running) if !running.engine.is_forked() => Ok(hooks::install(running)?),
            _ => Ok(()),
        }
    }

    /// Whether a job span at INFO in the module `target` would reach this monitor.
    ///
    /// It is false if the layer is not in the current subscriber, or a global filter hides such
    /// spans. Attributes and handles pass any filter. With `disabled=true` nothing is expected, and it is true.
    pub fn sees_spans_of(&self, target: &str) -> bool {
        self.running.as_ref().is_none_or(|running| {
            let dispatch = tracing::dispatcher::get_default(Clone::clone);
            engine_of(&dispatch).is_some_and(|engine| Arc::ptr_eq(engine, &running.engine))
                && would_pass(&dispatch, target)
        })
    }

    /// The provider that spans go to, if traces are on.
    #[cfg(feature = "opentelemetry-0_33")]
    pub fn tracer_provider(&self) -> Option<&opentelemetry_sdk::trace::SdkTracerProvider> {
        self.providers.tracer.as_ref()
    }

    /// The provider that holds the instruments, if metrics are exported.
    #[cfg(feature = "opentelemetry-0_33")]
    pub fn meter_provider(&self) -> Option<&opentelemetry_sdk::metrics::SdkMeterProvider> {
        self.providers.meter.as_ref()
    }

    /// Cancels the runs that are still open, and delivers what is left to every destination.
    ///
    /// It blocks until they all have it, or none has taken anything for `shutdown.timeout`, and
    /// never for more than six times that. The error says what was not delivered.
    pub fn shutdown(mut self) -> Result<(), ShutdownError> {
        match self.take_running() {
            Some(running) => running.shut_down(&closing()),
            None => Ok(()),
        }
    }

    /// What there is to shut down. A forked child has nothing: the runs and the threads are its parent's.
    fn take_running(&mut self) -> Option<Arc<Running>> {
        let running = self.running.take()?;
        if running.engine.is_forked() {
            // Even a drop could wait for a lock that a thread of the parent held.
            std::mem::forget((running, std::mem::take(&mut self.providers)));
            return None;
        }
        Some(running)
    }
}

fn closing() -> Closing {
    if std::thread::panicking() { Closing::Panic(panics::describe(None, None)) } else { Closing::Orderly }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let Some(running) = self.take_running() else { return };
        if !std::thread::panicking() {
            if running.engine.is_implicit_worker() && hooks::keep_until_exit(&running) {
                return;
            }
            // The program's own providers may be shut down right after this, and would miss the ending.
            if running.engine.awaits_exit() && !self.has_their_providers && hooks::keep_until_exit(&running) {
                return running.end_open_work(&Closing::Orderly);
            }
        }
        running.shut_down_and_warn(&closing());
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").field("disabled", &self.running.is_none()).finish_non_exhaustive()
    }
}
