//! Reports records and bytes as Hadoop's counters.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use gobblin_core::cluster::hadoop::{PREFIX, stem};
use gobblin_core::model::{Counts, Event, OTHER_COUNTER, Progress, RunRecord, State};
use gobblin_core::settings::Settings;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::stderr;
use gobblin_journal::delivery::{Destination, Origin, Route, SinkError};

use super::metrics::signed;

/// Hadoop fails a job that has more than 120 counters, and each name here makes two.
const MAX_JOB_NAMES: usize = 5;
const MAX_TASK_NAMES: usize = 20;

#[derive(Default)]
struct Group {
    names: HashSet<Arc<str>>,
    /// What has been reported of each open run, or of each of its running tasks.
    reported: HashMap<(Arc<str>, u64), [u64; 2]>,
    increments: BTreeMap<Arc<str>, [u64; 2]>,
}

impl Group {
    fn update(&mut self, most: usize, name: &Arc<str>, key: (Arc<str>, u64), counts: &Counts, has_ended: bool) {
        let before = self.reported.remove(&key).unwrap_or_default();
        let now = [counts.records.max(before[0]), counts.bytes.max(before[1])];
        if !has_ended {
            self.reported.insert(key, now);
        }
        if self.names.len() < most {
            self.names.insert(name.clone());
        }
        let increments = self
            .increments
            .entry(if self.names.contains(name) { name.clone() } else { OTHER_COUNTER.into() })
            .or_default();
        *increments = [0, 1].map(|at| increments[at].saturating_add(now[at] - before[at]));
    }

    /// Writes a line for each counter that has grown since the last call.
    fn report(&mut self, prefix: &str, label: &str) {
        for (name, increments) in std::mem::take(&mut self.increments) {
            for (quantity, amount) in ["records", "bytes"].into_iter().zip(increments) {
                if amount > 0 {
                    let line = format!("{prefix}{label},{}.{quantity},{}\n", stem(label, &name), signed(amount));
                    stderr::write(line.as_bytes());
                }
            }
        }
    }
}

pub(crate) struct HadoopCounters {
    prefix: String,
    job_names: HashMap<Arc<str>, Arc<str>>,
    jobs: Group,
    tasks: Option<Group>,
}

impl HadoopCounters {
    pub fn route(settings: &Settings, environment: &Environment) -> Arc<Route> {
        let prefix = environment
            .get("stream_stderr_reporter_prefix")
            .map_or(PREFIX.into(), |prefix| format!("{prefix}counter:"));
        let counters = Self {
            prefix,
            job_names: HashMap::new(),
            jobs: Group::default(),
            tasks: settings.task_counters.then(Group::default),
        };
        Route::new("Hadoop's counters".into(), counters, |_| 0)
    }

    /// Like every counter, these include the attempts that were replaced.
    fn update_job(&mut self, id: &Arc<str>, progress: &Progress, has_ended: bool) {
        let mut counts = progress.all_counts();
        counts.add(&progress.replaced);
        if let Some(name) = self.job_names.get(id) {
            self.jobs.update(MAX_JOB_NAMES, name, (id.clone(), 0), &counts, has_ended);
        }
    }
}

impl Destination for HadoopCounters {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        for event in events {
            match event {
                Event::Run(run) => {
                    self.job_names.insert(run.id.clone(), run.job.name.clone());
                }
                Event::Progress(id, progress) => self.update_job(id, progress, false),
                Event::Log(_) => {}
                Event::End(run, _) => {
                    // Workers report their own.
                    let mut own = RunRecord::clone(run);
                    own.unshare();
                    self.update_job(&run.id, &own.progress, true);
                    self.job_names.remove(&run.id);
                }
                Event::Task(task) => {
                    if let Some(tasks) = &mut self.tasks {
                        tasks.update(
                            MAX_TASK_NAMES,
                            &task.name,
                            (task.run.clone(), task.number),
                            &task.counts,
                            task.state != State::Running,
                        );
                    }
                }
            }
        }
        self.jobs.report(&self.prefix, "JOB");
        if let Some(tasks) = &mut self.tasks {
            tasks.report(&self.prefix, "TASK");
        }
        Ok(())
    }

    fn batch_limit(&self) -> usize {
        usize::MAX
    }
}
