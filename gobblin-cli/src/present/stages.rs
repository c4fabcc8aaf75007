//! A run's stages side by side, for `show` and for its page.

use gobblin_core::model::report::{EarlierAttempt, Report, StageReport};
use gobblin_core::support::text;

use super::display;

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
            change: before.map(|before| display::change(before, records, text::grouped)).unwrap_or_default(),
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

/// Such as `attempt 1, 3.2s on etl-2: timed out`.
pub fn describe(earlier: &EarlierAttempt) -> String {
    let reason =
        if earlier.error().is_some() { display::headline(earlier.error()) } else { "succeeded, and was redone".into() };
    format!("attempt {}, {} on {}: {reason}", earlier.attempt(), text::duration(earlier.duration()), earlier.host())
}
