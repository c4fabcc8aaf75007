//! Records and bytes a second.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gobblin_core::model::Counts;

const WINDOW: Duration = Duration::from_secs(10);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    totals: [u64; 2],
}

impl Sample {
    fn of(at: Instant, counts: &Counts) -> Self {
        Self { at, totals: [counts.records, counts.bytes] }
    }

    fn since(self, earlier: Self) -> [f64; 2] {
        per_second([0, 1].map(|at| self.totals[at].saturating_sub(earlier.totals[at])), self.at - earlier.at)
    }
}

/// The mean rates of `amounts` over `duration`.
pub(crate) fn per_second(amounts: [u64; 2], duration: Duration) -> [f64; 2] {
    amounts.map(|amount| amount as f64 / duration.as_secs_f64().max(1e-6))
}

/// The rates of some work. Reading them changes nothing, as there may be several readers.
pub(crate) struct Rate {
    first: Sample,
    recent: VecDeque<Sample>,
    last: Option<Sample>,
}

impl Rate {
    pub fn start(now: Instant, counts: &Counts) -> Self {
        Self { first: Sample::of(now, counts), recent: VecDeque::new(), last: None }
    }

    pub fn sample(&mut self, now: Instant, counts: &Counts) {
        if self.last.is_none() && now - self.recent.back().unwrap_or(&self.first).at >= SAMPLE_EVERY {
            self.recent.push_back(Sample::of(now, counts));
            while self.recent.get(1).is_some_and(|second| now - second.at >= WINDOW) {
                self.recent.pop_front();
            }
        }
    }

    pub fn end(&mut self, now: Instant, counts: &Counts) {
        self.last = Some(Sample::of(now, counts));
    }

    /// Goes on with work that began at `started`, unless the last end was more than `hold` before that.
    pub fn resume(&mut self, started: Instant, hold: Duration) -> bool {
        // Work that is heard of later may have begun earlier.
        self.first.at = self.first.at.min(started);
        self.last.take().is_none_or(|last| started - last.at <= hold)
    }

    /// Over the last ten seconds or so; after the end, the mean of the whole for `hold`, then 0.
    pub fn read(&self, now: Instant, counts: &Counts, hold: Duration) -> [f64; 2] {
        if let Some(last) = self.last {
            return if now - last.at > hold { [0.0; 2] } else { last.since(self.first) };
        }
        let window_start = match self.recent.front() {
            Some(oldest) if now - oldest.at >= WINDOW => *oldest,
            _ => self.first,
        };
        Sample::of(now, counts).since(window_start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_the_recent_past_then_the_mean_then_zero() {
        let (start, hold) = (Instant::now(), Duration::from_secs(30));
        let at = |seconds| start + Duration::from_secs(seconds);
        // 100 records a second for a minute, then 10 a second for a minute.
        let counts = |second: u64| Counts {
            records: second.min(60) * 100 + second.saturating_sub(60) * 10,
            ..Counts::default()
        };
        let mut rate = Rate::start(start, &counts(0));
        let readings: Vec<_> = (1..=120)
            .map(|second| {
                rate.sample(at(second), &counts(second));
                rate.read(at(second), &counts(second), hold)[0]
            })
            .collect();
        assert_eq!([readings[2], readings[59], readings[64], readings[119]], [100.0, 100.0, 55.0, 10.0]);
        rate.end(at(120), &counts(120));
        assert_eq!(rate.read(at(150), &counts(120), hold)[0], 55.0);
        assert_eq!(rate.read(at(151), &counts(120), hold)[0], 0.0);
    }
}
