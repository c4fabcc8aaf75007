//! `gobblin jobs`

use std::io::Write;

use gobblin_core::state::State;
use gobblin_core::{report, text};
use gobblin_history::{Glance, JobSummary};
use serde_json::{Value, json};

use super::Verdict;
use crate::context::Context;
use crate::display::{self, style_of};
use crate::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let jobs = store.jobs()?;
    if options.json {
        display::print_json(&jobs.iter().map(to_json).collect::<Vec<_>>())?;
        return Ok(Verdict::Fine);
    }
    let mut out = display::stdout();
    if jobs.is_empty() {
        writeln!(out, "No runs yet in {}.", text::printable(&store.address().to_string()))?;
    }
    let mut table = Table::new(["JOB", "STATE", "LAST RUN", "DURATION", "RECORDS", "LAST SUCCESS", "TREND"]);
    for JobSummary { last, recent, last_success_ms } in &jobs {
        table.row([
            Cell::from(&last.name),
            Cell::styled(style_of(last.state), display::state_of(last)),
            Cell::from(display::time(last.start_ms)),
            Cell::figure(display::milliseconds(last.progress.duration_ms)),
            Cell::figure(text::grouped(last.progress.counts.records)),
            Cell::from(last_success_ms.map_or("never".into(), display::ago)),
            trend(recent),
        ]);
    }
    table.write(&mut out)?;
    out.flush()?;
    Ok(Verdict::Fine)
}

pub fn to_json(job: &JobSummary) -> Value {
    let glance = |run: &Glance| json!({ "job id": run.id, "job state": run.state, "start time": run.start_ms, "duration": run.duration_ms, "records": run.records });
    json!({
        "job name": job.last.name,
        "last run": report::without_tasks(job.last.clone()),
        "last success time": job.last_success_ms.unwrap_or(0),
        "recent runs": job.recent.iter().map(glance).collect::<Vec<_>>(),
    })
}

/// Oldest first: a bar for the records of each committed run, and a mark for any other.
fn trend(recent: &[Glance]) -> Cell {
    const BARS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
    let most =
        recent.iter().filter(|run| run.state == State::Committed).map(|run| run.records).max().unwrap_or(0).max(1);
    recent.iter().rev().fold(Cell::default(), |cell, run| {
        let mark = match run.state {
            State::Committed => BARS[(run.records as f64 / most as f64 * 7.0).round() as usize],
            State::Running => "…",
            State::Cancelled => "-",
            _ => "x",
        };
        cell.then(style_of(run.state), mark)
    })
}
