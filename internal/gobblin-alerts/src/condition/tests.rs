use gobblin_core::model::{Counts, StageRecord, State, TaskTotals};

use super::*;
use crate::examples::{moved, run};

/// Half an hour, 1,000 records, and the stages `extract` and `load.eu`.
fn subject() -> RunRecord {
    let mut run = run(State::Committed, 0, 30);
    run.progress.counts =
        Counts { records: 1000, bytes: 3 << 30, named: [("rejected".into(), 300), ("rows-late".into(), 2)].into() };
    run.progress.tasks = TaskTotals { started: 8, failed: 2, ..TaskTotals::default() };
    for (name, records) in [("extract", 1000), ("load.eu", 700)] {
        let counts = Counts { records, named: [("dupes".into(), 5)].into(), ..Counts::default() };
        run.progress.stages.push(StageRecord { counts, ..StageRecord::start(name.into(), 1, 0) });
    }
    run
}

fn judge(rule: &str, earlier_records: &[u64]) -> Option<String> {
    let earlier: Vec<_> = earlier_records.iter().map(|records| Sample::new(&moved(0, *records), 0, [])).collect();
    Condition::parse(rule).unwrap().judge(&subject(), &Vec::from_iter(&earlier))
}

#[test]
fn rules_hold_as_arithmetic_has_it() {
    for (rule, holds) in [
        ("2 + 3 * 4 == 14", true),
        ("(2 + 3) * 4 == 20", true),
        ("10 - 4 - 3 == 3", true),
        ("12 / 2 / 3 == 2", true),
        ("-2 * -3 == 6", true),
        ("records != 1_000", false),
        ("records>=1e3", true),
        ("rejected / records > 5e-1", false),
        ("rejected / records <= 30%", true),
        ("duration > 30m", false),
        ("duration >= 0h30m", true),
        ("duration == 1800", true),
        ("bytes > 2GiB", true),
        ("bytes > 3.5GB", false),
        ("failed_tasks / tasks == .25", true),
        ("load.eu.records < 0.99 * extract.records", true),
        ("`load.eu`.dupes + `rows-late` == 7", true),
        ("missing + absent.records == 0", true),
        ("records / missing > 0", false),
        ("missing / missing != 1", false),
        ("1 / (1 / missing) == 0", false),
    ] {
        assert_eq!(judge(rule, &[]).is_some(), holds, "{rule}");
    }
}

#[test]
fn usual_is_the_median_of_three_runs_or_more() {
    assert_eq!(judge("records > 2 * usual(records)", &[100, 100]), None);
    assert_eq!(judge("records > 2 * usual(records)", &[100, 600, 9000]), None);
    assert!(judge("usual(records) == 300", &[100, 200, 400, 9000]).is_some());
    assert_eq!(judge("usual(1 / records) < 1", &[0, 100, 100]), None);
}

#[test]
fn a_rule_that_holds_is_shown_with_its_figures() {
    for (rule, figures) in [
        ("rejected / records > 0.01", "rejected = 300, records = 1,000, which makes 0.3"),
        ("duration > 2 * usual(duration)", "duration = 30m 00s, usual(duration) = 1m 00s"),
        ("bytes > bytes / 2", "bytes = 3.0 GiB"),
    ] {
        assert_eq!(judge(rule, &[1, 1, 1]).unwrap(), format!("{rule}, with {figures}"));
    }
}

#[test]
fn a_fault_names_its_place_and_the_fix() {
    let deep = format!("{}1{} > 0", "(".repeat(21), ")".repeat(21));
    let long = format!("{}1 > 0", "1 + ".repeat(250));
    for (rule, said) in [
        ("records", "at the end of `records`, a comparison is missing"),
        ("records = 0", "at column 9 of `records = 0`, a comparison is missing"),
        ("é > 1 and b > 2", "at column 7 of `é > 1 and b > 2`, it should end"),
        ("(records > 1", "at column 10 of `(records > 1`, a `)` is missing"),
        ("records > 5M", "`5M` is not a number"),
        ("records > 1,000", "a number has a comma"),
        ("records > 1e999", "is not a number"),
        ("records >", "a number or a name is missing"),
        ("load. > 1", "a number or a name is missing"),
        ("`a > 1", "a backtick is not closed"),
        ("max(records) > 1", "at column 1 of `max(records) > 1`, the only function"),
        ("usual(usual(records)) > 1", "cannot hold itself"),
        (&deep, "nested more than 20 deep"),
        (&long, "longer than 1,000 bytes"),
    ] {
        let problem = Condition::parse(rule).unwrap_err();
        assert!(problem.contains(said), "{problem}");
    }
}

#[test]
fn only_a_name_that_no_run_has_draws_a_warning() {
    let when =
        [("a".to_owned(), "rejectd + rejected + lod.records > usual(extract.dupes + rejectd)".to_owned())].into();
    let warnings = unknown_names(&AlertRules { when, ..AlertRules::default() }, &[&moved(0, 1), &subject()]);
    let names: Vec<_> = warnings.iter().filter_map(|warning| warning.split('`').nth(1)).collect();
    assert_eq!(names, ["lod.records", "rejectd"]);
}
