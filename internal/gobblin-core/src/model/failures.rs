//! A run's failed tasks, grouped by their causes.

use std::cmp::Reverse;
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
/// Errors are compared by so much of the line that names them, which bounds the work for each task.
const MAX_COMPARED_BYTES: usize = 2000;
/// The most variants that a group lists, and that it lists in an alert.
const VARIANTS: usize = 20;
const EXPLAINED_VARIANTS: usize = 3;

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
    /// Stands for its cause. Errors that have the same [pattern](errors::pattern) have the same.
    pub fn cause_key(&self) -> u64 {
        self.key_of(&self.headline())
    }

    fn headline(&self) -> String {
        text::clip(&errors::headline(self.error), MAX_COMPARED_BYTES).into_owned()
    }

    fn key_of(&self, headline: &str) -> u64 {
        text::fingerprint(&format!("{} {}", self.state, errors::pattern(headline, self.name)))
    }
}

/// One wording of a cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub headline: String,
    /// How many tasks have it.
    pub count: u64,
}

/// The tasks that have one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureGroup {
    /// See [`FailedTask::cause_key`].
    pub key: u64,
    /// How they ended.
    pub state: State,
    /// The line that names the commonest of their errors.
    pub headline: String,
    /// How many they are.
    pub count: u64,
    /// The numbers and the full names of the first few.
    pub examples: Vec<(u64, String)>,
    /// The commonest wordings, the commonest first.
    #[serde(default)]
    pub variants: Vec<Variant>,
    /// How many wordings there are in all.
    #[serde(default)]
    pub variant_count: u64,
}

impl FailureGroup {
    /// Whether the tasks failed by the death of their process.
    pub fn is_lost(&self) -> bool {
        self.headline == LOST_TASK
    }

    /// The `most` commonest variants, and words for the others, such as `17 more in 9 other variants`.
    ///
    /// It is `None` if all its tasks have the same error.
    pub fn main_variants(&self, most: usize) -> Option<(&[Variant], Option<String>)> {
        if self.variant_count < 2 {
            return None;
        }
        let listed = &self.variants[..most.min(self.variants.len())];
        let other_tasks = self.count.saturating_sub(listed.iter().map(|variant| variant.count).sum());
        let other_variants = text::counted(self.variant_count.saturating_sub(listed.len() as u64), "other variant");
        Some((listed, (other_tasks > 0).then(|| format!("{} more in {other_variants}", text::grouped(other_tasks)))))
    }

    /// Its error, or else a line for each of the `most` commonest variants with its count, and one for the others.
    pub fn error_lines(&self, most: usize) -> Vec<String> {
        let Some((listed, others)) = self.main_variants(most) else { return vec![self.headline.clone()] };
        let line = |variant: &Variant| format!("{}× {}", text::grouped(variant.count), variant.headline);
        listed.iter().map(line).chain(others).collect()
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
pub struct FailureGroups(HashMap<u64, Gathered>);

struct Gathered {
    group: FailureGroup,
    /// For each wording, how many tasks of the group came before its first, and how many have it.
    wordings: HashMap<String, (u64, u64)>,
}

impl FailureGroups {
    /// Adds a task.
    pub fn add(&mut self, task: FailedTask<'_>) {
        let headline = task.headline();
        let key = task.key_of(&headline);
        let Gathered { group, wordings } = self.0.entry(key).or_insert_with(|| {
            let (headline, examples, variants) = Default::default();
            let group =
                FailureGroup { key, state: task.state, headline, count: 0, examples, variants, variant_count: 0 };
            Gathered { group, wordings: HashMap::new() }
        });
        wordings.entry(text::clip(&headline, LINE_BYTES).into_owned()).or_insert((group.count, 0)).1 += 1;
        group.count += 1;
        if group.examples.len() < EXAMPLES {
            let name = task.stage.map_or(task.name.to_owned(), |stage| format!("{stage}/{}", task.name));
            group.examples.push((task.number, name));
        }
    }

    /// The groups: failures before cancellations, and the largest first.
    pub fn into_sorted(self) -> Vec<FailureGroup> {
        let mut groups: Vec<_> = self.0.into_values().map(Gathered::into_group).collect();
        groups.sort_by_key(|group| (group.state != State::Failed, Reverse(group.count), group.examples[0].0));
        groups
    }
}

impl Gathered {
    fn into_group(self) -> FailureGroup {
        let mut wordings = Vec::from_iter(self.wordings);
        wordings.sort_by_key(|&(_, (position, count))| (Reverse(count), position));
        let variant_count = wordings.len() as u64;
        let commonest = wordings.into_iter().take(VARIANTS);
        let variants: Vec<_> = commonest.map(|(headline, (_, count))| Variant { headline, count }).collect();
        FailureGroup { headline: variants[0].headline.clone(), variants, variant_count, ..self.group }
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
        for group in &mut groups {
            group.variants.truncate(EXPLAINED_VARIANTS);
        }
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
        (self.groups.len() * (2 + EXPLAINED_VARIANTS) + self.log.len()) * LINE_BYTES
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
        let expected = [(4, "monday.csv, tuesday.csv, r and 1 more"), (2, "a, f"), (2, "b, c"), (2, "d, e")];
        assert_eq!(groups(&tasks), expected.map(|(count, names)| (count, names.to_owned())));
    }

    #[test]
    fn a_group_lists_its_commonest_variants_and_counts_the_rest() {
        let mut groups = FailureGroups::default();
        for (number, key) in (0..).zip("a b b c d c b e".split(' ')) {
            let error = &format!("KeyError: '{key}'");
            groups.add(FailedTask { number, stage: None, name: "part", state: State::Failed, error });
        }
        let [group] = &groups.into_sorted()[..] else { panic!("there are several groups") };
        assert_eq!(group.headline, "KeyError: 'b'");
        assert_eq!(group.error_lines(2), ["3× KeyError: 'b'", "2× KeyError: 'c'", "3 more in 3 other variants"]);
        assert_eq!(group.error_lines(5).len(), 5);
    }
}
