//! Finds the reporters that have died, and takes no outage of the server for their silence.
//!
//! The deadline of a reported run is held: no reader sees it pass. The server lets it pass only if it has itself been
//! listening, without a gap, for all the time in which the run was silent.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::{JobSettings, RunRecord};

use crate::db::store::Store;
use crate::ingest::held;
use crate::model::error::HistoryError;

/// How often the server looks.
const INTERVAL_MS: i64 = 500;
/// However quick a heartbeat is, a reporter needs this long to come back after an outage.
const MIN_LISTENING_MS: i64 = 3000;

/// The pauses between the moments at which the server could take reports, by the database's clock.
#[derive(Clone, Default)]
struct Gaps {
    last_ms: Option<i64>,
    /// The end and the length of each gap that no later one is as long as.
    longest: VecDeque<(i64, i64)>,
}

impl Gaps {
    fn note_listening(&mut self, now_ms: i64) {
        // At the start, and after a clock was set back, nothing is known of the time before.
        let known_ms = self.last_ms.replace(now_ms).filter(|last_ms| *last_ms <= now_ms);
        let length_ms = known_ms.map_or(i64::MAX, |last_ms| now_ms - last_ms);
        while self.longest.back().is_some_and(|(_, earlier_ms)| *earlier_ms <= length_ms) {
            self.longest.pop_back();
        }
        self.longest.push_back((now_ms, length_ms));
    }

    /// Whether a run with these settings would have been heard, had it been alive. A gap of one beat costs it only one.
    fn would_have_heard(&self, settings: &JobSettings) -> bool {
        let Some(now_ms) = self.last_ms else { return false };
        let milliseconds = |duration: Duration| i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        let from_ms = now_ms.saturating_sub(milliseconds(settings.lost_after()).max(MIN_LISTENING_MS));
        let tolerated_ms = milliseconds(settings.heartbeat).max(2 * INTERVAL_MS);
        self.longest.iter().all(|(end_ms, length_ms)| *end_ms < from_ms || *length_ms <= tolerated_ms)
    }
}

#[derive(Default)]
pub struct SilenceWatch(Gaps);

impl SilenceWatch {
    pub const INTERVAL: Duration = Duration::from_millis(INTERVAL_MS as u64);

    /// Ends the silent runs as lost, and returns them. It is to be called each [`Self::INTERVAL`] in which the server
    /// has turned no reporter away.
    pub fn look(&mut self, store: &mut Store) -> Result<Vec<Arc<RunRecord>>, HistoryError> {
        let Some((now_ms, silent)) = store.call(|db| held::silent_reported_runs(db).map(Some))? else {
            return Ok(Vec::new());
        };
        self.0.note_listening(now_ms);
        let gaps = self.0.clone();
        let is_gone = |settings: &JobSettings| gaps.would_have_heard(settings);
        let began = Instant::now();
        let mut ended = Vec::new();
        // The rest wait for the next look, which would otherwise find a gap.
        for run in
            silent.iter().filter(|run| is_gone(&run.settings)).take_while(|_| began.elapsed() < Self::INTERVAL / 2)
        {
            let outcome = store.call(|db| db.transaction(|db| held::release_deadlines(db, &run.id, now_ms, &is_gone)));
            match outcome {
                Ok(run) => ended.extend(run),
                Err(error) => {
                    // A database that cannot be written has taken no heartbeats either.
                    self.0 = Gaps::default();
                    return Err(error);
                }
            }
        }
        if !ended.is_empty() {
            store.wake_dispatchers();
        }
        Ok(ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_counts_only_if_the_server_has_listened_through_it() {
        let settings = JobSettings { heartbeat: Duration::from_secs(10), ..JobSettings::default() };
        let mut gaps = Gaps::default();
        let mut listen = |from_s: i64, until_s: i64| {
            (2 * from_s..=2 * until_s).for_each(|half| gaps.note_listening(half * 500));
            gaps.would_have_heard(&settings)
        };
        assert!(!listen(1000, 1060), "it has only just started");
        assert!(listen(1060, 1061));
        assert!(listen(1070, 1071), "a short pause costs one beat");
        assert!(!listen(1090, 1150), "it was paused, or cut off from its database");
        assert!(listen(1150, 1151));
        assert!(!listen(500, 560), "the clock was set back");
        assert!(listen(560, 561));
    }
}
