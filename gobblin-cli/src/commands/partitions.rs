//! `gobblin partitions`

use std::io::{self, Write};

use anyhow::ensure;
use gobblin_core::model::{JobId, State};
use gobblin_core::support::secrets::MASK;
use gobblin_core::support::text;
use gobblin_history::{PartitionEntry, Years};

use super::Verdict;
use super::choice::LabelOptions;
use crate::context::Context;
use crate::present::display::{self, FAINT, WARNING, style_of};
use crate::present::table::{Cell, Table};
use crate::present::{filters, partitions};

#[derive(clap::Args)]
pub struct Options {
    /// The job
    job: String,
    #[command(flatten)]
    labels: LabelOptions,
    /// Print only those that no run has committed, one on a line, for xargs
    #[arg(long)]
    missing: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Remove a mistyped partition from the list. Its runs stay
    #[arg(long, value_parser = filters::partition, value_name = "PARTITION", conflicts_with_all = ["missing", "json"])]
    forget: Option<String>,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let job = options.labels.one_job(context, &mut store, &options.job)?;
    if let Some(name) = &options.forget {
        return forget(context, &job, name);
    }
    let found = store.partitions(&job, partitions::query(&context.settings, &job, Years::All))?;
    partitions::warnings(&found).iter().for_each(|warning| context.diagnostics.warn(warning));
    if found.calendar.is_none() && found.others.is_empty() {
        // An empty list alone would read as "nothing is missing".
        let job = job.printable();
        writeln!(
            io::stderr(),
            "No run of {job} has had a partition; give one with `partition` or `exec --partition`."
        )?;
    }
    let entries = partitions::entries(found, options.missing);
    if options.json {
        display::print_json(&partitions::to_json(&entries))?;
    } else if options.missing {
        return Ok(print_names(context, &entries)?);
    } else {
        print_table(&entries)?;
    }
    Ok(Verdict::Fine)
}

fn forget(context: &Context, job: &JobId, name: &str) -> anyhow::Result<Verdict> {
    let mut store = context.editor();
    let was_known = store.forget_partition(job, name)?;
    store.close();
    let (job, name) = (job.printable(), text::printable(name));
    ensure!(was_known, "no run of `{job}` has had the partition `{name}`; `gobblin partitions` lists them");
    writeln!(
        io::stdout(),
        "The partition {name} of {job} is forgotten until it has another run. Its runs and alerts stay."
    )?;
    Ok(Verdict::Fine)
}

fn print_table(entries: &[PartitionEntry]) -> io::Result<()> {
    let mut table = Table::new(["PARTITION", "STATE", "RUN"]);
    for entry in entries {
        let Some(ran) = entry.partition() else {
            table.row([Cell::from(entry.name()), Cell::styled(WARNING, partitions::MISSING), Cell::default()]);
            continue;
        };
        let mut state = Cell::styled(style_of(ran.state), display::state(ran.state, ran.is_lost));
        if ran.state != State::Committed && entry.has_committed() {
            state = state.then(FAINT, ", but committed before");
        }
        table.row([Cell::from(&ran.name), state, Cell::from(&ran.run_id)]);
    }
    let mut out = display::stdout();
    table.write(&mut out)?;
    out.flush()
}

/// It is a finding if a name has to be left out.
fn print_names(context: &Context, entries: &[PartitionEntry]) -> io::Result<Verdict> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let mut verdict = Verdict::Fine;
    for entry in entries {
        let name = entry.name();
        match for_xargs(&name) {
            Ok(line) => writeln!(out, "{line}")?,
            Err(reason) => {
                let name = text::printable(&name);
                context.diagnostics.warn(format_args!("`{name}` is left out, as {reason}; --missing --json has it"));
                verdict = Verdict::Findings;
            }
        }
    }
    out.flush()?;
    let is_running = |entry: &&PartitionEntry| entry.partition().is_some_and(|ran| ran.state == State::Running);
    for entry in entries.iter().filter(is_running) {
        let name = entry.name();
        context
            .diagnostics
            .warn(format_args!("`{}` is listed although a run of it is in progress", text::printable(&name)));
    }
    Ok(verdict)
}

/// The line from which `xargs` takes exactly `name`, or why there is none that is safe to run a program with.
fn for_xargs(name: &str) -> Result<String, &'static str> {
    if text::printable(name) != name {
        return Err("it has a control character");
    }
    if name.starts_with('-') {
        return Err("a program would take it for an option");
    }
    if name.contains(MASK) || text::is_clipped(name) {
        return Err("it was masked or cut when it was stored");
    }
    let mut line = String::with_capacity(name.len());
    for character in name.chars() {
        if matches!(character, '\\' | '\'' | '"' | ' ') {
            line.push('\\');
        }
        line.push(character);
    }
    Ok(line)
}
