//! Finds a job that runs in two environments, such as staging and production, with no label to tell them apart.

use std::collections::HashMap;
use std::fmt;

use diesel::dsl::{exists, not};
use diesel::prelude::*;
use gobblin_core::model::{JobId, RunRecord};

use crate::db::rows::{job_key, read_job_id};
use crate::db::schema::{jobs, runs};
use crate::db::{Db, Pending, Result, defer, request};

/// A job whose environment has stayed the same for this long, a week, has been mended or was only renamed.
const MIXED_FOR_MS: i64 = 7 * 86_400_000;

/// A job with two values of `deployment.environment.name`. It is shown as a warning.
#[derive(Clone, Debug)]
pub struct MixedEnvironments {
    pub job: JobId,
    names: [String; 2],
}

impl MixedEnvironments {
    fn new(job: JobId, mut names: [String; 2]) -> Self {
        names.sort();
        Self { job, names }
    }
}

impl fmt::Display for MixedEnvironments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, names: [first, second] } = self;
        write!(
            f,
            "`{job}` runs with deployment.environment.name `{first}` and `{second}`, which share its alerts, partitions and \
             resume points; tell them apart with job.labels, such as job.labels = \"environment={first}\""
        )
    }
}

/// Notes the environment of a run that is about to be inserted, unless it is stored already.
pub(crate) fn note(db: &mut Db, run: &RunRecord) -> Result<()> {
    let Some(name) = run.environment() else { return Ok(()) };
    let is_new = not(exists(runs::table.filter(runs::id.eq(&*run.id))));
    let job = jobs::table.find(job_key(&run.job)).filter(is_new);
    let change = (jobs::earlier_environment.eq(jobs::environment), jobs::environment_changed_ms.eq(run.start_ms));
    defer!(db, diesel::update(job.filter(jobs::environment.ne(name))).set(change))?;
    defer!(db, diesel::update(job).set(jobs::environment.eq(name)))
}

type Row = (i64, String, Option<String>, Option<String>, Option<String>, Option<i64>);

const COLUMNS: (
    jobs::job_key,
    jobs::name,
    jobs::labels,
    jobs::environment,
    jobs::earlier_environment,
    jobs::environment_changed_ms,
) = (
    jobs::job_key,
    jobs::name,
    jobs::labels,
    jobs::environment,
    jobs::earlier_environment,
    jobs::environment_changed_ms,
);

/// The jobs whose environment has ever changed, once they have been asked for.
pub(crate) struct PendingChanges(Vec<Pending<Row>>);

/// For the key of each such job, the last change and its time.
pub(crate) struct Changes(HashMap<i64, (MixedEnvironments, i64)>);

impl PendingChanges {
    /// Asks among the jobs with these keys, or among all.
    pub fn request(db: &mut Db, job_keys: Option<&[i64]>) -> Result<Self> {
        let changed = jobs::table.filter(jobs::environment_changed_ms.is_not_null()).select(COLUMNS);
        let Some(job_keys) = job_keys else { return Ok(Self(vec![request!(db, changed => Row)?])) };
        let requests =
            job_keys.chunks(1000).map(|keys| request!(db, changed.filter(jobs::job_key.eq_any(keys)) => Row));
        Ok(Self(requests.collect::<Result<_>>()?))
    }

    pub fn receive(self, db: &mut Db) -> Result<Changes> {
        let mut changes = HashMap::new();
        for rows in self.0 {
            for row in db.rows(rows)? {
                let (key, name, labels, Some(last), Some(earlier), Some(time_ms)) = row else { continue };
                let job = read_job_id(name, labels.as_deref())?;
                changes.insert(key, (MixedEnvironments::new(job, [last, earlier]), time_ms));
            }
        }
        Ok(Changes(changes))
    }
}

impl Changes {
    /// The change of environment that `run` made, or that came while it ran.
    pub fn during(&self, run: &RunRecord) -> Option<&MixedEnvironments> {
        let (mixed, time_ms) = self.0.get(&job_key(&run.job))?;
        (*time_ms >= run.start_ms).then_some(mixed)
    }

    /// Those that are recent enough to warn of, in the order of their jobs.
    pub fn recent(self, now_ms: i64) -> Vec<MixedEnvironments> {
        let recent = self.0.into_values().filter(|(_, time_ms)| now_ms.saturating_sub(*time_ms) < MIXED_FOR_MS);
        let mut recent = Vec::from_iter(recent.map(|(mixed, _)| mixed));
        recent.sort_by(|a, b| a.job.cmp(&b.job));
        recent
    }
}
