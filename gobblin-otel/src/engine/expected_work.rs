//! A promise to a run that a stage or a task will start.

use std::sync::Arc;

use gobblin_core::support::sync::lock;

use super::run::Run;
use super::unit::Unit;
use super::work::Notes;

/// If the run ends while this lives, the stage or the task is cancelled with it.
pub(crate) struct ExpectedWork {
    run: Arc<Run>,
    key: u64,
}

impl ExpectedWork {
    /// It is `None` if `parent` is in no run.
    pub fn new(parent: Unit, is_stage: bool, name: String, attempt: u32) -> Option<Self> {
        parent.services()?;
        let run = parent.run()?.clone();
        let start = move || {
            let start = if is_stage { Unit::start_stage } else { Unit::start_task };
            start(&parent, &name, attempt, Notes::default(), None);
        };
        let key = lock(&run.unstarted).insert(Box::new(start));
        Some(Self { run, key })
    }

    /// Takes the promise back. Returns false if the end of the run has recorded the work already.
    pub fn withdraw(&self) -> bool {
        if self.run.services.generation.is_forked() {
            return false;
        }
        let start = lock(&self.run.unstarted).remove(self.key);
        start.is_some()
    }
}

impl Drop for ExpectedWork {
    fn drop(&mut self) {
        self.withdraw();
    }
}
