//! A run's stages side by side, for `show` and for its page.

use gobblin_core::model::report::{EarlierAttempt, Report, StageReport};
use gobblin_core::support::text;

/// A stage, beside the one before it and the others.
pub struct Row<'a> {
    pub stage: &'a StageReport,
    /// How its records differ from those of the last stage before it that had any, such as `-103 (-0.2%)`.
    pub change: String,
    pub has_lost_records: bool,
    /// Its duration, as a share of the longest stage's.
    pub time_share: f64,
}

pub fn rows(report: &Report) -> Vec<Row<'_>> {
    let longest = report.stages().iter().map(StageReport::duration).max().unwrap_or_default();
    let mut before = None;
    let mut rows = Vec::new();
    for stage in report.stages() {
        let records = stage.records();
        rows.push(Row {
            stage,
            change: before.map(|before| change(before, records)).unwrap_or_default(),
            has_lost_records: stage.end_time().is_some() && before.is_some_and(|before| records < before),
            time_share: if longest.is_zero() { 0.0 } else { stage.duration().div_duration_f64(longest) },
        });
        // A stage that counts nothing, such as a check, would hide what the next one lost.
        if records > 0 {
            before = Some(records);
        }
    }
    rows
}

fn change(before: u64, after: u64) -> String {
    if before == after {
        return "0".into();
    }
    let sign = if after < before { '-' } else { '+' };
    let difference = before.abs_diff(after);
    let percent = difference as f64 * 100.0 / before as f64;
    let share = if percent < 0.05 { "<0.1%".into() } else { format!("{sign}{percent:.1}%") };
    format!("{sign}{} ({share})", text::grouped(difference))
}

/// The stage's tasks, its attempt and its named counters, as far as it has any.
pub fn notes(stage: &StageReport) -> Vec<String> {
    let mut notes = Vec::new();
    if stage.task_count() > 0 {
        notes.push(text::counted(stage.task_count(), "task"));
    }
    if stage.attempt() > 1 {
        notes.push(format!("attempt {}", stage.attempt()));
    }
    notes.extend(stage.counters().map(|(name, count)| format!("{name}: {}", text::grouped(count))));
    notes
}

/// Such as `attempt 1, 3.2s on etl-2: timed out`, with the first line of the error.
pub fn describe(earlier: &EarlierAttempt) -> String {
    let reason = earlier.error().and_then(|error| error.lines().next()).unwrap_or("succeeded, and was redone");
    format!("attempt {}, {} on {}: {reason}", earlier.attempt(), text::duration(earlier.duration()), earlier.host())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_loss_never_reads_as_none() {
        let changes = [(55_897, 55_794), (1_000_000, 999_999), (10, 25), (7, 7), (7, 0)].map(|(a, b)| change(a, b));
        assert_eq!(changes, ["-103 (-0.2%)", "-1 (<0.1%)", "+15 (+150.0%)", "0", "-7 (-100.0%)"]);
    }
}
