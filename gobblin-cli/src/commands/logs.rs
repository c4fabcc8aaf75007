//! `gobblin logs`

use std::io::{self, Write};
use std::time::{Duration, Instant};

use gobblin_core::model::Level;
use gobblin_core::support::text;
use gobblin_history::{HistoryError, Log, LogPosition, RunRef, Store, StoredLine};

use super::Verdict;
use super::choice::LabelOptions;
use crate::context::Context;
use crate::present::echoes::{self, ECHO_DELAY_MS};
use crate::present::log::{self, Line, LogFilter, RunLog};
use crate::present::log_text::TextFormat;
use crate::present::{display, filters};

const POLL: Duration = Duration::from_millis(500);
/// A line of stderr waits so long for another process to deliver the line that it may echo.
const ECHO_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// A run's id, or a job's name for its latest run
    #[arg(value_name = "RUN_OR_JOB")]
    name: String,
    #[command(flatten)]
    labels: LabelOptions,
    /// Only the lines of the task of this name
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only the lines of this stage
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Only lines of this level or a graver one: trace, debug, info, warn or error
    #[arg(long, value_parser = filters::level)]
    level: Option<Level>,
    /// Print lines as they come, until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Print JSON; with --follow, one object for each line
    #[arg(long)]
    json: bool,
}

pub fn run(
    context: &Context,
    Options { name, labels, task, stage, level, follow, json }: Options,
) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let run = labels.run(context, &mut store, &name)?;
    let filter = LogFilter { task, stage, level };
    let mut printer =
        Printer { as_json: json, format: TextFormat { shows_gaps: filter.takes_all(), shows_hosts: false } };
    if follow {
        follow_run(context, &mut store, run, &filter, &mut printer)?;
        return Ok(Verdict::Fine);
    }
    let log = RunLog::read(&mut store, &run, |line| filter.takes(line))?;
    if json {
        display::print_json(&log)?;
        return Ok(Verdict::Fine);
    }
    printer.format.shows_hosts = log.has_several_hosts();
    printer.print(&log.lines)?;
    if log.lines.is_empty() {
        writeln!(io::stderr(), "{}", log.reason_for_none)?;
    }
    report_shortfall(log.omitted)?;
    Ok(Verdict::Fine)
}

fn report_shortfall(omitted: u64) -> io::Result<()> {
    if omitted > 0 { writeln!(io::stderr(), "{}", log::shortfall(omitted)) } else { Ok(()) }
}

struct Printer {
    as_json: bool,
    format: TextFormat,
}

impl Printer {
    fn print(&self, lines: &[Line]) -> io::Result<()> {
        let mut out = display::stdout();
        for line in lines {
            if self.as_json {
                display::write_json(&mut out, &serde_json::to_string(line)?)?;
                writeln!(out)?;
            } else {
                self.format.write(&mut out, line)?;
            }
        }
        out.flush()
    }
}

/// The latest lines of a log that is followed. They are kept a while, as their echoes may yet come.
#[derive(Default)]
struct RecentLines {
    /// Each has the time at which to print it, until it has been dealt with.
    lines: Vec<(StoredLine, Option<Instant>)>,
}

impl RecentLines {
    fn add(&mut self, lines: impl Iterator<Item = StoredLine>, wait: Duration) {
        let due = Instant::now() + wait;
        self.lines.extend(lines.map(|line| (line, Some(due))));
    }

    /// The lines that are due by `now`, without their echoes.
    fn take_due(&mut self, now: Instant) -> Vec<Line> {
        let is_echo = echoes::find(&Vec::from_iter(self.lines.iter().map(|(line, _)| line.clone())));
        let mut taken = Vec::new();
        for ((line, due), is_echo) in self.lines.iter_mut().zip(is_echo) {
            if due.take_if(|due| *due <= now).is_some() && !is_echo {
                taken.push(line.clone().into());
            }
        }
        let newest_ms = self.lines.last().map_or(0, |(stored, _)| stored.line.time_ms);
        let is_recent = |stored: &StoredLine| stored.line.time_ms.abs_diff(newest_ms) <= 2 * ECHO_DELAY_MS as u64;
        self.lines.retain(|(stored, due)| due.is_some() || is_recent(stored));
        taken
    }
}

/// The run as it is now, and its lines from `position` on.
fn poll(store: &mut Store, id: &str, position: &LogPosition) -> Result<Option<(RunRef, Log)>, HistoryError> {
    let Some(run) = store.find_run(id)? else { return Ok(None) };
    let log = store.log(&run, position)?;
    Ok(Some((run, log)))
}

fn follow_run(
    context: &Context,
    store: &mut Store,
    mut run: RunRef,
    filter: &LogFilter,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    let mut position = LogPosition::default();
    let mut recent = RecentLines::default();
    let mut omitted = 0;
    let mut is_in_outage = false;
    loop {
        // The last lines may be stored just after the end, so there is one more round.
        let had_ended = !run.record().is_live();
        match poll(store, &run.record().id, &position) {
            Ok(None) => anyhow::bail!("the run has been pruned"),
            Ok(Some((current, mut log))) => {
                (run, position, is_in_outage) = (current, log.end.clone(), false);
                omitted += log.omitted;
                let record = run.record();
                let is_last = had_ended && !record.is_live();
                if is_last {
                    log::add_unfinished(&mut log);
                }
                printer.format.shows_hosts |= log.lines.iter().any(|line| *line.host != record.host);
                let may_echo = record.has_workers() && log.lines.iter().any(|stored| stored.line.is_stderr);
                let wait = if may_echo { ECHO_WAIT } else { Duration::ZERO };
                recent.add(log.lines.into_iter().filter(|line| filter.takes(line)), wait);
                if is_last {
                    printer.print(&recent.take_due(Instant::now() + ECHO_WAIT))?;
                    report_shortfall(omitted)?;
                    return Ok(writeln!(io::stderr(), "The run has ended as {}.", display::state_of(record))?);
                }
            }
            Err(_) if is_in_outage => {}
            Err(error) => {
                is_in_outage = true;
                let cause = context.diagnostics.line(text::with_causes(&error));
                writeln!(io::stderr(), "Waiting for the history: {cause}")?;
            }
        }
        printer.print(&recent.take_due(Instant::now()))?;
        std::thread::sleep(POLL);
    }
}
