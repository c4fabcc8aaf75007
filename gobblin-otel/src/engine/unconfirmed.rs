//! The runs whose success nothing has confirmed, while they wait to see whether the process fails.
//!
//! A plain span looks the same whether its function returned `Ok` or `Err`, or its future was dropped. If the process
//! then exits with a failure, and no other run explains that, the run has failed. Nobody hears of its ending before that
//! is known, so no recovery is sent and no resume point moves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::Evidence;

/// How long after its span has closed a run can still be failed by the exit.
const WAIT: Duration = Duration::from_secs(1);
/// The same once the monitor has been dropped. `main` is then ending, and may have much to free.
const WAIT_AFTER_CLOSE: Duration = Duration::from_secs(10);

struct Waiting<R> {
    run: R,
    job: Arc<str>,
    evidence: Evidence,
    deadline: Instant,
}

pub(super) struct Unconfirmed<R> {
    /// Whether anything will tell how the process ends. If not, no run waits.
    pub is_exit_watched: bool,
    waiting: Vec<Waiting<R>>,
    /// The jobs that have had a run in this process which did not succeed, each with whether that was its last.
    failed_jobs: BTreeMap<Arc<str>, bool>,
    is_closed: bool,
}

impl<R> Default for Unconfirmed<R> {
    fn default() -> Self {
        Self { is_exit_watched: false, waiting: Vec::new(), failed_jobs: BTreeMap::new(), is_closed: false }
    }
}

impl<R> Unconfirmed<R> {
    /// Keeps a run that has stopped without an error, or gives it back if it need not wait.
    pub fn hold(&mut self, run: R, job: Arc<str>, evidence: Evidence, now: Instant) -> Option<R> {
        if evidence == Evidence::Confirmed || !self.is_exit_watched || self.is_closed {
            return Some(run);
        }
        self.waiting.push(Waiting { run, job, evidence, deadline: now + WAIT });
        None
    }

    /// Notes how a run has ended. One that the shutdown itself ends explains nothing.
    pub fn note_ending(&mut self, job: &Arc<str>, is_success: bool) {
        if self.is_closed || !self.is_exit_watched {
            return;
        }
        if !is_success {
            self.failed_jobs.insert(job.clone(), true);
        } else if let Some(was_last) = self.failed_jobs.get_mut(job) {
            *was_last = false;
        }
    }

    /// The monitor takes no more runs.
    pub fn close(&mut self, now: Instant) {
        self.is_closed = true;
        for waiting in &mut self.waiting {
            waiting.deadline = now + WAIT_AFTER_CLOSE;
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<R> {
        self.waiting.extract_if(.., |waiting| waiting.deadline <= now).map(|waiting| waiting.run).collect()
    }

    pub fn take_job(&mut self, job: &str) -> Vec<R> {
        self.waiting.extract_if(.., |waiting| &*waiting.job == job).map(|waiting| waiting.run).collect()
    }

    /// Each run, with whether another run's failure would explain a failing exit. No run waits after this.
    pub fn take_all(&mut self) -> Vec<(R, bool)> {
        self.is_closed = true;
        let mut runs = Vec::new();
        for Waiting { run, job, evidence, .. } in std::mem::take(&mut self.waiting) {
            let has_other_failed = self.failed_jobs.iter().any(|(other, was_last)| *was_last && *other != job);
            // A job that has shown an error would have shown this run's too, but not that its future was dropped.
            let has_failed_before = evidence == Evidence::SpanClosed && self.failed_jobs.contains_key(&job);
            runs.push((run, has_other_failed || has_failed_before));
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watching() -> Unconfirmed<&'static str> {
        Unconfirmed { is_exit_watched: true, ..Unconfirmed::default() }
    }

    #[test]
    fn only_an_unconfirmed_run_waits_and_only_if_the_exit_is_watched() {
        let now = Instant::now();
        assert_eq!(watching().hold("run", "a".into(), Evidence::Confirmed, now), Some("run"));
        assert_eq!(Unconfirmed::default().hold("run", "a".into(), Evidence::SpanClosed, now), Some("run"));
        assert_eq!(watching().hold("run", "a".into(), Evidence::SpanClosed, now), None);
    }

    #[test]
    fn a_run_waits_a_moment_and_longer_once_main_is_ending() {
        let start = Instant::now();
        let mut runs = watching();
        runs.hold("first", "a".into(), Evidence::SpanClosed, start);
        runs.hold("second", "b".into(), Evidence::SpanClosed, start + WAIT / 2);
        assert!(runs.take_due(start + WAIT / 2).is_empty());
        assert_eq!(runs.take_due(start + WAIT), ["first"]);
        runs.close(start + WAIT);
        assert!(runs.take_due(start + WAIT * 5).is_empty());
        assert_eq!(runs.take_due(start + WAIT + WAIT_AFTER_CLOSE), ["second"]);
    }

    #[test]
    fn an_exit_is_explained_by_a_failure_that_stands_or_by_the_same_jobs_error() {
        use Evidence::{FutureClosed, SpanClosed};
        let cases = [
            (&[][..], SpanClosed, false),
            (&[("other", true)], SpanClosed, false),
            (&[("other", false)], FutureClosed, true),
            (&[("other", false), ("other", true)], SpanClosed, false),
            (&[("own", false), ("own", true)], SpanClosed, true),
            (&[("own", false)], FutureClosed, false),
        ];
        for (endings, evidence, is_explained) in cases {
            let mut runs = watching();
            for (job, is_success) in endings {
                runs.note_ending(&Arc::from(*job), *is_success);
            }
            runs.hold("run", "own".into(), evidence, Instant::now());
            assert_eq!(runs.take_all(), [("run", is_explained)], "{endings:?}");
        }
    }
}
