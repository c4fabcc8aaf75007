//! `gobblin alerts`

use std::io::{self, Write};

use gobblin_core::support::text;

use super::Verdict;
use super::choice::LabelOptions;
use crate::context::Context;
use crate::present::alerts::{AlertList, DEFAULT_PAST, OfJob, Past};
use crate::present::attention::Attention;
use crate::present::display::{self, BAD, FAINT, HEADING, WARNING};
use crate::present::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Only this job's
    job: Option<String>,
    #[command(flatten)]
    labels: LabelOptions,
    /// Also list the alerts that have resolved, the latest first
    #[arg(long)]
    past: bool,
    /// How many of those
    #[arg(long, default_value_t = DEFAULT_PAST, requires = "past")]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let settings = &context.settings;
    let mut store = context.reader();
    let only = &options.labels.filter(context, options.job.as_deref());
    let attention = Attention::read(&mut store, context, only)?;
    if let Some(job) = &options.job {
        options.labels.jobs(context, &mut store, job)?;
    }
    let mut list = AlertList::read(&mut store, &attention, settings)?;
    if options.past {
        list.past = Some(Past::read(&mut store, context, only, options.limit)?);
    }
    if options.json {
        display::print_json(&list)?;
    } else {
        print(&list)?;
    }
    Ok(Verdict::Fine)
}

fn print(list: &AlertList) -> io::Result<()> {
    let mut out = display::stdout();
    for warning in &list.warnings {
        writeln!(out, "{WARNING}warning:{WARNING:#} {}", text::printable(warning))?;
    }
    if list.open.is_empty() {
        writeln!(out, "No alert is open.")?;
    }
    let mut open = Table::new(["JOB", "ALERT", "SINCE", "CAUSE"]);
    for OfJob { job, item } in &list.open {
        open.row([
            job.to_string().into(),
            Cell::styled(BAD, item.heading()),
            display::ago(item.since_ms).into(),
            item.summary().into(),
        ]);
    }
    open.write(&mut out)?;
    if !list.unsent.is_empty() {
        writeln!(out, "\n{HEADING}Yet to be taken{HEADING:#}")?;
    }
    for OfJob { job, item } in &list.unsent {
        let is_snoozed = list.snoozed.iter().any(|snoozed| snoozed.job == *job);
        let status = match &item.failure {
            Some(failure) if item.is_set_aside => format!("set aside for `gobblin check --resend`: {failure}"),
            Some(failure) => format!("waiting: {failure}"),
            None if is_snoozed => "held until the snooze is over".to_owned(),
            None => match item.quiet_until_ms {
                Some(until_ms) => format!("held until the quiet time is over, at {}", display::time(until_ms)),
                None => "waiting for `gobblin check`".to_owned(),
            },
        };
        let message = text::printable(&item.message);
        writeln!(
            out,
            "  {}: {message} {FAINT}({}){FAINT:#}\n    {}",
            item.channel,
            display::ago(item.since_ms),
            text::printable(&status)
        )?;
    }
    if !list.snoozed.is_empty() || !list.retired.is_empty() {
        writeln!(out)?;
    }
    for OfJob { job, item } in &list.snoozed {
        writeln!(out, "{} is snoozed until {}.", job.printable(), display::time(item.until_ms))?;
    }
    for job in &list.retired {
        writeln!(out, "{} is retired.", text::printable(job))?;
    }
    if let Some(past) = &list.past {
        print_past(&mut out, past)?;
    }
    out.flush()
}

fn print_past(out: &mut impl Write, past: &[OfJob<Past>]) -> io::Result<()> {
    if past.is_empty() {
        return writeln!(out, "\nNo alert has resolved.");
    }
    writeln!(out, "\n{HEADING}Past alerts{HEADING:#}")?;
    let mut table = Table::new(["JOB", "ALERT", "OPENED", "OPEN FOR", "RESOLUTION"]);
    for OfJob { job, item } in past {
        table.row([
            job.to_string().into(),
            item.concern.heading().into(),
            display::time(item.concern.since_ms).into(),
            Cell::figure(text::milliseconds(item.resolved_ms.abs_diff(item.concern.since_ms))),
            Cell::from(&item.resolution),
        ]);
    }
    table.write(out)
}
