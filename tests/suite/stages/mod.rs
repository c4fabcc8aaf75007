//! Stages, attempts, cursors and backfills.

mod backfills;
mod checkpoints;
#[cfg(unix)]
mod exec;
mod in_process;
#[cfg(unix)]
mod incremental;
mod model;
mod outputs;
mod resuming;

use std::sync::mpsc;

use gobblin_otel::{Builder, Report, SinkError};
use tracing_subscriber::prelude::*;

use crate::support::database::Database;

fn builder(database: &Database) -> Builder {
    // Keeps parallel tests from switching each other's call sites off, as it does for users.
    drop(gobblin_otel::testing::capture());
    let mut builder = gobblin_otel::builder().set("work.dir", database.sandbox.path("work").display());
    for (key, value) in database.settings() {
        builder = builder.set(key, value);
    }
    builder.set("shutdown.timeout", "60s")
}

/// Runs `work` under a monitor of its own, as a process would, and returns the reports that its sink got.
fn monitored(builder: Builder, work: impl FnOnce()) -> Vec<Report> {
    let (sender, reports) = mpsc::channel();
    let sink = move |report: &Report| sender.send(report.clone()).map_err(SinkError::permanent);
    let (layer, monitor) = builder.sink("test", sink).build().unwrap();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), work);
    monitor.shutdown().unwrap();
    reports.try_iter().collect()
}

/// Each stage as `name|state|attempt|records|tasks`.
fn stages(report: &Report) -> Vec<String> {
    let line = |stage: &gobblin_otel::StageReport| {
        format!("{}|{}|{}|{}|{}", stage.name(), stage.state(), stage.attempt(), stage.records(), stage.task_count())
    };
    report.stages().iter().map(line).collect()
}

type Outcome = Result<(), &'static str>;

/// Counts `records` where it is called, and ends as `outcome`.
fn count(records: u64, outcome: Outcome) -> Outcome {
    gobblin_otel::counter().add_records(records);
    outcome
}

fn reach(task: &gobblin_otel::Task, watermark: i64) -> Outcome {
    task.set_high_watermark(watermark);
    Ok(())
}
