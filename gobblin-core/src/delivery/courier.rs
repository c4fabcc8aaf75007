//! The thread that serves one destination.

use std::time::{Duration, Instant};

use super::backlog::{Backlog, Phase};
use super::{Numbered, Origin, Route};

const TICK: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A shutdown has seconds in all, so it retries sooner.
const LONGEST_PAUSE_WHEN_CLOSING: Duration = Duration::from_millis(500);

pub(super) fn run(backlog: &Backlog, reader: usize, route: &Route) {
    let mut events: Vec<Numbered> = Vec::new();
    let mut done = 0;
    let mut outage = Outage { backlog, reader, route, pause: None };
    loop {
        if done == events.len() {
            (events, done) = (backlog.take(reader, TICK), 0);
        }
        let outcome =
            route.offer(&events[done..], Origin::Live, |rejection| backlog.reject(rejection)).and_then(|count| {
                done += count;
                if count > 0 {
                    backlog.advance(reader, events[done - 1].0 + 1);
                }
                // Between batches, so that a heartbeat never waits for a backlog.
                if backlog.is_finished(reader) { Ok(()) } else { route.tick() }
            });
        match outcome {
            Ok(()) => outage.end(),
            Err(cause) if outage.sit_out(&cause) => {}
            Err(_) => break,
        }
        if backlog.is_finished(reader) {
            break;
        }
    }
    route.close();
    backlog.reader_leaves(reader);
}

struct Outage<'a> {
    backlog: &'a Backlog,
    reader: usize,
    route: &'a Route,
    pause: Option<Duration>,
}

impl Outage<'_> {
    /// Waits, and returns whether to try again.
    fn sit_out(&mut self, cause: &str) -> bool {
        let name = self.route.name();
        self.backlog.diagnostics.warn_once(name, format_args!("{name} is failing, and will be tried again: {cause}"));
        self.backlog.note_outage(self.reader, Some(cause.to_owned()));
        let longest = self.route.ask(|destination| destination.longest_pause()).min(LONGEST_PAUSE);
        let pause = self.pause.map_or(FIRST_PAUSE, |pause| pause * 2).min(longest);
        self.pause = Some(pause);
        // Jitter keeps a thousand workers from returning at once.
        let jittered = |pause: Duration| pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        let began = Instant::now();
        if self.backlog.wait_past(Phase::Open, jittered(pause)) {
            if !self.route.ask(|destination| destination.is_worth_waiting_for()) {
                return false;
            }
            let rest = jittered(pause.min(LONGEST_PAUSE_WHEN_CLOSING)).saturating_sub(began.elapsed());
            self.backlog.wait_past(Phase::Closing, rest);
        }
        true
    }

    fn end(&mut self) {
        if self.pause.take().is_some() {
            self.backlog.note_outage(self.reader, None);
        }
    }
}
