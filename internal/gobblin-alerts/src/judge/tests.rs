use State::{Cancelled, Committed, Failed, Running};

use super::*;
use crate::examples::{DAY, at, backfill, failed, job, moved, ok, run};
use crate::past_alerts;
use gobblin_core::model::{AlertRules, Expectation, RunRecord};

const HOUR: Duration = Duration::from_secs(3600);

/// Each alert as its name and its run, with the count of failures, and with `?` if nobody is told yet.
fn shown(job: &JobFacts) -> String {
    let show = |alert: &Alert| {
        let count = if alert.failures > 1 { format!(" x{}", alert.failures) } else { String::new() };
        format!(
            "{} {}{count}{}",
            alert.name(),
            alert.run_id.as_deref().unwrap_or("-"),
            if alert.is_due { "" } else { "?" }
        )
    };
    open_alerts(job, job.now_ms).iter().map(show).collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn assert_table(rules: &AlertRules, table: &[(&[RunRecord], i64, &str)]) {
    for (row, (runs, now, expected)) in table.iter().enumerate() {
        assert_eq!(shown(&job(rules, runs, *now)), *expected, "row {row}");
    }
}

#[test]
fn a_failure_stands_until_a_run_that_started_after_it_ended_commits() {
    assert_table(
        &AlertRules::default(),
        &[
            (&[], 9, ""),
            (&[ok(0), failed(2)], 9, "failure r2"),
            (&[failed(0), ok(1)], 9, ""),
            (&[failed(0), run(Cancelled, 2, 3), failed(4)], 9, "failure r4 x2"),
            (&[failed(0), run(Running, 2, 3)], 9, "failure r0"),
            // A second copy exits while the first goes on to fail.
            (&[run(Failed, 0, 5), ok(1), ok(3)], 9, "failure r0"),
            (&[run(Failed, 0, 5), ok(1), failed(6)], 9, "failure r6 x2"),
            (&[run(Failed, 0, 5), failed(1), ok(3)], 9, "failure r0"),
            (&[run(Failed, 0, 5), ok(1), ok(5)], 9, ""),
            (&[run(Committed, 0, 5), failed(1)], 9, "failure r1"),
            (&[failed(0), backfill(ok(2))], 9, "failure r0"),
            (&[backfill(failed(0)), ok(2)], 9, "backfill_failure r0"),
            (&[backfill(failed(0)), backfill(ok(2))], 9, ""),
        ],
    );
}

#[test]
fn failures_are_told_from_the_limit_on_and_always_without_history() {
    let rules = AlertRules { max_failures: Some(3), ..AlertRules::default() };
    assert_table(
        &rules,
        &[
            (&[failed(0), ok(2), failed(4), failed(6)], 9, "failure r6 x2?"),
            (&[failed(2), failed(4), failed(6)], 9, "failure r6 x3"),
            (&[backfill(failed(0))], 9, "backfill_failure r0"),
        ],
    );
    assert_eq!(shown(&JobFacts { is_partial: true, ..job(&rules, &[failed(0)], 9) }), "failure r0");
    assert_eq!(shown(&JobFacts { unlisted_failures: 40, ..job(&rules, &[failed(0)], 9) }), "failure r0 x41");
}

#[test]
fn an_outcome_that_may_yet_change_raises_and_resolves_nothing() {
    for (runs, expected) in [([ok(0), failed(2)], "failure r2?"), ([failed(0), ok(2)], "failure r0")] {
        let mut job = job(&AlertRules::default(), &runs, 9);
        job.runs[0].is_provisional = true;
        assert_eq!(shown(&job), expected);
    }
}

#[test]
fn runs_from_a_wrong_clock_go_by_their_order() {
    let mut job = job(&AlertRules::default(), &[run(Failed, 0, 5), ok(0)], 9);
    job.runs[0].has_own_times = false;
    assert_eq!(shown(&job), "");
}

#[test]
fn the_last_commit_is_judged_against_the_median_of_three_or_more_good_runs() {
    assert_table(
        &AlertRules { min_records: Some(10), volume_drop: Some(0.5), ..AlertRules::default() },
        &[
            (&[moved(0, 9)], 99, "few_records r0"),
            (&[ok(0), ok(2), moved(4, 49)], 99, ""),
            (&[ok(0), moved(2, 9000), ok(4), moved(6, 50)], 99, ""),
            (&[ok(0), moved(2, 9000), ok(4), moved(6, 49)], 99, "volume r6"),
            (&[ok(0), ok(2), ok(4), moved(6, 9)], 99, "few_records r6"),
            (&[ok(0), ok(2), ok(4), moved(6, 49), failed(8)], 99, "failure r8, volume r6"),
            (&[ok(0), ok(2), ok(4), moved(6, 49), ok(8)], 99, ""),
            (&[ok(0), ok(2), backfill(ok(4)), moved(6, 49), backfill(moved(8, 1))], 99, ""),
        ],
    );
}

#[test]
fn sundays_can_be_compared_with_sundays() {
    let mut runs: Vec<_> = (0..28).map(|day| moved(day * DAY, if day % 7 == 6 { 10 } else { 100 })).collect();
    let by_run = AlertRules { volume_drop: Some(0.5), ..AlertRules::default() };
    let by_weekday = AlertRules { usual_by_weekday: true, ..by_run.clone() };
    assert_eq!(shown(&job(&by_run, &runs, 28 * DAY)), "volume r38880");
    assert_eq!(shown(&job(&by_weekday, &runs, 28 * DAY)), "");
    runs[27] = moved(27 * DAY, 4);
    assert_eq!(shown(&job(&by_weekday, &runs, 28 * DAY)), "volume r38880");
}

#[test]
fn a_run_is_too_long_or_stalled_only_while_it_runs() {
    let mut stalled = run(Running, 0, 30);
    stalled.progress.stalled_since_ms = Some(0);
    assert_table(
        &AlertRules { max_duration: Some(HOUR), stall_after: Some(HOUR / 4), ..AlertRules::default() },
        &[
            (&[run(Running, 0, 60)], 60, ""),
            (&[run(Running, 0, 61)], 61, "duration r0"),
            (&[run(Running, 0, 0)], 62, "duration r0"),
            (&[run(Running, 0, 61), ok(5)], 61, "duration r0"),
            (&[run(Committed, 0, 61)], 99, ""),
            (&[stalled], 30, "stall r0"),
        ],
    );
}

#[test]
fn a_job_is_overdue_from_the_end_of_its_grace_until_a_run_starts() {
    let weekdays = AlertRules { expected: Some(Expectation::Cron("30 2 * * 1-5".into())), ..AlertRules::default() };
    let friday = 4 * DAY + 150;
    let monday = 7 * DAY + 150;
    assert_table(
        &weekdays,
        &[
            (&[ok(friday)], monday + 10, ""),
            (&[ok(friday)], monday + 11, "overdue r5910"),
            (&[ok(friday), run(Running, monday + 20, monday + 20)], monday + 21, ""),
            (&[ok(friday), ok(monday - 2)], monday + 11, ""),
            (&[ok(friday), backfill(ok(monday))], monday + 11, "overdue r5910"),
            (&[failed(friday)], monday + 11, "failure r5910, overdue r5910"),
            (&[], monday, "overdue -?"),
        ],
    );
    let in_tokyo = AlertRules { zone: Some("Asia/Tokyo".into()), grace: Some(HOUR), ..weekdays.clone() };
    assert_table(&in_tokyo, &[(&[ok(friday)], monday - 480, ""), (&[ok(friday)], monday - 479, "overdue r5910")]);
    let every = AlertRules { expected: Some(Expectation::Every(HOUR)), ..AlertRules::default() };
    assert_table(&every, &[(&[ok(0)], 66, ""), (&[ok(0)], 67, "overdue r0")]);
    for (now, expected) in [(160, "overdue -?"), (161, "overdue -")] {
        assert_eq!(shown(&JobFacts { awaited_since_ms: Some(at(149)), ..job(&weekdays, &[], now) }), expected);
    }
}

#[test]
fn a_retired_job_has_no_alert_and_comes_back_without_its_old_ones() {
    let rules = AlertRules { expected: Some(Expectation::Every(HOUR)), ..AlertRules::default() };
    let retired = |runs: &[RunRecord]| shown(&JobFacts { retired_after_ms: Some(at(0)), ..job(&rules, runs, 200) });
    assert_eq!(retired(&[failed(0)]), "");
    assert_eq!(retired(&[failed(0), run(Running, 199, 200)]), "");
    assert_eq!(retired(&[failed(0), failed(100)]), "failure r100, overdue r100");
}

#[test]
fn past_alerts_have_the_times_at_which_they_opened_and_resolved() {
    let rules = AlertRules {
        expected: Some(Expectation::Every(2 * HOUR)),
        min_records: Some(10),
        max_duration: Some(HOUR),
        ..AlertRules::default()
    };
    let runs = [failed(0), failed(10), moved(20, 1), run(Committed, 200, 290), failed(300)];
    let minute = |time_ms: i64| (time_ms - at(0)) / 60_000;
    let past = past_alerts(&job(&rules, &runs, 400));
    let past: Vec<_> =
        past.iter().map(|past| (past.alert.name(), minute(past.opened_ms), minute(past.resolved_ms))).collect();
    let expected = [("few_records", 21, 290), ("duration", 260, 290), ("overdue", 150, 200), ("failure", 1, 21)];
    assert_eq!(past, expected.map(|(name, opened, resolved)| (name.to_owned(), opened, resolved)));
}
