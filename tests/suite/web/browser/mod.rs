//! The pages, in Chromium.

mod answers;
#[cfg(unix)]
mod calendar;
mod live;
mod log;
mod overview;
mod runs;
mod screens;
mod stats;

use crate::support::eventually;
use crate::support::pipeline::Sandbox;

const MARKUP: &str = "<img src=x onerror=alert(1)></td><b>\"&amp;";
/// Three errors that differ within themselves only in numbers. The last line of the first names it.
const CAUSES: &str = "causes=Traceback (most recent call last):\n  File \"load.py\", line #\nKeyError: 'id';row # timed out;disk full on /dev/sd#";

/// Waits until the job has a run, and returns the id of its latest.
fn last_id(sandbox: &Sandbox, job: &str) -> String {
    let is_of_job = |run: &&serde_json::Value| run["job name"] == job;
    eventually("the run", || {
        Some(sandbox.query(&["runs"]).as_array()?.iter().find(is_of_job)?["job id"].as_str()?.to_owned())
    })
}
