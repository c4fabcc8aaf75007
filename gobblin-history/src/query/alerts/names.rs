//! Finds mistyped names in `alert.when` rules. Such a name counts as 0, so its rule would stay silent for ever.

use gobblin_alerts::condition;
use gobblin_core::model::{AlertRules, JobId, State};

use crate::db::error::HistoryError;
use crate::db::store::Store;
use crate::query::read::RunFilter;

const RUNS_LOOKED_BACK: u32 = 100;

impl Store {
    /// A sentence on each name in `rules` that none of the latest runs of `job` has had.
    pub fn unknown_names(&mut self, job: &JobId, rules: &AlertRules) -> Result<Vec<String>, HistoryError> {
        let runs = self.runs(&RunFilter { jobs: job.into(), limit: RUNS_LOOKED_BACK, ..RunFilter::default() })?;
        // A run that has failed may just not have come as far as a stage.
        if runs.iter().all(|run| run.state != State::Committed) {
            return Ok(Vec::new());
        }
        Ok(condition::unknown_names(rules, &Vec::from_iter(runs.iter().map(|run| &**run))))
    }
}
