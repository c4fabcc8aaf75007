//! Writes all the runs that a filter picks as CSV.

use gobblin_history::{RunFilter, Store};

use super::columns::Columns;
use super::csv;
use super::stream::{StreamError, TextStream};

const RUNS_AT_ONCE: u32 = 1000;

pub struct RunStream {
    /// It picks the next chunk. Runs that start meanwhile do not shift that.
    filter: RunFilter,
    pub columns: Columns,
    has_started: bool,
    is_finished: bool,
}

impl RunStream {
    /// The filter's limit is not heeded.
    pub fn new(filter: RunFilter, columns: &str) -> Self {
        let filter = RunFilter { limit: RUNS_AT_ONCE, ..filter };
        Self { filter, columns: Columns::new(columns, &[]), has_started: false, is_finished: false }
    }
}

impl TextStream for RunStream {
    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn next_chunk(&mut self, store: &mut Store) -> Result<String, StreamError> {
        let page = store.page_of_runs(&self.filter)?;
        self.columns.look_among(&page.runs);
        self.filter.after = page.continues_after().map(|last| (last.start_ms, last.id.to_string()));
        self.is_finished = self.filter.after.is_none();
        if std::mem::replace(&mut self.has_started, true) {
            return Ok(self.columns.csv_rows(&page.runs)?);
        }
        let lines = self.columns.csv(&page.runs)?;
        // Nothing says that the later chunks will be ASCII.
        Ok(if self.is_finished { csv::file(lines) } else { format!("{}{lines}", csv::BYTE_ORDER_MARK) })
    }
}
