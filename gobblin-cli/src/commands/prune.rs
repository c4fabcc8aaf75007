//! `gobblin prune`

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context as _;
use gobblin_alerts::{Delivery, JobAlerts};
use gobblin_core::model::{JobFilter, JobId, JobSettings, State, ids};
use gobblin_core::settings::parse_duration;
use gobblin_core::support::text;
use gobblin_history::{Pruning, RunFilter, Store};
use gobblin_journal::delivery;
use gobblin_journal::files::JournalSettings;
use serde::Serialize;

use super::Verdict;
use super::choice::{LabelOptions, require_job};
use crate::context::{Context, Usage};
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    /// Remove what ended longer ago than this, such as 90d [default: each job's job.history.retention]
    #[arg(long, value_parser = parse_duration, value_name = "AGE")]
    older_than: Option<Duration>,
    /// Only this job's runs and logs
    #[arg(long)]
    job: Option<String>,
    #[command(flatten)]
    labels: LabelOptions,
    /// Discard stranded journals and updates that were set aside, whatever their age
    #[arg(long)]
    stranded: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Removed {
    runs: u64,
    tasks: u64,
    #[serde(rename = "kept runs")]
    kept: u64,
    logs: u64,
    journals: u64,
    #[serde(rename = "set-aside updates")]
    set_aside: u64,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    // A server prunes its own history, and what lies on this host is left to tend.
    let mut store = if context.reports_to_server() && options.stranded { None } else { context.existing_history()? };
    let jobs = jobs_to_prune(context, options, store.as_mut())?;
    if options.older_than.is_none()
        && !options.stranded
        && jobs.iter().all(|(_, settings)| settings.retention.is_none())
    {
        return Err(
            Usage("nothing says what is old; pass --older-than 90d, or set job.history.retention".into()).into()
        );
    }
    let mut removed = Removed::default();
    let mut visited_folders = BTreeSet::new();
    let spinner = display::spinner("pruning");
    for (job, settings) in &jobs {
        let Some(older_than) = options.older_than.or(settings.retention) else { continue };
        let mut live = Vec::new();
        if let (Some(store), Some(job)) = (&mut store, job) {
            let pruned = store.prune(&Pruning { job, older_than, dry_run: options.dry_run }, |so_far| {
                spinner.set_message(format!("pruned {}", text::counted(removed.runs + so_far.runs, "run")));
            })?;
            removed.runs += pruned.runs;
            removed.tasks += pruned.tasks;
            removed.kept += pruned.kept;
            live = store.runs(&RunFilter {
                jobs: job.into(),
                state: Some(State::Running),
                limit: u32::MAX,
                ..RunFilter::default()
            })?;
        }
        for folder in log_folders(job.as_ref(), settings) {
            if !visited_folders.insert(folder.clone()) {
                continue;
            }
            let is_live = |log: &PathBuf| live.iter().any(|run| file_name(log).starts_with(&*run.id));
            for log in old_logs(&folder, older_than).into_iter().filter(|log| !is_live(log)) {
                removed.logs += remove(&log, options.dry_run)?;
            }
        }
    }
    prune_journals(context, options, &mut removed)?;
    if let Some(store) = &mut store {
        store.close();
    }
    spinner.finish_and_clear();
    print(&removed, options)?;
    Ok(Verdict::Fine)
}

