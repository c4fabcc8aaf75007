//! Writes a run's JSON report in chunks, so that memory does not grow with the number of its tasks.
//!
//! The chunks add up to what `serde_json` writes for the whole report. The brackets are closed only once every task
//! is written, so the text of a stream that fails is never valid JSON.

use gobblin_core::model::report;
use gobblin_history::{RunRef, Store};
use serde::Serialize;
use serde_json::{Map, Value};

use super::stream::{StreamError, TextStream};

const TASKS_KEY: &str = "task states";
const OMITTED_KEY: &str = "omitted tasks";
/// The size of tasks is unknown at first, so the first query asks for few.
const FIRST_PAGE: usize = 64;

/// How the JSON is laid out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Compact,
    Indented,
}

pub struct ReportStream {
    run: RunRef,
    layout: Layout,
    /// A chunk ends with the task that takes it past this many bytes.
    chunk_size: usize,
    /// How many tasks the next query asks for.
    page_size: usize,
    /// The keys that follow the tasks, once those before the tasks are written.
    tail: Option<Map<String, Value>>,
    last_number: Option<u64>,
    listed: u64,
    is_finished: bool,
}

impl ReportStream {
    pub fn new(run: RunRef, layout: Layout, chunk_size: usize) -> Self {
        Self {
            run,
            layout,
            chunk_size,
            page_size: FIRST_PAGE,
            tail: None,
            last_number: None,
            listed: 0,
            is_finished: false,
        }
    }

    /// Writes the report up to the opening bracket of its tasks, and keeps its other keys for later.
    fn write_head(&mut self, chunk: &mut String) -> serde_json::Result<()> {
        let without_tasks = serde_json::to_value(report::with_tasks(self.run.record().clone(), []))?;
        let mut entries = serde_json::from_value::<Map<String, Value>>(without_tasks)?.into_iter();
        chunk.push('{');
        for (key, value) in entries.by_ref() {
            self.write_key(chunk, &key)?;
            if key == TASKS_KEY {
                break;
            }
            self.write_value(chunk, &value, 1)?;
            chunk.push(',');
        }
        chunk.push('[');
        self.tail = Some(entries.collect());
        Ok(())
    }

    fn write_tail(&self, chunk: &mut String) -> serde_json::Result<()> {
        if self.listed > 0 {
            self.start_line(chunk, 1);
        }
        chunk.push(']');
        let omitted = Value::from(self.run.record().progress.tasks.started.saturating_sub(self.listed));
        for (key, value) in self.tail.iter().flatten() {
            chunk.push(',');
            self.write_key(chunk, key)?;
            self.write_value(chunk, if key == OMITTED_KEY { &omitted } else { value }, 1)?;
        }
        self.start_line(chunk, 0);
        chunk.push('}');
        Ok(())
    }

    fn write_key(&self, chunk: &mut String, key: &str) -> serde_json::Result<()> {
        self.start_line(chunk, 1);
        chunk.push_str(&serde_json::to_string(key)?);
        chunk.push_str(if self.layout == Layout::Indented { ": " } else { ":" });
        Ok(())
    }

    fn write_value(&self, chunk: &mut String, value: &impl Serialize, depth: usize) -> serde_json::Result<()> {
        if self.layout == Layout::Compact {
            chunk.push_str(&serde_json::to_string(value)?);
            return Ok(());
        }
        // JSON escapes the line breaks in strings, so each one here is part of the layout.
        for (index, line) in serde_json::to_string_pretty(value)?.split('\n').enumerate() {
            if index > 0 {
                self.start_line(chunk, depth);
            }
            chunk.push_str(line);
        }
        Ok(())
    }

    fn start_line(&self, chunk: &mut String, depth: usize) {
        if self.layout == Layout::Indented {
            chunk.push('\n');
            chunk.extend(std::iter::repeat_n(' ', 2 * depth));
        }
    }
}

impl TextStream for ReportStream {
    fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Reads one page of tasks, and returns the next part of the text.
    fn next_chunk(&mut self, store: &mut Store) -> Result<String, StreamError> {
        let tasks = store.tasks_after(&self.run, self.last_number, self.page_size)?.ok_or(StreamError::Pruned)?;
        let mut chunk = String::new();
        if self.tail.is_none() {
            self.write_head(&mut chunk)?;
        }
        let page = report::with_tasks(self.run.record().clone(), tasks.iter().cloned());
        for (written, (task, record)) in page.tasks().iter().zip(&tasks).enumerate() {
            if self.listed > 0 {
                chunk.push(',');
            }
            self.start_line(&mut chunk, 2);
            self.write_value(&mut chunk, task, 2)?;
            self.last_number = Some(record.number);
            self.listed += 1;
            if chunk.len() >= self.chunk_size {
                // The tasks that did not fit are read again.
                self.page_size = written + 1;
                return Ok(chunk);
            }
        }
        if tasks.len() < self.page_size {
            self.write_tail(&mut chunk)?;
            self.is_finished = true;
        } else {
            self.page_size = self.page_size.saturating_mul(self.chunk_size) / chunk.len();
        }
        Ok(chunk)
    }
}
