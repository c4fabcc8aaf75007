//! The one function that says what is wrong with a job.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::alert::{Alert, Kind};
use super::facts::{CLOCK_TOLERANCE_MS, JobFacts};
use super::run_facts::{FEWEST_TO_COMPARE, Figures, RunFacts};
use super::schedule::{DueStart, Expected};
use gobblin_core::model::State;
use gobblin_core::support::text;

/// Alerts are kept, listed and sent, so a long error is cut.
const CAUSE_BYTES: usize = 2000;

/// The alerts of `job` that are open at `now_ms`, the gravest first.
pub fn open_alerts(job: &JobFacts, now_ms: i64) -> Vec<Alert> {
    if job.is_disabled || job.is_retired() {
        return Vec::new();
    }
    let mut alerts = Vec::from_iter(failure(job, false));
    // The oldest run in trouble stands for all that are in progress.
    for run in job.runs.iter().rev().filter(|run| run.state == State::Running) {
        for alert in [stall(job, run), too_long(job, run, now_ms)].into_iter().flatten() {
            if !alerts.iter().any(|open| open.is_same_kind(&alert)) {
                alerts.push(alert);
            }
        }
    }
    alerts.extend(overdue(job, now_ms));
    if let Some(commit) = job.last_commit().filter(|run| !job.predates_retirement(run)) {
        alerts.extend(broken_rules(job, commit));
    }
    alerts.extend(failure(job, true));
    alerts
}

fn raised_by(run: &RunFacts, kind: Kind, since_ms: i64, cause: String) -> Alert {
    let run_id = Some(run.id.clone());
    Alert { kind, is_backfill: run.is_backfill, run_id, since_ms, cause, failures: 0, is_lost: false, is_due: true }
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn written(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(duration)
}

fn failure(job: &JobFacts, is_backfill: bool) -> Option<Alert> {
    let standing = job.standing_failures(is_backfill);
    let latest = standing.first()?;
    let failures = standing.len() as u64 + if is_backfill { 0 } else { job.unlisted_failures };
    // A backfill may never run again, and without history an alert too many does less harm than one too few.
    let is_tolerated = !is_backfill && !job.is_partial && failures < job.rules.max_failures.unwrap_or(1).into();
    let error = latest.record.as_ref().and_then(|record| record.error.as_deref()).unwrap_or_default();
    Some(Alert {
        failures,
        is_lost: latest.record.as_ref().is_some_and(|record| record.lost),
        // Silence may be the database's own outage, so `gobblin check` confirms it first.
        is_due: !is_tolerated && !latest.is_provisional,
        ..raised_by(latest, Kind::Failure, latest.end_ms, text::clip(error, CAUSE_BYTES).into_owned())
    })
}

fn too_long(job: &JobFacts, run: &RunFacts, now_ms: i64) -> Option<Alert> {
    // A backfill is often given more time than the job's regular runs.
    let limit = match &run.record {
        Some(record) if run.is_backfill => record.settings.alert_rules().max_duration?,
        _ => job.rules.max_duration?,
    };
    // The stored duration is exact but may be old. The clock serves a rule that the run's own process lacks.
    let by_clock_ms = if run.has_own_times { now_ms.saturating_sub(run.start_ms) - CLOCK_TOLERANCE_MS } else { 0 };
    let elapsed_ms = i64::try_from(run.figures.duration_ms).unwrap_or(i64::MAX).max(by_clock_ms);
    if elapsed_ms <= milliseconds(limit) {
        return None;
    }
    let cause = format!("It was still running after {} (alert.max.duration).", written(limit));
    Some(raised_by(run, Kind::TooLong, run.start_ms.saturating_add(milliseconds(limit)), cause))
}

/// Only the run's own process sees whether it moves.
fn stall(job: &JobFacts, run: &RunFacts) -> Option<Alert> {
    let record = run.record.as_ref()?;
    let moved_ms = run.start_ms.saturating_add_unsigned(record.progress.stalled_since_ms?);
    let limit = record.settings.alert_rules().stall_after.or(job.rules.stall_after)?;
    let cause = format!("No count, task or watermark had moved for {} (alert.stall.after).", written(limit));
    Some(raised_by(run, Kind::Stalled, moved_ms.saturating_add(milliseconds(limit)), cause))
}

fn broken_rules(job: &JobFacts, run: &RunFacts) -> Vec<Alert> {
    if !job.rules.judge_commits() {
        return Vec::new();
    }
    let mut baseline = job.baseline(run);
    if baseline.len() < FEWEST_TO_COMPARE {
        baseline.clear();
    }
    let mut broken = Vec::from_iter(too_little_data(job, run.figures.records, Figures::median(&baseline)));
    for (name, condition) in job.conditions() {
        if let Some(figures) = condition.judge(run, &baseline) {
            broken.push((Kind::Rule(name.clone()), format!("It broke alert.when.{name}: {figures}.")));
        }
    }
    broken.into_iter().map(|(kind, cause)| raised_by(run, kind, run.end_ms, cause)).collect()
}

fn too_little_data(job: &JobFacts, records: u64, usual: Option<Figures>) -> Option<(Kind, String)> {
    let moved = text::counted(records, "record");
    if let Some(least) = job.rules.min_records.filter(|least| records < *least) {
        return Some((
            Kind::FewRecords,
            format!("It moved {moved}, and alert.min.records is {}.", text::grouped(least)),
        ));
    }
    let drop = job.rules.volume_drop?;
    let usual = usual?.records;
    if records as f64 >= usual as f64 * (1.0 - drop) {
        return None;
    }
    let cause =
        format!("It moved {moved}, against the usual {}, and alert.volume.drop is {drop}.", text::grouped(usual));
    Some((Kind::VolumeDrop, cause))
}

/// When the next run of `job` should start, or should have. `None` if it has no schedule, or nothing to count from.
pub fn next_expected_ms(job: &JobFacts) -> Option<i64> {
    due_start(job).map(|(_, due)| due.expected_ms)
}

fn due_start(job: &JobFacts) -> Option<(Expected, DueStart)> {
    let expectation = job.rules.expected.as_ref().filter(|_| !job.is_disabled && !job.is_retired())?;
    let last_start_ms = job.last_regular().map(|run| run.start_ms);
    // History gives 0 for a start that it cannot know.
    let since_ms = last_start_ms.or(job.awaited_since_ms).filter(|since_ms| *since_ms > 0)?;
    let expected = Expected::new(expectation, job.zone(), job.rules.grace)?;
    let due = expected.next_start(since_ms, last_start_ms)?;
    Some((expected, due))
}

fn overdue(job: &JobFacts, now_ms: i64) -> Option<Alert> {
    job.rules.expected.as_ref()?;
    let last = job.last_regular();
    let awaited_since_ms = job.awaited_since_ms.unwrap_or(now_ms);
    let missed = due_start(job).filter(|(_, due)| due.is_missed(now_ms));
    let (since_ms, cause) = match (&missed, last) {
        (Some((expected, due)), _) => {
            (due.limit_ms, expected.cause(*due, awaited_since_ms, last.map(|run| run.start_ms)))
        }
        // A job that has never run shows from the first, but nobody is told before it is late.
        (None, None) => (awaited_since_ms, "It has never run. Its first start is not due yet.".to_owned()),
        (None, Some(_)) => return None,
    };
    Some(Alert {
        kind: Kind::Overdue,
        is_backfill: false,
        run_id: last.map(|run| run.id.clone()),
        since_ms,
        cause,
        failures: 0,
        is_lost: false,
        is_due: missed.is_some(),
    })
}
