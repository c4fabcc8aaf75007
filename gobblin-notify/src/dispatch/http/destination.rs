//! An HTTP channel as a destination of run events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{Event, RunRecord};
use gobblin_core::settings::ChannelType;
use gobblin_journal::delivery::{Destination, EventFilter, Origin, Route, SinkError};

use super::notifier::Notifier;
use crate::channels::http::{ChannelError, MAX_TASKS};
use crate::dispatch::retries::{FIRST_DELAY, RetryTimer};

/// With no event for this long, the backlog is through, and the present can be looked at.
const IDLE: Duration = Duration::from_secs(1);
/// The jobs whose latest run is remembered.
const MAX_JOBS: usize = 1000;

/// The route to the channel of `notifier`.
pub fn channel_route(notifier: Notifier) -> Arc<Route> {
    let name = notifier.name();
    let lists_tasks = notifier.settings.service == ChannelType::Webhook;
    let destination = ChannelDestination {
        notifier,
        latest: HashMap::new(),
        last_event: Instant::now(),
        timer: RetryTimer::starting_in(FIRST_DELAY),
        has_lasting_failure: false,
    };
    if lists_tasks {
        Route::new(name, destination, |run| if run.worker.is_none() { MAX_TASKS } else { 0 })
    } else {
        Route::new(name, destination, |_| 0)
    }
}

struct ChannelDestination {
    notifier: Notifier,
    /// Each job's latest run, and whether an event has left an alert open that a later run may have made good.
    latest: HashMap<Arc<str>, (Arc<RunRecord>, bool)>,
    last_event: Instant,
    /// For the runs that wait for history.
    timer: RetryTimer,
    has_lasting_failure: bool,
}

impl ChannelDestination {
    fn report(&mut self, event: &Event) -> Result<(), ChannelError> {
        let Some(run) = event.record() else { return Ok(()) };
        let tasks = if let Event::End(_, tasks) = event { &**tasks } else { &[] };
        let has_open_alert = self.notifier.report(run, tasks)?;
        if self.latest.len() >= MAX_JOBS {
            self.latest.retain(|_, (_, has_open_alert)| *has_open_alert);
        }
        let latest = self.latest.entry(run.name.clone()).or_insert_with(|| (run.clone(), false));
        if run.start_ms >= latest.0.start_ms {
            latest.0 = run.clone();
        }
        latest.1 = has_open_alert;
        Ok(())
    }

    fn catch_up(&mut self) {
        for (run, has_open_alert) in self.latest.values_mut() {
            // What this leaves undone, the job's next run or `gobblin check` finds again.
            if std::mem::take(has_open_alert) && self.notifier.catch_up(run).is_err() {
                break;
            }
        }
    }
}

impl Destination for ChannelDestination {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        let outcome = events.iter().try_for_each(|event| self.report(event));
        self.last_event = Instant::now();
        self.has_lasting_failure = matches!(outcome, Err(ChannelError::Mismatch(_) | ChannelError::Throttled(..)));
        outcome.map_err(SinkError::retry)
    }

    fn tick(&mut self) -> Result<(), SinkError> {
        if self.last_event.elapsed() >= IDLE {
            if self.timer.take_turn() {
                // History's own destination reports its outages.
                let _ = self.notifier.judge_waiting(None);
            }
            self.catch_up();
        }
        Ok(())
    }

    fn close(&mut self) {
        if self.notifier.judge_waiting(None).is_ok() {
            self.catch_up();
        }
        self.notifier.close();
    }

    fn is_worth_waiting_for(&self) -> bool {
        !self.has_lasting_failure
    }

    fn filter(&self) -> EventFilter {
        let channel = self.notifier.settings.name.clone();
        Box::new(move |event| {
            // Only the process that started a run reports it.
            let is_ours = |run: &RunRecord| {
                run.worker.is_none() && run.settings.alerts.as_ref().is_none_or(|rules| rules.go_to(&channel))
            };
            match event {
                Event::End(run, _) => is_ours(run),
                Event::Run(run) => run.alarm.is_some() && is_ours(run),
                _ => false,
            }
        })
    }
}
