//! Goes through a run's tasks without reading their whole rows, and says in SQL which of them were lost.

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Text};
use gobblin_core::model::State;

use super::read::RunRef;
use crate::db::rows::{STRIDE, unsigned};
use crate::db::schema::tasks;
use crate::db::tasks::NamedTask;
use crate::db::{Db, Result, run};

/// So many tasks are read at a time, so that no one call outlasts its deadline or holds them all.
const TASKS_AT_ONCE: usize = 50_000;

/// The condition that a task is one of a worker which meets `condition`. That calls the worker `w`.
pub(super) fn of_workers_sql(run: &RunRef, condition: &str) -> String {
    format!(
        "number - number % {STRIDE} IN (SELECT w.ordinal * {STRIDE} FROM gobblin_otel_workers w \
         WHERE w.run_key = {} AND {condition})",
        run.key
    )
}

/// The condition that a task of `run` was running when its process died. Its row still says RUNNING.
pub(super) fn is_lost_sql(db: &Db, run: &RunRef) -> String {
    let mut processes = vec![if run.record.lost { format!("number < {STRIDE}") } else { "FALSE".into() }];
    if run.record.has_workers() {
        processes.push(of_workers_sql(run, &format!("(w.lost OR w.deadline_ms < {})", db.dialect().now())));
    }
    format!("(state = 'RUNNING' AND ({}))", processes.join(" OR "))
}

/// SQL for a number that stands for how a task stands, and by which failures sort first. See [`state_of_rank`].
pub(super) fn rank_sql(db: &Db, run: &RunRef) -> String {
    // Adding to a column makes it a `BIGINT` on every database.
    format!(
        "(number - number + CASE WHEN state = 'SUCCESSFUL' THEN 4 WHEN state = 'CANCELLED' THEN 2 WHEN {} THEN 1 \
         WHEN state = 'RUNNING' THEN 3 ELSE 0 END)",
        is_lost_sql(db, run)
    )
}

/// The state that a rank stands for, and whether the task was lost.
pub(super) fn state_of_rank(rank: i64) -> (State, bool) {
    match rank {
        4 => (State::Successful, false),
        3 => (State::Running, false),
        2 => (State::Cancelled, false),
        rank => (State::Failed, rank == 1),
    }
}

/// How a task went in one run.
#[derive(Clone, Copy, Debug)]
pub struct TaskOutcome {
    /// Its number in that run.
    pub number: u64,
    /// Its state, which is never `Committed`.
    pub state: State,
    /// Whether it failed by the death of its process.
    pub is_lost: bool,
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// Its duration.
    pub duration_us: u64,
    /// Its records.
    pub records: u64,
}

impl TaskOutcome {
    /// Of several tasks with one name, the one that matters most stands for all: a failed one, or else the slowest.
    pub(super) fn keep_worse(&mut self, other: Self) {
        let weight = |task: &Self| (task.state == State::Failed, !task.state.is_success(), task.duration_us);
        if weight(&other) > weight(self) {
            *self = other;
        }
    }
}

/// What a task is known by from one run to the next: the names of its stage and of itself.
pub(super) type TaskName = (Option<String>, String);

type OutcomeRow = (i64, Option<String>, String, i64, i64, i64, i64);

/// Gives each of the run's tasks that meets `condition` to `take`, in the order of their numbers.
pub(super) fn each_outcome(
    db: &mut Db,
    run: &RunRef,
    condition: &str,
    mut take: impl FnMut(TaskName, TaskOutcome),
) -> Result<()> {
    let rank = rank_sql(db, run);
    let mut after = -1;
    loop {
        let is_next = format!("run_key = {} AND number > {after} AND ({condition})", run.key);
        let rows = run!(db, tasks::table
            .select((
                tasks::number,
                tasks::stage,
                tasks::name,
                sql::<BigInt>(&rank),
                tasks::attempt,
                tasks::duration_us,
                tasks::records,
            ))
            .filter(sql::<Bool>(&is_next))
            .order(tasks::number)
            .limit(TASKS_AT_ONCE as i64) => load::<OutcomeRow>)?;
        let is_last = rows.len() < TASKS_AT_ONCE;
        for (number, stage, name, rank, attempt, duration_us, records) in rows {
            after = number;
            let (state, is_lost) = state_of_rank(rank);
            let (number, duration_us, records) = (unsigned(number), unsigned(duration_us), unsigned(records));
            take((stage, name), TaskOutcome { number, state, is_lost, attempt: attempt as u32, duration_us, records });
        }
        if is_last {
            return Ok(());
        }
    }
}

/// The numbers, the stages and the names of the run's tasks that meet `condition`, in the order `order_by`.
pub(super) fn names_in_order(db: &mut Db, condition: &str, order_by: &str) -> Result<Vec<NamedTask>> {
    run!(db, tasks::table
        .select((tasks::number, tasks::stage, tasks::name))
        .filter(sql::<Bool>(condition))
        .order(sql::<Text>(order_by)) => load::<NamedTask>)
}
