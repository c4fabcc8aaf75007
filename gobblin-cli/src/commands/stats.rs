//! `gobblin stats`

use std::io::Write;

use gobblin_core::support::text;

use super::Verdict;
use super::choice::{LabelOptions, require_job};
use crate::context::Context;
use crate::present::display::{self, FAINT};
use crate::present::stats::{self, Stats};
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
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let jobs = options.labels.filter(context, options.job.as_deref());
    let stats = Stats::read(&mut store, &jobs, options.since, options.until)?;
    if stats.jobs.is_empty() {
        require_job(&mut store, &jobs, "job")?;
    }
    if options.json {
        display::print_json(&stats)?;
        return Ok(Verdict::Fine);
    }

    let mut out = display::stdout();
    let until = stats.until_ms.map(|until_ms| format!(" and before {}", display::time(until_ms))).unwrap_or_default();
    let span = format!("since {}{until}", display::time(stats.since_ms));
    if stats.jobs.is_empty() {
        writeln!(out, "No runs {span}.")?;
    } else {
        writeln!(out, "{FAINT}Runs {span}. {}{FAINT:#}\n", stats::METHOD)?;
    }
    let headings = stats::HEADINGS.map(str::to_uppercase);
    let mut table = Table::new(["JOB"].into_iter().chain(headings.iter().map(String::as_str)));
    for job in &stats.jobs {
        table.row([Cell::from(job.job.to_string())].into_iter().chain(stats::figures(job).map(Cell::figure)));
    }
    table.write(&mut out)?;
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
