//! Ends open runs, and gives every destination one shared, bounded chance to take the rest.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::model::ids;
use gobblin_core::support::diagnostics::Loss;
use gobblin_core::support::sync::lock;
use gobblin_core::totals::Ending;

use crate::engine::Engine;
use crate::export::drain::Drain;

/// How many times `shutdown.timeout` a shutdown may take while destinations keep answering.
const MAX_TIMEOUTS: u32 = 6;
/// A waiting thread that has not run for longer than this was paused.
pub(super) const MAX_STEP: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(250);

/// Why a monitor shuts down.
#[derive(Clone)]
pub(crate) enum Closing {
    /// The program has asked for it, or has dropped the monitor.
    Orderly,
    /// The process exits, with this status if the platform tells it.
    Exit(Option<i32>),
    /// With the panic's message and place.
    Panic(String),
    Signal(&'static str),
}

impl Closing {
    /// How a run or a task ends that is still open.
    fn ending_of_open_work(&self) -> Ending {
        match self {
            Self::Orderly => Ending::Cancelled("still open when the monitor shut down".into()),
            Self::Exit(_) => Ending::Failed("the process exited before the job ended".into()),
            Self::Panic(error) => Ending::Failed(error.clone()),
            Self::Signal(name) => Ending::Cancelled(format!("the process received {name}")),
        }
    }

    /// How a worker ends that has no job of its own, and so has no other way to end than this.
    fn ending_of_process(&self) -> Ending {
        match (self, self.failure()) {
            (Self::Signal(_), _) => self.ending_of_open_work(),
            (_, Some(failure)) => Ending::Failed(failure),
            (_, None) => Ending::Finished,
        }
    }

    /// How the process has failed, if it is known to have.
    fn failure(&self) -> Option<String> {
        match self {
            Self::Orderly | Self::Exit(None | Some(0)) | Self::Signal(_) => None,
            Self::Exit(Some(status)) => Some(format!("{} exited with status {status}", ids::program())),
            Self::Panic(panic) => Some(panic.clone()),
        }
    }
}

/// What a monitor did not deliver, and why.
#[derive(Debug)]
pub struct ShutdownError {
    losses: Vec<(&'static str, u64)>,
    messages: Vec<String>,
}

impl ShutdownError {
    /// Each kind of thing that was not delivered, and how many. The kinds are those of the metric
    /// `gobblin.monitor.losses`, such as `spans`. What waits in the journal is not lost, and has only a message.
    pub fn losses(&self) -> impl Iterator<Item = (&str, u64)> {
        self.losses.iter().map(|&(kind, count)| (kind, count))
    }

    /// A sentence on each loss, and on each destination that did not take everything.
    pub fn messages(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().map(String::as_str)
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("monitoring did not deliver everything:")?;
        self.messages().try_for_each(|line| write!(f, "\n  - {line}"))
    }
}

impl std::error::Error for ShutdownError {}

/// All that a monitor has started.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    drains: Vec<Box<dyn Drain>>,
    /// Held throughout a shutdown, so that a second caller waits for the first.
    is_shut_down: Mutex<bool>,
}

impl Running {
    pub fn new(engine: Arc<Engine>, drains: Vec<Box<dyn Drain>>) -> Arc<Self> {
        Arc::new(Self { engine, drains, is_shut_down: Mutex::new(false) })
    }

    /// The longest that [`Self::shut_down`] takes, unless stderr blocks.
    pub fn max_shutdown_time(&self) -> Duration {
        self.engine.services.settings.shutdown_timeout * MAX_TIMEOUTS
    }

    /// Ends the runs that are open, and takes no more.
    pub fn end_open_work(&self, closing: &Closing) {
        if let Closing::Orderly = closing {
            self.engine.warn_of_held_spans();
        }
        self.engine.close(closing.ending_of_open_work(), closing.ending_of_process());
    }

    /// Ends open runs, and delivers what is left. Only the first call does anything.
    pub fn shut_down(&self, closing: &Closing) -> Result<(), ShutdownError> {
        let began = Instant::now();
        let mut is_shut_down = lock(&self.is_shut_down);
        if *is_shut_down {
            return Ok(());
        }
        *is_shut_down = true;
        self.engine.settle_unconfirmed(closing.failure().as_deref());
        self.end_open_work(closing);
        self.drains.iter().for_each(|drain| drain.close());
        self.wait_for_drains(began);

        let causes: Vec<_> = self.drains.iter().flat_map(|drain| drain.stop()).collect();
        let diagnostics = self.engine.diagnostics();
        for total in diagnostics.totals(|loss| !loss.is_undelivered()) {
            diagnostics.warn(total);
        }
        let undelivered: Vec<_> =
            diagnostics.totals(Loss::is_undelivered).iter().chain(&causes).map(|line| diagnostics.line(line)).collect();
        if undelivered.is_empty() {
            return Ok(());
        }
        let kinds = Loss::ALL.into_iter().filter(|&loss| loss.is_undelivered() && diagnostics.lost(loss) > 0);
        let losses = kinds.map(|loss| (loss.label(), diagnostics.lost(loss))).collect();
        Err(ShutdownError { losses, messages: undelivered })
    }

    /// As [`Self::shut_down`], for callers that can only say what went wrong.
    pub fn shut_down_and_warn(&self, closing: &Closing) {
        if let Err(error) = self.shut_down(closing) {
            error.messages().for_each(|line| self.engine.diagnostics().warn(line));
        }
    }

    /// Waits while some destination has more to deliver, and some destination keeps taking batches.
    fn wait_for_drains(&self, began: Instant) {
        let diagnostics = self.engine.diagnostics();
        let timeout = self.engine.services.settings.shutdown_timeout;
        // Time is kept back to say what was lost, so that the exit itself comes within the limit.
        let reserve = (timeout / 10).min(Duration::from_millis(200));
        let mut batches = diagnostics.acknowledged();
        let mut clock = RunningTime::since(began);
        let mut last_batch = Duration::ZERO;
        while !self.drains.iter().all(|drain| drain.is_done()) {
            let waited = clock.read(Instant::now());
            let is_idle = waited - last_batch + reserve >= timeout;
            // An ending that has not reached the journal would make a good run read as lost.
            let is_saving = || self.drains.iter().any(|drain| drain.is_saving());
            if (is_idle && !is_saving()) || waited + reserve >= self.max_shutdown_time() {
                return;
            }
            std::thread::sleep(POLL_INTERVAL.max(waited / 50).min(reserve / 10));
            if diagnostics.acknowledged() != batches {
                batches = diagnostics.acknowledged();
                last_batch = clock.read(Instant::now());
            }
        }
    }
}

/// The time for which the process has run. It leaves out a pause, as by SIGSTOP, in which nothing could be delivered.
struct RunningTime {
    last_reading: Instant,
    total: Duration,
}

impl RunningTime {
    fn since(began: Instant) -> Self {
        Self { last_reading: began, total: Duration::ZERO }
    }

    fn read(&mut self, now: Instant) -> Duration {
        self.total += now.saturating_duration_since(self.last_reading).min(MAX_STEP);
        self.last_reading = now;
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_the_process_uses_up_no_timeout() {
        let began = Instant::now();
        let mut clock = RunningTime::since(began);
        let readings = [20, 40, 60_040, 60_060].map(|ms| clock.read(began + Duration::from_millis(ms)).as_millis());
        assert_eq!(readings, [20, 40, 40 + MAX_STEP.as_millis(), 60 + MAX_STEP.as_millis()]);
    }
}
