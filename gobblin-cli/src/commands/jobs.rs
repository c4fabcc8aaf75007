//! `gobblin jobs`

use std::io::{self, Write};

use gobblin_core::model::State;
use gobblin_core::support::text;
use gobblin_history::{JobSummary, RunSummary};

use super::Verdict;
use super::choice::{LabelOptions, require_job};
use crate::context::Context;
use crate::present::attention::{Attention, AttentionFilter, JobStatus, Reason};
use crate::present::copies::{self, SharedReason};
use crate::present::display::{self, BAD, FAINT, WARNING, style_of};
use crate::present::facts;
use crate::present::jobs::{self, Selection};
use crate::present::table::{Cell, Table};

const TROUBLED_SHOWN: usize = 20;
/// If more copies of a job need attention, they share a row for each reason.
const COPIES_SHOWN: usize = 3;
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
    /// Only the jobs that are snoozed
    #[arg(long)]
    snoozed: bool,
    /// Only the jobs that are retired, which are otherwise left out
    #[arg(long, conflicts_with = "attention")]
    retired: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let filter = options.labels.filter(context, None);
    let attention = Attention::read(&mut store, context, &filter)?;
    let selection = Selection {
        awaited: options.awaited,
        attention: options.attention,
        snoozed: options.snoozed,
        retired: options.retired,
    };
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
    print_attention(&mut out, &attention, selection)?;
    jobs.retain(|job| selection.takes(&attention, &job.id));
    let summed = store.summed_last_runs(&jobs)?;
    let mut table = Table::new(["JOB", "STATE", "LAST RUN", "DURATION", "RECORDS", "LAST SUCCESS", "TREND"]);
    for job in &jobs {
        table.row([
            Cell::from(job.id.to_string()),
            state(job, attention.jobs.get(&job.id)),
            Cell::from(display::time(job.last.start_ms)),
            Cell::figure(text::milliseconds(job.last.duration_ms)),
            Cell::figure(facts::marked_records(job.last.records, summed.contains(&*job.last.id))),
            Cell::from(job.last_success_ms.map_or("never".into(), display::ago)),
            trend(job),
        ]);
    }
    for name in selection.without_runs(&attention) {
        table.row([
            Cell::from(name.to_string()),
            Cell::styled(WARNING, if selection.retired { "RETIRED" } else { "AWAITED" }),
            Cell::from("never"),
            Cell::figure(""),
            Cell::figure(""),
            Cell::from("never"),
            Cell::default(),
        ]);
    }
    table.write(&mut out)?;
    if jobs.is_empty() && selection.without_runs(&attention).next().is_none() && (options.snoozed || options.retired) {
        writeln!(out, "No job is {}.", if options.retired { "retired" } else { "snoozed" })?;
    }
    if !jobs.is_empty() {
        writeln!(out, "\n{FAINT}{TREND_LEGEND}{FAINT:#}")?;
    }
    out.flush()?;
    Ok(Verdict::Fine)
}

/// Says what needs attention and why. Without a filter, a long list is cut.
fn print_attention(out: &mut impl Write, attention: &Attention, selection: Selection) -> io::Result<()> {
    let filter = selection.attention;
    if let Some(warning) = attention.check_warning() {
        writeln!(out, "{WARNING}warning:{WARNING:#} {warning}\n")?;
    }
    let mut troubled = attention.troubled();
    troubled.retain(|job| selection.takes(attention, job.name()));
    if troubled.is_empty() {
        return if filter.is_some() { writeln!(out, "No job needs such attention.") } else { Ok(()) };
    }
    let verb = if troubled.len() == 1 { "needs" } else { "need" };
    writeln!(out, "{BAD}{} {verb} attention{BAD:#}", text::counted(troubled.len() as u64, "job"))?;
    let groups = copies::by_name(troubled);
    let shown = if filter.is_some() { groups.len() } else { TROUBLED_SHOWN };
    let mut table = Table::new(["JOB", "REASON", "SINCE", "CAUSE"]).indented();
    let mut is_shortened = false;
    for jobs in groups.iter().take(shown) {
        if filter.is_none() && jobs.len() > COPIES_SHOWN {
            is_shortened = true;
            add_shared_reasons(&mut table, jobs);
        } else {
            jobs.iter().for_each(|job| add_concerns(&mut table, job));
        }
    }
    table.write(out)?;
    match groups.iter().skip(shown).map(Vec::len).sum::<usize>() {
        0 if is_shortened => writeln!(out, "  {FAINT}--attention lists each copy{FAINT:#}")?,
        0 => {}
        more => writeln!(out, "  {FAINT}and {more} more; --attention lists all{FAINT:#}")?,
    }
    writeln!(out)
}

fn add_concerns(table: &mut Table, job: &JobStatus) {
    let snoozed = if job.snoozed_until_ms().is_some() { " (snoozed)" } else { "" };
    let (concerns, left_out) = job.brief_concerns();
    for concern in concerns {
        table.row([
            Cell::from(job.name().to_string()),
            Cell::styled(BAD, concern.heading()).then(FAINT, snoozed),
            display::ago(concern.since_ms).into(),
            concern.summary().into(),
        ]);
    }
    if left_out > 0 {
        let more = Cell::styled(FAINT, format!("and {left_out} more"));
        table.row([Cell::from(job.name().to_string()), more, "".into(), "`gobblin alerts` lists all".into()]);
    }
}

fn add_shared_reasons(table: &mut Table, jobs: &[&JobStatus]) {
    for SharedReason { copies, job, concern } in copies::reasons(jobs) {
        table.row([
            Cell::from(&job.name().name).then(FAINT, format!(" ({})", copies::counted(copies))),
            Cell::styled(BAD, concern.reason.label()),
            display::ago(concern.since_ms).into(),
            format!("{}: {}", job.name(), concern.summary()).into(),
        ]);
    }
}

/// What is wrong with a job comes before whatever its last run did.
fn state(job: &JobSummary, status: Option<&JobStatus>) -> Cell {
    let last = &job.last;
    let backfill = if last.is_backfill { " (backfill)" } else { "" };
    let Some(failure) = status.and_then(JobStatus::failure) else {
        if let Some(concern) = status.and_then(|status| status.concern_despite(last.state)) {
            return Cell::styled(BAD, concern.heading().to_uppercase())
                .then(FAINT, format!(", last run {}{backfill}", last.state));
        }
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
