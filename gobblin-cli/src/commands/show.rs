//! `gobblin show`

use std::io::{self, Write};

use gobblin_core::model::report::{self, Report, TaskReport};
use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store, TaskSort};

use super::Verdict;
use crate::context::{Context, require_job};
use crate::present::display::{self, BAD, FAINT, HEADING, WARNING, style_of};
use crate::present::report_stream::{Layout, ReportStream};
use crate::present::table::{Cell, Table};
use crate::present::{facts, stages};

/// These limits keep the cause and the figures on the first screen.
const ERROR_LINES: usize = 10;
const ERROR_BYTES: usize = 800;
const TROUBLED_TASKS: u64 = 10;
const SLOW_TASKS: u64 = 5;
const RETRIED_TASKS: u64 = 5;
/// The bar of the longest stage has this many characters.
const BAR_WIDTH: f64 = 10.0;
/// About this many bytes of JSON are made from each query, which is a round trip to a server.
const CHUNK_SIZE: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// A run's id, or a job's name for its latest run
    #[arg(value_name = "RUN_OR_JOB")]
    name: String,
    /// Print JSON: the whole report, with every task
    #[arg(long)]
    json: bool,
}

/// The run whose id is `name`, or else the latest run of the job `name`.
fn find(store: &mut Store, name: &str) -> anyhow::Result<RunRef> {
    if let Some(run) = store.find_run(name)? {
        return Ok(run);
    }
    if let Some(run) = store.find_last_run(name)? {
        return Ok(run);
    }
    require_job(store, name, "run or job")?;
    anyhow::bail!("the job `{name}` has no runs")
}

fn print_report(store: &mut Store, run: RunRef) -> anyhow::Result<()> {
    let mut report = ReportStream::new(run, Layout::Indented, CHUNK_SIZE);
    let mut out = io::BufWriter::new(io::stdout().lock());
    while !report.is_finished() {
        display::write_json(&mut out, &report.next_chunk(store)?)?;
    }
    writeln!(out)?;
    Ok(out.flush()?)
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let found = find(&mut store, &options.name)?;
    if options.json {
        print_report(&mut store, found)?;
        return Ok(Verdict::Fine);
    }
    let run = found.record();
    let tasks = run.progress.tasks;
    let unsuccessful = tasks.started.saturating_sub(tasks.succeeded);
    let troubled = store.unsuccessful_tasks(&found, unsuccessful.min(TROUBLED_TASKS))?;
    let troubled = report::with_tasks(run.clone(), troubled);
    let slowest = store.task_page(&found, TaskSort::Duration, 0, tasks.started.min(SLOW_TASKS))?;
    let slowest = report::with_tasks(run.clone(), slowest);
    let retried = report::with_tasks(run.clone(), store.retried_tasks(&found, RETRIED_TASKS)?);

    let mut out = display::stdout();
    let style = style_of(run.state);
    writeln!(
        out,
        "{HEADING}{}{HEADING:#}  {style}{}{style:#}  {FAINT}{}{FAINT:#}",
        text::printable(&run.name),
        display::state_of(run),
        text::printable(&run.id)
    )?;
    if let Some(error) = &run.error {
        write_error(&mut out, error)?;
    }
    write_stages(&mut out, &retried)?;
    writeln!(out)?;
    let mut table = Table::list();
    for (label, value) in facts::of(run) {
        table.row([Cell::styled(FAINT, label), Cell::from(value)]);
    }
    table.write(&mut out)?;
    let title = if run.state == State::Running {
        "Tasks that are running or did not succeed"
    } else {
        "Tasks that did not succeed"
    };
    write_tasks(&mut out, title, troubled.tasks(), unsuccessful)?;
    write_earlier_attempts(&mut out, &retried)?;
    write_warnings(&mut out, run)?;
    write_tasks(&mut out, "Slowest tasks", slowest.tasks(), tasks.started)?;
    write_pairs(
        &mut out,
        "Counters",
        run.progress.counts.named.iter().map(|(name, &count)| [Cell::from(name), Cell::figure(text::grouped(count))]),
    )?;
    write_pairs(
        &mut out,
        "Properties",
        run.properties.iter().map(|(key, value)| [Cell::styled(FAINT, key), Cell::from(value)]),
    )?;
    out.flush()?;
    Ok(Verdict::Fine)
}

