//! `gobblin alerts`

use std::io::{self, Write};

use gobblin_core::support::text;

use super::Verdict;
use crate::context::{Context, require_watched_job};
use crate::present::alerts::{AlertList, OfJob};
use crate::present::attention::Attention;
use crate::present::display::{self, BAD, FAINT, HEADING, WARNING};
use crate::present::table::{Cell, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Only this job's
    job: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let settings = &context.settings;
    let mut store = context.reader();
    let attention = match &options.job {
        Some(job) => {
            require_watched_job(context, &mut store, job)?;
            Attention::of_job(&mut store, settings, job)
        }
        None => Attention::of_all(&mut store, settings),
    };
    let attention = attention.map_err(anyhow::Error::from_boxed)?;
    let list = AlertList::read(&mut store, &attention, settings)?;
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
            job.into(),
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
            None => "waiting for `gobblin check`".to_owned(),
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
        writeln!(out, "{} is snoozed until {}.", text::printable(job), display::time(item.until_ms))?;
    }
    for job in &list.retired {
        writeln!(out, "{} is retired.", text::printable(job))?;
    }
    out.flush()
}
