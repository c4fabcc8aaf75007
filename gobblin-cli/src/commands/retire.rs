//! `gobblin retire`

use std::io::Write;

use anyhow::ensure;
use gobblin_alerts::JobAlerts;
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
    let is_running = store.survey(&context.settings, Some(job))?.jobs.iter().any(|job| job.is_running);
    ensure!(!is_running, "`{name}` is running, and nobody would hear if it failed; retire it once it has ended");
    store.change_alerts_now(&job.as_str().into(), JobAlerts::retire)?;
    store.close();
    let mut out = display::stdout();
    writeln!(
        out,
        "{name} is retired until it runs again. Its history stays, and the next `gobblin check` tells channels that its alerts are closed."
    )?;
    out.flush()?;
    Ok(Verdict::Fine)
}
