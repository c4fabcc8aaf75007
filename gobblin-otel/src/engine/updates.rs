//! Decides when a running run or task has changed enough to be stored again.

use std::collections::HashMap;
use std::time::Duration;

use gobblin_core::model::{Counts, Cursor, Progress, Properties, RunRecord};

/// How many running tasks get fresh figures on each tick, on average.
const TASKS_PER_TICK: u64 = 20;
/// The same for those that have a new checkpoint.
const CHECKPOINTS_PER_TICK: u64 = 200;
/// A duration that has grown by less than this is never the only reason for an update.
const MIN_GROWTH: Duration = Duration::from_millis(500);
/// The same for a worker. Each update of an idle one takes a connection that all workers share.
const MIN_GROWTH_OF_WORKER: Duration = Duration::from_secs(30);

/// Figures that hold more bytes than this are published less often than each tick, in proportion.
const BYTES_PER_TICK: usize = 8192;

/// Names one attempt of a task: its number, and the attempt.
pub(super) type AttemptId = (u64, u32);

/// What was last published of a running task.
struct PublishedTask {
    counts: Counts,
    checkpoint: Option<Cursor>,
    duration: Duration,
    /// The last tick at which it was running.
    seen: u64,
}

/// What was last published of a run and its running tasks.
pub(super) struct Updates {
    heartbeat: Duration,
    least_growth: Duration,
    progress: Progress,
    properties: Properties,
    tasks: HashMap<AttemptId, PublishedTask>,
    tick: u64,
    /// The tick at which the run's figures were last published.
    progress_tick: u64,
    running: u64,
    is_ending: bool,
}

impl Updates {
    pub fn new(start: &RunRecord) -> Self {
        Self {
            heartbeat: start.settings.heartbeat,
            least_growth: if start.worker.is_some() { MIN_GROWTH_OF_WORKER } else { MIN_GROWTH },
            progress: start.progress.clone(),
            properties: start.properties.clone(),
            tasks: HashMap::new(),
            tick: 0,
            progress_tick: 0,
            running: 0,
            is_ending: false,
        }
    }

    /// Begins a tick at which so many tasks are running.
    pub fn begin_tick(&mut self, running: usize) {
        let last_tick = self.tick;
        self.tasks.retain(|_, task| task.seen == last_tick);
        self.tick += 1;
        self.running = running as u64;
    }

    /// Whether the task with this number is among those of this tick, if about `per_tick` take their turns at each.
    fn has_turn(&self, number: u64, per_tick: u64) -> bool {
        (number + self.tick).is_multiple_of(self.running.div_ceil(per_tick).max(1))
    }

    /// Work that counts nothing still gets older, and may be killed at any moment. Its stored
    /// duration is kept within a quarter of the true one or the least growth, and within a heartbeat.
    fn is_outdated(&self, published: Duration, duration: Duration) -> bool {
        duration.saturating_sub(published) >= (published / 3).max(self.least_growth).min(self.heartbeat)
    }

    /// Whether to publish a running task now. If so, it counts as published.
    pub fn take_task(
        &mut self,
        id: AttemptId,
        counts: &Counts,
        checkpoint: Option<Cursor>,
        duration: Duration,
    ) -> bool {
        let is_due = match self.tasks.get(&id) {
            None => true,
            Some(published) if published.checkpoint != checkpoint => self.has_turn(id.0, CHECKPOINTS_PER_TICK),
            Some(published) => {
                self.has_turn(id.0, TASKS_PER_TICK)
                    && (published.counts != *counts || self.is_outdated(published.duration, duration))
            }
        };
        if is_due {
            self.tasks.insert(id, PublishedTask { counts: counts.clone(), checkpoint, duration, seen: self.tick });
        } else if let Some(published) = self.tasks.get_mut(&id) {
            published.seen = self.tick;
        }
        is_due
    }

    pub fn has_new_properties(&self, properties: &Properties) -> bool {
        *properties != self.properties
    }

