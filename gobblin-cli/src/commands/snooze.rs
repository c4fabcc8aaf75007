//! `gobblin snooze`

use std::io::Write;
use std::time::Duration;

use gobblin_core::settings::parse_duration;
use gobblin_core::support::text;

use super::Verdict;
use crate::context::{Context, require_watched_job};
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    /// The job
    job: String,
    /// For how long, such as 4h or 2d
    #[arg(value_parser = parse_duration, required_unless_present = "clear")]
    duration: Option<Duration>,
    /// End the snooze now
    #[arg(long, conflicts_with = "duration")]
    clear: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    require_watched_job(context, &mut context.reader(), &options.job)?;
    let mut store = context.editor();
    let until_ms =
        store.change_alerts_now(&options.job.as_str().into(), |job| job.snooze(options.duration))?.snoozed_until_ms();
    store.close();
    let job = text::printable(&options.job);
    let mut out = display::stdout();
    match until_ms {
        Some(until_ms) => writeln!(
            out,
            "The messages of {job} are held until {}. The next `gobblin check` after that sends what is still open.",
            display::time(until_ms)
        )?,
        None => writeln!(out, "{job} is not snoozed. The next `gobblin check` sends what was held and is still open.")?,
    }
    out.flush()?;
    Ok(Verdict::Fine)
}
