//! `gobblin runs`

use std::io::Write;
use std::sync::Arc;

use gobblin_core::model::{RunRecord, State, report};
use gobblin_core::support::text;
use gobblin_history::{RunFilter, RunPage};

use super::Verdict;
use crate::context::{Context, require_job};
use crate::present::display::{self, style_of};
use crate::present::filters;
use crate::present::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Only this job's runs
    job: Option<String>,
    /// Only runs in this state: running, committed, failed or cancelled
    #[arg(long, value_parser = filters::run_state)]
    state: Option<State>,
    /// Only runs that started since then: 7d, 2026-03-01, or 2026-03-01T08:00
    #[arg(long, value_parser = filters::since, value_name = "WHEN")]
    since: Option<i64>,
    /// The most runs to list
    #[arg(long, default_value_t = 20)]
    limit: u32,
    /// Print JSON: an array of reports without their tasks
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, Options { job, state, since, limit, json }: Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let filter = RunFilter { job, state, since_ms: since, limit, ..RunFilter::default() };
    let RunPage { runs, has_more } = store.page_of_runs(&filter)?;
    if let Some(job) = &filter.job
        && runs.is_empty()
    {
        require_job(&mut store, job, "job")?;
    }
    if json {
        display::print_json(&runs.into_iter().map(report::without_tasks).collect::<Vec<_>>())?;
    } else if runs.is_empty() && !has_more {
        writeln!(std::io::stdout(), "No such runs in {}.", text::printable(&store.address().to_string()))?;
    } else {
        print_table(&runs)?;
    }
    if has_more {
        // This goes to stderr, so that a program that reads the list gets only runs.
        writeln!(std::io::stderr(), "There are more runs than these {limit}; raise --limit to list them.")?;
    }
    Ok(Verdict::Fine)
}

fn print_table(runs: &[Arc<RunRecord>]) -> std::io::Result<()> {
    let mut out = display::stdout();
    let mut table = Table::new(["RUN", "STATE", "STARTED", "DURATION", "TASKS", "RECORDS", "BYTES", "ERROR"]);
    for run in runs {
        table.row([
            Cell::from(&run.id),
            Cell::styled(style_of(run.state), display::state_of(run)),
            Cell::from(display::time(run.start_ms)),
            Cell::figure(text::milliseconds(run.progress.duration_ms)),
            Cell::figure(text::grouped(run.progress.tasks.started)),
            Cell::figure(text::grouped(run.progress.counts.records)),
            Cell::figure(text::size(run.progress.counts.bytes)),
            Cell::from(run.error.iter().flat_map(|error| error.lines()).next().unwrap_or_default()),
        ]);
    }
    table.write(&mut out)?;
    out.flush()
}
