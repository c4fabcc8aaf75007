//! The context that a run hands to its workers, as text.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::{JobSettings, ShardAttempt, TaskKey, ids};
use crate::support::text;

/// The variable that carries it.
pub const VARIABLE: &str = "GOBBLIN_RUN";

/// What is left needs no quotes in a shell, a URL or Slurm's `--export`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `1/<run id>/<job name>/<database>/<slot>/<traceparent>/<task>/<step>/<attempt>/<rules>`.
///
/// A later release may add fields, and an earlier one leaves out those after the `traceparent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunContext {
    /// The run's id.
    pub run_id: String,
    /// The job's name.
    pub job: String,
    /// Stands for the owner's history, or is 0 if it keeps none.
    pub database: u64,
    /// Stands for the share that the environment gave the handing process, or is 0. A child that
    /// finds the same share in its own environment has only inherited it.
    pub slot: u64,
    /// W3C's `traceparent`, or empty.
    pub traceparent: String,
    /// The task that handed the run over. The worker's tasks lie beneath it.
    pub task: TaskKey,
    /// The named share or the step that the handing process is an attempt of, if it is a worker.
    pub step: Option<ShardAttempt>,
    /// The [`rules_of`] the job if `gobblin exec` owns the run, and else 0.
    pub rules: u64,
}

/// Stands for the settings by which a run is judged and mailed.
pub fn rules_of(settings: &JobSettings) -> u64 {
    let rules = serde_json::to_string(&(settings.commit_policy, &settings.mail));
    text::fingerprint(&rules.unwrap_or_default())
}

impl fmt::Display for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { run_id, job, database, slot, traceparent, task: TaskKey(task), step, rules } = self;
        let job = utf8_percent_encode(job, ESCAPED);
        let (step, attempt) = match step {
            Some(ShardAttempt { key, attempt: Some(attempt) }) => (*key, *attempt),
            _ => (0, 0),
        };
        write!(f, "1/{run_id}/{job}/{database:x}/{slot:x}/{traceparent}/{task:x}/{step:x}/{attempt:x}/{rules:x}")
    }
}

const DAMAGED: &str = "it is cut short or changed; pass it on exactly as the job gave it";

fn hex(field: &str) -> Result<u64, &'static str> {
    u64::from_str_radix(field, 16).map_err(|_| DAMAGED)
}

impl FromStr for RunContext {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fields: Vec<_> = text.trim().split('/').collect();
        let [version, run_id, job, database, slot, traceparent, ref later @ ..] = fields[..] else {
            return Err(DAMAGED);
        };
        match version.parse::<u32>() {
            Ok(1) => {}
            Ok(_) => return Err("it comes from a later release; upgrade gobblin-otel"),
            Err(_) => return Err(DAMAGED),
        }
        let job = percent_decode_str(job).decode_utf8().map_err(|_| DAMAGED)?;
        let is_whole = ids::start_of(run_id, &job).is_some() && text::clip(&job, text::NAME_LIMIT) == job;
        if !is_whole || !traceparent.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Err(DAMAGED);
        }
        let mut context = Self {
            run_id: run_id.into(),
            job: job.into(),
            database: hex(database)?,
            slot: hex(slot)?,
            traceparent: traceparent.into(),
            ..Self::default()
        };
        match *later {
            [] => {}
            [task, step, attempt, rules, ..] => {
                context.task = TaskKey(hex(task)?);
                context.rules = hex(rules)?;
                let attempt = u32::try_from(hex(attempt)?).map_err(|_| DAMAGED)?;
                if attempt > 0 {
                    context.step = Some(ShardAttempt { key: hex(step)?, attempt: Some(attempt) });
                }
            }
            _ => return Err(DAMAGED),
        }
        Ok(context)
    }
}
