//! Finds the entries for a key and a job without a search through all of them.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::Entry;
use super::keys::{self, Scope};
use super::pattern;

/// The entries of one job's own settings, or of the general ones.
#[derive(Clone, Default)]
pub(super) struct Section<'a> {
    /// The strongest entry for each of our keys.
    ours: BTreeMap<&'a str, &'a Entry>,
    /// The entries whose keys are not ours, the weakest first.
    pub foreign: Vec<&'a Entry>,
    /// Every entry of `job.labels`, the weakest first. They add up, so that none can make two jobs one.
    pub labels: Vec<&'a Entry>,
}

impl Section<'_> {
    /// Takes what `weaker` has and this lacks.
    fn inherit(&mut self, weaker: &Self) {
        for (key, entry) in &weaker.ours {
            self.ours.entry(key).or_insert(entry);
        }
        self.foreign.splice(..0, weaker.foreign.iter().copied());
        self.labels.splice(..0, weaker.labels.iter().copied());
    }
}

#[derive(Default)]
pub(super) struct Index<'a> {
    pub general: Section<'a>,
    pub jobs: BTreeMap<&'a str, Section<'a>>,
    /// The strongest entry for each key that has one value in a process, whichever section has it.
    of_process: BTreeMap<&'a str, &'a Entry>,
    /// For each key, the general entry that the strongest one overrides.
    overridden: BTreeMap<&'a str, &'a Entry>,
}

impl<'a> Index<'a> {
    /// Indexes `entries`, which come the weakest first.
    pub fn new(entries: &'a [Entry]) -> Self {
        let mut index = Self::default();
        for entry in entries {
            let section = match &entry.job {
                Some(job) => index.jobs.entry(job).or_default(),
                None => &mut index.general,
            };
            let Some(key) = keys::find(&entry.key) else {
                section.foreign.push(entry);
                continue;
            };
            if key.name == keys::LABELS {
                section.labels.push(entry);
            }
            let weaker = section.ours.insert(&entry.key, entry);
            if let Some(weaker) = weaker
                && entry.job.is_none()
            {
                index.overridden.insert(&entry.key, weaker);
            }
            if key.scope == Scope::Process {
                index.of_process.insert(&entry.key, entry);
            }
        }
        index.apply_patterns();
        index
    }

    /// Gives each section the entries of the patterns that cover its name.
    fn apply_patterns(&mut self) {
        let mut names: Vec<&str> = self.jobs.keys().copied().filter(|name| pattern::is_pattern(name)).collect();
        pattern::sort(&mut names);
        let patterns: Vec<_> = names.into_iter().map(|name| (name, self.jobs[name].clone())).collect();
        for (name, section) in &mut self.jobs {
            for (_, wider) in patterns.iter().filter(|(wider, _)| wider != name && pattern::matches(wider, name)) {
                section.inherit(wider);
            }
        }
    }

    /// The entry that wins for `key`, as the job with the section `own` sees it.
    pub fn strongest(&self, own: Option<&Section<'a>>, key: &str) -> Option<&'a Entry> {
        let of_job = || own?.ours.get(key);
        self.of_process.get(key).or_else(of_job).or_else(|| self.general.ours.get(key)).copied()
    }

    /// The keys that start with `prefix` and have an entry, as the job with the section `own` sees them.
    pub fn keys_under(&self, own: Option<&Section<'a>>, prefix: &'a str) -> BTreeSet<&'a str> {
        let mut found = BTreeSet::new();
        for entries in [&self.of_process, &self.general.ours].into_iter().chain(own.map(|section| &section.ours)) {
            found.extend(entries.range(prefix..).map(|(key, _)| *key).take_while(|key| key.starts_with(prefix)));
        }
        found
    }

    /// The entry that would win without `strongest`.
    pub fn beneath(&self, strongest: &Entry) -> Option<&'a Entry> {
        let entries = if strongest.job.is_some() { &self.general.ours } else { &self.overridden };
        entries.get(&*strongest.key).copied()
    }
}
