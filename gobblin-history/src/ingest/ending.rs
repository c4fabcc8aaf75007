//! Settles which workers count for an owner that is about to end, so that its own report is right.

use std::collections::BTreeSet;

use gobblin_core::model::StepAttempt;

use crate::db::runs::lock_run;
use crate::db::{Db, Result};
use crate::ingest::outcome::SharedOutcome;
use crate::ingest::write::update_run;
use crate::ingest::{retries, speculation};

/// Applies the owner's retries ahead of the events that carry them, and picks among speculative attempts.
pub(crate) fn prepare(db: &mut Db, run_id: &str, retries: &[StepAttempt]) -> Result<()> {
    let Some(mut run) = lock_run(db, run_id)? else { return Ok(()) };
    let Some(mut sum) = run.record.unshare() else { return Ok(()) };
    let mut must_recount = retries::apply(db, run.key, retries, Some(&mut sum))?;
    must_recount |= speculation::settle(db, run.key, BTreeSet::new(), true, &mut sum)?;
    if must_recount {
        retries::recount(db, run.key, &mut sum)?;
    }
    SharedOutcome::request(db, &run, sum)?.apply(db, &mut run)?;
    update_run(db, &mut run)
}
