//! Stories of jobs that come after others.

use gobblin_core::model::{JobId, Labels};

use super::*;
use crate::{Inputs, Upstream, closest_copies, holdups};

fn after(name: &str) -> AlertRules {
    AlertRules { after: vec![name.into()], ..none() }
}

fn timed(record: RunRecord) -> TimedRun {
    TimedRun::by_own_clock(Arc::new(record))
}

/// Plays the runs of `orders`, which comes after `extract`. History has the given runs of that.
fn play(mut story: Story, extract: &[RunRecord], orders: &[RunRecord]) -> Story {
    for record in orders {
        story.take(Run(record.clone()));
        let run = timed(record.clone());
        let is_earlier = |other: &&TimedRun| other.times.start_ms < run.times.start_ms;
        let extract = Vec::from_iter(extract.iter().cloned().map(timed));
        let commits = extract
            .iter()
            .filter(|other| other.record.state == State::Committed && other.record.partition == record.partition);
        let upstream = Upstream {
            job: "extract".into(),
            has_run: !extract.is_empty(),
            is_by_partition: record.partition.is_some(),
            commits_ms: commits.map(|commit| commit.times.end_ms).collect(),
            last_run: extract.iter().rfind(is_earlier).map(TimedRun::mark),
        };
        let earlier = story.runs.iter().rev().filter(is_earlier).map(TimedRun::mark).collect();
        story.job.judge_inputs(&run, &Inputs { earlier, upstream: vec![upstream] }, &all_channels());
    }
    story
}

#[test]
fn a_run_is_early_unless_the_job_before_it_has_committed() {
    let table = [
        (vec![ok(0)], vec![ok(10)], ""),
        (vec![], vec![ok(10)], "upstream"),
        (vec![failed(0)], vec![running(10, 10, None), ok(10)], "upstream"),
        (vec![ok(0)], vec![ok(10), ok(20), ok(30)], "upstream*2"),
        (vec![ok(0), failed(15), ok(25)], vec![ok(10), ok(20), running(30, 30, None)], "upstream"),
        (vec![ok(0), failed(15), ok(25)], vec![ok(10), ok(20), ok(30)], "upstream:Passed"),
        // It commits while the run goes on.
        (vec![run(State::Committed, 0, 15)], vec![run(State::Committed, 10, 20)], "upstream"),
        // A clock may be a little behind.
        (vec![run(State::Committed, 0, 11)], vec![ok(10)], ""),
        // A retry needs no new input, unless the job before it has failed since.
        (vec![ok(0)], vec![failed(10), ok(20)], "failure:Succeeded"),
        (vec![ok(0), failed(15)], vec![failed(10), ok(20)], "failure:Succeeded upstream"),
        (vec![of("a", ok(0))], vec![of("b", ok(10)), of("a", ok(20)), of("a", ok(30))], "upstream@b"),
        (vec![of("a", ok(15))], vec![of("a", ok(10)), of("a", backfill(ok(20)))], "upstream@a:Passed"),
    ];
    let start = || Story::of(&[Rules(after("extract"))]);
    for (row, (extract, orders, alerts)) in table.iter().enumerate() {
        assert_eq!(play(start(), extract, orders).alerts(), *alerts, "row {row}");
    }

    let started = || play(start(), &[], &[running(10, 10, None)]);
    let reported_late = play(started(), &[ok(0)], &[ok(10)]);
    assert_eq!((&*reported_late.alerts(), &*reported_late.told("pager")), ("upstream:InTime", "+upstream -upstream"));
    assert_eq!(play(started(), &[ok(10)], &[ok(10)]).alerts(), "upstream");
    assert_eq!(play(started().then(&[Resolve(10)]), &[], &[ok(10)]).alerts(), "upstream:ByHand");
    assert_eq!(started().then(&[Rules(without("job.after")), Run(ok(20))]).alerts(), "upstream:Withdrawn");
}

fn labels(list: &str) -> Labels {
    list.split(',').filter_map(|label| label.split_once('=')).collect()
}

#[test]
fn a_job_comes_after_the_copies_that_are_closest_to_it() {
    for (own, copies, closest) in [
        ("t=1", "t=1 t=2 - r=a,t=1", "t=1"),
        ("t=1", "t=2 -", "-"),
        ("t=1", "t=2", ""),
        ("t=1", "- r=a,t=1 r=b,t=1 r=a,t=2", "r=a,t=1 r=b,t=1"),
        ("-", "t=1 t=2", "t=1 t=2"),
        ("e=p,t=1", "e=p e=s -", "e=p"),
    ] {
        let copies = Vec::from_iter(copies.split(' ').map(|list| (list, JobId::new("extract", labels(list)))));
        let found = closest_copies(&labels(own), copies, |(_, job)| job);
        assert_eq!(Vec::from_iter(found.into_iter().map(|(list, _)| list)).join(" "), closest, "{own}");
    }
}

#[test]
fn a_delay_names_the_job_before_it_that_is_in_trouble() {
    let named = |name: &str, tenant: &str, steps: &[Step]| JobAlerts {
        name: JobId::new(name, labels(tenant)),
        ..Story::of(steps).job
    };
    let late = |name: &str, before: &str| {
        let rules = AlertRules { deadline: Some("0 6 * * *".into()), ..after(before) };
        named(name, "t=1", &[Check(0, rules), Check(361, none())])
    };
    let cause = |jobs: &[&JobAlerts]| {
        let mut job = jobs[0].clone();
        for _ in 0..2 {
            job.take_holdup(holdups(jobs).get(&jobs[0].name)?);
        }
        Some(job.alerts[0].latest.cause.split(" A run had to").next()?.to_owned())
    };
    let (load, transform) = (late("load", "transform"), late("transform", "extract"));
    let failure = || Run(of("d1", failed(0)));
    let extract = named("extract", "t=1", &[failure()]);
    let first = "extract{t=1}, which had failed (partition d1).";
    assert_eq!(cause(&[&transform, &extract]).unwrap(), format!("It comes after {first}"));
    assert_eq!(
        cause(&[&load, &transform, &extract]).unwrap(),
        format!("It comes after transform{{t=1}}, which had missed its deadline. The trouble began with {first}")
    );
    assert!(cause(&[&transform, &named("extract", "", &[failure()])]).is_some());
    assert_eq!(cause(&[&transform, &named("extract", "t=2", &[failure()])]), None);
    assert_eq!(cause(&[&transform, &named("extract", "t=1", &[failure(), Run(of("d2", ok(9)))])]), None);
    let in_circle = cause(&[&transform, &late("extract", "transform")]).unwrap();
    assert_eq!(in_circle, "It comes after extract{t=1}, which had missed its deadline.");
}