/// Each job with the settings that prune it. The last has no name, and stands for logs of jobs that are in no history.
fn jobs_to_prune(
    context: &Context,
    options: &Options,
    mut store: Option<&mut Store>,
) -> anyhow::Result<Vec<(Option<JobId>, JobSettings)>> {
    let filter = options.labels.filter(context, options.job.as_deref());
    if let Some(store) = &mut store {
        require_job(store, &filter, "job")?;
    }
    let mut names =
        BTreeSet::from_iter(store.as_mut().map(|store| store.job_ids(&filter)).transpose()?.unwrap_or_default());
    let stored = store.map(Store::last_runs).transpose()?.unwrap_or_default();
    // Without history, a job is known only by its settings and its logs.
    let own = options.job.iter().map(|name| context.settings.job_id(name, &options.labels.labels).0);
    names.extend(context.settings.named_jobs().chain(own).filter(|job| filter.matches(job)));
    let of_job = |name: JobId| {
        // What is set here wins. The rest is as the job last ran.
        let mut settings = JobSettings::clone(&context.settings.job(&name.name).settings);
        if let Ok(at) = stored.binary_search_by_key(&&name, |run| &run.job) {
            settings.retention = settings.retention.or(stored[at].settings.retention);
            settings.logs = settings.logs.or_else(|| stored[at].settings.logs.clone());
        }
        (Some(name), settings)
    };
    let mut jobs: Vec<_> = names.into_iter().map(of_job).collect();
    if filter == JobFilter::All {
        jobs.push((None, JobSettings::clone(&context.settings.any_job.settings)));
    }
    Ok(jobs)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn log_folders(job: Option<&JobId>, settings: &JobSettings) -> Vec<PathBuf> {
    let Some(logs) = &settings.logs else { return Vec::new() };
    job.map_or_else(|| entries(&logs.dir), |job| vec![logs.dir.join(ids::job_slug(job))])
}

/// Only files named as ours are, in the folder of their own job.
fn old_logs(folder: &Path, older_than: Duration) -> Vec<PathBuf> {
    let prefix = format!("job_{}_", file_name(folder));
    let is_ours =
        |name: String| name.starts_with(&prefix) && (name.ends_with(".metrics.log") || name.ends_with(".traces.log"));
    let age = |log: &Path| log.metadata().and_then(|metadata| metadata.modified()).ok()?.elapsed().ok();
    entries(folder)
        .into_iter()
        .filter(|log| is_ours(file_name(log)) && age(log).is_some_and(|age| age > older_than))
        .collect()
}

fn remove(file: &Path, dry_run: bool) -> anyhow::Result<u64> {
    if !dry_run {
        std::fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    }
    Ok(1)
}

fn prune_journals(context: &Context, options: &Options, removed: &mut Removed) -> anyhow::Result<()> {
    let journals = JournalSettings::of(&context.settings);
    // A journal may hold runs of several jobs, so age alone does not discard it when one job is named.
    let age = match options.job {
        Some(_) => None,
        None => options.older_than.or(context.settings.any_job.settings.retention),
    };
    let is_old =
        |time_ms: i64| options.stranded || age.is_some_and(|age| ids::now_ms() - time_ms > age.as_millis() as i64);
    for stranded in delivery::stranded(&journals) {
        let changed = stranded.path.metadata().and_then(|metadata| metadata.modified()).map_or(i64::MAX, ids::epoch_ms);
        if !is_old(changed) {
            continue;
        }
        if options.dry_run
            || stranded.discard().with_context(|| format!("cannot remove {}", stranded.path.display()))?
        {
            removed.journals += 1;
        }
    }
    for refused in gobblin_journal::files::set_aside(&journals.root).into_iter().filter(|refused| is_old(refused.time))
    {
        removed.set_aside += remove(&refused.path, options.dry_run)?;
    }
    let before_ms =
        if options.stranded { Some(i64::MAX) } else { age.map(|age| ids::now_ms() - age.as_millis() as i64) };
    if let Some(before_ms) = before_ms {
        removed.set_aside += discard_messages(context, before_ms, options.dry_run)?;
    }
    Ok(())
}

/// Gives up the messages that channels have refused or failed to take, if they fell due before `time_ms`.
fn discard_messages(context: &Context, time_ms: i64, dry_run: bool) -> anyhow::Result<u64> {
    let count_in = |rows: Vec<Delivery>| JobAlerts { deliveries: rows, ..JobAlerts::default() }.discard(time_ms) as u64;
    let mut count = 0;
    let local = context.local_alerts();
    for job in local.jobs() {
        let stuck = count_in(job.deliveries);
        if stuck > 0 && !dry_run {
            local.change_job(&job.name, |job| _ = job.discard(time_ms));
        }
        count += stuck;
    }
    if context.reports_to_server() {
        return Ok(count);
    }
    let Some(mut store) = context.existing_history()? else { return Ok(count) };
    for rows in store.unsent_messages()?.chunk_by(|a, b| a.job == b.job) {
        let stuck = count_in(rows.to_vec());
        if stuck > 0 && !dry_run {
            store.change_alerts_now(&rows[0].job, |job| _ = job.discard(time_ms))?;
        }
        count += stuck;
    }
    store.close();
    Ok(count)
}

fn print(removed: &Removed, options: &Options) -> std::io::Result<()> {
    if options.json {
        return display::print_json(removed);
    }
    let Removed { runs, tasks, kept, logs, journals, set_aside } = *removed;
    let others = [(logs, "log file"), (journals, "stranded journal"), (set_aside, "set-aside update")];
    let others: String = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| format!(", {}", text::counted(*count, noun)))
        .collect();
    let mut out = display::stdout();
    writeln!(
        out,
        "{} {} with {}{others}.",
        if options.dry_run { "Would remove" } else { "Removed" },
        text::counted(runs, "run"),
        text::counted(tasks, "task")
    )?;
    if kept > 0 {
        writeln!(
            out,
            "Kept {}: a job's last run, its last success, the run of an open alert, or only the tasks with a watermark to resume from.",
            text::counted(kept, "old run")
        )?;
    }
    out.flush()
}
