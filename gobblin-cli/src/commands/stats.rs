//! `gobblin stats`

use std::io::Write;

use gobblin_core::support::text;
use gobblin_history::JobStats;

use super::Verdict;
use super::choice::{LabelOptions, require_job};
use crate::context::Context;
use crate::present::display::{self, FAINT, HEADING, WARNING};
use crate::present::stats::{self, Column, Query, Stats};
use crate::present::table::{Cell, Table};
use crate::present::{facts, filters};

#[derive(clap::Args)]
pub struct Options {
    /// Only this job
    job: Option<String>,
    #[command(flatten)]
    labels: LabelOptions,
    /// Count the runs that started since then: 7d, 2026-03-01, or 2026-03-01T08:00
    #[arg(long, value_parser = filters::time, value_name = "WHEN", default_value = stats::DEFAULT_SINCE)]
    since: i64,
    /// Count only the runs that started before then
    #[arg(long, value_parser = filters::time, value_name = "WHEN")]
    until: Option<i64>,
    /// The column by which the worst come first: success, runs, failed, cancelled, missed-starts, deadlines, recovery,
    /// duration, duration-p95, records or records-p95. Or job, for the order of their names
    #[arg(long, value_parser = Column::parse, value_name = "COLUMN", default_value = "success")]
    sort: Column,
    /// Turn that order round
    #[arg(long)]
    reverse: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV, with a line for each job
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let jobs = options.labels.filter(context, options.job.as_deref());
    let is_descending = options.sort.starts_descending() != options.reverse;
    let query = Query { jobs, since_ms: options.since, until_ms: options.until, sort: options.sort, is_descending };
    let stats = Stats::read(&mut store, &context.settings, query)?;
    if stats.jobs.is_empty() {
        require_job(&mut store, &stats.query.jobs, "job")?;
    }
    if options.csv {
        std::io::stdout().write_all(stats.to_csv()?.as_bytes())?;
        return Ok(Verdict::Fine);
    }
    if options.json {
        display::print_json(&stats)?;
        return Ok(Verdict::Fine);
    }

    let mut out = display::stdout();
    let until = options.until.map(|until_ms| format!(" and before {}", display::time(until_ms))).unwrap_or_default();
    let span = format!("since {}{until}", display::time(options.since));
    if stats.jobs.is_empty() {
        writeln!(out, "No runs {span}.")?;
    } else {
        writeln!(out, "{FAINT}Runs {span}.\n{}{FAINT:#}\n", stats::METHOD)?;
    }
    job_table(&stats).write(&mut out)?;
    let mut table = Table::new(["FAILURES", "RETRIES", "JOB", "TASK"]).indented();
    for task in &stats.tasks {
        let [failures, retries] = [task.failures, task.retries].map(|count| Cell::figure(text::grouped(count)));
        table.row([
            failures,
            retries,
            Cell::from(task.job.to_string()),
            facts::full_name(task.stage.as_deref(), &task.name).into(),
        ]);
    }
    table.write_section(&mut out, "Tasks that fail or are retried most")?;
    if stats.is_partial {
        writeln!(out, "\n{FAINT}{}{FAINT:#}", stats::PARTIAL)?;
    }
    out.flush()?;
    Ok(Verdict::Fine)
}

fn job_table(stats: &Stats) -> Table {
    let columns = stats.columns();
    let headings = Vec::from_iter([Column::Job].iter().chain(&columns).map(|column| column.heading().to_uppercase()));
    let mut table = Table::new(headings.iter().map(String::as_str));
    let mut add = |name: Cell, job: &JobStats| {
        let figure = |column: &Column| {
            Cell::figure("").then(if column.is_bad(job) { WARNING } else { Default::default() }, column.text(job))
        };
        table.row([name].into_iter().chain(columns.iter().map(figure)));
    };
    for job in &stats.jobs {
        add(Cell::from(job.job.to_string()), job);
    }
    if stats.jobs.len() > 1 {
        add(Cell::styled(HEADING, "TOTAL"), &stats.total);
    }
    table
}
