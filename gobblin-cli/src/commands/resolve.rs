//! `gobblin resolve`

use std::io::Write;

use anyhow::{bail, ensure};
use gobblin_alerts::{JobAlerts, Kind, Storage};
use gobblin_core::model::{ChannelKind, JobId};
use gobblin_core::support::text;

use super::Verdict;
use super::choice::JobChoice;
use crate::context::Context;
use crate::present::{display, filters};

const MAX_NOTE_BYTES: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    jobs: JobChoice,
    /// Only this alert, such as failure, overdue or rule.slow
    #[arg(long, value_name = "NAME")]
    alert: Option<String>,
    /// Only the alerts of this partition
    #[arg(long, value_name = "PARTITION", value_parser = filters::partition)]
    partition: Option<String>,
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
    let (alert, partition) = (options.alert.as_deref(), options.partition.as_deref());
    let resolve = |job: &mut JobAlerts| job.resolve_by_hand(alert, partition, note.as_deref());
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
        if options.jobs.all {
            return Ok(false);
        }
        let open: Vec<_> = job.open().iter().map(|alert| alert.full_name()).collect();
        ensure!(!open.is_empty(), "`{shown}` has no open alert");
        let named = alert.map(|name| format!(" `{}`", text::printable(name))).unwrap_or_default();
        let of = partition.map(|name| format!(" of the partition `{}`", text::printable(name))).unwrap_or_default();
        bail!("`{shown}` has no open alert{named}{of}; it has {}", open.join(", "));
    }
    let mut out = display::stdout();
    writeln!(out, "Resolved for {shown}: {}.", resolved.join(", "))?;
    if resolved.iter().any(|name| name.starts_with(&Kind::VolumeDrop.name(false))) && job.has_new_level() {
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
