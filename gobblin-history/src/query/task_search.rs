//! Finds a page of a run's tasks by name, state, stage, host and cause, in any order.

use std::collections::HashSet;
use std::sync::Arc;

use gobblin_core::model::{State, TaskRecord};

use super::failures::each_failure;
use super::read::RunRef;
use super::task_scan::{is_lost_sql, names_in_order, of_workers_sql, rank_sql};
use super::tasks::{IS_UNSUCCESSFUL, load_numbers, numbered, slowest_sql};
use crate::db::error::HistoryError;
use crate::db::rows::{STRIDE, signed, unsigned};
use crate::db::store::Store;
use crate::db::{Db, Result};

/// What tasks are ordered by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the column of that name")]
pub enum TaskSort {
    Start,
    Name,
    /// Failures are the least.
    State,
    #[default]
    Duration,
    Records,
    Bytes,
}

/// The tasks that a search by state finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// Those in this state. A lost task has failed.
    Is(State),
    /// Those that were running when their process died.
    Lost,
    /// Those that are a later attempt.
    Retried,
}

/// Which of a run's tasks to list, and how.
#[derive(Clone, Copy, Default)]
pub struct TaskQuery<'a> {
    /// Only those whose names this accepts. A name follows that of its stage, as in `load/part-17`.
    pub name: Option<&'a dyn Fn(&str) -> bool>,
    /// Only those in this state.
    pub state: Option<TaskState>,
    /// Only those of this stage.
    pub stage: Option<&'a str>,
    /// Only those that ran on this host.
    pub host: Option<&'a str>,
    /// Only those of the group of failures that has this key.
    pub cause: Option<u64>,
    /// Their order.
    pub sort: TaskSort,
    /// Whether the greatest comes first.
    pub is_descending: bool,
    /// How many to pass over.
    pub offset: u64,
    /// How many at most.
    pub limit: u64,
}

/// A page of tasks.
#[derive(Debug, Default)]
pub struct FoundTasks {
    /// The tasks.
    pub tasks: Vec<Arc<TaskRecord>>,
    /// How many the query finds on all pages.
    pub total: u64,
}

impl TaskQuery<'_> {
    /// Its filters that SQL can apply.
    fn conditions(&self, db: &Db, run: &RunRef) -> Vec<String> {
        let dialect = db.dialect();
        let is_lost = is_lost_sql(db, run);
        let mut conditions = Vec::from_iter(self.state.map(|state| match state {
            TaskState::Lost => is_lost,
            TaskState::Retried => "(attempt > 1 OR earlier_attempts IS NOT NULL)".into(),
            TaskState::Is(State::Failed) => {
                format!("state IN ('FAILED', 'RUNNING') AND (state = 'FAILED' OR {is_lost})")
            }
            TaskState::Is(State::Running) => format!("state = 'RUNNING' AND NOT {is_lost}"),
            TaskState::Is(State::Cancelled) => "state = 'CANCELLED'".into(),
            TaskState::Is(_) => "state = 'SUCCESSFUL'".into(),
        }));
        if let Some(stage) = self.stage {
            conditions.push(dialect.equals("stage", stage));
        }
        if let Some(host) = self.host {
            let is_of_owner = if run.record.host == host { format!("number < {STRIDE}") } else { "FALSE".into() };
            conditions.push(format!("({is_of_owner} OR {})", of_workers_sql(run, &dialect.equals("w.host", host))));
        }
        if self.cause.is_some() {
            conditions.push(IS_UNSUCCESSFUL.into());
        }
        conditions
    }

    fn order_by(&self, db: &Db, run: &RunRef) -> String {
        let direction = if self.is_descending { "DESC" } else { "ASC" };
        let column = match self.sort {
            TaskSort::Start => "start_ms".into(),
            // The tasks without a stage come first, wherever a database puts NULL.
            TaskSort::Name => format!("COALESCE(stage, '') {direction}, name"),
            TaskSort::State => rank_sql(db, run),
            TaskSort::Duration => "duration_us".into(),
            TaskSort::Records => "records".into(),
            TaskSort::Bytes => "bytes".into(),
        };
        format!("{column} {direction}, number {direction}")
    }

    /// The numbers of the tasks on the page, and how many there are on all. To sort whole rows would cost far more.
    fn numbers(&self, db: &mut Db, run: &RunRef) -> Result<(Vec<i64>, u64)> {
        let Self { offset, limit, .. } = *self;
        let mut conditions = self.conditions(db, run);
        let is_filtered = !conditions.is_empty();
        conditions.insert(0, format!("run_key = {}", run.key));
        let condition = conditions.join(" AND ");
        let order_by = self.order_by(db, run);
        if self.name.is_none() && self.cause.is_none() {
            let from = format!("FROM gobblin_otel_tasks WHERE {condition}");
            let total =
                if is_filtered { unsigned(db.number("COUNT(*)", &from)?) } else { run.record.progress.tasks.started };
            let sql = match (self.sort, self.is_descending, is_filtered) {
                (TaskSort::Duration, true, false) => slowest_sql(run, offset, limit),
                _ => format!("SELECT number {from} ORDER BY {order_by} LIMIT {limit} OFFSET {}", signed(offset)),
            };
            return Ok((load_numbers(db, &sql)?, total));
        }
        let mut of_cause = HashSet::new();
        if let Some(key) = self.cause {
            each_failure(db, run, |task| of_cause.extend((task.cause_key() == key).then_some(signed(task.number))))?;
        }
        // Databases differ on accents and on the case of letters, so a search reads every name.
        let mut found = names_in_order(db, &condition, &order_by)?;
        found.retain(|(number, ..)| self.cause.is_none() || of_cause.contains(number));
        if let Some(accepts) = self.name {
            found.retain(|(_, stage, name)| match stage {
                Some(stage) => accepts(&format!("{stage}/{name}")),
                None => accepts(name),
            });
        }
        let page = found.iter().skip(offset as usize).take(limit as usize);
        Ok((page.map(|(number, ..)| *number).collect(), found.len() as u64))
    }
}

impl Store {
    /// The tasks of `run` that `query` finds.
    pub fn find_tasks(&mut self, run: &RunRef, query: &TaskQuery<'_>) -> Result<FoundTasks, HistoryError> {
        self.call(|db| {
            let (numbers, total) = query.numbers(db, run)?;
            Ok(FoundTasks { tasks: numbered(db, run, &numbers)?, total })
        })
    }
}
