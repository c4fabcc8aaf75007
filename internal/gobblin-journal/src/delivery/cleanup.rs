//! Looks after the journals that a replay could not finish: it gives up old spans, frees room that
//! they need not take, and lists those that are stranded.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gobblin_core::model::ids;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::text;

use super::route::{Route, SinkDestination};
use super::shedding::{Demand, Losses, Priority};
use crate::files::{self, AbandonedJournal, Claim, Disk, Folder, JournalSettings, LocalDisk, Manifest, segment};

/// A journal that has no owner, and that is not fully delivered.
#[derive(Debug)]
pub struct Stranded {
    /// Its folder.
    pub path: PathBuf,
    /// What it waits for.
    pub reason: String,
    /// Its bytes.
    pub size: u64,
}

impl Stranded {
    /// Deletes the journal, unless someone has taken it since. Returns whether it did.
    pub fn discard(&self) -> io::Result<bool> {
        let disk: Arc<dyn Disk> = Arc::new(LocalDisk::default());
        match Folder::claim(&disk, &self.path, ids::now_ms()) {
            Claim::InUse => return Ok(false),
            Claim::Unreadable(_) => disk.remove_folder(&self.path)?,
            Claim::Taken(mut folder, _) => folder.remove()?,
        }
        Ok(true)
    }
}

/// The journals that nobody owns, apart from those that hold only spans.
pub fn stranded(settings: &JournalSettings) -> Vec<Stranded> {
    stranded_on(&(Arc::new(LocalDisk::default()) as _), ids::now_ms(), settings)
}

pub(super) fn stranded_on(disk: &Arc<dyn Disk>, now_ms: i64, settings: &JournalSettings) -> Vec<Stranded> {
    let mut stranded = Vec::new();
    for path in files::journals(&**disk, &settings.root) {
        let reason = match Folder::claim(disk, &path, now_ms) {
            Claim::InUse => None,
            Claim::Unreadable(reason) => Some(reason),
            Claim::Taken(_, manifest) => reason_to_wait(&manifest),
        };
        if let Some(reason) = reason {
            stranded.push(Stranded { size: files::folder_size(&**disk, &path), path, reason });
        }
    }
    stranded
}

fn reason_to_wait(manifest: &Manifest) -> Option<String> {
    let names = manifest.positions.keys().map(String::as_str);
    let awaited: Vec<_> = names.filter(|name| !manifest.expires.contains_key(*name)).collect();
    if awaited.is_empty() {
        return None;
    }
    let server = if awaited.iter().any(|name| SinkDestination::is_named(name)) {
        "that program's next run"
    } else {
        "the next run or check that can reach it"
    };
    Some(format!("it waits for {}, and {server} will deliver it", awaited.join(" and ")))
}

/// What follows a replay.
pub(super) struct Cleanup<'a> {
    pub disk: &'a Arc<dyn Disk>,
    pub now_ms: i64,
    pub settings: &'a JournalSettings,
    pub routes: &'a [Arc<Route>],
    /// The destinations that have just had an outage.
    pub failing: &'a [String],
    pub diagnostics: &'a Diagnostics,
}

