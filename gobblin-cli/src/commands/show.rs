//! `gobblin show`

use std::io::{self, Write};
use std::sync::Arc;

use gobblin_core::model::report::{Report, TaskReport};
use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::text;
use gobblin_history::{RunFilter, Store, TaskOrder};

use super::Verdict;
use crate::context::{Context, require_job};
use crate::present::display::{self, BAD, FAINT, HEADING, style_of};
use crate::present::facts;
use crate::present::table::{Cell, Table};

/// What keeps the cause and the figures on the first screen.
const ERROR_LINES: usize = 10;
const ERROR_BYTES: usize = 800;
const TROUBLED_TASKS: u64 = 10;
const SLOW_TASKS: u64 = 5;

#[derive(clap::Args)]
pub struct Options {
    /// A run's id, or a job's name for its latest run
    #[arg(value_name = "RUN_OR_JOB")]
    name: String,
    /// Print JSON: the whole report, with every task
    #[arg(long)]
    json: bool,
}

fn find(store: &mut Store, name: &str) -> anyhow::Result<Arc<RunRecord>> {
    if let Some(run) = store.run(name)? {
        return Ok(run);
    }
    let latest = store.runs(&RunFilter { job: Some(name.into()), limit: 1, ..RunFilter::default() })?.pop();
    if latest.is_none() {
        require_job(store, name, "run or job")?;
    }
    latest.ok_or_else(|| anyhow::anyhow!("the job `{name}` has no runs"))
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let run = find(&mut store, &options.name)?;
    if options.json {
        display::print_json(&store.report(&run.id, TaskOrder::Number, u64::MAX)?)?;
        return Ok(Verdict::Fine);
    }
    let tasks = run.progress.tasks;
    let unsuccessful = tasks.started.saturating_sub(tasks.succeeded);
    let troubled = store.report(&run.id, TaskOrder::Trouble, unsuccessful.min(TROUBLED_TASKS))?;
    let slowest = store.report(&run.id, TaskOrder::Duration, SLOW_TASKS)?;

    let mut out = display::stdout();
    let style = style_of(run.state);
    writeln!(
        out,
        "{HEADING}{}{HEADING:#}  {style}{}{style:#}  {FAINT}{}{FAINT:#}",
        text::printable(&run.name),
        display::state_of(&run),
        text::printable(&run.id)
    )?;
    if let Some(error) = &run.error {
        write_error(&mut out, error)?;
    }
    writeln!(out)?;
    let mut table = Table::list();
    facts::of(&run).into_iter().for_each(|(label, value)| table.row([Cell::styled(FAINT, label), Cell::from(value)]));
    table.write(&mut out)?;
    let title = if run.state == State::Running {
        "Tasks that are running or did not succeed"
    } else {
        "Tasks that did not succeed"
    };
    write_tasks(&mut out, title, troubled.as_ref().map_or(&[], Report::tasks), unsuccessful)?;
    write_warnings(&mut out, &run)?;
    write_tasks(&mut out, "Slowest tasks", slowest.as_ref().map_or(&[], Report::tasks), tasks.started)?;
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
            Cell::from(format!("{}{attempt}{error}", task.name())),
        ]);
    }
    table.write(out)
}

fn write_warnings(out: &mut impl Write, run: &RunRecord) -> io::Result<()> {
    let kept = run
        .warnings
        .iter()
        .map(|logged| (logged.count, format!("{} {}", logged.level, text::clip(&logged.message, 300))));
    let others = (run.warnings_omitted > 0).then(|| (run.warnings_omitted, "with other texts".into()));
    write_pairs(
        out,
        "Warnings",
        kept.chain(others)
            .map(|(count, message)| [Cell::figure(format!("{}x", text::grouped(count))), Cell::from(message)]),
    )
}

fn write_pairs(out: &mut impl Write, title: &str, rows: impl Iterator<Item = [Cell; 2]>) -> io::Result<()> {
    let (mut rows, mut table) = (rows.peekable(), Table::list());
    if rows.peek().is_some() {
        writeln!(out, "\n{HEADING}{title}{HEADING:#}")?;
    }
    rows.for_each(|row| table.row(row));
    table.write(out)
}