fn write_error(out: &mut impl Write, error: &str) -> io::Result<()> {
    writeln!(out)?;
    let shortened = text::clip(error, ERROR_BYTES);
    for line in shortened.lines().take(ERROR_LINES) {
        writeln!(out, "  {BAD}{}{BAD:#}", text::printable(&line.replace('\t', "    ")))?;
    }
    if shortened.len() < error.len() || shortened.lines().count() > ERROR_LINES {
        writeln!(out, "  {FAINT}(--json has the whole error){FAINT:#}")?;
    }
    Ok(())
}

fn write_stages(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if report.stages().is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let mut table = Table::new(["STAGE", "STATE", "RECORDS", "CHANGE", "DURATION", "", "NOTES"]).indented();
    for stages::Row { stage, change, has_lost_records, time_share } in stages::rows(report) {
        let mut notes = stages::notes(stage);
        notes.extend(stage.error().and_then(|error| error.lines().next()).map(String::from));
        table.row([
            Cell::from(stage.name()),
            Cell::styled(style_of(stage.state()), stage.state().as_str()),
            Cell::figure(text::grouped(stage.records())),
            Cell::figure("").then(if has_lost_records { WARNING } else { Default::default() }, change),
            Cell::figure(text::duration(stage.duration())),
            Cell::styled(FAINT, "█".repeat((time_share * BAR_WIDTH).round() as usize)),
            Cell::from(notes.join(", ")),
        ]);
    }
    table.write(out)
}

/// Those of the stages and of the tasks that `report` lists, or if there are none, the replaced workers.
fn write_earlier_attempts(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let of_stages = report.stages().iter().map(|stage| (format!("stage {}", stage.name()), stage.earlier_attempts()));
    let of_tasks = report.tasks().iter().map(|task| (facts::full_name(task), task.earlier_attempts()));
    let mut lists: Vec<_> = of_stages.chain(of_tasks).filter(|(_, attempts)| !attempts.is_empty()).collect();
    if lists.is_empty() {
        lists.push(("a worker".into(), report.replaced_workers()));
    }
    let mut rows = Vec::new();
    for (name, attempts) in lists {
        for earlier in attempts {
            rows.push([Cell::from(&name), Cell::from(text::clip(&stages::describe(&earlier), 300))]);
        }
    }
    write_pairs(out, "Earlier attempts", rows.into_iter())
}

fn write_tasks(out: &mut impl Write, title: &str, tasks: &[TaskReport], of: u64) -> io::Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    let share =
        if of > tasks.len() as u64 { format!(" ({} of {})", tasks.len(), text::grouped(of)) } else { String::new() };
    writeln!(out, "\n{HEADING}{title}{HEADING:#}{share}")?;
    let mut table = Table::new(["STATE", "DURATION", "RECORDS", "TASK"]).indented();
    for task in tasks {
        let attempt = if task.attempt() > 1 { format!(" (attempt {})", task.attempt()) } else { String::new() };
        let error =
            task.error().and_then(|error| error.lines().next()).map(|error| format!(": {error}")).unwrap_or_default();
        table.row([
            Cell::styled(style_of(task.state()), task.state().as_str()),
            Cell::figure(text::duration(task.duration())),
            Cell::figure(text::grouped(task.records())),
            Cell::from(format!("{}{attempt}{error}", facts::full_name(task))),
        ]);
    }
    table.write(out)
}

fn write_warnings(out: &mut impl Write, run: &RunRecord) -> io::Result<()> {
    let row = |count: u64, message: &str| [Cell::figure(format!("{}x", text::grouped(count))), Cell::from(message)];
    let mut rows = Vec::new();
    for logged in &run.warnings {
        rows.push(row(logged.count, &format!("{} {}", logged.level, text::clip(&logged.message, 300))));
    }
    if run.warnings_omitted > 0 {
        rows.push(row(run.warnings_omitted, "with other texts"));
    }
    write_pairs(out, "Warnings", rows.into_iter())
}

fn write_pairs(out: &mut impl Write, title: &str, rows: impl ExactSizeIterator<Item = [Cell; 2]>) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    writeln!(out, "\n{HEADING}{title}{HEADING:#}")?;
    let mut table = Table::list();
    for row in rows {
        table.row(row);
    }
    table.write(out)
}
