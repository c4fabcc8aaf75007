//! `gobblin cursor`

use std::io::Write;

use anyhow::ensure;
use gobblin_history::{History, HistoryError};

use super::Verdict;
use super::choice::LabelOptions;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Options {
    /// The job
    job: String,
    /// Print where this task resumes
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// The stage of that task. A stage's own cursor is its job's
    #[arg(long, value_name = "NAME", requires = "task")]
    stage: Option<String>,
    /// Print the high watermark, and not the cursor
    #[arg(long)]
    watermark: bool,
    /// Give the checkpoint of this partition. Beneath `exec --partition`, that one is the default
    #[arg(long, value_name = "PARTITION")]
    partition: Option<String>,
    #[command(flatten)]
    labels: LabelOptions,
}

impl Options {
    fn point(&self, history: &History) -> Result<Option<String>, HistoryError> {
        let job = &self.job;
        if !self.watermark {
            return match (&self.stage, &self.task) {
                (Some(stage), Some(task)) => history.cursor_in(job, stage, task),
                (None, Some(task)) => history.cursor(job, task),
                (_, None) => history.job_cursor(job),
            };
        }
        let watermark = match (&self.stage, &self.task) {
            (Some(stage), Some(task)) => history.high_watermark_in(job, stage, task)?,
            (None, Some(task)) => history.high_watermark(job, task)?,
            (_, None) => history.job_high_watermark(job)?,
        };
        Ok(watermark.map(|watermark| watermark.to_string()))
    }
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let (job, _) = context.settings.job_id(&options.job, &options.labels.labels);
    let settings = &context.settings.job(&job.name).settings;
    ensure!(
        settings.history && !settings.disabled && !context.settings.disabled,
        "`{}` keeps no history, so it is not known where it resumes; set job.history.store.enabled=true, and leave it monitored",
        job.printable()
    );
    // Unlike other commands, this one never takes another copy of the job for the one that was meant.
    let mut history = gobblin_history::history(&context.settings);
    for (key, value) in &options.labels.labels {
        history = history.with_label(key, value);
    }
    if let Some(partition) = &options.partition {
        history = history.with_partition(partition);
    }
    if let Some(point) = options.point(&history)? {
        // A program resumes from this text, so nothing in it is masked or escaped.
        let mut out = std::io::stdout().lock();
        writeln!(out, "{point}")?;
        out.flush()?;
    }
    Ok(Verdict::Fine)
}
