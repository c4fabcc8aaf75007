//! `gobblin runs`

use std::io::Write;
use std::sync::Arc;

use gobblin_core::model::{RunRecord, State, report};
use gobblin_core::support::text;
use gobblin_history::{RunFilter, RunPage, Store};

use super::Verdict;
use super::choice::{LabelOptions, require_job};
use crate::context::Context;
use crate::present::columns::{CSV_COLUMNS, Columns};
use crate::present::display::{self, style_of};
use crate::present::run_stream::RunStream;
use crate::present::stream::TextStream;
use crate::present::table::{Cell, Table};
use crate::present::{csv, facts, filters};

const DEFAULT_RUNS: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Only this job's runs
    job: Option<String>,
    #[command(flatten)]
    labels: LabelOptions,
    /// Only runs in this state: running, committed, failed or cancelled
    #[arg(long, value_parser = filters::run_state)]
    state: Option<State>,
    /// Only the runs of this partition. A date also finds its hours, and a month its dates
    #[arg(long, value_parser = filters::partition)]
    partition: Option<String>,
    /// Only the runs that this run started
    #[arg(long, value_name = "RUN")]
    parent: Option<String>,
    /// Only runs that started since then: 7d, 2026-03-01, or 2026-03-01T08:00
    #[arg(long, value_parser = filters::since, value_name = "WHEN")]
    since: Option<i64>,
    /// Only runs that started before then
    #[arg(long, value_parser = filters::time, value_name = "WHEN")]
    until: Option<i64>,
    /// Only runs that have this property, or this `host`. It may be given several times
    #[arg(long = "where", value_parser = filters::property, value_name = "KEY=VALUE")]
    properties: Vec<(String, String)>,
    /// The columns: keys of the report, properties and counters, such as start_time,records,region
    #[arg(long, value_name = "NAME,...")]
    columns: Option<String>,
    /// The most runs to list [default: 20, or all in CSV]
    #[arg(long)]
    limit: Option<u32>,
    /// Print JSON: an array of reports without their tasks
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(context: &Context, options: Options) -> anyhow::Result<Verdict> {
    let Options { job, labels, state, partition, parent, since, until, properties, columns, limit, json, csv } =
        options;
    let mut store = context.reader();
    let jobs = labels.filter(context, job.as_deref());
    let is_streamed = csv && limit.is_none();
    let limit = limit.unwrap_or(DEFAULT_RUNS);
    let filter = RunFilter {
        jobs,
        state,
        since_ms: since,
        until_ms: until,
        properties,
        partition,
        parent_id: parent,
        after: None,
        limit,
    };
    if is_streamed {
        return print_all(context, &mut store, filter, columns.as_deref().unwrap_or(CSV_COLUMNS));
    }
    let RunPage { runs, has_more } = store.page_of_runs(&filter)?;
    if runs.is_empty() {
        require_job(&mut store, &filter.jobs, "job")?;
    }
    let columns = columns.as_deref().or(csv.then_some(CSV_COLUMNS)).map(|names| Columns::new(names, &runs));
    if let Some(columns) = &columns {
        warn_of_unknown(context, columns);
    }
    match columns {
        Some(columns) if csv => std::io::stdout().write_all(csv::file(columns.csv(&runs)?).as_bytes())?,
        Some(columns) if json => display::print_json(&columns.to_json(&runs))?,
        None if json => display::print_json(&Vec::from_iter(runs.iter().cloned().map(report::without_tasks)))?,
        _ if runs.is_empty() && !has_more => {
            writeln!(std::io::stdout(), "No such runs in {}.", text::printable(&store.address().to_string()))?;
        }
        Some(columns) => print_columns(&columns, &runs)?,
        None => print_table(&runs)?,
    }
    if has_more {
        // This goes to stderr, so that a program that reads the list gets only runs.
        writeln!(std::io::stderr(), "There are more runs than these {limit}; raise --limit to list them.")?;
    }
    Ok(Verdict::Fine)
}

fn print_all(context: &Context, store: &mut Store, filter: RunFilter, columns: &str) -> anyhow::Result<Verdict> {
    require_job(store, &filter.jobs, "job")?;
    let mut runs = RunStream::new(filter, columns);
    while !runs.is_finished() {
        std::io::stdout().write_all(runs.next_chunk(store)?.as_bytes())?;
    }
    warn_of_unknown(context, &runs.columns);
    Ok(Verdict::Fine)
}

fn warn_of_unknown(context: &Context, columns: &Columns) {
    for name in columns.unknown() {
        context.diagnostics.warn(format_args!(
            "the column `{name}` is empty: it is no key of a report, and no property or counter of these runs"
        ));
    }
}

fn print_table(runs: &[Arc<RunRecord>]) -> std::io::Result<()> {
    let mut out = display::stdout();
    let has_labels = runs.iter().any(|run| !run.job.labels.is_empty());
    let has_partitions = runs.iter().any(|run| run.partition.is_some());
    let first = ["RUN"].into_iter().chain(has_labels.then_some("LABELS")).chain(has_partitions.then_some("PARTITION"));
    let mut table = Table::new(first.chain(["STATE", "STARTED", "DURATION", "TASKS", "RECORDS", "BYTES", "ERROR"]));
    for run in runs {
        let labels = has_labels.then(|| Cell::from(run.job.labels.to_string()));
        let partition = has_partitions.then(|| Cell::from(run.partition.as_deref().unwrap_or_default()));
        table.row([Cell::from(&run.id)].into_iter().chain(labels).chain(partition).chain([
            Cell::styled(style_of(run.state), display::state_of(run)),
            Cell::from(display::time(run.start_ms)),
            Cell::figure(text::milliseconds(run.progress.duration_ms)),
            Cell::figure(text::grouped(run.progress.tasks.started)),
            Cell::figure(facts::listed_records(&run.progress)),
            Cell::figure(text::size(run.progress.counts.bytes)),
            Cell::from(display::headline(run.error.as_deref())),
        ]));
    }
    table.write(&mut out)?;
    out.flush()
}

fn print_columns(columns: &Columns, runs: &[Arc<RunRecord>]) -> std::io::Result<()> {
    let mut out = display::stdout();
    let mut table = Table::new(columns.names());
    for cells in columns.cells(runs) {
        table.row(
            cells.into_iter().map(|(text, is_figure)| if is_figure { Cell::figure(text) } else { Cell::from(text) }),
        );
    }
    table.write(&mut out)?;
    out.flush()
}
