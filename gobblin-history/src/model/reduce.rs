//! Cuts an event down to what any database takes, so that its text cannot cost a run its outcome.

use std::sync::Arc;

use gobblin_core::model::{Event, LogBatch, Progress, RunRecord, TaskRecord};

/// The most characters of a cause that are kept.
const CAUSE_LIMIT: usize = 500;

/// `event` with its states and totals, but no properties, warnings or named counters, and a short
/// cause in ASCII. Names stay, as runs and watermarks are found by them.
pub(crate) fn reduced(event: &Event) -> Event {
    match event {
        Event::Run(run) => Event::Run(reduced_run(run)),
        Event::End(run, _) => Event::End(reduced_run(run), Arc::new([])),
        Event::Progress(id, progress) => {
            let mut progress = (**progress).clone();
            reduce_progress(&mut progress);
            Event::Progress(id.clone(), Arc::new(progress))
        }
        // Its lines then count among those that were left out.
        Event::Log(batch) => {
            Event::Log(Arc::new(LogBatch { lines: Vec::new(), unfinished: None, run: batch.run.clone(), ..**batch }))
        }
        Event::Task(task) => {
            let mut task = TaskRecord::clone(task);
            task.error = task.error.as_deref().map(reduced_cause);
            task.properties.clear();
            task.counts.named.clear();
            task.earlier.clear();
            Event::Task(Arc::new(task))
        }
    }
}

pub(crate) fn reduced_run(run: &RunRecord) -> Arc<RunRecord> {
    let mut run = run.clone();
    let workers = run.unshare();
    run.error = run.error.as_deref().map(reduced_cause);
    if let Some(finished) = &mut run.finished {
        finished.cause = finished.cause.as_deref().map(reduced_cause);
    }
    for warning in std::mem::take(&mut run.warnings) {
        run.warnings_omitted += warning.count;
    }
    run.properties.clear();
    reduce_progress(&mut run.progress);
    if let Some(workers) = workers {
        run.share(workers);
    }
    Arc::new(run)
}

fn reduce_progress(progress: &mut Progress) {
    progress.counts.named.clear();
    progress.replaced.named.clear();
    for stage in &mut progress.stages {
        stage.own_error = stage.own_error.as_deref().map(reduced_cause);
        stage.task_cause = stage.task_cause.as_deref().map(reduced_cause);
        stage.counts.named.clear();
        stage.replaced.named.clear();
        stage.properties.clear();
        stage.earlier.clear();
    }
}

fn reduced_cause(cause: &str) -> String {
    let plain =
        |character: char| if character.is_ascii_graphic() || character.is_ascii_whitespace() { character } else { '?' };
    let reduced: String = cause.chars().take(CAUSE_LIMIT).map(plain).collect();
    if reduced == cause { reduced } else { format!("{reduced} (the database refused the full text)") }
}
