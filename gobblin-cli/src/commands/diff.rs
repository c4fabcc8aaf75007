//! `gobblin diff`

use std::io::Write;

use gobblin_core::model::{JobFilter, JobId};
use gobblin_core::support::text;

use super::Verdict;
use super::choice::LabelOptions;
use crate::context::Context;
use crate::present::diff::{Diff, Difference, NO_GOOD_RUN, Outcome, PARTIAL, Section, TaskList};
use crate::present::display::{self, FAINT, style_of};
use crate::present::table::{Cell, Table};

const TASKS_SHOWN: usize = 10;
const TASKS_IN_JSON: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    /// A run's id, or a job's name for its latest run
    #[arg(value_name = "RUN_OR_JOB")]
    name: String,
    #[command(flatten)]
    labels: LabelOptions,
    /// The run or the job to compare it with, in place of the last good run before it
    other: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.reader();
    let run = options.labels.run(context, &mut store, &options.name)?;
    let other = match &options.other {
        Some(name) => {
            match store.find_last_run(&JobFilter::One(JobId::new(&**name, run.record().job.labels.clone())))? {
                // A bare name means the copy with the first run's labels.
                Some(other) => other,
                None => LabelOptions::default().run(context, &mut store, name)?,
            }
        }
        None => match store.find_good_run_before(&run)? {
            Some(good) => good,
            None => anyhow::bail!("{NO_GOOD_RUN}; name another: gobblin diff {} OTHER", run.record().id),
        },
    };
    let diff = Diff::read(&mut store, &other, &run, if options.json { TASKS_IN_JSON } else { TASKS_SHOWN })?;
    if options.json {
        display::print_json(&diff)?;
        return Ok(Verdict::Fine);
    }

    let mut out = display::stdout();
    let mut table = Table::list();
    for (label, run) in [("Before", other.record()), ("After", run.record())] {
        let state = Cell::styled(style_of(run.state), display::state_of(run));
        table.row([Cell::styled(FAINT, label), Cell::from(&run.id), state, display::time(run.start_ms).into()]);
    }
    table.write(&mut out)?;
    if !diff.summary.is_empty() {
        writeln!(out)?;
    }
    for finding in &diff.summary {
        writeln!(out, "  {}", text::printable(finding))?;
    }
    for (title, section) in diff.sections() {
        match section {
            Section::Differences(differences) => difference_table(&differences).write_section(&mut out, title)?,
            Section::Tasks(list) => task_table(list).write_section(&mut out, &format!("{title} ({})", list.share()))?,
        }
    }
    if diff.is_partial {
        writeln!(out, "\n{PARTIAL}")?;
    } else if diff.is_empty() {
        writeln!(out, "\nNothing differs.")?;
    }
    out.flush()?;
    Ok(Verdict::Fine)
}

fn difference_table(differences: &[&Difference]) -> Table {
    let mut table = Table::list();
    for difference in differences {
        let [before, after] = [&difference.before, &difference.after].map(|side| side.shown());
        let sides = format!("{} → {}", text::clip(&before, 300), text::clip(&after, 300));
        table.row([
            Cell::styled(FAINT, difference.label()),
            Cell::from(sides).then(FAINT, format!("  {}", difference.change())),
        ]);
    }
    table
}

fn task_table(list: &TaskList) -> Table {
    let mut table = Table::new(["TASK", "BEFORE", "AFTER"]).indented();
    for task in &list.tasks {
        let [before, after] = [&task.before, &task.after].map(|side| side.as_ref().map_or("-".into(), Outcome::shown));
        table.row([task.full_name(), before, after].map(Cell::from));
    }
    table
}
