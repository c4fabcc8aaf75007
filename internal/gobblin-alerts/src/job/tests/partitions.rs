//! Stories of a job whose runs have partitions.

use super::*;
use crate::MAX_PARTITION_ALERTS;

fn fails(partition: &str, minute: i64) -> Step {
    Run(of(partition, failed(minute)))
}

fn commits(partition: &str, minute: i64) -> Step {
    Run(of(partition, ok(minute)))
}

fn fills(partition: &str, minute: i64, records: u64) -> Step {
    Run(of(partition, backfill(moved(minute, records))))
}

#[test]
fn only_a_later_commit_of_its_own_partition_resolves_an_alert() {
    let tolerant = || Rules(AlertRules { max_failures: Some(3), ..none() });
    let table = [
        (vec![fails("a", 0), commits("b", 2), fills("c", 4, 9), Run(ok(6))], "failure@a"),
        (vec![fails("a", 0), fails("b", 2), fails("a", 4), commits("b", 6)], "failure@a*2 failure@b:Succeeded"),
        (vec![fails("a", 0), fills("a", 2, 9)], "failure@a:Succeeded"),
        (vec![Run(of("a", backfill(failed(0)))), fills("b", 2, 9)], "backfill_failure@a"),
        (vec![Run(of("a", backfill(failed(0)))), commits("a", 2)], "backfill_failure@a:Succeeded"),
        (vec![Run(of("a", run(State::Cancelled, 0, 1))), commits("b", 2)], "cancelled@a"),
        (vec![fails("a", 2), Run(of("a", run(State::Committed, 0, 5)))], "failure@a"),
        // A run with no partition is made good as before.
        (vec![Run(failed(0)), commits("a", 2)], "failure:Succeeded"),
        // A journal brings an old failure.
        (vec![commits("b", 5), fails("a", 0)], "failure@a"),
        (vec![fills("a", 5, 9), commits("b", 7), fails("a", 0)], "failure@a:Succeeded"),
        (vec![commits("a", 0), fails("a", 0)], "failure@a"),
        (vec![Run(of("a", lost(0, 1))), Run(of("a", running(0, 3, None)))], "failure@a:Resumed"),
        // Failures in a row count, for one partition or for the job.
        (vec![tolerant(), fails("a", 0), fails("b", 2), fails("c", 4)], "failure@a? failure@b? failure@c"),
        (
            vec![tolerant(), fails("a", 0), fails("b", 2), commits("c", 4), fails("d", 6)],
            "failure@a? failure@b? failure@d?",
        ),
        (
            vec![tolerant(), fails("a", 0), commits("b", 2), fails("a", 4), commits("c", 6), fails("a", 8)],
            "failure@a*3",
        ),
        // A backfill must keep the rule to resolve its alert, and opens none.
        (vec![Rules(at_least(500)), commits("a", 0), Run(of("b", moved(2, 900))), fills("c", 4, 9)], "few_records@a"),
        (vec![Rules(at_least(500)), commits("a", 0), Rules(none()), fills("a", 2, 9)], "few_records@a*2"),
        (vec![Rules(at_least(500)), commits("a", 0), Rules(none()), fills("a", 2, 900)], "few_records@a:Passed"),
        (vec![fails("a", 0), fails("b", 2), ResolvePartition("a")], "failure@a:ByHand failure@b"),
        // The holiday's gap is accepted, and the usual level stays.
        (
            [
                days(&[800, 800, 800]),
                vec![Run(of("a", moved(3 * DAY, 9))), Run(of("b", moved(4 * DAY, 800)))],
                vec![ResolvePartition("a"), Run(of("c", moved(5 * DAY, 9)))],
            ]
            .concat(),
            "volume@a:ByHand volume@c",
        ),
    ];
    for (row, (steps, alerts)) in table.iter().enumerate() {
        assert_eq!(Story::of(steps).alerts(), *alerts, "row {row}");
        if !alerts.contains('?') && !alerts.contains("volume") {
            assert_eq!(Story::new(Storage::Local).then(steps).alerts(), *alerts, "row {row}, with no history");
        }
    }
}

