//! Applies run events. Replay changes nothing twice, older never overwrites newer, and "lost"
//! never replaces a real outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::prelude::*;
use gobblin_core::model::{Event, RunRecord, State, TaskRecord, ids};

use crate::db::error::Error;
use crate::db::rows::{RunRow, StoredRun, TaskRow, job_key, signed};
use crate::db::runs::{lock_job, lock_run};
use crate::db::schema::{jobs, runs, tasks};
use crate::db::{Db, Result, run};
use crate::ingest::{summaries, workers};

/// With 16 columns, this stays under every database's limit on bound values.
const ROWS_AT_ONCE: usize = 1000;
/// And this stays under MySQL's on the size of a packet.
const WEIGHT_AT_ONCE: usize = 1 << 20;

/// Stores a run that was not there, unless another process does so first, and locks it.
pub(crate) fn insert_run(db: &mut Db, record: &RunRecord) -> Result<StoredRun> {
    let key = job_key(&record.name);
    let job = (
        jobs::job_key.eq(key),
        jobs::name.eq(&*record.name),
        jobs::recent_from_ms.eq(i64::MIN),
        jobs::last_start_ms.eq(record.start_ms),
    );
    // Locked first, so that of two runs that start at once the second sees the first.
    if !lock_job(db, key)? {
        run!(db, diesel::insert_into(jobs::table).values(job).on_conflict_do_nothing() => execute)?;
        lock_job(db, key)?;
    }
    let row = StoredRun { key: 0, record: record.clone(), deadline_ms: None, mail_due: false }.to_row();
    run!(db, diesel::insert_into(runs::table).values(&row).on_conflict_do_nothing() => execute)?;
    summaries::runs_inserted(db, &[record])?;
    lock_run(db, &record.id)?.ok_or_else(|| Error::UnknownRun(record.id.to_string()))
}

pub(crate) fn update_run(db: &mut Db, run: &StoredRun) -> Result<()> {
    let row: RunRow = run.to_row();
    run!(db, diesel::update(runs::table.find(run.key)).set(&row) => execute)?;
    summaries::runs_updated(db, &[run])
}

/// Stores tasks in the order of their numbers, in the place of any earlier rows of them.
pub(crate) fn replace_tasks(db: &mut Db, run: &StoredRun, mut rest: &[&TaskRecord]) -> Result<()> {
    while !rest.is_empty() {
        let mut weight = 0;
        let fitting = rest.iter().take(ROWS_AT_ONCE).take_while(|task| {
            let had_room = weight < WEIGHT_AT_ONCE;
            weight += task.weight();
            had_room
        });
        let chunk;
        (chunk, rest) = rest.split_at(fitting.count());
        let rows: Vec<_> = chunk.iter().map(|task| TaskRow::new(run, task)).collect();
        let of_run = tasks::table.filter(tasks::run_key.eq(run.key));
        // Most tasks are written once, so it pays to find the few that were seen running.
        let last = run!(db, of_run.select(tasks::number).order(tasks::number.desc()).limit(1) => load::<i64>)?.pop();
        let earlier: Vec<_> = rows.iter().map(|row| row.number).filter(|&number| Some(number) <= last).collect();
        if !earlier.is_empty() {
            run!(db, diesel::delete(of_run.filter(tasks::number.eq_any(&earlier))) => execute)?;
        }
        run!(db, diesel::insert_into(tasks::table).values(&rows) => execute)?;
    }
    Ok(())
}

/// What a batch says of one run.
#[derive(Default)]
pub(crate) struct RunUpdate<'a> {
    /// The run as this process last knew it, in case the database does not.
    pub known: Option<Arc<RunRecord>>,
    /// None, for a heartbeat.
    pub events: Vec<&'a Event>,
}

impl RunUpdate<'_> {
    /// The run as it began, so that every event is news to it.
    pub fn first_record(&self, id: &str) -> Result<RunRecord> {
        let whole = self.events.iter().find_map(|event| event.record()).or(self.known.as_ref());
        let mut first = RunRecord::clone(whole.ok_or_else(|| Error::UnknownRun(id.to_owned()))?);
        first.unshare();
        (first.state, first.lost, first.error, first.progress.sequence) = (State::Running, false, None, 0);
        Ok(first)
    }
}

/// Runs are locked in the order of their ids, so that two writers cannot deadlock.
pub(crate) fn apply(db: &mut Db, batch: &BTreeMap<&str, RunUpdate<'_>>) -> Result<()> {
    db.transaction(|db| {
        let now_ms = db.now()?;
        batch.iter().try_for_each(|(id, news)| match ids::parent_of(id) {
            Some(parent) => workers::apply(db, parent, id, news, now_ms),
            None => apply_to_run(db, id, news, now_ms),
        })
    })
}

/// When silence makes `record` read as lost.
pub(crate) fn deadline(record: &RunRecord, now_ms: i64) -> Option<i64> {
    (record.state == State::Running).then(|| now_ms + signed(record.settings.lost_after().as_millis() as u64))
}

fn apply_to_run(db: &mut Db, id: &str, news: &RunUpdate<'_>, now_ms: i64) -> Result<()> {
    let mut run = match lock_run(db, id)? {
        Some(run) => run,
        None => insert_run(db, &news.first_record(id)?)?,
    };
    if run.record.state != State::Running && !run.record.lost {
        return Ok(());
    }
    let workers = run.record.unshare();
    if let Some(whole) = news.events.iter().find_map(|event| event.record()).filter(|_| workers::is_stub(&run.record)) {
        (run.record.host, run.record.pid) = (whole.host.clone(), whole.pid);
        (run.record.settings, run.record.properties) = (whole.settings.clone(), whole.properties.clone());
    }
    let tasks = fold(&mut run.record, &news.events);
    replace_tasks(db, &run, &tasks)?;
    // The true outcome is its own process's to mail.
    run.mail_due &= run.record.lost;
    run.deadline_ms = deadline(&run.record, now_ms);
    let reported = run.record.state;
    // What the owner had read of its workers gives way to what is stored.
    let was_handed_over = run.record.unshare().is_some();
    if let Some(workers) = workers.or(was_handed_over.then(Default::default)) {
        workers::judge(db, &mut run, workers, reported)?;
    }
    update_run(db, &run)
}

/// Brings `record` up to date. Returns the latest of each task.
pub(crate) fn fold<'a>(record: &mut RunRecord, events: &[&'a Event]) -> Vec<&'a TaskRecord> {
    let (mut tasks, mut is_alive) = (BTreeMap::new(), events.is_empty());
    for event in events {
        let sequence = event.sequence();
        let is_newer = sequence > record.progress.sequence;
        match event {
            Event::End(ended, _) if ended.lost => {
                let known = std::mem::replace(record, (**ended).clone());
                let latest = sequence.max(known.progress.sequence);
                // The database may have heard more than the dead process's journal did.
                if known.progress.duration_ms > record.progress.duration_ms {
                    record.progress = known.progress;
                    record.progress.tasks.fail_the_running();
                }
                (record.progress.sequence, is_alive) = (latest, false);
                continue;
            }
            _ if !is_newer => continue,
            Event::Run(whole) | Event::End(whole, _) => *record = (**whole).clone(),
            Event::Progress(_, progress) => record.progress = (**progress).clone(),
            Event::Task(task) => drop(tasks.insert(task.number, &**task)),
        }
        (record.progress.sequence, is_alive) = (sequence, true);
    }
    if record.lost && is_alive {
        // It was only paused. The figures of its tasks are put right by its next event.
        (record.state, record.lost, record.error) = (State::Running, false, None);
    }
    tasks.into_values().collect()
}
