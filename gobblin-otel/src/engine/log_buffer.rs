//! The lines of a run's log that are yet to be published.
//!
//! The start of the log and the last lines of failed tasks always go out. The others go at a bounded rate, the newest
//! first, so that a storm fills neither memory nor the journal, and a killed run still has its last lines.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gobblin_core::model::{EXCERPT_LINES, LogLimits, LogLine};

/// How many of its last lines a failed task keeps, while there is room.
pub(super) const LAST_LINES: usize = 20;
/// How many once half of that room is used.
const FEWER_LAST_LINES: usize = 3;
/// The failed tasks whose lines an alert can choose from.
const MAX_EXCERPTS: usize = 100;
/// A whole `job.log.max.size` may go out within so many ticks.
const TICKS_PER_LIMIT: usize = 100;
/// However small that limit is, so many bytes may go out at each tick.
const MIN_PER_TICK: usize = 8192;

/// A change to the unfinished line alone goes out after so many ticks, as a progress bar changes all the time.
const TICKS_PER_UNFINISHED: u32 = 20;

/// A line to publish, and whether it is among the last of a failed task.
pub(crate) type TakenLine = (Arc<LogLine>, bool);

/// Lines whose text may still hold secrets.
pub(super) type Lines = VecDeque<Arc<LogLine>>;

/// Adds `line` to the last `most` lines.
pub(super) fn push_last(lines: &mut Lines, line: Arc<LogLine>, most: usize) {
    if lines.len() == most {
        lines.pop_front();
    }
    lines.push_back(line);
}

pub(super) struct LogBuffer {
    limits: LogLimits,
    total_lines: u64,
    total_bytes: u64,
    /// The lines that go out whatever the rate, and whether each is of a failure.
    due: Vec<TakenLine>,
    /// Each with the bytes that were logged before it.
    waiting: VecDeque<(u64, Arc<LogLine>)>,
    /// The bytes of `waiting` that may go out now.
    allowance: usize,
    bytes_of_failures: usize,
    last_of_run: Lines,
    /// By the numbers of the tasks.
    last_of_failures: BTreeMap<u64, Lines>,
    unfinished: Option<LogLine>,
    /// For how many ticks a change to `unfinished` has waited, if one does.
    unfinished_wait: Option<u32>,
    /// See [`gobblin_core::model::LogBatch::has_no_echoes`].
    pub has_no_echoes: bool,
}

impl LogBuffer {
    pub fn new(limits: LogLimits) -> Self {
        Self {
            limits,
            total_lines: 0,
            total_bytes: 0,
            due: Vec::new(),
            waiting: VecDeque::new(),
            allowance: limits.max_size,
            bytes_of_failures: 0,
            last_of_run: Lines::new(),
            last_of_failures: BTreeMap::new(),
            unfinished: None,
            unfinished_wait: None,
            has_no_echoes: false,
        }
    }

    pub fn total_lines(&self) -> u64 {
        self.total_lines
    }

    /// Gives `line` its number, and keeps it until newer lines have filled the log.
    pub fn push(&mut self, line: LogLine) -> Arc<LogLine> {
        let line = Arc::new(LogLine { number: self.total_lines, ..line });
        let offset = self.total_bytes;
        self.total_lines += 1;
        self.total_bytes += line.size() as u64;
        if offset < self.limits.quarter() as u64 {
            self.due.push((line.clone(), false));
        } else {
            self.waiting.push_back((offset, line.clone()));
        }
        let oldest = self.total_bytes.saturating_sub((self.limits.max_size - self.limits.quarter()) as u64);
        while self.waiting.front().is_some_and(|(offset, _)| *offset < oldest) {
            self.waiting.pop_front();
        }
        push_last(&mut self.last_of_run, line.clone(), EXCERPT_LINES);
        line
    }

    /// Replaces the line that a program has begun and not ended.
    pub fn set_unfinished(&mut self, line: Option<LogLine>) {
        self.unfinished = line;
        self.unfinished_wait.get_or_insert(0);
    }

