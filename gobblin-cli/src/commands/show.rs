//! `gobblin show`

use std::io::{self, Write};
use std::sync::Arc;

use gobblin_core::model::report::{self, Report};
use gobblin_core::model::{Explanation, RunRecord, State, TaskRecord, state};
use gobblin_core::support::text;
use gobblin_history::{Failures, RunRef, Store, TaskQuery, TaskState};

use super::Verdict;
use super::choice::LabelOptions;
use crate::context::Context;
use crate::present::display::{self, BAD, FAINT, HEADING, WARNING, style_of};
use crate::present::report_stream::{Layout, ReportStream};
use crate::present::stragglers::Stragglers;
use crate::present::stream::TextStream;
use crate::present::table::{Cell, Table};
use crate::present::{facts, log, stages};

/// These limits keep the cause and the figures on the first screen.
const ERROR_LINES: usize = 10;
const ERROR_BYTES: usize = 800;
const CAUSES: usize = 10;
const VARIANTS: usize = 5;
const CHILDREN: u32 = 10;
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
    #[command(flatten)]
    labels: LabelOptions,
    /// Print JSON: the whole report, with every task
    #[arg(long)]
    json: bool,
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
    let found = options.labels.run(context, &mut store, &options.name)?;
    if options.json {
        print_report(&mut store, found)?;
        return Ok(Verdict::Fine);
    }
    let run = found.record();
    let failures = store.failures(&found)?;
    let explanation = log::excerpt(&mut store, &found, &failures)?;
    let longest = TaskQuery { is_descending: true, limit: SLOW_TASKS, ..TaskQuery::default() };
    let slowest = store.find_tasks(&found, &longest)?;
    let mut running = None;
    if run.progress.tasks.running() > 0 {
        let tasks = store.find_tasks(&found, &TaskQuery { state: Some(TaskState::Is(State::Running)), ..longest })?;
        running = Some((tasks, Stragglers::among(run, &store.timeline(&found)?.bars)));
    }
    let retried = report::with_tasks(run.clone(), store.retried_tasks(&found, RETRIED_TASKS)?);

    let mut out = display::stdout();
    let style = style_of(run.state);
    writeln!(
        out,
        "{HEADING}{}{HEADING:#}  {style}{}{style:#}  {FAINT}{}{FAINT:#}",
        run.job.printable(),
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
    write_failures(&mut out, &failures)?;
    write_children(&mut out, &mut store, &found)?;
    write_log(&mut out, &explanation)?;
    if let Some((running, stragglers)) = running {
        write_tasks(&mut out, "Tasks that are running", run, &running.tasks, running.total, Some(&stragglers))?;
    }
    write_earlier_attempts(&mut out, &retried)?;
    write_warnings(&mut out, run)?;
    write_tasks(&mut out, "Slowest tasks", run, &slowest.tasks, slowest.total, None)?;
    write_pairs(
        &mut out,
        "Counters",
        run.progress.counts.named.iter().map(|(name, &count)| [Cell::from(name), Cell::figure(text::grouped(count))]),
    )?;
    write_pairs(
        &mut out,
        "Properties",
        retried.properties().map(|(key, value)| [Cell::styled(FAINT, key), Cell::from(value)]),
    )?;
    out.flush()?;
    Ok(Verdict::Fine)
}

/// If there are too many to list, those that have failed take their place.
fn write_children(out: &mut impl Write, store: &mut Store, run: &RunRef) -> anyhow::Result<()> {
    let mut children = store.children(run, None, CHILDREN, 1)?;
    if children.total > CHILDREN.into() && children.failed > 0 {
        children = store.children(run, Some(State::Failed), CHILDREN, 1)?;
    }
    let mut table = Table::list();
    for child in children.page.runs.iter().map(RunRef::record) {
        table.row([
            Cell::from(&child.id),
            Cell::from(child.partition.as_deref().unwrap_or_default()),
            Cell::styled(style_of(child.state), display::state_of(child)),
            Cell::from(display::headline(child.error.as_deref())),
        ]);
    }
    table.write_section(out, "Runs that it started")?;
    if children.total > children.page.runs.len() as u64 {
        let (total, failed, id) =
            (text::grouped(children.total), text::grouped(children.failed), text::printable(&run.record().id));
        writeln!(out, "  {FAINT}{total} in all, {failed} failed; `gobblin runs --parent {id}` lists them{FAINT:#}")?;
    }
    Ok(())
}

