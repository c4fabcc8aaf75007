//! A channel's ledgers, in history if that can be, and else on this machine.

use std::sync::Arc;

use gobblin_alerts::{Ledger, LedgerChange};
use gobblin_core::model::ids;

use super::local::LocalLedgers;
use crate::dispatch::history::{History, Unavailable};

/// A job's ledger as it was last seen, and where it lies.
pub(super) struct OpenLedger {
    pub job: Arc<str>,
    pub ledger: Ledger,
    /// Why it is not in history, though it should be.
    pub outage: Option<Unavailable>,
    has_history: bool,
    is_local: bool,
}

pub(super) struct Ledgers {
    pub channel: Arc<str>,
    pub history: History,
    pub local: LocalLedgers,
}

impl Ledgers {
    /// Reads a job's ledger. What this machine has kept by itself moves into history first.
    pub fn open(&mut self, job: &Arc<str>, has_history: bool, has_just_failed: bool) -> OpenLedger {
        let local = self.local.get(job);
        let stored =
            if has_history { self.read_stored(job, local.as_ref(), has_just_failed).map(Some) } else { Ok(None) };
        let outage = stored.as_ref().err().cloned();
        let stored = stored.ok().flatten();
        let is_local = stored.is_none();
        OpenLedger { job: job.clone(), ledger: stored.or(local).unwrap_or_default(), outage, has_history, is_local }
    }

    fn read_stored(
        &mut self,
        job: &Arc<str>,
        local: Option<&Ledger>,
        has_just_failed: bool,
    ) -> Result<Ledger, Unavailable> {
        let channel = self.channel.clone();
        let name = job.clone();
        let stored = self.history.ask_again(has_just_failed, move |store| store.ledger(&channel, &name))?;
        let Some(local) = local else { return Ok(stored) };
        let copy = local.clone();
        let merged = self.change_stored(job, Arc::new(move |ledger, _| ledger.absorb(&copy)))?;
        self.local.remove(job, local);
        Ok(merged)
    }

    fn change_stored(&self, job: &Arc<str>, change: LedgerChange) -> Result<Ledger, Unavailable> {
        let channel = self.channel.clone();
        let job = job.clone();
        self.history.ask(move |store| store.change_ledger(&channel, &job, &change))
    }

    /// Changes the ledger under its lock. If history fails, the change is made to this machine's ledger, which
    /// `open` then is.
    pub fn change(&mut self, open: &mut OpenLedger, change: impl Fn(&mut Ledger, i64) + Send + Sync + 'static) {
        let change = Arc::new(change);
        let first_try = change.clone();
        if let Err(cause) = self.change_in_place(open, move |ledger, now_ms| first_try(ledger, now_ms)) {
            open.outage = Some(cause);
            open.is_local = true;
            open.ledger = self.local.change(&open.job, open.has_history, |ledger| change(ledger, ids::now_ms()));
        }
    }

    /// Changes the ledger under its lock, where it lies.
    pub fn change_in_place(
        &mut self,
        open: &mut OpenLedger,
        change: impl Fn(&mut Ledger, i64) + Send + Sync + 'static,
    ) -> Result<(), Unavailable> {
        open.ledger = if open.is_local {
            self.local.change(&open.job, open.has_history, |ledger| change(ledger, ids::now_ms()))
        } else {
            self.change_stored(&open.job, Arc::new(change))?
        };
        Ok(())
    }
}
