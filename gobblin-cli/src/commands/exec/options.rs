//! The flags of `gobblin exec`.

use std::ffi::OsString;

use gobblin_core::cluster::Step;
use gobblin_core::model::{label_list, parse_label};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("role").required(true).multiple(true))]
pub struct Options {
    /// Run it as a job of this name. Workers that it starts join the run
    #[arg(long, group = "role", conflicts_with_all = ["stage", "task"], value_name = "NAME")]
    pub(super) job: Option<String>,
    /// Run it as a stage of this name, in the run that GOBBLIN_RUN names. With --task, as a task of that stage
    #[arg(long, group = "role", value_name = "NAME")]
    pub(super) stage: Option<String>,
    /// Run it as a task of this name, in the run that GOBBLIN_RUN names
    #[arg(long, group = "role", value_name = "NAME")]
    pub(super) task: Option<String>,
    /// Fail the run unless this many tasks report
    #[arg(long, conflicts_with_all = ["stage", "task"], value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) tasks: Option<u64>,
    /// Number this attempt of the stage or task, from 1. It replaces lower ones, and the workers that they started
    #[arg(long, conflicts_with = "job", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) attempt: Option<u32>,
    /// Give the job, stage or task a property. It may be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = property)]
    pub(super) properties: Vec<(String, String)>,
    /// Tell this copy of the job from others, such as with tenant=t03. It may be repeated. Jobs beneath get it too
    #[arg(long = "label", conflicts_with_all = ["stage", "task"], value_name = "KEY=VALUE", value_parser = parse_label)]
    pub(super) labels: Vec<(String, String)>,
    /// The piece of data that the run is for, most often a date
    #[arg(long, conflicts_with_all = ["stage", "task"], value_name = "PARTITION")]
    pub(super) partition: Option<String>,
    /// Mark the run as one that redoes old work: it moves no cursor or watermark, and enters no baseline
    #[arg(long, conflicts_with_all = ["stage", "task"])]
    pub(super) backfill: bool,
    /// The exit statuses that count as success, such as 0,24. The status is passed on unchanged
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', default_value = "0", value_parser = status)]
    pub(super) ok_exit: Vec<i32>,
    /// Read stdout too for the log and the cause of a failure, and pass it on unchanged
    #[arg(long)]
    pub(super) log_stdout: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) command: Vec<OsString>,
}

impl Options {
    /// `--label`, as the setting `job.labels` takes it.
    pub(super) fn label_list(&self) -> String {
        label_list(self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())))
    }

    pub(super) fn step(&self) -> Step {
        if self.job.is_some() {
            return Step::Job;
        }
        Step::Part { stage: self.stage.clone(), task: self.task.clone(), attempt: self.attempt }
    }
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("write it as KEY=VALUE"),
    }
}

fn status(text: &str) -> Result<i32, &'static str> {
    match text.trim().parse() {
        Ok(status) if !cfg!(unix) || (0..=255).contains(&status) => Ok(status),
        _ => Err("give whole numbers from 0 to 255, with commas between them"),
    }
}
