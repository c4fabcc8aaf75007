//! Learns from the environment which engine runs this process, and as what.

use crate::model::ShardAttempt;
use crate::support::environment::Environment;

/// Where an engine has put this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The properties `engine`, `engine.job.id` and `engine.worker`, as far as they are known.
    pub properties: Vec<(&'static str, String)>,
    /// Its share, if it has one.
    pub slot: Option<ShardAttempt>,
    /// What is wrong with `GOBBLIN_ATTEMPT`.
    pub warning: Option<String>,
}

#[derive(Default)]
struct Found {
    engine: Option<&'static str>,
    job: Option<String>,
    worker: Option<String>,
    attempt: Option<u32>,
}

impl Placement {
    /// `GOBBLIN_WORKER` and `GOBBLIN_ATTEMPT` win over what the engine says.
    pub fn of(environment: &Environment) -> Self {
        let found = hadoop(environment).or_else(|| slurm(environment)).or_else(|| kubernetes(environment));
        let Found { engine, job, worker, attempt } = found.unwrap_or_default();
        let worker = environment.get("GOBBLIN_WORKER").map(str::to_owned).or(worker);
        let given = environment
            .get("GOBBLIN_ATTEMPT")
            .map(|text| text.parse().ok().filter(|&attempt: &u32| attempt > 0).ok_or(text));
        let attempt = given.and_then(Result::ok).or(attempt).or(engine.is_none().then_some(1));
        // One Slurm job's element 3 is not another's.
        let slot = worker
            .as_ref()
            .map(|worker| ShardAttempt::new(&format!("{}/{worker}", job.as_deref().unwrap_or_default()), attempt));
        let properties = [("engine", engine.map(str::to_owned)), ("engine.job.id", job), ("engine.worker", worker)];
        Self {
            properties: properties.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
            slot,
            warning: given
                .and_then(Result::err)
                .map(|text| format!("GOBBLIN_ATTEMPT is ignored: `{text}` is not a whole number from 1")),
        }
    }
}

/// Engines count from 0.
fn after(earlier: Option<&str>) -> u32 {
    earlier.and_then(|count| count.parse::<u32>().ok()).unwrap_or(0).saturating_add(1)
}

/// An attempt's id is `attempt_<cluster>_<job>_m_<task>_<earlier attempts>`.
fn hadoop(environment: &Environment) -> Option<Found> {
    let (task, earlier) = environment.hadoop_attempt_id()?.rsplit_once('_')?;
    Some(Found {
        engine: Some("hadoop"),
        job: environment.get("mapreduce_job_id").or(environment.get("mapred_job_id")).map(str::to_owned),
        worker: Some(task.replacen("attempt_", "task_", 1)),
        attempt: Some(after(Some(earlier))),
    })
}

fn slurm(environment: &Environment) -> Option<Found> {
    Some(Found {
        engine: Some("slurm"),
        job: Some(environment.get("SLURM_ARRAY_JOB_ID").or(environment.get("SLURM_JOB_ID"))?.to_owned()),
        worker: Some(environment.get("SLURM_ARRAY_TASK_ID").unwrap_or("0").to_owned()),
        attempt: Some(after(environment.get("SLURM_RESTART_COUNT"))),
    })
}

/// A pod of an indexed Job is named `<job>-<index>`, and is not told its attempt.
fn kubernetes(environment: &Environment) -> Option<Found> {
    let index = environment.get("JOB_COMPLETION_INDEX")?;
    let job = environment.get("HOSTNAME").and_then(|pod| pod.strip_suffix(index)?.strip_suffix('-'));
    Some(Found {
        engine: Some("kubernetes"),
        job: job.map(str::to_owned),
        worker: Some(index.to_owned()),
        attempt: None,
    })
}
