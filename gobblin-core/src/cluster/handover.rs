//! The context that a run hands to its workers, as text.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::ids;
use crate::support::text;

/// The variable that carries it.
pub const VARIABLE: &str = "GOBBLIN_RUN";

/// What is left needs no quotes in a shell, a URL or Slurm's `--export`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `1/<run id>/<job name>/<database>/<slot>/<traceparent>`. A later release may add fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunContext {
    /// The run's id.
    pub run_id: String,
    /// The job's name.
    pub job: String,
    /// Stands for the owner's history, or is 0 if it keeps none.
    pub database: u64,
    /// The key of the slot that the handing process has, or 0.
    pub slot: u64,
    /// W3C's `traceparent`, or empty.
    pub traceparent: String,
}

impl fmt::Display for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { run_id, job, database, slot, traceparent } = self;
        write!(f, "1/{run_id}/{}/{database:x}/{slot:x}/{traceparent}", utf8_percent_encode(job, ESCAPED))
    }
}

impl FromStr for RunContext {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const DAMAGED: &str = "it is cut short or changed; pass it on exactly as the job gave it";
        let [version, run_id, job, database, slot, traceparent, ..] = text.trim().split('/').collect::<Vec<_>>()[..]
        else {
            return Err(DAMAGED);
        };
        if version != "1" {
            return Err(if version.parse::<u32>().is_ok() {
                "it comes from a later release; upgrade gobblin-otel"
            } else {
                DAMAGED
            });
        }
        let job = percent_decode_str(job).decode_utf8().map_err(|_| DAMAGED)?;
        let is_whole = ids::start_of(run_id, &job).is_some() && text::clip(&job, text::NAME_LIMIT) == job;
        if !is_whole || !traceparent.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Err(DAMAGED);
        }
        let hex = |field| u64::from_str_radix(field, 16).map_err(|_| DAMAGED);
        Ok(Self {
            run_id: run_id.into(),
            job: job.into(),
            database: hex(database)?,
            slot: hex(slot)?,
            traceparent: traceparent.into(),
        })
    }
}
