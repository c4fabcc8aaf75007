//! `gobblin runs`

use std::io::Write;

use gobblin_core::model::state::{self};
use gobblin_core::model::{State, ids, report};
use gobblin_core::settings::parse_duration;
use gobblin_core::support::text;
use gobblin_history::RunFilter;
use jiff::tz::TimeZone;

use super::Verdict;
use crate::context::{Context, require_job};
use crate::present::display::{self, style_of};
use crate::present::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Only this job's runs
    job: Option<String>,
    /// Only runs in this state: running, committed, failed or cancelled
    #[arg(long, value_parser = run_state)]
    state: Option<State>,
    /// Only runs that started since then: 7d, 2026-03-01, or 2026-03-01T08:00
    #[arg(long, value_parser = since, value_name = "WHEN")]
    since: Option<i64>,
    /// The most runs to list
    #[arg(long, default_value_t = 20)]
    limit: u32,
    /// Print JSON: an array of reports without their tasks
    #[arg(long)]
    json: bool,
}

pub fn run_state(name: &str) -> Result<State, String> {
    state::parse(name)
        .filter(|state| *state != State::Successful)
        .ok_or_else(|| "a run is running, committed, failed or cancelled".into())
}

/// In epoch milliseconds. A time without an offset is local.
pub fn since(text: &str) -> Result<i64, String> {
    let ago = parse_duration(text).ok().map(|duration| ids::now_ms() - duration.as_millis() as i64);
    let local =
        || Some(text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    let time = || text.parse::<jiff::Timestamp>().ok().or_else(local).map(jiff::Timestamp::as_millisecond);
    ago.or_else(time).ok_or_else(|| {
        "write a duration such as 7d or 12h, a date such as 2026-03-01, or a time such as 2026-03-01T08:00".into()
    })
}

pub fn run(context: &Context, Options { job, state, since, limit, json }: Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let filter = RunFilter { job, state, since_ms: since, limit, after: None };
    let runs = store.runs(&filter)?;
    if let Some(job) = filter.job.as_ref().filter(|_| runs.is_empty()) {
        require_job(&mut store, job, "job")?;
    }
    if json {
        display::print_json(&runs.into_iter().map(report::without_tasks).collect::<Vec<_>>())?;
        return Ok(Verdict::Fine);
    }
    let mut out = display::stdout();
    if runs.is_empty() {
        writeln!(out, "No such runs in {}.", text::printable(&store.address().to_string()))?;
    }
    let mut table = Table::new(["RUN", "STATE", "STARTED", "DURATION", "TASKS", "RECORDS", "BYTES", "ERROR"]);
    for run in &runs {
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
    out.flush()?;
    Ok(Verdict::Fine)
}
