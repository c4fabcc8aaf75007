//! The search among a run's tasks that its page and the API share.

use gobblin_core::model::State;
use gobblin_history::{FoundTasks, RunRef, Store, TaskQuery, TaskSort, TaskState};

use super::parameters::Parameters;
use super::problem::Problem;
use super::widgets;
use crate::present::search::Search;

pub const FILTERS: [&str; 5] = ["q", "state", "stage", "host", "cause"];
pub const SORTS: [(&str, TaskSort); 7] = [
    ("Task", TaskSort::Name),
    ("State", TaskSort::State),
    ("Start", TaskSort::Start),
    ("Duration", TaskSort::Duration),
    ("Records", TaskSort::Records),
    ("Bytes", TaskSort::Bytes),
    ("Name", TaskSort::Name),
];
pub const STATES: [(&str, TaskState); 7] = [
    ("failed", TaskState::Is(State::Failed)),
    ("lost", TaskState::Lost),
    ("cancelled", TaskState::Is(State::Cancelled)),
    ("running", TaskState::Is(State::Running)),
    ("retried", TaskState::Retried),
    ("successful", TaskState::Is(State::Successful)),
    ("committed", TaskState::Is(State::Successful)),
];

/// How a group of failures is named in a URL.
pub fn cause_id(key: u64) -> String {
    format!("{key:016x}")
}

/// Figures are first sorted with the greatest on top.
pub fn starts_descending(sort: TaskSort) -> bool {
    matches!(sort, TaskSort::Duration | TaskSort::Records | TaskSort::Bytes)
}

pub struct TaskSearch {
    name: Option<Search>,
    state: Option<TaskState>,
    stage: Option<String>,
    host: Option<String>,
    pub cause: Option<u64>,
    pub sort: TaskSort,
    pub is_descending: bool,
}

impl TaskSearch {
    pub fn new(parameters: &Parameters) -> Result<Self, Problem> {
        let sort = parameters.choice("sort", &SORTS)?.unwrap_or_default();
        let cause =
            |id: &str| u64::from_str_radix(id, 16).map_err(|_| "take it from a group of the run's failures".into());
        Ok(Self {
            name: parameters.text("q").and_then(Search::new),
            state: parameters.choice("state", &STATES)?,
            stage: parameters.name("stage"),
            host: parameters.name("host"),
            cause: parameters.parsed("cause", cause)?,
            sort,
            is_descending: parameters.choice("order", &widgets::ORDERS)?.unwrap_or(starts_descending(sort)),
        })
    }

    pub fn find(&self, store: &mut Store, run: &RunRef, offset: u64, limit: u64) -> Result<FoundTasks, Problem> {
        let accepts = self.name.as_ref().map(|search| |name: &str| search.finds(name));
        let query = TaskQuery {
            name: accepts.as_ref().map(|accepts| accepts as _),
            state: self.state,
            stage: self.stage.as_deref(),
            host: self.host.as_deref(),
            cause: self.cause,
            sort: self.sort,
            is_descending: self.is_descending,
            offset: offset.min(run.record().progress.tasks.started),
            limit,
        };
        Ok(store.find_tasks(run, &query)?)
    }
}
