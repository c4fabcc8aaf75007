//! A run's failed tasks, grouped by their causes.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::state::State;
use super::task::LOST_TASK;
use crate::support::{errors, text};

/// The most tasks of a run that are grouped.
pub const MAX_GROUPED: usize = 10_000;
/// The most lines of a log that an [`Explanation`] has.
pub const EXCERPT_LINES: usize = 10;
const EXPLAINED_GROUPS: usize = 5;
const EXAMPLES: usize = 3;
const LINE_BYTES: usize = 400;

/// A task that failed or was cancelled.
#[derive(Clone, Copy)]
pub struct FailedTask<'a> {
    /// Its number in the run.
    pub number: u64,
    /// The name of its stage.
    pub stage: Option<&'a str>,
    /// Its name.
    pub name: &'a str,
    /// How it ended.
    pub state: State,
    /// Why.
    pub error: &'a str,
}

impl FailedTask<'_> {
    /// Stands for its cause. Errors that differ only in numbers, ids and their tasks' names have the same.
    pub fn cause_key(&self) -> u64 {
        let headline = errors::headline(self.error);
        text::fingerprint(&format!("{} {}", self.state, without_numbers(&without_word(&headline, self.name))))
    }
}

/// `line` with a digit for each place where `word` stands alone.
fn without_word(line: &str, word: &str) -> String {
    let mut rest = String::new();
    let mut done = 0;
    for (at, _) in line.match_indices(word).filter(|_| !word.is_empty()) {
        let end = at + word.len();
        if !line[..at].ends_with(char::is_alphanumeric) && !line[end..].starts_with(char::is_alphanumeric) {
            rest += &line[done..at];
            rest.push('0');
            done = end;
        }
    }
    rest + &line[done..]
}

/// `line` with a mark for each word that has a digit. A UUID, an address, a path or a time is one word.
fn without_numbers(line: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || "-_.,:/+".contains(c);
    let mut pattern = String::with_capacity(line.len());
    for piece in line.split_inclusive(|c| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        let is_hex_id = word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit());
        pattern += if is_hex_id || word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word };
        pattern += &piece[word.len()..];
    }
    pattern
}

/// The tasks that have one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureGroup {
    /// See [`FailedTask::cause_key`].
    pub key: u64,
    /// How they ended.
    pub state: State,
    /// The line that names the first one's error.
    pub headline: String,
    /// How many they are.
    pub count: u64,
    /// The numbers and the full names of the first few.
    pub examples: Vec<(u64, String)>,
}

impl FailureGroup {
    /// Whether the tasks failed by the death of their process.
    pub fn is_lost(&self) -> bool {
        self.headline == LOST_TASK
    }

    /// Its tasks in words, such as `eu, us, asia and 17 more`.
    pub fn names(&self) -> String {
        let names = self.examples.iter().map(|(_, name)| text::clip(name, 100)).collect::<Vec<_>>().join(", ");
        match self.count - self.examples.len() as u64 {
            0 => names,
            more => format!("{names} and {} more", text::grouped(more)),
        }
    }
}

/// Gathers tasks into groups.
#[derive(Default)]
pub struct FailureGroups(HashMap<u64, FailureGroup>);

impl FailureGroups {
    /// Adds a task.
    pub fn add(&mut self, task: FailedTask<'_>) {
        let key = task.cause_key();
        let group = self.0.entry(key).or_insert_with(|| {
            let headline = text::clip(&errors::headline(task.error), LINE_BYTES).into_owned();
            FailureGroup { key, state: task.state, headline, count: 0, examples: Vec::new() }
        });
        group.count += 1;
        if group.examples.len() < EXAMPLES {
            let name = task.stage.map_or(task.name.to_owned(), |stage| format!("{stage}/{}", task.name));
            group.examples.push((task.number, name));
        }
    }

    /// The groups: failures before cancellations, and the largest first.
    pub fn into_sorted(self) -> Vec<FailureGroup> {
        let mut groups: Vec<_> = self.0.into_values().collect();
        groups.sort_by_key(|group| (group.state != State::Failed, std::cmp::Reverse(group.count), group.examples[0].0));
        groups
    }
}

/// What an alert tells of a failure, beyond the run's error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    /// The first few groups.
    pub groups: Vec<FailureGroup>,
    /// The last lines of a failed task's log, or else of the run's.
    pub log: Vec<String>,
    /// The full name of that task.
    pub log_task: Option<String>,
}

impl Explanation {
    /// An explanation with the first of these sorted groups, and no log.
    pub fn new(mut groups: Vec<FailureGroup>) -> Self {
        groups.truncate(EXPLAINED_GROUPS);
        Self { groups, ..Self::default() }
    }

    /// The numbers and the full names of the tasks whose log may explain most, the best first.
    pub fn suspects(&self) -> Vec<(u64, String)> {
        self.groups.iter().flat_map(|group| group.examples.iter().cloned()).collect()
    }

    /// Takes the last of `lines`, which are masked.
    pub fn set_log(&mut self, task: Option<String>, lines: &[impl AsRef<str>]) {
        let last = &lines[lines.len().saturating_sub(EXCERPT_LINES)..];
        self.log = last.iter().map(|line| text::clip(line.as_ref(), LINE_BYTES).into_owned()).collect();
        self.log_task = task;
    }

    /// Roughly the bytes that it holds in memory.
    pub(super) fn weight(&self) -> usize {
        (self.groups.len() * 2 + self.log.len()) * LINE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(tasks: &[(&str, &str)]) -> Vec<(u64, String)> {
        let mut groups = FailureGroups::default();
        for (number, (name, error)) in (0..).zip(tasks) {
            groups.add(FailedTask { number, stage: None, name, state: State::Failed, error });
        }
        groups.into_sorted().into_iter().map(|group| (group.count, group.names())).collect()
    }

    #[test]
    fn errors_that_differ_in_numbers_ids_and_task_names_are_one_cause() {
        let tasks = [
            ("a", "KeyError: 'id'"),
            ("b", "row 17 of /in/2026-03-01.csv: timed out after 1.5s from 10.0.0.7:5432"),
            ("c", "row 1,200 of /in/9.csv: timed out after 30s from db-2:5432"),
            ("d", "request 550e8400-e29b-41d4-a716-446655440000 (deadbeef) refused"),
            ("e", "request f47ac10b-58cc-4372-a567-0e02b2c3d479 (0badcafe) refused"),
            ("f", "KeyError: 'name'"),
            ("monday.csv", "cannot read monday.csv"),
            ("tuesday.csv", "cannot read tuesday.csv"),
            ("r", "cannot read r"),
            ("s", "cannot read s"),
        ];
        let expected = [(4, "monday.csv, tuesday.csv, r and 1 more"), (2, "b, c"), (2, "d, e"), (1, "a"), (1, "f")];
        assert_eq!(groups(&tasks), expected.map(|(count, names)| (count, names.to_owned())));
    }
}
