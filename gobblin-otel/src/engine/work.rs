//! What a job, a stage and a task have in common while they run.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use gobblin_core::model::{Cursor, Evidence, Expected, Properties, RunRecord, Watermarks};
use gobblin_core::support::sync::lock;
use gobblin_core::totals::Ending;

use super::tally::Tally;

/// The most properties that span fields can give a run or a task.
const MAX_PROPERTIES: usize = 1000;

/// What the pipeline has said of a job or a task, apart from counts.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Notes {
    pub error: Option<String>,
    pub watermarks: Watermarks,
    pub cursor: Option<Cursor>,
    pub checkpoint: Option<Cursor>,
    pub expected: Expected,
    pub properties: Properties,
    pub evidence: Evidence,
    /// The times of work that another program has done and measured.
    pub start: Option<SystemTime>,
    pub duration: Option<Duration>,
}

impl Notes {
    /// Takes in what was said later. The first error stays, as it is the cause of the others.
    pub fn merge(&mut self, mut later: Self) {
        self.error = self.error.take().or(later.error);
        if later.evidence != Evidence::Confirmed {
            self.evidence = later.evidence;
        }
        self.watermarks.widen(later.watermarks);
        Cursor::keep_later(&mut self.cursor, later.cursor.as_ref());
        Cursor::keep_later(&mut self.checkpoint, later.checkpoint.as_ref());
        self.start = later.start.or(self.start);
        self.duration = later.duration.or(self.duration);
        self.expected = later.expected.or(self.expected);
        if self.properties.len() >= MAX_PROPERTIES {
            later.properties.retain(|key, _| self.properties.contains_key(key));
        }
        self.properties.extend(later.properties);
    }

    pub fn has_resume_point(&self) -> bool {
        self.watermarks.high.is_some() || self.cursor.is_some()
    }

    /// How the work ends. A recorded error outranks any other way to end.
    pub fn take_ending(&mut self, otherwise: Ending) -> Ending {
        match self.error.take() {
            Some(error) => Ending::Failed(error),
            None => otherwise,
        }
    }
}

/// The span that stands for a job or a task in a trace. The engine only carries it from whoever
/// starts the work to the observer that ends the span, which knows its type.
pub(crate) trait TraceSpan: Any + Send + Sync {
    /// The id of its trace in hex, if the trace is sampled.
    fn trace_id(&self) -> Option<String>;
}

pub(crate) struct Work {
    pub started: Instant,
    pub start_time: SystemTime,
    pub tally: Arc<Tally>,
    /// Most tasks have none, and without them a task is small enough to move cheaply.
    notes: Mutex<Option<Box<Notes>>>,
    pub span: Option<Arc<dyn TraceSpan>>,
    is_plain_span: AtomicBool,
    /// Whether its outcome was observed, so that the way in which its span closes adds nothing.
    pub(super) is_confirmed: AtomicBool,
}

impl Work {
    pub fn start(notes: Notes, span: Option<Arc<dyn TraceSpan>>) -> Self {
        let mut started = Instant::now();
        let mut start_time = SystemTime::now();
        if let Some(start) = notes.start {
            started = started.checked_sub(start_time.duration_since(start).unwrap_or_default()).unwrap_or(started);
            start_time = start;
        }
        Self {
            started,
            start_time,
            tally: Arc::default(),
            notes: Mutex::new((notes != Notes::default()).then(|| Box::new(notes))),
            span,
            is_plain_span: AtomicBool::new(false),
            is_confirmed: AtomicBool::new(false),
        }
    }

    /// Notes that the work ends only when the last holder of its span lets go of that.
    pub fn mark_as_plain_span(&self) {
        self.is_plain_span.store(true, Relaxed);
    }

    pub fn is_plain_span(&self) -> bool {
        self.is_plain_span.load(Relaxed)
    }

    pub fn notes(&self) -> Notes {
        lock(&self.notes).as_deref().cloned().unwrap_or_default()
    }

    pub(super) fn checkpoint(&self) -> Option<Cursor> {
        lock(&self.notes).as_ref()?.checkpoint.clone()
    }

    /// Takes in what was said later, or gives it back if the work has ended.
    pub(super) fn add_notes(&self, later: Notes) -> Option<Notes> {
        let mut notes = lock(&self.notes);
        if self.tally.is_closed() {
            return Some(later);
        }
        notes.get_or_insert_default().merge(later);
        None
    }

    /// Takes the final notes. The tally must be closed first, as that is what turns later notes away.
    pub(super) fn take_notes(&self) -> Notes {
        lock(&self.notes).take().map(|notes| *notes).unwrap_or_default()
    }
}

/// A run, as observers see it.
pub(crate) struct RunInfo {
    /// The run as it started. Its id, name and settings never change.
    pub start: Arc<RunRecord>,
    pub work: Work,
    pub(super) parts: PartEvidence,
}

impl RunInfo {
    /// The checkpoint to publish of those that were noted. A backfill makes none.
    pub(super) fn checkpoint_of(&self, notes: &Notes) -> Option<Cursor> {
        let checkpoint = notes.checkpoint.as_ref().filter(|_| !self.start.settings.backfill)?;
        Some(checkpoint.within(self.start.partition.as_deref()))
    }
}

/// What a run's stages and tasks have shown that bears on its resume points.
#[derive(Default)]
pub(super) struct PartEvidence {
    has_resume_point: AtomicBool,
    has_unconfirmed_future: AtomicBool,
    has_stray_task: AtomicBool,
}

impl PartEvidence {
    /// Takes in the notes of a stage or a task that has succeeded. If its future may have been dropped, it loses its
    /// resume points.
    pub fn review(&self, notes: &mut Notes) {
        if notes.has_resume_point() {
            self.has_resume_point.store(true, Relaxed);
        }
        if notes.evidence == Evidence::FutureClosed {
            self.has_unconfirmed_future.store(true, Relaxed);
            notes.watermarks.high = None;
            notes.cursor = None;
        }
    }

    pub fn has_resume_point(&self) -> bool {
        self.has_resume_point.load(Relaxed)
    }

    /// Notes a task that may be this run's but is in no run. A pool that loses one span may also have swapped others.
    pub fn note_stray_task(&self) {
        self.has_stray_task.store(true, Relaxed);
    }

    pub fn has_stray_task(&self) -> bool {
        self.has_stray_task.load(Relaxed)
    }

    pub fn has_unconfirmed_future(&self) -> bool {
        self.has_unconfirmed_future.load(Relaxed)
    }
}
