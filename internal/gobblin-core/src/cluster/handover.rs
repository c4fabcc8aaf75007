//! The context that a run hands to its workers, as text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::{JobId, JobSettings, Labels, ShardAttempt, StepAttempt, TaskKey, ids};
use crate::support::text;

/// The variable that carries it.
pub const VARIABLE: &str = "GOBBLIN_RUN";

/// What is left needs no quotes in a shell, a URL or Slurm's `--export`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `1/<run id>/<job name>/<database>/<slot>/<traceparent>/<task>/<step>/<attempt>/<rules>`, and where
/// they say anything, `/<backfill>/<stage>/<stage's attempt>/<within>/<last cursor's time>`.
///
/// The job's name is followed by `:<key>:<value>` for each label, and by `@<partition>` if there is one.
///
/// A later release may add fields, and an earlier one leaves out those after the `traceparent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunContext {
    /// The run's id.
    pub run_id: String,
    pub job: JobId,
    pub partition: Option<Arc<str>>,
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
    /// Whether the run is a backfill.
    pub backfill: bool,
    /// The name and the attempt of the stage that handed the run over. The worker's work belongs to it.
    pub stage: Option<(String, u32)>,
    /// See [`crate::model::Worker::within`].
    pub within: Vec<StepAttempt>,
    /// See [`crate::model::Worker::handed_over_us`].
    pub last_cursor_us: u64,
}

/// Stands for the settings by which a run is judged and alerted of.
pub fn rules_of(settings: &JobSettings) -> u64 {
    let rules = (settings.commit_policy, &settings.mail, &settings.alerts, &settings.channels, &settings.records_from);
    text::fingerprint(&serde_json::to_string(&rules).unwrap_or_default())
}

fn job_field(job: &JobId, partition: Option<&str>) -> String {
    let encoded = |text| utf8_percent_encode(text, ESCAPED);
    let mut field = encoded(&job.name).to_string();
    for (key, value) in job.labels.iter() {
        field += &format!(":{}:{}", encoded(key), encoded(value));
    }
    if let Some(partition) = partition {
        field += &format!("@{}", encoded(partition));
    }
    field
}

impl fmt::Display for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { run_id, job, database, slot, traceparent, task: TaskKey(task), step, rules, .. } = self;
        let job = job_field(job, self.partition.as_deref());
        let (step, attempt) = match step {
            Some(ShardAttempt { key, attempt: Some(attempt) }) => (*key, *attempt),
            _ => (0, 0),
        };
        write!(f, "1/{run_id}/{job}/{database:x}/{slot:x}/{traceparent}/{task:x}/{step:x}/{attempt:x}/{rules:x}")?;
        if !self.backfill && self.stage.is_none() && self.within.is_empty() && self.last_cursor_us == 0 {
            return Ok(());
        }
        let (stage, stage_attempt) = self.stage.as_ref().map_or(("", 0), |(name, attempt)| (name, *attempt));
        write!(f, "/{}/{}/{stage_attempt:x}/", u8::from(self.backfill), utf8_percent_encode(stage, ESCAPED))?;
        for StepAttempt { key, attempt, start_ms, clock } in &self.within {
            write!(f, "{key:x}.{attempt:x}.{start_ms:x}.{clock:x}_")?;
        }
        // The last character shows that the list is whole.
        f.write_str("-")?;
        if self.last_cursor_us != 0 {
            write!(f, "/{:x}-", self.last_cursor_us)?;
        }
        Ok(())
    }
}

const DAMAGED: &str = "it is cut short or changed; pass it on exactly as the job gave it";

fn hex(field: &str) -> Result<u64, &'static str> {
    u64::from_str_radix(field, 16).map_err(|_| DAMAGED)
}

fn attempt_number(field: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(field, 16).map_err(|_| DAMAGED)
}

fn name(field: &str) -> Result<String, &'static str> {
    let name = percent_decode_str(field).decode_utf8().map_err(|_| DAMAGED)?;
    if name.len() > text::NAME_LIMIT {
        return Err(DAMAGED);
    }
    Ok(name.into_owned())
}

fn job_and_partition(field: &str) -> Result<(JobId, Option<Arc<str>>), &'static str> {
    let (job, partition) = match field.split_once('@') {
        Some((job, partition)) => (job, Some(name(partition)?.into())),
        None => (field, None),
    };
    let texts: Vec<_> = job.split(':').map(name).collect::<Result<_, _>>()?;
    let (job_name, labels) = texts.split_first().ok_or(DAMAGED)?;
    let (labels, []) = labels.as_chunks::<2>() else { return Err(DAMAGED) };
    let labels = Labels::from_iter(labels.iter().map(|[key, value]| (key, value)));
    Ok((JobId::new(job_name.as_str(), labels), partition))
}

fn step_attempt(field: &str) -> Result<StepAttempt, &'static str> {
    let [key, attempt, start_ms, clock] = field.split('.').collect::<Vec<_>>()[..] else { return Err(DAMAGED) };
    Ok(StepAttempt {
        key: hex(key)?,
        attempt: attempt_number(attempt)?,
        start_ms: hex(start_ms)? as i64,
        clock: hex(clock)?,
    })
}

impl RunContext {
    /// Reads the fields after `<rules>`.
    fn read_stage(&mut self, fields: &[&str]) -> Result<(), &'static str> {
        let (backfill, stage, attempt, within) = match *fields {
            [] => return Ok(()),
            [backfill, stage, attempt, within, ..] => (backfill, stage, attempt_number(attempt)?, within),
            _ => return Err(DAMAGED),
        };
        self.backfill = hex(backfill)? != 0;
        if attempt > 0 {
            self.stage = Some((name(stage)?, attempt));
        }
        for field in within.strip_suffix('-').ok_or(DAMAGED)?.split_terminator('_') {
            self.within.push(step_attempt(field)?);
        }
        if let Some(time) = fields.get(4) {
            self.last_cursor_us = hex(time.strip_suffix('-').ok_or(DAMAGED)?)?;
        }
        Ok(())
    }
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
        let (job, partition) = job_and_partition(job)?;
        let is_whole = ids::start_of(run_id, &job).is_some();
        if !is_whole || !traceparent.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Err(DAMAGED);
        }
        let mut context = Self {
            run_id: run_id.into(),
            job,
            partition,
            database: hex(database)?,
            slot: hex(slot)?,
            traceparent: traceparent.into(),
            ..Self::default()
        };
        match *later {
            [] => {}
            [task, step, attempt, rules, ref of_stage @ ..] => {
                context.task = TaskKey(hex(task)?);
                context.rules = hex(rules)?;
                context.read_stage(of_stage)?;
                let attempt = attempt_number(attempt)?;
                if attempt > 0 {
                    context.step = Some(ShardAttempt { key: hex(step)?, attempt: Some(attempt) });
                }
            }
            _ => return Err(DAMAGED),
        }
        Ok(context)
    }
}
