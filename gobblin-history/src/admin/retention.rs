//! Prunes a job for a moment after each of its runs.
//!
//! Runs that hold a resume point stay for good, and there may be more of them than that moment can go through. So
//! the job's row remembers how far retention has come.

use std::time::{Duration, Instant};

use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use super::prune::{Cursor, Pruner, Pruning, Step};
use crate::db::error::HistoryError;
use crate::db::rows::{from_json, job_key, to_json};
use crate::db::schema::jobs;
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, run};
use gobblin_core::model::JobId;

/// A job that seems to have paused for longer than this, 180 days, may have run under a clock that is ahead.
const MAX_PAUSE_MS: i64 = 180 * 86_400_000;

/// The column `prune_cursor`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    /// The runs beyond this have never been looked at.
    first_pass: Cursor,
    /// This goes round and round the runs that were kept, as a later run may take over their resume points.
    review: Cursor,
}

/// Tells whether there is time for another step, going by the longest so far.
struct Budget {
    deadline: Instant,
    longest_step: Duration,
}

impl Budget {
    fn step(&mut self, store: &mut Store, pruner: &Pruner, cursor: &Cursor) -> Result<Step, HistoryError> {
        let began = Instant::now();
        let step = store.call(|db| pruner.step(db, cursor))?;
        self.longest_step = self.longest_step.max(began.elapsed());
        Ok(step)
    }

    /// The margin covers a slower step, and saving the progress.
    fn allows_a_step(&self) -> bool {
        Instant::now() + 2 * self.longest_step < self.deadline
    }
}

fn prepare(db: &mut Db, job: &JobId, older_than: Duration) -> Result<(Pruner, Progress)> {
    let mut pruner = Pruner::new(db, &Pruning { job, older_than, dry_run: false })?;
    // SQLite has no clock but this process's, and one that is a year ahead would find every run old. After so long
    // a pause, age is measured as if there had been none, until the next run confirms the time.
    if let [last, previous] = &pruner.latest[..]
        && db.dialect() == Dialect::Sqlite
    {
        let pause_ms = last.position.time_ms.saturating_sub(previous.position.time_ms);
        if pause_ms > MAX_PAUSE_MS {
            pruner.cutoff_ms = pruner.cutoff_ms.saturating_sub(pause_ms);
        }
    }
    let stored = run!(db, jobs::table.find(job_key(job)).select(jobs::prune_cursor) => load::<Option<String>>)?;
    let progress = from_json(stored.first().and_then(Option::as_deref), format_args!("the job `{job}`"))?;
    Ok((pruner, progress))
}

fn save(db: &mut Db, job: &JobId, progress: &Progress) -> Result<()> {
    let json = to_json(progress);
    run!(db, diesel::update(jobs::table.find(job_key(job))).set(jobs::prune_cursor.eq(&json)) => execute)?;
    Ok(())
}

impl Store {
    /// Prunes `job` for about `budget` at most, and goes on from there the next time. It always takes one step.
    pub fn apply_retention(&mut self, job: &JobId, older_than: Duration, budget: Duration) -> Result<(), HistoryError> {
        let mut budget = Budget { deadline: Instant::now() + budget, longest_step: Duration::ZERO };
        let Some((pruner, stored)) = self.call(|db| prepare(db, job, older_than).map(Some))? else { return Ok(()) };
        let mut progress = stored.clone();
        // The retention has been made longer, or a clock was ahead.
        if progress.first_pass.last_done.as_ref().is_some_and(|(start_ms, _)| *start_ms > pruner.cutoff_ms) {
            progress = Progress::default();
        }
        let has_kept_runs = progress.first_pass.last_done.is_some();
        loop {
            let step = budget.step(self, &pruner, &progress.first_pass)?;
            progress.first_pass = step.cursor;
            if !step.has_more || !budget.allows_a_step() {
                break;
            }
        }
        while has_kept_runs && budget.allows_a_step() {
            let step = budget.step(self, &pruner, &progress.review)?;
            progress.review = if step.has_more { step.cursor } else { Cursor::default() };
            // The review goes on only while it finds work, or each run would spend the whole budget on it.
            if !step.has_more || step.pruned.runs + step.pruned.tasks == 0 {
                break;
            }
        }
        if progress != stored {
            self.call(|db| save(db, job, &progress))?;
        }
        Ok(())
    }
}
