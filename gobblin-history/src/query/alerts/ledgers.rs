//! The ledgers of channels other than mail.

use diesel::prelude::*;
use gobblin_alerts::{Ledger, LedgerChange};

use crate::db::rows::{from_json, job_key, to_json};
use crate::db::schema::ledgers;
use crate::db::{Db, Result, defer, request, run};

/// `None` if the tables have no place for it.
pub(super) fn read(db: &mut Db, channel: &str, job: &str) -> Result<Option<Ledger>> {
    let this = ledgers::table.find((job_key(job), channel)).select(ledgers::ledger);
    let rows = db.if_permitted(|db| run!(db, this => load::<String>))?;
    Ok(rows.map(|mut rows| from_json(rows.pop().as_deref())))
}

pub(super) fn change(db: &mut Db, channel: &str, job: &str, change: &LedgerChange) -> Result<Ledger> {
    let this = ledgers::table.find((job_key(job), channel));
    db.transaction(|db| {
        let row = (
            ledgers::job_key.eq(job_key(job)),
            ledgers::channel.eq(channel),
            ledgers::job_name.eq(job),
            ledgers::busy.eq(false),
            ledgers::ledger.eq("{}"),
        );
        defer!(db, diesel::insert_into(ledgers::table).values(row).on_conflict_do_nothing())?;
        let locked = request!(db, this.select(ledgers::ledger) => String, for update)?;
        let now_ms = db.now()?;
        let mut ledger: Ledger = from_json(Some(&db.row(locked)?));
        change(&mut ledger, now_ms);
        defer!(
            db,
            diesel::update(this).set((ledgers::busy.eq(!ledger.is_idle()), ledgers::ledger.eq(to_json(&ledger))))
        )?;
        Ok(ledger)
    })
}

/// The ledgers that are not idle, each with its channel and its job.
pub(super) fn busy(db: &mut Db) -> Result<Vec<(String, String, Ledger)>> {
    let busy =
        ledgers::table.filter(ledgers::busy.eq(true)).select((ledgers::channel, ledgers::job_name, ledgers::ledger));
    let rows = db.if_permitted(|db| run!(db, busy => load::<(String, String, String)>))?.unwrap_or_default();
    Ok(rows.into_iter().map(|(channel, job, json)| (channel, job, from_json(Some(&json)))).collect())
}
