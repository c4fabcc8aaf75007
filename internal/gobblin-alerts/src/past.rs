//! The alerts that a job has had, found by judging it as of each of its runs.

use super::alert::{Alert, Kind};
use super::facts::JobFacts;
use super::judge::open_alerts;
use gobblin_core::model::State;

/// An alert that has resolved.
#[derive(Clone, Debug)]
pub struct PastAlert {
    /// The alert, as it last was.
    pub alert: Alert,
    /// When it opened, in epoch milliseconds.
    pub opened_ms: i64,
    /// When it resolved.
    pub resolved_ms: i64,
}

/// The resolved alerts among the runs of `job`, which must be consecutive and whole. The latest comes first.
///
/// Each run is judged by its own rules. A run does not remember its stalls, so those are not among them.
pub fn past_alerts(job: &JobFacts) -> Vec<PastAlert> {
    let mut open: Vec<PastAlert> = Vec::new();
    let mut past = Vec::new();
    let mut then = JobFacts { name: job.name.clone(), ..JobFacts::default() };
    let mut note = |then: &JobFacts, time_ms: i64, judges_schedule: bool| {
        let mut alerts = open_alerts(then, time_ms);
        alerts.retain(|alert| alert.kind != Kind::Overdue || (judges_schedule && alert.is_due));
        let has_resolved = |known: &mut PastAlert| alerts.iter().all(|alert| !alert.is_same_kind(&known.alert));
        past.extend(open.extract_if(.., has_resolved).map(|known| PastAlert { resolved_ms: time_ms, ..known }));
        for alert in alerts {
            match open.iter_mut().find(|known| known.alert.is_same_kind(&alert)) {
                Some(known) => known.alert = alert,
                None => open.push(PastAlert { opened_ms: alert.since_ms, resolved_ms: 0, alert }),
            }
        }
    };
    for run in job.runs.iter().rev() {
        if !run.is_backfill {
            note(&then, run.start_ms, true);
            note(&then, run.start_ms, false);
        }
        then.runs.insert(0, run.clone());
        then.runs[0].state = State::Running;
        note(&then, run.end_ms, false);
        if !run.is_backfill {
            then.take_rules(run.record.as_ref().map(|record| &*record.settings), None);
        }
        then.runs[0].state = run.state;
        note(&then, run.end_ms, false);
    }
    past.sort_by_key(|past| std::cmp::Reverse(past.resolved_ms));
    past
}