    /// Whether the unfinished line is to be published at this tick, even if no other line is.
    pub fn is_unfinished_due(&self) -> bool {
        self.unfinished_wait >= Some(TICKS_PER_UNFINISHED)
    }

    /// The unfinished line, to publish it.
    pub fn take_unfinished(&mut self) -> Option<LogLine> {
        self.unfinished_wait = None;
        self.unfinished.clone()
    }

    /// Keeps the last `lines` of the task with this number, which has failed.
    pub fn keep_failure(&mut self, number: u64, lines: Lines) {
        let room = self.limits.quarter();
        let most = if self.bytes_of_failures < room / 2 { LAST_LINES } else { FEWER_LAST_LINES };
        for line in lines.iter().rev().take(most) {
            if self.bytes_of_failures + line.size() > room {
                break;
            }
            self.bytes_of_failures += line.size();
            self.due.push((line.clone(), true));
        }
        if self.last_of_failures.len() < MAX_EXCERPTS || self.last_of_failures.contains_key(&number) {
            self.last_of_failures.insert(number, lines);
        }
    }

    /// The lines to publish at this tick, each with whether it is of a failure.
    pub fn take_due(&mut self) -> Vec<TakenLine> {
        self.unfinished_wait = self.unfinished_wait.map(|ticks| ticks + 1);
        let per_tick = (self.limits.max_size / TICKS_PER_LIMIT).max(MIN_PER_TICK);
        self.allowance = (self.allowance + per_tick).min(self.limits.max_size);
        let mut lines = std::mem::take(&mut self.due);
        while self.waiting.back().is_some_and(|(_, line)| line.size() <= self.allowance)
            && let Some((_, line)) = self.waiting.pop_back()
        {
            self.allowance -= line.size();
            lines.push((line, false));
        }
        lines
    }

    /// As [`Self::take_due`], at the end of the run.
    pub fn take_all(&mut self) -> Vec<TakenLine> {
        let mut lines = std::mem::take(&mut self.due);
        lines.extend(self.waiting.drain(..).map(|(_, line)| (line, false)));
        lines
    }

    /// The last lines of the failed task with this number, or with none of the whole run.
    pub fn last_lines(&self, task: Option<u64>) -> Option<&Lines> {
        task.map_or(Some(&self.last_of_run), |number| self.last_of_failures.get(&number))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use gobblin_core::model::Level;

    use super::*;

    const LIMIT: usize = 1 << 20;

    /// A line that counts for 128 bytes.
    fn line() -> LogLine {
        let text = "x".repeat(80);
        let (stage, task) = (None, None);
        LogLine { number: 0, time_ms: 0, level: Level::Info, stage, task, text, is_stderr: false, is_of_failure: false }
    }

    fn numbers(lines: Vec<TakenLine>) -> BTreeSet<u64> {
        lines.iter().map(|(line, _)| line.number).collect()
    }

    #[test]
    fn a_log_within_the_limit_is_kept_whole() {
        let mut buffer = LogBuffer::new(LogLimits::default());
        (0..LIMIT / 128).for_each(|_| drop(buffer.push(line())));
        assert_eq!(numbers(buffer.take_all()).len(), LIMIT / 128);
    }

    #[test]
    fn a_storm_goes_out_at_a_bounded_rate_with_its_start_its_failures_and_its_end() {
        let mut buffer = LogBuffer::new(LogLimits::default());
        let mut published = BTreeSet::new();
        for tick in 0..20 {
            let lines: Vec<_> = (0..20_000).map(|_| buffer.push(line())).collect();
            if tick == 10 {
                buffer.keep_failure(7, lines[100..120].iter().cloned().collect());
            }
            assert!(buffer.waiting.len() * 128 <= LIMIT);
            published.extend(numbers(buffer.take_due()));
            assert_eq!(published.last(), Some(&(buffer.total_lines() - 1)));
        }
        assert!(published.len() * 128 < LIMIT * 3 / 2, "{}", published.len());
        published.extend(numbers(buffer.take_all()));
        for mut kept in [0..2048, 200_100..200_120, 400_000 - 6144..400_000] {
            assert!(kept.all(|number| published.contains(&number)));
        }
    }
}
