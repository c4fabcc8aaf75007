//! Notices a run that is taking too long or has stalled, while it still runs.

use std::time::Duration;

use gobblin_core::model::{Alarm, AlertRules, Counts, Cursor, JobSettings, Progress, State, Watermarks};

/// The figures that change when a run has got something done.
#[derive(Debug, Default, PartialEq)]
struct Movement {
    succeeded_tasks: u64,
    watermarks: Watermarks,
    cursor: Option<String>,
    checkpoint: Option<String>,
    stages: Vec<(u32, State)>,
}

/// Raises an alarm when a run passes its limit, and one for each stall. Its only clock is the duration in the figures that it is shown.
#[derive(Debug)]
pub(crate) struct Watchdog {
    /// It is `None` once it has been passed.
    max_duration: Option<Duration>,
    stall_after: Option<Duration>,
    figures: Movement,
    counts: Counts,
    failed_tasks: u64,
    /// When a task last failed, unless something has been done since.
    failed_ms: Option<u64>,
    moved_ms: u64,
    is_stalled: bool,
}

impl Watchdog {
    /// A watchdog, if the job has a rule for one.
    pub fn of(settings: &JobSettings) -> Option<Self> {
        let &AlertRules { max_duration, stall_after, .. } = settings.alerts.as_ref()?;
        max_duration.or(stall_after)?;
        Some(Self {
            max_duration,
            stall_after,
            figures: Movement::default(),
            counts: Counts::default(),
            failed_tasks: 0,
            failed_ms: None,
            moved_ms: 0,
            is_stalled: false,
        })
    }

    /// The alarm that `progress` newly calls for.
    pub fn look(&mut self, progress: &Progress) -> Option<Alarm> {
        let figures = Movement {
            succeeded_tasks: progress.tasks.succeeded,
            watermarks: progress.watermarks,
            cursor: progress.cursor.as_ref().map(Cursor::shown),
            checkpoint: progress.checkpoint.as_ref().map(Cursor::shown),
            stages: progress.stages.iter().map(|stage| (stage.attempt, stage.own_state)).collect(),
        };
        let is_done = std::mem::replace(&mut self.figures, figures) != self.figures;
        let has_counted = std::mem::replace(&mut self.counts, progress.all_counts()) != self.counts;
        if std::mem::replace(&mut self.failed_tasks, progress.tasks.failed) < self.failed_tasks {
            self.failed_ms = Some(progress.duration_ms);
        }
        self.failed_ms.take_if(|_| is_done);
        // What tasks count before they fail is no progress. Counts tell again once the failures have stopped.
        let calm_ms = self.stall_after.unwrap_or_default().as_millis() as u64 / 2;
        let is_failing =
            self.failed_ms.is_some_and(|failed_ms| progress.duration_ms.saturating_sub(failed_ms) < calm_ms);
        if is_done || (has_counted && !is_failing) {
            self.moved_ms = progress.duration_ms;
            self.is_stalled = false;
        }
        let still_ms = progress.duration_ms.saturating_sub(self.moved_ms);
        if self.max_duration.is_some_and(|limit| u128::from(progress.duration_ms) > limit.as_millis()) {
            self.max_duration = None;
            return Some(Alarm::TooLong);
        }
        if !self.is_stalled && self.stall_after.is_some_and(|limit| u128::from(still_ms) > limit.as_millis()) {
            self.is_stalled = true;
            return Some(Alarm::Stalled);
        }
        None
    }

    /// While the run is stalled, the duration at which it last moved.
    pub fn stalled_since_ms(&self) -> Option<u64> {
        self.is_stalled.then_some(self.moved_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The alarms for a run that has so many records at each minute.
    fn alarms(rules: AlertRules, records: &[u64]) -> Vec<(u64, Alarm)> {
        let settings = JobSettings { alerts: Some(rules), ..JobSettings::default() };
        let mut watchdog = Watchdog::of(&settings).unwrap();
        let look = |(minute, &records)| {
            let counts = Counts { records, ..Counts::default() };
            Some((minute, watchdog.look(&Progress { duration_ms: minute * 60_000, counts, ..Progress::default() })?))
        };
        (0..).zip(records).filter_map(look).collect()
    }

    const TWO_MINUTES: Option<Duration> = Some(Duration::from_secs(120));

    #[test]
    fn a_long_run_draws_one_alarm_and_a_short_one_none() {
        let rules = AlertRules { max_duration: TWO_MINUTES, ..AlertRules::default() };
        assert_eq!(alarms(rules.clone(), &[0, 1, 2]), []);
        assert_eq!(alarms(rules, &[0, 1, 2, 3, 4, 5]), [(3, Alarm::TooLong)]);
    }

    #[test]
    fn tasks_that_fail_are_no_progress_whatever_they_count() {
        // Each step is the tasks that have failed and succeeded by the next half minute, while records keep coming.
        let stalls = |steps: &[(u64, u64)]| {
            let alerts = Some(AlertRules { stall_after: TWO_MINUTES, ..AlertRules::default() });
            let mut watchdog = Watchdog::of(&JobSettings { alerts, ..JobSettings::default() }).unwrap();
            (1..).zip(steps).any(|(step, &(failed, succeeded))| {
                let tasks = gobblin_core::model::TaskTotals { started: step, failed, succeeded, cancelled: 0 };
                let counts = Counts { records: step, ..Counts::default() };
                watchdog.look(&Progress { duration_ms: step * 30_000, counts, tasks, ..Progress::default() }).is_some()
            })
        };
        assert!(stalls(&[(1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0)]));
        assert!(!stalls(&[(1, 0), (2, 0), (2, 1), (3, 1), (4, 1), (5, 1)]));
        assert!(!stalls(&[(1, 0); 12]));
    }

    #[test]
    fn a_stall_counts_from_the_last_movement() {
        let rules = AlertRules { stall_after: TWO_MINUTES, ..AlertRules::default() };
        assert_eq!(alarms(rules.clone(), &[0, 0, 0, 1, 1, 1, 2, 2, 2]), []);
        assert_eq!(alarms(rules, &[0, 1, 1, 1, 1, 1, 2, 2, 2, 2]), [(4, Alarm::Stalled), (9, Alarm::Stalled)]);
    }
}
