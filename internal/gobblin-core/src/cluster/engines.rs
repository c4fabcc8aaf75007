//! Learns from the environment which engine runs this process, and as what.

use crate::support::environment::Environment;

/// The share of the work that an engine has given to this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct EngineShare {
    pub engine: &'static str,
    /// The engine's own id for the job.
    pub job: Option<String>,
    /// The share's name within that job, such as the index in an array.
    pub worker: String,
    /// Slurm's id for the one job or element. A job that an element submits inherits that element's `job` and `worker`.
    allocation: Option<String>,
    /// From 1, if the engine tells it.
    pub attempt: Option<u32>,
}

impl EngineShare {
    pub fn of(environment: &Environment) -> Option<Self> {
        hadoop(environment).or_else(|| slurm(environment)).or_else(|| kubernetes(environment))
    }

    /// Whether the engine may run two attempts at once, and kill the one that loses.
    pub fn speculates(&self) -> bool {
        self.engine == "hadoop"
    }

    /// A name that no other share has: one Slurm job's element 3 is not another's.
    pub fn full_name(&self) -> String {
        let name = format!("{}/{}", self.job.as_deref().unwrap_or_default(), self.worker);
        match &self.allocation {
            Some(allocation) => format!("{name}/{allocation}"),
            None => name,
        }
    }
}

/// The attempt that follows so many earlier ones.
fn attempt_after(earlier: Option<&str>) -> u32 {
    earlier.and_then(|count| count.parse::<u32>().ok()).unwrap_or(0).saturating_add(1)
}

/// An attempt's id is `attempt_<cluster>_<job>_m_<task>_<earlier attempts>`.
fn hadoop(environment: &Environment) -> Option<EngineShare> {
    let (task, earlier) = environment.hadoop_attempt_id()?.rsplit_once('_')?;
    Some(EngineShare {
        engine: "hadoop",
        job: environment.get("mapreduce_job_id").or(environment.get("mapred_job_id")).map(str::to_owned),
        worker: task.replacen("attempt_", "task_", 1),
        allocation: None,
        attempt: Some(attempt_after(Some(earlier))),
    })
}

fn slurm(environment: &Environment) -> Option<EngineShare> {
    Some(EngineShare {
        engine: "slurm",
        job: Some(environment.get("SLURM_ARRAY_JOB_ID").or(environment.get("SLURM_JOB_ID"))?.to_owned()),
        worker: environment.get("SLURM_ARRAY_TASK_ID").unwrap_or("0").to_owned(),
        allocation: environment.get("SLURM_JOB_ID").map(str::to_owned),
        attempt: Some(attempt_after(environment.get("SLURM_RESTART_COUNT"))),
    })
}

/// A pod of an indexed Job is named `<job>-<index>`, and is not told its attempt.
fn kubernetes(environment: &Environment) -> Option<EngineShare> {
    let index = environment.get("JOB_COMPLETION_INDEX")?;
    let job = environment.get("HOSTNAME").and_then(|pod| pod.strip_suffix(index)?.strip_suffix('-'));
    Some(EngineShare {
        engine: "kubernetes",
        job: job.map(str::to_owned),
        worker: index.to_owned(),
        allocation: None,
        attempt: None,
    })
}
