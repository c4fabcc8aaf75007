//! What matters most of the differences between two runs, in a few sentences.

use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::text;
use gobblin_history::{ChangedTasks, MIN_SLOWDOWN_US, TaskChange, TaskChanges};

use super::{display, facts};

const STAGES_NAMED: usize = 3;
const PROPERTIES_NAMED: usize = 3;
const MAX_QUOTED_LEN: usize = 100;

/// The outcome, then the records, the properties and the time.
pub fn of(before: &RunRecord, after: &RunRecord, tasks: &TaskChanges) -> Vec<String> {
    let mut findings = Vec::from_iter(outcome(before, after));
    findings.extend(records(before, after));
    findings.extend(first_of(&tasks.failed, "that did not succeed", |task| {
        let (before, after) = (task.before.map_or(0, |task| task.records), task.after?.records);
        let loss = if after < before { format!(", and {}", change_in_records(before, after)) } else { String::new() };
        Some(format!("did not succeed{loss}"))
    }));
    findings.extend(first_of(&tasks.smaller, "with fewer records", |task| {
        Some(change_in_records(task.before?.records, task.after?.records))
    }));
    findings.extend(first_of(&tasks.gone, "that are gone", |task| {
        Some(format!("is gone, and had {}", text::counted(task.before?.records, "record")))
    }));
    findings.extend(properties(before, after));
    let durations_ms = [before, after].map(|run| run.progress.duration_ms);
    if durations_ms[1] / 2 >= durations_ms[0] && durations_ms[1] - durations_ms[0] >= MIN_SLOWDOWN_US / 1000 {
        findings.push(format!("The run {}.", change_in_time(durations_ms[0], durations_ms[1])));
    }
    findings.extend(first_of(&tasks.slower, "that are much slower", |task| {
        Some(change_in_time(task.before?.duration_us / 1000, task.after?.duration_us / 1000))
    }));
    findings
}

fn outcome(before: &RunRecord, after: &RunRecord) -> Option<String> {
    let verb = match after.state {
        State::Running => return Some("The run is still going, so its figures are not final.".into()),
        State::Failed if after.lost => "was lost",
        State::Failed => "failed",
        State::Cancelled => "was cancelled",
        _ => {
            return (before.state != after.state)
                .then(|| format!("The run committed, where the other is {}.", before.state));
        }
    };
    let cause = display::headline(after.error.as_deref());
    let is_same = before.state == after.state && display::headline(before.error.as_deref()) == cause;
    (!is_same).then(|| if cause.is_empty() { format!("The run {verb}.") } else { format!("The run {verb}: {cause}") })
}

fn change_in_records(before: u64, after: u64) -> String {
    let change = display::change(before, after, text::grouped);
    format!("has {} against {}: {change}", text::counted(after, "record"), text::grouped(before))
}

fn change_in_time(before_ms: u64, after_ms: u64) -> String {
    format!("took {} against {}", text::milliseconds(after_ms), text::milliseconds(before_ms))
}

/// The ended stages whose records differ by a tenth, or the whole run if no stage counts any.
fn records(before: &RunRecord, after: &RunRecord) -> Vec<String> {
    let describe = |subject: &str, before: u64, after: u64| {
        let differs = before != after && before.abs_diff(after) >= before.div_ceil(10);
        differs.then(|| format!("{subject} {}.", change_in_records(before, after)))
    };
    let has_counting_stage = |run: &RunRecord| run.progress.stages.iter().any(|stage| stage.counts.records > 0);
    if !has_counting_stage(before) && !has_counting_stage(after) {
        let of_run = describe("The run", before.progress.counts.records, after.progress.counts.records);
        return Vec::from_iter(of_run.filter(|_| after.state != State::Running));
    }
    let ended =
        after.progress.stages.iter().filter(|stage| stage.outcome(after.settings.commit_policy).0 != State::Running);
    let changed = ended.filter_map(|stage| {
        let other = before.progress.stage(&stage.name)?;
        describe(&format!("The stage {}", quoted(&stage.name)), other.counts.records, stage.counts.records)
    });
    changed.take(STAGES_NAMED).collect()
}

/// What `describe` says of the first of `tasks`, and how many more are like it.
fn first_of(tasks: &ChangedTasks, kind: &str, describe: impl Fn(&TaskChange) -> Option<String>) -> Option<String> {
    let first = tasks.listed.first()?;
    let name = quoted(&facts::full_name(first.stage.as_deref(), &first.name));
    let rest = if tasks.count > 1 {
        format!(" Other tasks {kind}: {}.", text::grouped(tasks.count - 1))
    } else {
        String::new()
    };
    Some(format!("The task {name} {}.{rest}", describe(first)?))
}

/// The first few that both runs have, with different values.
fn properties(before: &RunRecord, after: &RunRecord) -> Vec<String> {
    let changed = after.properties.iter().filter_map(|(key, value)| {
        let other = before.properties.get(key).filter(|other| *other != value)?;
        Some(format!("The property {} is {}, and was {}.", quoted(key), quoted(value), quoted(other)))
    });
    changed.take(PROPERTIES_NAMED).collect()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", text::clip(name, MAX_QUOTED_LEN))
}