impl Cleanup<'_> {
    /// Returns what went wrong.
    pub fn run(&self, journals: &[PathBuf]) -> Vec<String> {
        let mut failures = Vec::new();
        let mut note = |path: &Path, outcome: io::Result<()>| {
            if let Err(error) = outcome {
                failures.push(format!("{}: {error}", path.display()));
            }
        };
        let mut expired_spans = 0;
        for path in journals {
            note(path, self.drop_expired(path, &mut expired_spans));
        }
        if expired_spans > 0 {
            self.diagnostics.lose(Loss::Spans, expired_spans);
            let spans = text::counted(expired_spans, "span");
            self.diagnostics.warn(format_args!("dropped {spans} of earlier runs, which no collector took in time"));
        }

        // Reading a journal through is slow, so it is done only when room is short. Logs, and then detail, are
        // dropped only when the endings of further runs would otherwise find none.
        let mut used = files::total_size(&**self.disk, &self.settings.root, None);
        let stages = [
            (Priority::Unwanted, self.settings.max_size / 2, self.settings.max_size / 4),
            (Priority::Log, self.settings.critical_size(), self.settings.detail_limit()),
            (Priority::FailedTask, self.settings.critical_size(), self.settings.detail_limit()),
        ];
        for (dropped, threshold, goal) in stages {
            if used <= threshold {
                continue;
            }
            for path in journals.iter().rev() {
                if used <= goal {
                    break;
                }
                note(path, self.shrink(path, dropped, goal, &mut used));
            }
        }
        failures
    }

    /// Takes the journal if `has_work` says so of its manifest. Looking first leaves the lock to other replayers.
    fn claim_if(&self, path: &Path, has_work: impl Fn(&Manifest) -> bool) -> Option<AbandonedJournal> {
        if !has_work(&Manifest::read(&**self.disk, path).ok()?) {
            return None;
        }
        match Folder::claim(self.disk, path, self.now_ms) {
            Claim::Taken(folder, manifest) if has_work(&manifest) => Some(AbandonedJournal::new(folder, manifest)),
            _ => None,
        }
    }

    /// The destinations of spans that the journal has waited for long enough, with their positions.
    fn expired(&self, manifest: &Manifest) -> Vec<(String, u64)> {
        let is_expired = |name: &String| manifest.expires.get(name).is_some_and(|expiry| *expiry <= self.now_ms);
        manifest.positions.clone().into_iter().filter(|(name, _)| is_expired(name)).collect()
    }

    fn drop_expired(&self, path: &Path, count: &mut u64) -> io::Result<()> {
        let Some(mut journal) = self.claim_if(path, |manifest| !self.expired(manifest).is_empty()) else {
            return Ok(());
        };
        for (name, position) in self.expired(&journal.manifest) {
            if journal.manifest.positions.len() == 1 {
                // Nobody else will end its open runs, and each of them would have had a span.
                journal.end_open_runs()?;
            }
            for file in journal.segments(position) {
                let events = segment::read(&**self.disk, &file.path, position..u64::MAX, |_| true)?.events;
                *count += events.iter().filter(|(_, event)| event.ended_span().is_some()).count() as u64;
            }
            journal.finish(&name)?;
        }
        Ok(())
    }

    /// What the journal is kept for, unless it waits for a destination of which nothing is known here.
    fn demand(&self, manifest: &Manifest, dropped: Priority) -> Option<Demand> {
        let mut demand = Vec::new();
        for (name, position) in &manifest.positions {
            let route = self.routes.iter().find(|route| route.name() == name)?;
            if dropped > Priority::Unwanted && !self.failing.contains(name) {
                return None;
            }
            demand.push((route.clone(), *position));
        }
        Some(Demand(demand))
    }

    /// Rewrites the journal's segments without the events up to the priority `dropped`, until `used` is down to `goal`.
    fn shrink(&self, path: &Path, dropped: Priority, goal: u64, used: &mut u64) -> io::Result<()> {
        let done_before = |manifest: &Manifest| match dropped {
            Priority::Unwanted => manifest.compacted_before,
            Priority::Log => manifest.logs_stripped_before,
            _ => manifest.stripped_before,
        };
        // The release that wrote a journal of version 1 may yet read it, so that one stays as it is.
        let has_work = |manifest: &Manifest| {
            manifest.allows_gaps() && done_before(manifest) < u64::MAX && self.demand(manifest, dropped).is_some()
        };
        let Some(mut journal) = self.claim_if(path, has_work) else { return Ok(()) };
        let Some(demand) = self.demand(&journal.manifest, dropped) else { return Ok(()) };
        for run in journal.end_open_runs()? {
            self.diagnostics.warn(format_args!("an earlier run was lost: {}", run.summary()));
        }
        if !journal.manifest.all_ended {
            return Ok(());
        }
        journal.save_manifest()?;

        for file in journal.segments(done_before(&journal.manifest)) {
            if *used <= goal {
                break;
            }
            let size_before = self.disk.info(&file.path)?.size;
            let events = segment::read_all(&**self.disk, &file.path, 0..u64::MAX, self.diagnostics)?;
            let mut losses = Losses::default();
            let kept = demand.trim(&events, dropped, &mut losses);
            if kept != events || kept.is_empty() {
                journal.replace_segment(&file, &kept)?;
                losses.report(self.diagnostics);
                let size = self.disk.info(&file.path).map_or(0, |info| info.size);
                *used = (*used + size).saturating_sub(size_before);
            }
            match dropped {
                Priority::Unwanted => journal.manifest.compacted_before = file.numbers.end,
                Priority::Log => journal.manifest.logs_stripped_before = file.numbers.end,
                _ => journal.manifest.stripped_before = file.numbers.end,
            }
            journal.save_manifest()?;
        }
        Ok(())
    }
}
