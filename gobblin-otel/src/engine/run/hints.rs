//! Tells the user what to change where the way in which a program is marked up has changed a run's result.

use gobblin_core::model::{Evidence, RunRecord};
use gobblin_core::support::sync::lock;

use super::start::Run;
use crate::engine::work::Notes;

/// Follows the exit status or the panic in the error of a run whose success was unconfirmed.
pub(super) const FAILED_BY_EXIT: &str = ", just after the job's span closed without showing a result; \
                                         mark the job's function with `#[gobblin_otel::job]` to record its real outcome";

const IN_A_POOL: &str = "in a thread pool, enter the caller's span in each closure, or use handles";

impl Run {
    /// Says `warning` on stderr, once for each `topic`, and keeps it with the run, for its report and its page.
    fn hint(&self, topic: &str, warning: String) {
        self.services.diagnostics.warn_once(topic, &warning);
        self.keep_logged("WARN", warning);
    }

    /// For a job, a stage or a task whose plain span was still open at `moment`.
    pub fn warn_of_held_span(&self, kind: &str, name: &str, moment: &str) {
        let warning = format!(
            "the span of the {kind} `{name}` was still held when {moment}, perhaps by a background task, so it is \
             cancelled; mark its function with `#[gobblin_otel::{kind}]`, which ends it when the function does"
        );
        self.hint("held span", warning);
    }

    /// For a run that commits. `notes` are the job's own.
    pub(super) fn warn_of_withheld_points(&self, notes: &Notes) {
        let parts = &self.info.parts;
        let job = &self.info.start.job.name;
        if self.info.start.settings.backfill {
            return;
        }
        if notes.evidence == Evidence::FutureClosed && (notes.has_resume_point() || parts.has_resume_point()) {
            let warning = format!(
                "`{job}` moves no cursor or watermark, as the plain span of a future does not show whether that finished; \
                 mark the job's function with `#[gobblin_otel::job]`, or add `ret` to its `#[instrument]`"
            );
            self.hint("unconfirmed future", warning);
        } else if parts.has_unconfirmed_future() && (notes.has_resume_point() || parts.has_resume_point()) {
            let warning = format!(
                "`{job}` and some of its tasks or stages move no cursor or watermark, as the plain span of a future does not \
                 show whether that finished; mark their functions with `#[gobblin_otel::task]` or `#[gobblin_otel::stage]`, \
                 or add `ret` to their `#[instrument]`"
            );
            self.hint("unconfirmed future", warning);
        } else if parts.has_stray_task() && (notes.has_resume_point() || parts.has_resume_point()) {
            let warning = format!(
                "`{job}` moves no cursor or watermark of its own, as it ran beside another job and a task had no span \
                 above it; {IN_A_POOL}"
            );
            self.hint("stray task", warning);
        }
    }

    /// For a task that has no span above it, and has joined the job and no stage.
    pub fn warn_if_stage_is_unknown(&self) {
        let has_open_stages =
            lock(&self.tasks).as_ref().is_some_and(|table| table.stages.open_entries().next().is_some());
        if has_open_stages {
            let warning = format!(
                "stages of `{}` run side by side and a task had no span above it, so tasks may be in no stage or in the \
                 wrong one; {IN_A_POOL}",
                self.info.start.job.name
            );
            self.hint("unknown stage", warning);
        }
    }

    pub(super) fn warn_of_missing_stage(&self, ended: &RunRecord) {
        let Some(name) = &ended.settings.records_from else { return };
        let is_whole = ended.sharing.as_ref().is_none_or(|sharing| !sharing.workers.are_awaited());
        if ended.worker.is_some() || !is_whole || ended.progress.all_work.is_some() {
            return;
        }
        let stages: Vec<_> = ended.progress.stages.iter().map(|stage| &*stage.name).collect();
        let fix =
            if stages.is_empty() { "it has no stages".into() } else { format!("name one of {}", stages.join(", ")) };
        let job = &ended.job;
        let warning = format_args!(
            "job.records.from is `{name}`, which is no stage of `{job}`, so its records are the sum of all work; {fix}"
        );
        self.services.diagnostics.warn_once("job.records.from", warning);
    }
}