fn write_error(out: &mut impl Write, error: &str) -> io::Result<()> {
    writeln!(out)?;
    let shortened = text::clip(error, ERROR_BYTES);
    let lines: Vec<_> = display::lines(&shortened).take(ERROR_LINES).collect();
    let headline = text::printable(&display::headline(Some(error))).into_owned();
    if !lines.iter().any(|line| line.contains(&headline)) {
        writeln!(out, "  {BAD}{headline}{BAD:#}\n")?;
    }
    for line in lines {
        writeln!(out, "  {BAD}{line}{BAD:#}")?;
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
        notes.extend(stage.error().map(|error| display::headline(Some(error))));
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
    let of_tasks =
        report.tasks().iter().map(|task| (facts::full_name(task.stage_name(), task.name()), task.earlier_attempts()));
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

fn write_failures(out: &mut impl Write, Failures { groups, ungrouped }: &Failures) -> io::Result<()> {
    let mut table = Table::list();
    for group in groups.iter().take(CAUSES) {
        let count = Cell::figure(text::grouped(group.count));
        let state = Cell::styled(style_of(group.state), display::state(group.state, group.is_lost()));
        if group.count == 1 {
            table.row([count, state, format!("{}: {}", group.names(), group.headline).into()]);
        } else {
            let mut lines = group.error_lines(VARIANTS).into_iter();
            table.row([count, state, Cell::from(lines.next().unwrap_or_default())]);
            for line in lines {
                table.row([Cell::default(), Cell::default(), Cell::from(line)]);
            }
            table.row([Cell::default(), Cell::default(), Cell::styled(FAINT, group.names())]);
        }
    }
    let of_other_causes = groups.iter().skip(CAUSES).map(|group| group.count).sum();
    for (count, note) in [(of_other_causes, "with other causes"), (*ungrouped, "that are not grouped")] {
        if count > 0 {
            table.row([Cell::figure(text::grouped(count)), Cell::default(), Cell::styled(FAINT, note)]);
        }
    }
    table.write_section(out, "Tasks that did not succeed")
}

fn write_log(out: &mut impl Write, Explanation { log, log_task, .. }: &Explanation) -> io::Result<()> {
    let mut table = Table::list();
    for line in log.iter().flat_map(|line| display::lines(line)) {
        table.row([Cell::from(line)]);
    }
    let of_task = log_task.as_ref().map(|task| format!(" of {}", text::printable(task))).unwrap_or_default();
    table.write_section(out, &format!("End of the log{of_task}"))
}

fn write_tasks(
    out: &mut impl Write,
    title: &str,
    run: &RunRecord,
    tasks: &[Arc<TaskRecord>],
    total: u64,
    stragglers: Option<&Stragglers>,
) -> io::Result<()> {
    let mut table = Table::new(["STATE", "DURATION", "RECORDS", "TASK"]).indented();
    for task in tasks {
        let mut text = task.full_name();
        if task.attempt > 1 {
            text += &format!(" (attempt {})", task.attempt);
        }
        if stragglers.is_some_and(|stragglers| stragglers.include(task.stage.as_deref(), task.duration_us)) {
            text += " (straggler)";
        }
        if task.error.is_some() {
            text += &format!(": {}", display::headline(task.error.as_deref()));
        }
        let state = state::within(task.state, run.state);
        table.row([
            Cell::styled(style_of(state), display::state(state, task.is_lost())),
            Cell::figure(text::milliseconds(task.duration_us / 1000)),
            Cell::figure(text::grouped(task.counts.records)),
            Cell::from(text),
        ]);
    }
    let share = if total > tasks.len() as u64 {
        format!(" ({} of {})", tasks.len(), text::grouped(total))
    } else {
        String::new()
    };
    table.write_section(out, &format!("{title}{share}"))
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

fn write_pairs(out: &mut impl Write, title: &str, rows: impl Iterator<Item = [Cell; 2]>) -> io::Result<()> {
    let mut table = Table::list();
    rows.for_each(|row| table.row(row));
    table.write_section(out, title)
}
