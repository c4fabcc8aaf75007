//! `gobblin jobs`

use std::io::Write;

use gobblin_core::model::State;
use gobblin_core::support::text;
use gobblin_history::{JobSummary, RunSummary};

use super::Verdict;
use crate::context::Context;
use crate::present::display::{self, FAINT, WARNING, style_of};
use crate::present::jobs;
use crate::present::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// In JSON, also list the awaited jobs that have never run, with null as their last run
    #[arg(long)]
    awaited: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let awaited = jobs::awaited(&context.settings);
    if options.json {
        display::print_json(&jobs::to_json(&mut store, if options.awaited { &awaited } else { &[] })?)?;
        return Ok(Verdict::Fine);
    }
    let jobs = store.jobs()?;
    let mut out = display::stdout();
    if jobs.is_empty() {
        writeln!(out, "No runs yet in {}.", text::printable(&store.address().to_string()))?;
    }
    let mut table = Table::new(["JOB", "STATE", "LAST RUN", "DURATION", "RECORDS", "LAST SUCCESS", "TREND"]);
    for job in &jobs {
        table.row([
            Cell::from(&job.name),
            Cell::styled(style_of(job.last.state), job.last.state.as_str())
                .then(FAINT, if job.last.is_backfill { " (backfill)" } else { "" }),
            Cell::from(display::time(job.last.start_ms)),
            Cell::figure(text::milliseconds(job.last.duration_ms)),
            Cell::figure(text::grouped(job.last.records)),
            Cell::from(job.last_success_ms.map_or("never".into(), display::ago)),
            trend(job),
        ]);
    }
    for name in store.jobs_without_runs(&awaited)? {
        table.row([
            Cell::from(name),
            Cell::styled(WARNING, "AWAITED"),
            Cell::from("never"),
            Cell::figure(""),
            Cell::figure(""),
            Cell::from("never"),
            Cell::default(),
        ]);
    }
    table.write(&mut out)?;
    out.flush()?;
    Ok(Verdict::Fine)
}

/// Draws the recent runs, oldest first: a bar for the records of each committed run, and a mark for any other.
/// Backfills are left out.
fn trend(job: &JobSummary) -> Cell {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let runs: Vec<_> = job.recent().rev().filter(|run| !run.is_backfill).collect();
    let most = runs.iter().filter(|run| run.state == State::Committed).map(|run| run.records).max().unwrap_or(0).max(1);
    let sign = |run: &&RunSummary| match run.state {
        State::Committed => BARS[(run.records as f64 / most as f64 * 7.0).round() as usize],
        State::Running => '…',
        State::Cancelled => '-',
        _ => 'x',
    };
    let mut cell = Cell::default();
    for alike in runs.chunk_by(|a, b| a.state == b.state) {
        cell = cell.then(style_of(alike[0].state), alike.iter().map(sign).collect::<String>());
    }
    cell
}
