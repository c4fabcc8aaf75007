//! `gobblin snooze`

use std::io::Write;
use std::time::Duration;

use gobblin_core::settings::parse_duration;

use super::Verdict;
use super::choice::JobChoice;
use crate::context::Context;
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    jobs: JobChoice,
    /// For how long, such as 4h or 2d
    #[arg(value_parser = parse_duration, required_unless_present = "clear")]
    duration: Option<Duration>,
    /// End the snooze now
    #[arg(long, conflicts_with = "duration")]
    clear: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let jobs = options.jobs.jobs(context)?;
    let mut store = context.editor();
    let mut out = display::stdout();
    for job in jobs {
        let until_ms = store.change_alerts_now(&job, |job| job.snooze(options.duration))?.snoozed_until_ms();
        let job = job.printable();
        match until_ms {
            Some(until_ms) => writeln!(
                out,
                "The messages of {job} are held until {}. The next `gobblin check` after that sends what is still open.",
                display::time(until_ms)
            )?,
            None => {
                writeln!(out, "{job} is not snoozed. The next `gobblin check` sends what was held and is still open.")?
            }
        }
    }
    store.close();
    out.flush()?;
    Ok(Verdict::Fine)
}
