//! `gobblin resolve`

use std::io::Write;

use anyhow::{bail, ensure};
use gobblin_alerts::{JobAlerts, Kind, Storage};
use gobblin_core::model::{ChannelKind, JobId};
use gobblin_core::support::text;

use super::Verdict;
use super::choice::JobChoice;
use crate::context::Context;
use crate::present::display;

const MAX_NOTE_BYTES: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    jobs: JobChoice,
    /// Only this alert, such as failure, overdue or rule.slow
    #[arg(long, value_name = "NAME")]
    alert: Option<String>,
    /// Why, for the recovery's message and the list of past alerts
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut has_resolved = false;
    for job in options.jobs.jobs(context)? {
        has_resolved |= resolve(context, options, job)?;
    }
    ensure!(has_resolved, "no copy of `{}` has such an alert open", text::printable(&options.jobs.job));
    Ok(Verdict::Fine)
}

/// Returns whether the job had any of the chosen alerts.
fn resolve(context: &Context, options: &Options, name: JobId) -> anyhow::Result<bool> {
    let note = options.note.as_ref().map(|note| context.diagnostics.secrets().clean(note, MAX_NOTE_BYTES).into_owned());
    let resolve = |job: &mut JobAlerts| job.resolve_by_hand(options.alert.as_deref(), note.as_deref());
    let local = context.local_alerts();
    let mut resolved = Vec::new();
    let job = if local.jobs().iter().any(|job| job.name == name && job.storage == Storage::Local) {
        local.change_job(&name, |job| resolved = resolve(job))
    } else {
        let mut store = context.editor();
        // What only time has opened is listed before it is stored, and so can be resolved then too.
        let job = store.change_alerts_now(&name, |job| resolved = resolve(job))?;
        store.close();
        job
    };
    let shown = name.printable();
    if resolved.is_empty() {
        let open: Vec<_> = job.open().iter().map(|alert| alert.name()).collect();
        match &options.alert {
            _ if options.jobs.all => return Ok(false),
            Some(alert) if !open.is_empty() => {
                bail!("`{shown}` has no open alert `{}`; it has {}", text::printable(alert), open.join(", "))
            }
            _ => bail!("`{shown}` has no open alert"),
        }
    }
    let mut out = display::stdout();
    writeln!(out, "Resolved for {shown}: {}.", resolved.join(", "))?;
    if resolved.iter().any(|name| *name == Kind::VolumeDrop.name(false)) {
        writeln!(out, "The runs since that alert opened now say what is usual.")?;
    }
    for dispatcher in context.dispatchers(job.storage == Storage::History)? {
        let channel = dispatcher.label();
        // The settings here may lack the job's mail server, and a check then sends its mail.
        if dispatcher.kind() == ChannelKind::Mail && context.settings.job(&name.name).settings.mail.is_none() {
            continue;
        }
        let review = dispatcher.send_for(&name);
        for title in review.sent {
            writeln!(out, "sent: {}, to {channel}", text::printable(&title))?;
        }
    }
    out.flush()?;
    Ok(true)
}
