//! Notices a run that is taking too long or has stalled, while it still runs.

use std::time::Duration;

use gobblin_core::model::{Alarm, AlertRules, Counts, Cursor, JobSettings, Progress, State, TaskTotals, Watermarks};

/// The figures that change when a run moves.
#[derive(Debug, Default, PartialEq)]
struct Movement {
    counts: Counts,
    tasks: TaskTotals,
    watermarks: Watermarks,
    cursor: Option<String>,
    stages: Vec<(u32, State)>,
}

/// Raises an alarm when a run passes its limit, and one for each stall. Its only clock is the duration in the figures that it is shown.
#[derive(Debug)]
pub(crate) struct Watchdog {
    /// It is `None` once it has been passed.
    max_duration: Option<Duration>,
    stall_after: Option<Duration>,
    figures: Movement,
    moved_ms: u64,
    is_stalled: bool,
}

impl Watchdog {
    /// A watchdog, if the job has a rule for one.
    pub fn of(settings: &JobSettings) -> Option<Self> {
        let &AlertRules { max_duration, stall_after, .. } = settings.alerts.as_ref()?;
        max_duration.or(stall_after)?;
        Some(Self { max_duration, stall_after, figures: Movement::default(), moved_ms: 0, is_stalled: false })
    }

    /// The alarm that `progress` newly calls for.
    pub fn look(&mut self, progress: &Progress) -> Option<Alarm> {
        let figures = Movement {
            counts: progress.all_counts(),
            tasks: progress.tasks,
            watermarks: progress.watermarks,
            cursor: progress.cursor.as_ref().map(Cursor::shown),
            stages: progress.stages.iter().map(|stage| (stage.attempt, stage.own_state)).collect(),
        };
        if figures != self.figures {
            self.figures = figures;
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
    fn a_stall_counts_from_the_last_movement() {
        let rules = AlertRules { stall_after: TWO_MINUTES, ..AlertRules::default() };
        assert_eq!(alarms(rules.clone(), &[0, 0, 0, 1, 1, 1, 2, 2, 2]), []);
        assert_eq!(alarms(rules, &[0, 1, 1, 1, 1, 1, 2, 2, 2, 2]), [(4, Alarm::Stalled), (9, Alarm::Stalled)]);
    }
}
