//! Schedules of six and seven fields against Quartz itself.

use std::process::Command;

use fastrand::Rng;
use gobblin_alerts::schedule::{Schedule, zone_or_local};

use crate::support::{project_file, provided};

/// How many times of each schedule are compared.
const TIMES: usize = 30;
const RANDOM_CASES: usize = 3000;
const DAY: i64 = 86_400;
/// Zones, each with noon in UTC shortly before its clocks changed. They lie in 2021, on which any Java's zones agree.
const STARTS: [(&str, i64); 9] = [
    ("UTC", 1_609_502_400),
    ("Europe/Berlin", 1_616_846_400),
    ("Europe/Berlin", 1_635_595_200),
    ("America/New_York", 1_615_636_800),
    ("America/New_York", 1_636_200_000),
    ("America/Santiago", 1_617_451_200),
    ("America/Santiago", 1_630_756_800),
    ("Australia/Lord_Howe", 1_617_451_200),
    ("Australia/Lord_Howe", 1_633_176_000),
];
const WELL_KNOWN: [&str; 17] = [
    "0 30 2 * * ?",
    "0 0 0 * * ?",
    "0 30 23 * * ?",
    "0 30 * * * ?",
    "0 0/20 0-3 * * ?",
    "0 0 22-4 * * ?",
    "0 0 6 L-2 * ?",
    "0 0 6 LW * ?",
    "0 0 6 1W * ?",
    "0 0 6 31W * ?",
    "0 0 6 1 JAN/3 ?",
    "0 0 6 1 nov-feb ?",
    "0 0 6 ? * MON-FRI/2",
    "0 0 6 ? * L",
    "0 0 6 ? * 6#5",
    "0 0/0 6 29 2 ? 2024-2060/8",
    "0 */0 6 * * ? 2020",
];
const REFUSED: [&str; 10] = [
    "0 30 5 1-7 * TUE",
    "0 0 24 * * ?",
    "0 0 6 0 * ?",
    "0 0 6 L-31 * ?",
    "0 0 6 ? * 0",
    "0 0 6 ? * 6#6",
    "0 0 6 ? * 2#1,6#1",
    "0 0 6 ? * 2,6L",
    "0 ? 6 * * ?",
    "0 0 6 * * ? 2030-2020",
];
const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

struct Case {
    cron: String,
    zone: &'static str,
    from: i64,
}

/// A list of values, ranges and steps, in numbers or in `names`.
fn field(rng: &mut Rng, min: usize, max: usize, names: &[&str]) -> String {
    let item = |rng: &mut Rng| {
        let is_named = !names.is_empty() && rng.bool();
        let [first, last] = [rng.usize(min..=max), rng.usize(min..=max)]
            .map(|value| if is_named { names[value - min].to_owned() } else { value.to_string() });
        let step = rng.usize(1..=max);
        match rng.u8(..8) {
            0 => format!("*/{step}"),
            1 => format!("/{step}"),
            2 => format!("{first}/{step}"),
            3 => format!("{first}-{last}"),
            4 => format!("{first}-{last}/{step}"),
            _ => first,
        }
    };
    (0..rng.usize(1..=2)).map(|_| item(rng)).collect::<Vec<_>>().join(",")
}

fn random_case(rng: &mut Rng) -> Case {
    let second = if rng.u8(..8) == 0 { field(rng, 0, 59, &[]) } else { "0".into() };
    let minute = if rng.bool() { field(rng, 0, 59, &[]) } else { rng.u8(..60).to_string() };
    let hour = if rng.u8(..8) == 0 { "*".into() } else { field(rng, 0, 23, &[]) };
    let month = if rng.u8(..3) == 0 { field(rng, 1, 12, &MONTHS) } else { "*".into() };
    let year = if rng.u8(..8) == 0 { format!(" {}-2030/{}", rng.u16(2019..2025), rng.u8(1..4)) } else { String::new() };
    let one_weekday = if rng.bool() { WEEKDAYS[rng.usize(..7)].to_owned() } else { rng.u8(1..=7).to_string() };
    let (day, weekday) = match rng.u8(..12) {
        0 | 1 => (field(rng, 1, 31, &[]), "?".into()),
        2 => (format!("L-{}", rng.u8(..28)), "?".into()),
        3 => (format!("L-{}W", rng.u8(..28)), "?".into()),
        4 => (format!("{}W", rng.u8(1..=31)), "?".into()),
        5 | 6 => ("?".into(), field(rng, 1, 7, &WEEKDAYS)),
        7 => ("?".into(), format!("{one_weekday}#{}", rng.u8(1..=5))),
        8 => ("?".into(), format!("{one_weekday}L")),
        _ => ("*".into(), "?".into()),
    };
    let (zone, start) = STARTS[rng.usize(..STARTS.len())];
    let from = start - if rng.bool() { 0 } else { rng.i64(0..60 * DAY) };
    Case { cron: format!("{second} {minute} {hour} {day} {month} {weekday}{year}"), zone, from }
}

/// The times of each case, or `None` where Quartz refuses it.
fn times_by_quartz(cases: &[Case]) -> Vec<Option<Vec<i64>>> {
    let mut oracle = Command::new("java");
    oracle.args(["-cp", &provided("TEST_QUARTZ_JAR")]).arg(project_file("tests/oracles/QuartzTimes.java"));
    oracle.arg(TIMES.to_string());
    for case in cases {
        oracle.args([&case.from.to_string(), case.zone, &case.cron]);
    }
    let output = oracle.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn our_times(case: &Case) -> Option<Vec<i64>> {
    let schedule = Schedule::parse(&case.cron, zone_or_local(Some(case.zone))).ok()?;
    let times = std::iter::successors(Some(case.from), |second| Some(schedule.next_after(second * 1000)? / 1000));
    Some(times.skip(1).take(TIMES).collect())
}

#[test]
#[ignore = "needs Quartz"]
fn schedules_agree_with_quartz() {
    let mut cases = Vec::new();
    for cron in WELL_KNOWN.into_iter().chain(REFUSED) {
        cases.extend(STARTS.map(|(zone, from)| Case { cron: cron.into(), zone, from }));
    }
    let mut rng = Rng::with_seed(1);
    cases.extend((0..RANDOM_CASES).map(|_| random_case(&mut rng)));
    let expected = times_by_quartz(&cases);
    assert_eq!(expected.len(), cases.len());

    let mut differences = Vec::new();
    for (case, theirs) in cases.iter().zip(expected) {
        let Case { cron, zone, from } = case;
        let ours = our_times(case);
        let is_refused = REFUSED.contains(&cron.as_str());
        assert_eq!((ours.is_none(), theirs.is_none()), (is_refused, is_refused), "`{cron}`");
        let (ours, theirs) = (ours.unwrap_or_default(), theirs.unwrap_or_default());
        if let Some(at) = (0..TIMES).find(|at| ours.get(*at) != theirs.get(*at)) {
            let (ours, theirs) = (ours.get(at), theirs.get(at));
            differences.push(format!("`{cron}` in {zone} from {from}: ours {ours:?}, theirs {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
