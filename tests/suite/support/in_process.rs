//! Monitors within the test's own process.

use std::sync::mpsc::{self, Receiver};

use gobblin_otel::{Builder, Report, SinkError};
use tempfile::TempDir;

/// A builder that keeps its files in `dir`, and the reports that its monitor will give.
pub fn builder(dir: &TempDir) -> (Builder, Receiver<Report>) {
    // Keeps parallel tests from switching each other's call sites off, as it does for users.
    drop(gobblin_otel::testing::capture());
    let (sender, reports) = mpsc::channel();
    let builder = gobblin_otel::builder()
        .set("work.dir", dir.path().join("work").display())
        .set("job.history.store.enabled", false);
    (builder.sink("test", move |report: &Report| sender.send(report.clone()).map_err(SinkError::permanent)), reports)
}
