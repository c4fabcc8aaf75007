//! Resume points as pipelines read them. `gobblin-otel` re-exports the type.

use std::fmt;

use gobblin_core::model::{Cursor, JobId};
use gobblin_core::support::secrets::Secrets;

use super::candidates::{Candidates, Last, RunRank};
use super::error::{Error, HistoryError};

/// Where a job and each of its tasks resume. See [`History::resume_points`](crate::History::resume_points).
///
/// Each watermark and each cursor is that of the last committed run that had one, and a later checkpoint takes the
/// place of a cursor. Backfills do not count. `None` means that there is no such point.
pub struct ResumePoints {
    pub(crate) job: JobId,
    pub(crate) candidates: Candidates,
    pub(crate) secrets: Secrets,
    pub(crate) database: String,
}

impl ResumePoints {
    /// The greatest high watermark of the job, its stages and its successful tasks.
    pub fn job_high_watermark(&self) -> Option<i64> {
        self.candidates.job.watermark().map(|(_, watermark)| watermark)
    }

    /// The last cursor or checkpoint that the job or a stage recorded outside any task, exactly as it was given.
    ///
    /// # Errors
    /// If that cursor was over the limit of 4 KiB.
    pub fn job_cursor(&self) -> Result<Option<String>, HistoryError> {
        self.text_of(&self.job.name, self.candidates.job.cursor().map(|(_, cursor)| cursor))
    }

    /// The high watermark of the task of this name.
    ///
    /// # Errors
    /// If tasks of this name have had watermarks in several stages.
    pub fn high_watermark(&self, task: &str) -> Result<Option<i64>, HistoryError> {
        self.in_any_stage(task, Last::watermark)
    }

    /// The cursor of the task of this name, exactly as it was given.
    ///
    /// # Errors
    /// If tasks of this name have had cursors in several stages, or the cursor was over the limit of 4 KiB.
    pub fn cursor(&self, task: &str) -> Result<Option<String>, HistoryError> {
        self.text_of(task, self.in_any_stage(task, Last::cursor)?)
    }

    /// The high watermark of the task of this name in this stage.
    pub fn high_watermark_in(&self, stage: &str, task: &str) -> Option<i64> {
        self.in_stage(stage, task)?.watermark().map(|(_, watermark)| watermark)
    }

    /// The cursor of the task of this name in this stage, exactly as it was given.
    ///
    /// # Errors
    /// If the cursor was over the limit of 4 KiB.
    pub fn cursor_in(&self, stage: &str, task: &str) -> Result<Option<String>, HistoryError> {
        self.text_of(task, self.in_stage(stage, task).and_then(Last::cursor).map(|(_, cursor)| cursor))
    }

    /// The stage and the name of each task that has a watermark or a cursor, in the order of the names.
    pub fn tasks(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.candidates.tasks.iter().flat_map(|(name, by_stage)| {
            let with_points = by_stage.iter().filter(|(_, last)| last.watermark().is_some() || last.cursor().is_some());
            with_points.map(|(stage, _)| (stage.as_deref(), &**name))
        })
    }

    fn in_stage(&self, stage: &str, task: &str) -> Option<&Last> {
        let by_stage = self.candidates.tasks.get(&*self.secrets.name(task))?;
        by_stage.get(&Some(self.secrets.name(stage.trim()).into()))
    }

    /// A task that is in no stage is the one that its bare name means, unless it has since moved into a stage.
    fn in_any_stage<T>(
        &self,
        task: &str,
        point_of: fn(&Last) -> Option<(RunRank, T)>,
    ) -> Result<Option<T>, HistoryError> {
        let task = self.secrets.name(task);
        let mut unstaged = None;
        let mut staged = Vec::new();
        for (stage, last) in self.candidates.tasks.get(&*task).into_iter().flatten() {
            match (stage, point_of(last)) {
                (Some(stage), Some((run, point))) => staged.push((stage, run, point)),
                (None, point) => unstaged = point,
                (Some(_), None) => {}
            }
        }
        if let Some((run, point)) = unstaged
            && staged.iter().all(|(_, other_run, _)| *other_run <= run)
        {
            return Ok(Some(point));
        }
        if staged.len() > 1 {
            let stages: Vec<_> = staged.iter().map(|(stage, ..)| format!("`{stage}`")).collect();
            return Err(self.error(Error::Ambiguous { task: task.into(), stages: stages.join(" and ") }));
        }
        Ok(staged.pop().map(|(_, _, point)| point))
    }

    fn text_of(&self, owner: &str, cursor: Option<Cursor>) -> Result<Option<String>, HistoryError> {
        let Some(cursor) = cursor else { return Ok(None) };
        match cursor.expose() {
            Some(text) => Ok(Some(text)),
            None => Err(self.error(Error::CursorTooLong(self.secrets.name(owner).into()))),
        }
    }

    fn error(&self, cause: Error) -> HistoryError {
        HistoryError { database: self.database.clone(), cause }
    }
}

impl fmt::Debug for ResumePoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResumePoints").field("job", &self.job).finish_non_exhaustive()
    }
}