#[test]
fn each_partition_has_its_own_messages() {
    let quiet = Rules(AlertRules { repeat_interval: minutes(60), ..none() });
    let same = |told: &'static str| [told; 3];
    let table = [
        (
            vec![fails("a", 0), fails("b", 2), commits("c", 4), fills("a", 6, 9)],
            same("+failure@a +failure@b -failure@a"),
        ),
        (
            vec![fails("a", 0), fails("b", 2), Resolve(4)],
            [
                "+failure@a +failure@b -failure@b,failure@a",
                "+failure@a +failure@b -failure@a -failure@b",
                "+failure@a +failure@b -failure@b,failure@a",
            ],
        ),
        (
            vec![quiet, fails("a", 0), fails("b", 2), fails("c", 4), Check(62, none())],
            ["+failure@a +failure@b,failure@c", "+failure@a +failure@b +failure@c", "+failure@a +failure@b,failure@c"],
        ),
        // An old gap does not keep back that the job is on time again.
        (vec![by_six(), fails("a", 0), Check(361, none()), commits("b", DAY)], same("+failure@a +deadline -deadline")),
        (
            vec![Run(of("a", lost(0, 1))), Run(of("a", running(0, 3, None))), commits("b", 4)],
            ["+failure@a -failure@a", "+failure@a -failure@a", "+failure@a"],
        ),
    ];
    for (row, (steps, told)) in table.iter().enumerate() {
        let story = Story::of(steps);
        assert_eq!(["chat", "pager", "email"].map(|channel| story.told(channel)), *told, "row {row}");
    }

    let story = Story::of(&[fails("a", 0), fails("b", 2), fills("a", 4, 9), fills("b", 6, 9)]);
    let notices = Vec::from_iter(story.waiting("email").into_iter().filter_map(|row| row.notice));
    let said = Vec::from_iter(notices.iter().map(|notice| (notice.other_partitions, notice.is_partial)));
    assert_eq!(said, [(0, false), (1, false), (1, true), (0, false)]);

    let at_once = Vec::from_iter((0..30).map(|day| fails(&format!("{day:02}"), 0).renamed(&format!("r{day}"))));
    let story = Story::of(&at_once);
    assert_eq!(["chat", "pager", "email"].map(|channel| story.waiting(channel).len()), [10, 30, 10]);
    let last = story.then(&[Check(3, none())]).waiting("chat").pop().unwrap();
    assert_eq!(last.notice.unwrap().topic.alerts().len(), 20);
}

#[test]
fn a_job_that_fails_for_hundreds_of_partitions_has_few_alerts_and_loses_none() {
    const HOURS: i64 = 300;
    let mut story = Story::new(Storage::History);
    let mut keys = std::collections::BTreeMap::new();
    let mut take = |story: &mut Story, step| {
        story.take(step);
        for notice in story.settle("pager", &Outcome::Sent).into_iter().filter_map(|row| row.notice) {
            keys.insert(format!("{:?}", notice.key), notice.topic.is_trouble());
        }
        for channel in ["chat", "email"] {
            assert!(story.settle(channel, &Outcome::Sent).len() <= 1);
        }
        (keys.len(), keys.values().filter(|is_open| **is_open).count())
    };
    for hour in 0..HOURS {
        take(&mut story, fails(&hour.to_string(), hour * 60));
    }
    assert_eq!(story.job.open().len(), MAX_PARTITION_ALERTS + 1);
    assert_eq!(story.job.other_open_partitions(&[]), HOURS as u64);
    assert!(story.alerts().ends_with("failure@more*250"));

    take(&mut story, ResolvePartition("299"));
    for hour in 0..HOURS - 2 {
        take(&mut story, fills(&hour.to_string(), (HOURS + hour) * 60, 9));
    }
    assert_eq!(take(&mut story, commits("another", 2 * HOURS * 60)), (MAX_PARTITION_ALERTS + 1, 1));
    assert_eq!(take(&mut story, fills("298", 3 * HOURS * 60, 9)), (MAX_PARTITION_ALERTS + 1, 0));
    assert!(story.job.open().is_empty());
}

#[test]
fn partitions_stay_apart_through_an_outage_and_a_full_disk() {
    let long = "é/+".repeat(45);
    let mut cut_off = Story::new(Storage::Provisional).then(&[fails("a", 0), fails(&long, 2)]);
    let key_of = |row: &Delivery| row.notice.as_ref().unwrap().key;
    let triggers = cut_off.settle("pager", &Outcome::Sent);
    let marks = cut_off.job.marks();
    assert!(marks.iter().all(|mark| mark.len() < 238 && !mark.contains('/')), "{marks:?}");
    for has_rows in [true, false] {
        let mut stored = Story::of(&[Check(4, none())]);
        if has_rows {
            stored.job.merge(&cut_off.job, "pager");
        } else {
            stored.job.merge_marks(marks.iter().map(String::as_str));
        }
        let stored = stored.then(&[commits("b", 5), fills(&long, 7, 9)]);
        assert_eq!(stored.told("pager"), format!("-failure@{long}"));
        assert_eq!(key_of(&stored.waiting("pager")[0]), key_of(&triggers[1]));
        assert_eq!(Vec::from_iter(stored.job.open().into_iter().map(short_name)), ["failure@a"]);
    }
}

#[test]
fn an_alert_has_the_version_of_the_last_good_run_if_that_differs() {
    let with = |version: &str, mut run: RunRecord| {
        run.properties.insert("service.version".into(), version.into());
        Run(run)
    };
    let versions = |steps: &[Step]| {
        let latest = Story::of(steps).job.alerts.pop().unwrap().latest;
        format!("{:?} {:?}", latest.version, latest.good_version)
    };
    assert_eq!(versions(&[with("1", ok(0)), with("1", failed(2))]), r#"Some("1") None"#);
    assert_eq!(versions(&[with("1", ok(0)), with("2", failed(2)), with("3", failed(4))]), r#"Some("3") Some("1")"#);
    // A run that has broken a rule was not good.
    let steps = [Rules(at_least(50)), with("1", ok(0)), with("2", moved(2, 9)), with("2", moved(4, 9))];
    assert_eq!(versions(&steps), r#"Some("2") Some("1")"#);
}