    pub fn has_new_progress(&self, progress: &Progress) -> bool {
        let last = &self.progress;
        let states =
            |progress: &Progress| Vec::from_iter(progress.stages.iter().map(|stage| (stage.attempt, stage.own_state)));
        if progress.retries != last.retries || progress.stalled_since_ms != last.stalled_since_ms {
            return true;
        }
        if progress.checkpoint != last.checkpoint {
            return true;
        }
        if self.tick - self.progress_tick < (progress.detail_weight() / BYTES_PER_TICK) as u64 {
            return false;
        }
        let has_moved = progress.counts != last.counts
            || progress.all_work != last.all_work
            || progress.cursor != last.cursor
            || states(progress) != states(last)
            || progress.tasks != last.tasks
            || progress.watermarks != last.watermarks
            || progress.expected != last.expected;
        if has_moved || self.is_ending {
            return has_moved;
        }
        // Memory that climbs is worth an update, as it may be the last that is heard of the process.
        let has_grown = progress.usage.peak_memory > last.usage.peak_memory + last.usage.peak_memory / 20;
        has_grown
            || self.is_outdated(Duration::from_millis(last.duration_ms), Duration::from_millis(progress.duration_ms))
    }

    /// From now on the mere passing of time is no news, as the ending is about to follow.
    pub fn note_ending(&mut self) {
        self.is_ending = true;
    }

    /// Notes that the run has been published with these figures and properties.
    pub fn note_run(&mut self, progress: &Progress, properties: Properties) {
        self.progress = progress.clone();
        self.progress_tick = self.tick;
        self.properties = properties;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gobblin_core::model::JobSettings;

    use super::*;

    fn updates() -> Updates {
        let settings = JobSettings { heartbeat: Duration::from_secs(10), ..JobSettings::default() };
        Updates::new(&RunRecord::start("orders", 0, Arc::new(settings)))
    }

    #[test]
    fn a_run_that_waits_to_end_is_published_only_if_it_has_moved() {
        let mut updates = updates();
        let mut progress = Progress { duration_ms: 5000, ..Progress::default() };
        assert!(updates.has_new_progress(&progress));
        updates.note_ending();
        assert!(!updates.has_new_progress(&progress));
        progress.counts.records = 1;
        assert!(updates.has_new_progress(&progress));
    }

    #[test]
    fn an_idle_tasks_stored_duration_stays_near_the_true_one_at_the_cost_of_few_updates() {
        let mut updates = updates();
        let mut published = Vec::new();
        for tick in 1..=6000 {
            let duration = Duration::from_millis(100 * tick);
            updates.begin_tick(1);
            if updates.take_task((0, 1), &Counts::default(), None, duration) {
                published.push(duration);
            }
            let behind = duration - *published.last().unwrap();
            assert!(behind <= (duration / 4).clamp(MIN_GROWTH, Duration::from_secs(10)), "at {duration:?}");
        }
        assert!(published.len() < 80, "{}", published.len());
    }

    #[test]
    fn many_busy_tasks_take_turns_and_a_retry_is_published_at_once() {
        let mut updates = updates();
        let mut tick = |records, attempt| {
            updates.begin_tick(1000);
            let counts = Counts { records, ..Counts::default() };
            (0..1000).filter(|&number| updates.take_task((number, attempt), &counts, None, Duration::ZERO)).count()
        };
        assert_eq!([tick(1, 1), tick(2, 1), tick(3, 1), tick(3, 2)], [1000, 20, 20, 1000]);
    }

    #[test]
    fn a_new_checkpoint_is_published_at_the_next_tick_unless_hundreds_of_tasks_run() {
        for (running, expected) in [(200, [200, 200, 200]), (1000, [1000, 200, 200])] {
            let mut updates = updates();
            let mut tick = || {
                updates.begin_tick(running);
                let checkpoint = Some(Cursor::new("page", &Default::default()));
                let is_due = |&number: &u64| {
                    updates.take_task((number, 1), &Counts::default(), checkpoint.clone(), Duration::ZERO)
                };
                (0..running as u64).filter(is_due).count()
            };
            assert_eq!([tick(), tick(), tick()], expected);
        }
    }
}
