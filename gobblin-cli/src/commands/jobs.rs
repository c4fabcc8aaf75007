//! `gobblin jobs`

use std::io::{self, Write};

use gobblin_core::model::State;
use gobblin_core::support::text;
use gobblin_history::{JobSummary, RunSummary};

use super::Verdict;
use super::choice::{LabelOptions, require_job};
use crate::context::Context;
use crate::present::attention::{Attention, AttentionFilter, JobStatus, Reason};
use crate::present::display::{self, BAD, FAINT, WARNING, style_of};
use crate::present::jobs::{self, Selection};
use crate::present::table::{Cell, Table};

const TROUBLED_SHOWN: usize = 20;
const TREND_LEGEND: &str =
    "TREND has the recent runs, oldest first: ▁▄█ records of a committed run, x failed, ? lost, - cancelled, … running";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    labels: LabelOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// In JSON, also list the awaited jobs that have never run, with null as their last run
    #[arg(long)]
    awaited: bool,
    /// Only the jobs that need attention, for any reason or for one such as overdue
    #[arg(long, value_name = "REASON", num_args = 0..=1, default_missing_value = "any", value_parser = AttentionFilter::parse)]
    attention: Option<AttentionFilter>,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let filter = options.labels.filter(context, None);
    let attention = Attention::read(&mut store, context, &filter)?;
    let selection = Selection { awaited: options.awaited, attention: options.attention };
    if options.json {
        display::print_json(&jobs::to_json(&mut store, &attention, &filter, selection)?)?;
        return Ok(Verdict::Fine);
    }
    let mut jobs = store.jobs(&filter)?;
    let mut out = display::stdout();
    if jobs.is_empty() {
        if attention.jobs.is_empty() {
            require_job(&mut store, &filter, "job")?;
        }
        writeln!(out, "No runs yet in {}.", text::printable(&store.address().to_string()))?;
    }
    print_attention(&mut out, &attention, options.attention)?;
    jobs.retain(|job| selection.takes(&attention, &job.id));
    let mut table = Table::new(["JOB", "STATE", "LAST RUN", "DURATION", "RECORDS", "LAST SUCCESS", "TREND"]);
    for job in &jobs {
        table.row([
            Cell::from(job.id.to_string()),
            state(job, attention.jobs.get(&job.id)),
            Cell::from(display::time(job.last.start_ms)),
            Cell::figure(text::milliseconds(job.last.duration_ms)),
            Cell::figure(text::grouped(job.last.records)),
            Cell::from(job.last_success_ms.map_or("never".into(), display::ago)),
            trend(job),
        ]);
    }
    for name in attention.awaited().map(|job| job.name()).filter(|name| selection.takes(&attention, name)) {
        table.row([
            Cell::from(name.to_string()),
            Cell::styled(WARNING, "AWAITED"),
            Cell::from("never"),
            Cell::figure(""),
            Cell::figure(""),
            Cell::from("never"),
            Cell::default(),
        ]);
    }
    table.write(&mut out)?;
    if !jobs.is_empty() {
        writeln!(out, "\n{FAINT}{TREND_LEGEND}{FAINT:#}")?;
    }
    out.flush()?;
    Ok(Verdict::Fine)
}

/// Says what needs attention and why. Without a filter, a long list is cut.
fn print_attention(out: &mut impl Write, attention: &Attention, filter: Option<AttentionFilter>) -> io::Result<()> {
    if let Some(warning) = attention.check_warning() {
        writeln!(out, "{WARNING}warning:{WARNING:#} {warning}\n")?;
    }
    let mut troubled = attention.troubled();
    troubled.retain(|job| filter.is_none_or(|filter| filter.takes(job)));
    if troubled.is_empty() {
        return if filter.is_some() { writeln!(out, "No job needs such attention.") } else { Ok(()) };
    }
    let verb = if troubled.len() == 1 { "needs" } else { "need" };
    writeln!(out, "{BAD}{} {verb} attention{BAD:#}", text::counted(troubled.len() as u64, "job"))?;
    let shown = if filter.is_some() { troubled.len() } else { TROUBLED_SHOWN };
    let mut table = Table::new(["JOB", "REASON", "SINCE", "CAUSE"]).indented();
    for job in troubled.iter().take(shown) {
        for concern in &job.concerns {
            let snoozed = if job.snoozed_until_ms().is_some() { " (snoozed)" } else { "" };
            let reason = Cell::styled(BAD, concern.heading()).then(FAINT, snoozed);
            table.row([
                Cell::from(job.name().to_string()),
                reason,
                display::ago(concern.since_ms).into(),
                concern.summary().into(),
            ]);
        }
    }
    table.write(out)?;
    if troubled.len() > shown {
        writeln!(out, "  {FAINT}and {} more; --attention lists all{FAINT:#}", troubled.len() - shown)?;
    }
    writeln!(out)
}

/// A failure that stands comes before whatever the last run did.
fn state(job: &JobSummary, status: Option<&JobStatus>) -> Cell {
    let last = &job.last;
    let backfill = if last.is_backfill { " (backfill)" } else { "" };
    let Some(failure) = status.and_then(JobStatus::failure) else {
        return Cell::styled(style_of(last.state), display::state(last.state, last.is_lost)).then(FAINT, backfill);
    };
    let cell = Cell::styled(BAD, display::state(State::Failed, failure.reason == Reason::Lost));
    if last.state == State::Failed { cell } else { cell.then(FAINT, format!(", then {}{backfill}", last.state)) }
}

/// Draws the recent runs, oldest first: a bar for the records of each committed run, and a mark for any other.
/// Backfills are left out.
fn trend(job: &JobSummary) -> Cell {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let runs: Vec<_> = job.recent().rev().filter(|run| !run.is_backfill).collect();
    let most = runs.iter().filter(|run| run.state == State::Committed).map(|run| run.records).max().unwrap_or(0).max(1);
    let sign = |run: &&RunSummary| match run.state {
        State::Committed => BARS[(run.records as f64 / most as f64 * 7.0).round() as usize],
        State::Running => '…',
        State::Cancelled => '-',
        _ if run.is_lost => '?',
        _ => 'x',
    };
    let mut cell = Cell::default();
    for alike in runs.chunk_by(|a, b| a.state == b.state) {
        cell = cell.then(style_of(alike[0].state), alike.iter().map(sign).collect::<String>());
    }
    cell
}
