//! Finds the messages that people should get as one, as too many jobs have alerted at once.
//!
//! It goes by the times at which messages were queued, so every process arrives at the same answer.

use std::collections::HashMap;

use gobblin_alerts::{Class, Delivery, Status};
use gobblin_core::model::JobId;

/// So many jobs within the window get messages of their own.
pub(super) const MAX_JOBS: usize = 10;
pub(super) const WINDOW_MS: i64 = 60_000;

/// For each waiting alert and recovery, by its job and number, how many other jobs had one within the window before it.
pub(super) fn jobs_before(rows: &[Delivery]) -> HashMap<(JobId, i64), usize> {
    let mut rows: Vec<_> = rows.iter().filter(|row| matches!(row.class, Class::Alert | Class::Recovery)).collect();
    let series = |row: &Delivery| (row.audience, row.class == Class::Alert);
    rows.sort_by_key(|row| (series(row), row.queued_ms, &row.job));
    let mut counts = HashMap::new();
    for rows in rows.chunk_by(|a, b| series(a) == series(b)) {
        let mut in_window = HashMap::<&JobId, usize>::new();
        let mut oldest = 0;
        for row in rows {
            while rows[oldest].queued_ms <= row.queued_ms - WINDOW_MS {
                let job = &rows[oldest].job;
                in_window.entry(job).and_modify(|count| *count -= 1);
                if in_window.get(job) == Some(&0) {
                    in_window.remove(job);
                }
                oldest += 1;
            }
            *in_window.entry(&row.job).or_default() += 1;
            if row.status == Status::Waiting {
                counts.insert((row.job.clone(), row.number), in_window.len() - 1);
            }
        }
    }
    counts
}
