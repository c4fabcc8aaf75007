//! `gobblin retire`

use std::io::Write;

use anyhow::ensure;
use gobblin_alerts::JobAlerts;

use super::Verdict;
use super::choice::JobChoice;
use crate::context::Context;
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    jobs: JobChoice,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let jobs = options.jobs.jobs(context)?;
    let mut store = context.editor();
    for job in &jobs {
        let is_running = store.survey(&context.settings, &job.into())?.jobs.iter().any(|job| job.is_running);
        let name = job.printable();
        ensure!(!is_running, "`{name}` is running, and nobody would hear if it failed; retire it once it has ended");
    }
    let mut out = display::stdout();
    for job in &jobs {
        store.change_alerts_now(job, JobAlerts::retire)?;
        writeln!(
            out,
            "{} is retired until it runs again. Its history stays, and the next `gobblin check` tells channels that its alerts are closed.",
            job.printable()
        )?;
    }
    store.close();
    out.flush()?;
    Ok(Verdict::Fine)
}
