//! Delivers what dead processes left in their journals, and ends their open runs as lost.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::folder::{self, Claim, Folder, Manifest};
use super::open_runs::OpenRuns;
use super::segment::{self, Line, Segment};
use super::{JournalSettings, rejected};
use crate::delivery::backlog::{Backlog, Phase};
use crate::delivery::{Numbered, Origin, Route, SinkDestination};
use crate::model::{Event, RunRecord};
use crate::support::diagnostics::{Diagnostics, Loss};

/// A daemon looks again this often: a destination may be back, or another process may have died.
const AGAIN_AFTER: Duration = Duration::from_secs(60);
const TASKS_OF_A_LOST_RUN: usize = 10_000;

/// What one pass over the journals did.
#[derive(Debug, Default)]
pub struct Replayed {
    /// Runs that were found open and ended as lost.
    pub lost: Vec<Arc<RunRecord>>,
    /// Runs whose ending was delivered somewhere.
    pub delivered: BTreeSet<Arc<str>>,
    /// What kept a destination or a journal from being served.
    pub failures: Vec<String>,
}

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
        match Folder::claim(&self.path) {
            Claim::InUse => Ok(false),
            Claim::Unreadable(_) => std::fs::remove_dir_all(&self.path).map(|()| true),
            Claim::Taken(folder, _) => folder.remove().map(|()| true),
        }
    }
}

/// The journals that nobody owns.
pub fn stranded(settings: &JournalSettings) -> Vec<Stranded> {
    let examine = |path: PathBuf| {
        let reason = match Folder::claim(&path) {
            Claim::InUse => return None,
            Claim::Unreadable(reason) => reason,
            Claim::Taken(_, manifest) => {
                let awaited: Vec<_> = manifest.positions.into_keys().collect();
                let server = if awaited.iter().any(|name| SinkDestination::is_named(name)) {
                    "that program's next run"
                } else {
                    "the next run or check that can reach it"
                };
                format!("it waits for {}, and {server} will deliver it", awaited.join(" and "))
            }
        };
        Some(Stranded { size: folder::size(&path), path, reason })
    };
    folder::journals(&settings.root).into_iter().filter_map(examine).collect()
}

pub(crate) fn replay_until_closed(backlog: &Backlog, settings: &JournalSettings, routes: &[Arc<Route>]) {
    loop {
        let replayed = replay(settings, routes, &backlog.diagnostics);
        let has_delivered = !replayed.delivered.is_empty() && replayed.failures.is_empty();
        for run in replayed.lost {
            backlog.diagnostics.warn(format_args!("an earlier run was lost: {}", run.summary()));
        }
        for failure in replayed.failures {
            backlog.diagnostics.warn_once("replay", format_args!("an earlier run's journal has to wait: {failure}"));
        }
        // A courier that has already left could not close what a replay opened after it.
        if backlog.wait_past(Phase::Open, Duration::ZERO) {
            routes.iter().filter(|_| has_delivered).for_each(|route| route.close());
        }
        if backlog.wait_past(Phase::Open, AGAIN_AFTER) {
            return;
        }
    }
}

/// Serves each ownerless journal's destinations, as far as they are among `routes`.
pub fn replay(settings: &JournalSettings, routes: &[Arc<Route>], diagnostics: &Diagnostics) -> Replayed {
    let mut replayer = Replayer { root: &settings.root, diagnostics, replayed: Replayed::default() };
    let journals = folder::journals(&settings.root);
    // One destination at a time, so that a mail server that hangs does not hold up history.
    for route in routes {
        for path in &journals {
            let Claim::Taken(folder, manifest) = Folder::claim(path) else { continue };
            match replayer.serve(folder, manifest, route) {
                Ok(()) => {}
                Err(Failure::Journal(error)) => replayer.replayed.failures.push(format!("{}: {error}", path.display())),
                Err(Failure::Outage(cause)) => {
                    replayer.replayed.failures.push(format!("{}: {cause}", route.name()));
                    break;
                }
            }
        }
    }
    replayer.replayed
}

enum Failure {
    Journal(io::Error),
    Outage(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Journal(error)
    }
}

struct Replayer<'a> {
    root: &'a Path,
    diagnostics: &'a Diagnostics,
    replayed: Replayed,
}

impl Replayer<'_> {
    fn serve(&mut self, folder: Folder, mut manifest: Manifest, route: &Route) -> Result<(), Failure> {
        let Some(mut position) = manifest.positions.get(route.name()).copied() else { return Ok(()) };
        let mut open = OpenRuns::listing(TASKS_OF_A_LOST_RUN);
        // Positions can be past the last line, where events were delivered from memory alone.
        let mut next = manifest.positions.values().copied().max().unwrap_or(0);
        let mut deliver = |replayer: &mut Self, mut events: Vec<Numbered>| {
            events.retain(|(number, _)| *number >= position);
            let mut rest = &events[..];
            while !rest.is_empty() {
                let (done, later) = rest.split_at(replayer.offer(route, rest)?);
                position = done.last().map_or(position, |(number, _)| number + 1);
                manifest.positions.insert(route.name().to_owned(), position);
                folder.save(&manifest)?;
                rest = later;
            }
            Ok::<_, Failure>(())
        };

        for path in segment::list(&folder.path) {
            let mut events = Vec::new();
            for line in segment::lines(File::open(&path)?) {
                match line? {
                    Some(Line::Open(checkpoint)) => open.restore(&checkpoint),
                    Some(Line::Event(number, event)) => {
                        open.apply(&event);
                        next = next.max(number + 1);
                        events.push((number, event));
                    }
                    None => segment::report_damage(&path, "a line is damaged", self.diagnostics),
                }
            }
            deliver(self, events)?;
        }
        // Lost endings are journaled first, so that every destination gets the same ones.
        let lost: Vec<Numbered> = (next + 1..).zip(open.into_lost()).collect();
        if !lost.is_empty() {
            let mut lines = Vec::new();
            lost.iter().try_for_each(|(number, event)| Line::Event(*number, event.clone()).append_to(&mut lines))?;
            Segment::create(&folder.path, next + 1)?.append(&lines)?;
            self.replayed.lost.extend(endings(&lost).cloned());
            deliver(self, lost)?;
        }

        manifest.positions.remove(route.name());
        Ok(if manifest.positions.is_empty() { folder.remove() } else { folder.save(&manifest) }?)
    }

    fn offer(&mut self, route: &Route, events: &[Numbered]) -> Result<usize, Failure> {
        let mut refused = None;
        let count =
            route.offer(events, Origin::Replay, |rejection| refused = Some(rejection)).map_err(Failure::Outage)?;
        self.diagnostics.acknowledge();
        match refused {
            None => self.replayed.delivered.extend(endings(&events[..count]).map(|run| run.id.clone())),
            Some(rejection) => {
                self.diagnostics.lose(Loss::Rejected, 1);
                rejected::keep(self.root, &rejection, self.diagnostics)?;
            }
        }
        Ok(count)
    }
}

fn endings(events: &[Numbered]) -> impl Iterator<Item = &Arc<RunRecord>> {
    events.iter().filter_map(|(_, event)| if let Event::End(run, _) = event { Some(run) } else { None })
}
