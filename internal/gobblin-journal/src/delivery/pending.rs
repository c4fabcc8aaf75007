//! Finds the events that a destination has yet to take, in this process and in any journal.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use gobblin_core::model::{CheckpointOwner, Event, JobId, State, ids};
use gobblin_core::support::sync::lock;

use super::queue::EventQueue;
use crate::files::{self, Disk, LocalDisk, Manifest, segment};

/// This process's journaled queues, each with the root of its journal. A query is made without a
/// monitor at hand, so this has to be global.
static QUEUES: Mutex<Vec<(Weak<EventQueue>, PathBuf)>> = Mutex::new(Vec::new());

static BEFORE_READING: OnceLock<fn(&str)> = OnceLock::new();

/// Has `flush` called with a job's name before its events are looked for, to queue any that are being held back.
pub fn before_reading_pending(flush: fn(&str)) {
    BEFORE_READING.get_or_init(|| flush);
}

pub(super) fn register(queue: &Arc<EventQueue>, root: &Path) {
    let mut queues = lock(&QUEUES);
    queues.retain(|(queue, _)| queue.strong_count() > 0);
    queues.push((Arc::downgrade(queue), root.to_owned()));
}

/// Which of a job's tasks are of interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WantedTasks<'a> {
    /// None of them.
    None,
    /// Those of this name.
    Named(&'a str),
    /// All of them.
    All,
}

impl WantedTasks<'_> {
    /// Whether the task of this name is among them.
    pub fn includes(self, task: &str) -> bool {
        self == Self::All || self == WantedTasks::Named(task)
    }
}

/// The starts and endings of `job`, its wanted tasks that have resume points, and each run's last checkpoints, that
/// `destination` has yet to take: this process's, and those in the journals under `root`, whether or not their owners live.
///
/// They come in no order, and some may come twice. An event that was queued before this call and is
/// not among them has been delivered, or was dropped or refused. So a caller that asks the
/// destination *afterwards* misses nothing. Journals are only read, and those that cannot be are skipped.
pub fn pending_events(root: &Path, destination: &str, job: &JobId, tasks: WantedTasks<'_>) -> Vec<Event> {
    if let Some(flush) = BEFORE_READING.get() {
        flush(&job.name);
    }
    let mut roots = BTreeSet::from([root.to_owned()]);
    let mut queues = Vec::new();
    let registered = lock(&QUEUES).clone();
    for (queue, root) in registered {
        let Some(queue) = queue.upgrade() else { continue };
        let reader = queue.lock().readers.iter().position(|reader| reader.route.name() == destination);
        if let Some(reader) = reader {
            queues.push((queue, reader));
            roots.insert(root);
        }
    }

    let mut search = Search {
        destination,
        job,
        id_prefix: format!("{}_", ids::no_run_id(job)),
        tasks,
        found: Vec::new(),
        checkpoints: HashMap::new(),
    };
    // Events move from memory to the disk, and back when the journal is full, so memory is read twice.
    search.read_memory(&queues);
    let disk = LocalDisk::default();
    for root in roots {
        for folder in files::journals(&disk, &root) {
            search.read_journal(&disk, &folder);
        }
    }
    search.read_memory(&queues);
    search.found.extend(search.checkpoints.into_values());
    search.found
}

struct Search<'a> {
    destination: &'a str,
    job: &'a JobId,
    /// What the ids of the job's runs start with.
    id_prefix: String,
    tasks: WantedTasks<'a>,
    found: Vec<Event>,
    /// By the id of a run or a worker. An outage leaves ten a second, of which only the last matters.
    checkpoints: HashMap<(Arc<str>, CheckpointOwner), Event>,
}

impl Search<'_> {
    fn consider(&mut self, event: &Event) {
        let is_wanted = match event {
            Event::Run(run) | Event::End(run, _) => run.job == *self.job,
            Event::Task(task) => {
                let has_point = task.watermarks.high.is_some() || task.cursor.is_some();
                let has_name = self.tasks.includes(&task.name);
                // A failure holds back the points of its name, unless a later attempt has succeeded.
                let bears_on_points = task.attempt > 1 || matches!(task.state, State::Failed | State::Cancelled);
                (has_point || bears_on_points) && has_name && task.run.starts_with(&self.id_prefix)
            }
            Event::Progress(..) | Event::Log(_) => false,
        };
        if is_wanted {
            // An ending's list of tasks may be long, and adds nothing.
            self.found.push(event.without_detail().unwrap_or_else(|| event.clone()));
        } else {
            self.keep_last_checkpoint(event);
        }
    }

    fn keep_last_checkpoint(&mut self, event: &Event) {
        let Some((owner, _)) = event.checkpoint() else { return };
        let is_wanted = owner.as_ref().is_none_or(|(task, _)| self.tasks.includes(task));
        if is_wanted && event.run_id().starts_with(&self.id_prefix) {
            let last = self.checkpoints.entry((event.run_id().clone(), owner)).or_insert_with(|| event.clone());
            if last.sequence() < event.sequence() {
                *last = event.clone();
            }
        }
    }

    fn read_memory(&mut self, queues: &[(Arc<EventQueue>, usize)]) {
        for (queue, reader) in queues {
            let mut state = queue.lock();
            state.batches.seal();
            let position = state.readers[*reader].position;
            let waiting = state.batches.within(position..state.batches.next());
            let batches: Vec<_> = waiting.filter_map(|batch| batch.events().cloned()).collect();
            drop(state);
            for (number, event) in batches.iter().flat_map(|events| events.iter()) {
                if *number >= position {
                    self.consider(event);
                }
            }
        }
    }

    fn read_journal(&mut self, disk: &dyn Disk, folder: &Path) {
        let Ok(manifest) = Manifest::read(disk, folder) else { return };
        let Some(&position) = manifest.positions.get(self.destination) else { return };
        // Looking for the names first spares most lines the parser.
        let mut quoted = vec![serde_json::Value::from(&*self.job.name).to_string()];
        match self.tasks {
            WantedTasks::None => quoted.push(r#""checkpoint":"#.to_owned()),
            WantedTasks::Named(name) => quoted.push(serde_json::Value::from(name).to_string()),
            WantedTasks::All => quoted.push(self.id_prefix.clone()),
        }
        for file in segment::list(disk, folder, position) {
            let has_name = |line: segment::RawLine<'_>| quoted.iter().any(|name| line.contains(name));
            // A segment that has gone meanwhile was delivered.
            let Ok(contents) = segment::read(disk, &file.path, position..u64::MAX, has_name) else { continue };
            for (_, event) in &contents.events {
                self.consider(event);
            }
        }
    }
}
