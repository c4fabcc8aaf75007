//! Ends open runs, and gives every destination one shared, bounded chance to take the rest.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::delivery::Outbox;
use gobblin_core::support::diagnostics::Loss;
use gobblin_core::support::sync::lock;
use gobblin_core::totals::Ending;

use crate::engine::Engine;

/// How many times `shutdown.timeout` a shutdown may take while destinations keep answering.
const MOST_TIMEOUTS: u32 = 6;
const LOOK_EVERY: Duration = Duration::from_micros(250);

/// Something that delivers on a thread of its own. None of these calls blocks for long.
pub(crate) trait Drain: Send + Sync {
    /// Nothing more will come, so hurry.
    fn close(&self);
    fn is_done(&self) -> bool;
    /// Gives up, counts what is left, and says why it was left.
    fn stop(&self) -> Vec<String>;
}

impl Drain for Outbox {
    fn close(&self) {
        self.close();
    }

    fn is_done(&self) -> bool {
        self.is_done()
    }

    fn stop(&self) -> Vec<String> {
        self.stop()
    }
}

/// Why a monitor shuts down.
pub(crate) enum Closing {
    Orderly,
    Exit,
    /// With the panic's message and place.
    Panic(String),
    Signal(&'static str),
}

impl Closing {
    /// How a run or a task ends that is still open.
    pub fn ending(&self) -> Ending {
        match self {
            Self::Orderly => Ending::Cancelled("still open when the monitor shut down".into()),
            Self::Exit => Ending::Failed("the process exited before the job ended".into()),
            Self::Panic(error) => Ending::Failed(error.clone()),
            Self::Signal(name) => Ending::Cancelled(format!("the process received {name}")),
        }
    }
}

/// What a monitor did not deliver, and why.
#[derive(Debug)]
pub struct ShutdownError(Vec<String>);

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("monitoring did not deliver everything:")?;
        self.0.iter().try_for_each(|line| write!(f, "\n  - {line}"))
    }
}

impl std::error::Error for ShutdownError {}

/// All that a monitor has started.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    exports: Vec<Box<dyn Drain>>,
    /// Held throughout a shutdown, so that a second caller waits for the first.
    is_shut_down: Mutex<bool>,
    pid: u32,
}

impl Running {
    pub fn new(engine: Arc<Engine>, exports: Vec<Box<dyn Drain>>) -> Arc<Self> {
        Arc::new(Self { engine, exports, is_shut_down: Mutex::new(false), pid: std::process::id() })
    }

    /// A forked child has none of our threads, and the runs are its parent's.
    pub fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    /// The longest that [`Self::shut_down`] takes, unless stderr blocks.
    pub fn longest_shutdown(&self) -> Duration {
        self.engine.settings.shutdown_timeout * MOST_TIMEOUTS
    }

    /// Ends open runs. Only the first call does anything.
    pub fn shut_down(&self, closing: &Closing) -> Result<(), ShutdownError> {
        if self.is_forked() {
            return Ok(());
        }
        let began = Instant::now();
        let mut is_shut_down = lock(&self.is_shut_down);
        if std::mem::replace(&mut *is_shut_down, true) {
            return Ok(());
        }
        let Self { engine, exports, .. } = self;
        engine.close(closing);
        let drains: Vec<&dyn Drain> =
            engine.outputs.outboxes().map(|outbox| outbox as _).chain(exports.iter().map(Box::as_ref)).collect();
        drains.iter().for_each(|drain| drain.close());
        self.wait(began, || drains.iter().all(|drain| drain.is_done()));

        let causes: Vec<_> = drains.iter().flat_map(|drain| drain.stop()).collect();
        let diagnostics = &engine.diagnostics;
        diagnostics.totals(|loss| !loss.is_undelivered()).iter().for_each(|total| diagnostics.warn(total));
        let undelivered: Vec<_> =
            diagnostics.totals(Loss::is_undelivered).iter().chain(&causes).map(|line| diagnostics.line(line)).collect();
        if undelivered.is_empty() { Ok(()) } else { Err(ShutdownError(undelivered)) }
    }

    /// As [`Self::shut_down`], for callers that can only say what went wrong.
    pub fn shut_down_and_warn(&self, closing: &Closing) {
        for line in self.shut_down(closing).err().into_iter().flat_map(|error| error.0) {
            self.engine.diagnostics.warn(line);
        }
    }

    fn wait(&self, began: Instant, is_done: impl Fn() -> bool) {
        let timeout = self.engine.settings.shutdown_timeout;
        // Time is kept back to say what was lost, so that the exit itself comes within the limit.
        let reserve = (timeout / 10).min(Duration::from_millis(200));
        let (mut acknowledged, mut last_answer) = (self.engine.diagnostics.acknowledged(), began);
        while !is_done()
            && last_answer.elapsed() + reserve < timeout
            && began.elapsed() + reserve < self.longest_shutdown()
        {
            std::thread::sleep(LOOK_EVERY.max(began.elapsed() / 50).min(reserve / 10));
            let now = self.engine.diagnostics.acknowledged();
            if std::mem::replace(&mut acknowledged, now) != now {
                last_answer = Instant::now();
            }
        }
    }
}
