//! The ledgers of channels other than mail.

use diesel::prelude::*;
use gobblin_alerts::{Ledger, LedgerChange};

use crate::db::rows::{from_json, job_key, to_json};
use crate::db::schema::ledgers;
use crate::db::{Db, Result, defer, request, run};

fn parse(json: Option<&str>, channel: &str, job: &str) -> Result<Ledger> {
    from_json(json, format_args!("the ledger of the job `{job}` for the channel `{channel}`"))
}

pub(super) fn read(db: &mut Db, channel: &str, job: &str) -> Result<Ledger> {
    let this = ledgers::table.find((job_key(job), channel)).select(ledgers::ledger);
    parse(run!(db, this => load::<String>)?.pop().as_deref(), channel, job)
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
        let mut ledger = parse(Some(&db.row(locked)?), channel, job)?;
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
    let mut ledgers = Vec::new();
    for (channel, job, json) in run!(db, busy => load::<(String, String, String)>)? {
        let ledger = parse(Some(&json), &channel, &job)?;
        ledgers.push((channel, job, ledger));
    }
    Ok(ledgers)
}
