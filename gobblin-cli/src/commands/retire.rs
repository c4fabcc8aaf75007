//! `gobblin retire`

use std::io::Write;

use anyhow::ensure;
use gobblin_core::model::State;
use gobblin_core::support::text;

use super::Verdict;
use crate::context::{Context, require_watched_job};
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    /// The job
    job: String,
}

pub fn run(context: &Context, Options { job }: &Options) -> anyhow::Result<Verdict> {
    require_watched_job(context, &mut context.reader(), job)?;
    let name = text::printable(job);
    let mut store = context.editor();
    let facts = store.job_facts(job, &context.settings)?;
    let is_running = facts.runs.iter().any(|run| run.state == State::Running);
    ensure!(!is_running, "`{name}` is running, and nobody would hear if it failed; retire it once it has ended");
    store.retire(&facts)?;
    store.close();
    let mut out = display::stdout();
    writeln!(
        out,
        "{name} is retired until it runs again. Its history stays, and the next `gobblin check` closes its alerts."
    )?;
    out.flush()?;
    Ok(Verdict::Fine)
}
