//! Schedules against `cronsim`, which follows Debian's cron, over a year in zones whose clocks change in several ways.

use std::process::Command;

use gobblin_alerts::schedule::{Schedule, zone_or_local};

use crate::support::{project_file, provided};

const ZONES: [&str; 6] =
    ["UTC", "Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"];
const SCHEDULES: [&str; 15] = [
    "30 2 * * *",
    "30 2 * * 1-5",
    "0 0 * * *",
    "30 1 * * 0",
    "45 23 * * sat",
    "30 2,14 * * *",
    "15,45 1-3 * * *",
    "30 0-23/2 * * *",
    "30 * * * *",
    "*/20 2 * * *",
    "0 */6 * * *",
    "5/15 2 * * 7",
    "0 0 */2 * 1",
    "0 6 1,15 * 5",
    "0 4 L jan-jun *",
];
/// The first second of 2026, and of 2027.
const YEAR: [i64; 2] = [1_767_225_600, 1_798_761_600];

#[test]
#[ignore = "needs cronsim"]
fn schedules_agree_with_the_oracle() {
    let mut oracle = Command::new(provided("TEST_ORACLES_PYTHON"));
    oracle.arg(project_file("tests/oracles/cron_times.py")).args(YEAR.map(|second| second.to_string()));
    let mut cases: Vec<_> = ZONES.iter().flat_map(|zone| SCHEDULES.map(|cron| (*zone, cron))).collect();
    // cronsim steps through a wildcard by whole hours, and so misses times after a change of half an hour.
    let has_wildcard_time = |cron: &str| cron.split(' ').take(2).any(|field| field.starts_with('*'));
    cases.retain(|(zone, cron)| *zone != "Australia/Lord_Howe" || !has_wildcard_time(cron));
    let output = oracle.args(cases.iter().flat_map(|(zone, cron)| [zone, cron])).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected: Vec<Vec<i64>> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(expected.len(), cases.len());

    let mut differences = Vec::new();
    for ((zone, cron), expected) in cases.into_iter().zip(expected) {
        let schedule = Schedule::parse(cron, zone_or_local(Some(zone))).unwrap();
        let times = std::iter::successors(Some(YEAR[0]), |second| Some(schedule.next_after(second * 1000)? / 1000));
        let ours: Vec<_> = times.skip(1).take_while(|second| *second < YEAR[1]).collect();
        let lacking = |a: &[i64], b: &[i64]| {
            Vec::from_iter(a.iter().copied().filter(|time| b.binary_search(time).is_err()).take(4))
        };
        if ours != expected {
            differences.push(format!(
                "`{cron}` in {zone}: only ours {:?}, only theirs {:?}",
                lacking(&ours, &expected),
                lacking(&expected, &ours)
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
