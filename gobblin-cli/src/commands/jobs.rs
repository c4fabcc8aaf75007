//! `gobblin jobs`

use std::collections::HashMap;
use std::io::Write;

use gobblin_core::model::report::Report;
use gobblin_core::model::{State, report};
use gobblin_core::support::text;
use gobblin_history::{HistoryError, JobSummary, RunSummary, Store, Trend, TrendPoint};
use serde::Serialize;

use super::Verdict;
use crate::context::Context;
use crate::present::display::{self, style_of};
use crate::present::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    if options.json {
        display::print_json(&to_json(&mut store)?)?;
        return Ok(Verdict::Fine);
    }
    let jobs = store.trends()?;
    let mut out = display::stdout();
    if jobs.is_empty() {
        writeln!(out, "No runs yet in {}.", text::printable(&store.address().to_string()))?;
    }
    let mut table = Table::new(["JOB", "STATE", "LAST RUN", "DURATION", "RECORDS", "LAST SUCCESS", "TREND"]);
    for Trend { name, marks, last_success_ms } in &jobs {
        let Some(last) = marks.last() else { continue };
        table.row([
            Cell::from(name),
            Cell::styled(style_of(last.state), last.state.as_str()),
            Cell::from(display::time(last.start_ms)),
            Cell::figure(text::milliseconds(last.duration_ms)),
            Cell::figure(text::grouped(last.records)),
            Cell::from(last_success_ms.map_or("never".into(), display::ago)),
            trend(marks),
        ]);
    }
    table.write(&mut out)?;
    out.flush()?;
    Ok(Verdict::Fine)
}

#[derive(Serialize)]
pub struct JobJson {
    #[serde(rename = "job name")]
    name: String,
    #[serde(rename = "last run")]
    last: Report,
    #[serde(rename = "last success time")]
    last_success_ms: i64,
    #[serde(rename = "recent runs")]
    recent: Vec<RunSummaryJson>,
}

#[derive(Serialize)]
struct RunSummaryJson {
    #[serde(rename = "job id")]
    id: String,
    #[serde(rename = "job state")]
    state: State,
    #[serde(rename = "start time")]
    start_ms: i64,
    duration: u64,
    records: u64,
}

pub fn to_json(store: &mut Store) -> Result<Vec<JobJson>, HistoryError> {
    let mut last_runs: HashMap<_, _> = store.last_runs()?.into_iter().map(|run| (run.name.clone(), run)).collect();
    let glance = |RunSummary { id, state, start_ms, duration_ms, records, .. }| RunSummaryJson {
        id,
        state,
        start_ms,
        duration: duration_ms,
        records,
    };
    let job = |JobSummary { name, last, earlier, last_success_ms }| {
        let recent = [last].into_iter().chain(earlier).map(glance).collect();
        Some(JobJson {
            last: report::without_tasks(last_runs.remove(&*name)?),
            name,
            last_success_ms: last_success_ms.unwrap_or(0),
            recent,
        })
    };
    Ok(store.jobs()?.into_iter().filter_map(job).collect())
}

/// Oldest first: a bar for the records of each committed run, and a mark for any other.
fn trend(marks: &[TrendPoint]) -> Cell {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most =
        marks.iter().filter(|run| run.state == State::Committed).map(|run| run.records).max().unwrap_or(0).max(1);
    let sign = |&TrendPoint { state, records, .. }: &TrendPoint| match state {
        State::Committed => BARS[(records as f64 / most as f64 * 7.0).round() as usize],
        State::Running => '…',
        State::Cancelled => '-',
        _ => 'x',
    };
    marks.chunk_by(|a, b| a.state == b.state).fold(Cell::default(), |cell, alike| {
        cell.then(style_of(alike[0].state), alike.iter().map(sign).collect::<String>())
    })
}
