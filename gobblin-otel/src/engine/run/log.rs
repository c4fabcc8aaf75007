//! Keeps a run's log, and publishes it.

use std::borrow::Cow;
use std::sync::Arc;

use gobblin_core::model::{Explanation, Level, LogBatch, LogLine, TaskRecord, ids};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text::VALUE_LIMIT;

use super::start::Run;
use crate::engine::log_buffer::{LAST_LINES, LogBuffer, TakenLine, push_last};
use crate::engine::observer::Change;
use crate::engine::task::Task;

impl Run {
    /// The most bytes of one line. A few must fit into each part of the log.
    fn line_limit(&self) -> usize {
        VALUE_LIMIT.min(self.info.start.settings.log_limits.max_size / 8)
    }

    fn masked<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.services.diagnostics.secrets().clean(text, self.line_limit())
    }

    fn line(
        &self,
        stage: Option<Arc<str>>,
        task: Option<&Task>,
        level: Level,
        text: String,
        is_stderr: bool,
    ) -> LogLine {
        LogLine {
            number: 0,
            time_ms: ids::now_ms(),
            level,
            stage,
            task: task.map(|task| (task.number, task.name.clone())),
            text: if text.len() > self.line_limit() { self.masked(&text).into_owned() } else { text },
            is_stderr,
            is_of_failure: false,
        }
    }

    /// Replaces the line that a program has begun and not ended.
    pub fn set_unfinished_line(&self, stage: Option<Arc<str>>, task: Option<&Task>, line: Option<(Level, String)>) {
        let Some(buffer) = &self.log else { return };
        let line = line.map(|(level, text)| self.line(stage, task, level, text, true));
        lock(buffer).set_unfinished(line);
    }

    /// Notes that no other process of the run logs this one's lines again.
    pub fn rule_out_echoes(&self) {
        if let Some(buffer) = &self.log {
            lock(buffer).has_no_echoes = true;
        }
    }

    /// Whether its lines go into the history in which the run's owner keeps its own.
    pub fn shares_log(&self) -> bool {
        let start = &self.info.start;
        self.log.is_some() && start.settings.history && start.worker.as_ref().is_none_or(|worker| worker.same_database)
    }

    /// Keeps a line. Masking costs more than all the rest, so it waits until the line is published.
    pub fn keep_line(&self, stage: Option<Arc<str>>, task: Option<&Task>, level: Level, text: String, is_stderr: bool) {
        let Some(buffer) = &self.log else { return };
        let line = self.line(stage, task, level, text, is_stderr);
        let line = lock(buffer).push(line);
        if let Some(task) = task {
            push_last(lock(&task.last_lines).get_or_insert_default(), line, LAST_LINES);
        }
    }

    /// Keeps the last lines of a task that has ended, if it has not succeeded.
    pub(super) fn keep_last_lines(&self, task: &Task, record: &TaskRecord) {
        if !record.state.is_success()
            && let Some(buffer) = &self.log
            && let Some(lines) = lock(&task.last_lines).take()
        {
            lock(buffer).keep_failure(task.number, *lines);
        }
    }

    /// Publishes the lines that `take` takes from the buffer.
    pub(super) fn publish_log(&self, take: fn(&mut LogBuffer) -> Vec<TakenLine>) {
        let Some(buffer) = &self.log else { return };
        let mut buffer = lock(buffer);
        let taken = take(&mut buffer);
        if taken.is_empty() && !buffer.is_unfinished_due() {
            return;
        }
        let (total_lines, has_no_echoes) = (buffer.total_lines(), buffer.has_no_echoes);
        let unfinished = buffer.take_unfinished();
        drop(buffer);
        let mask = |(line, is_of_failure): TakenLine| {
            let mut line = LogLine { is_of_failure, ..Arc::unwrap_or_clone(line) };
            if let Cow::Owned(masked) = self.masked(&line.text) {
                line.text = masked;
            }
            line
        };
        self.publish(Change::Logged(&Arc::new(LogBatch {
            run: self.info.start.id.clone(),
            total_lines,
            max_size: self.info.start.settings.log_limits.max_size,
            lines: taken.into_iter().map(mask).collect(),
            unfinished: unfinished.map(|line| mask((Arc::new(line), false))),
            has_no_echoes,
        })));
    }

    /// Gives `explanation` the last lines of a failed task, or else of the run.
    pub(super) fn add_log_to(&self, explanation: &mut Explanation) {
        let Some(buffer) = &self.log else { return };
        let buffer = lock(buffer);
        let mut suspects = explanation.suspects().into_iter();
        let of_task = suspects.find_map(|(number, name)| Some((Some(name), buffer.last_lines(Some(number))?)));
        if let Some((task, lines)) = of_task.or_else(|| Some((None, buffer.last_lines(None)?))) {
            explanation.set_log(task, &Vec::from_iter(lines.iter().map(|line| self.masked(&line.text))));
        }
    }
}
