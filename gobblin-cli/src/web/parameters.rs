//! A request's query string: read with errors that name the parameter, and written into links.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use gobblin_core::model::{JobFilter, JobId, Labels, parse_label};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;

use super::problem::Problem;
use super::urls::encoded;
use crate::present::filters;

/// The parameters that may be given several times.
const WHERE: &str = "where";
const LABEL: &str = "label";

#[derive(Clone, Default)]
pub struct Parameters {
    pairs: Vec<(String, String)>,
    /// For a page, the values that could not be read so far. The API refuses them instead.
    ignored: Option<Arc<Mutex<Vec<Ignored>>>>,
}

struct Ignored {
    pair: (String, String),
    cause: String,
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&request.uri)
            .map_err(|rejection| Problem::bad_request(rejection.body_text()))?;
        let mut seen = HashSet::new();
        match pairs.iter().find(|(key, _)| key != WHERE && key != LABEL && !seen.insert(key)) {
            Some((key, _)) => {
                Err(Problem::bad_request(format!("`{}` is given twice; give it once", text::printable(key))))
            }
            None => Ok(Self { pairs, ignored: None }),
        }
    }
}

/// Shortens a name or an id from a URL as it would have been shortened when it was stored.
pub fn as_stored(text: &str) -> String {
    text::clip(text, text::NAME_LIMIT).into_owned()
}

impl Parameters {
    /// Makes a value that cannot be read count as not given, so that a typo does not cost the page.
    pub fn lenient(self) -> Self {
        Self { ignored: Some(Arc::default()), ..self }
    }

    /// Why each such value could not be read.
    pub fn causes_of_ignoring(&self) -> Vec<String> {
        let Some(ignored) = &self.ignored else { return Vec::new() };
        lock(ignored).iter().map(|ignored| ignored.cause.clone()).collect()
    }

    /// A job's name, which may be empty.
    pub fn job(&self, key: &str) -> Option<String> {
        self.pairs.iter().find(|(known, _)| known == key).map(|(_, value)| as_stored(value))
    }

    /// Each `label=KEY=VALUE`.
    pub fn labels(&self) -> Result<Labels, Problem> {
        let mut labels = Vec::new();
        for (_, pair) in self.pairs.iter().filter(|(key, value)| key == LABEL && !value.is_empty()) {
            let Some((key, _)) = self.parse(LABEL, pair, parse_label)? else { continue };
            // A value from code may have spaces at its ends, and our own links give it as it is stored.
            labels.push((key, pair.split_once('=').map_or("", |(_, value)| value)));
        }
        Ok(labels.into_iter().collect())
    }

    /// The jobs that `job` and `label` pick.
    pub fn jobs(&self) -> Result<JobFilter, Problem> {
        Ok(JobFilter::new(self.job("job"), self.labels()?))
    }

    /// These parameters, with the job's name as `key` and with its labels.
    pub fn with_job(&self, key: &str, job: &JobId) -> Self {
        let mut changed = self.without(&[LABEL]).with(key, &job.name);
        changed.pairs.extend(job.labels.iter().map(|(key, value)| (LABEL.to_owned(), format!("{key}={value}"))));
        changed
    }

    /// A form sends the fields that are left empty too, so those count as not given.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.pairs.iter().find(|(known, value)| known == key && !value.is_empty()).map(|(_, value)| &**value)
    }

    pub fn name(&self, key: &str) -> Option<String> {
        self.text(key).map(as_stored)
    }

    pub fn parsed<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Problem> {
        self.text(key).map_or(Ok(None), |value| self.parse(key, value, parse))
    }

    fn parse<T>(
        &self,
        key: &str,
        value: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let fix = match parse(value) {
            Ok(parsed) => return Ok(Some(parsed)),
            Err(fix) => fix,
        };
        let cause = format!("`{key}` cannot be `{}`: {fix}", text::printable(&text::clip(value, 100)));
        let Some(ignored) = &self.ignored else { return Err(Problem::bad_request(cause)) };
        let pair = (key.to_owned(), value.to_owned());
        if !self.is_ignored(&pair) {
            lock(ignored).push(Ignored { pair, cause });
        }
        Ok(None)
    }

    fn is_ignored(&self, pair: &(String, String)) -> bool {
        self.ignored.as_ref().is_some_and(|ignored| lock(ignored).iter().any(|ignored| ignored.pair == *pair))
    }

    /// Whether `key` is `true`.
    pub fn flag(&self, key: &str) -> Result<bool, Problem> {
        Ok(self.choice(key, &[("true", true), ("false", false)])?.unwrap_or(false))
    }

    pub fn number(&self, key: &str) -> Result<Option<u64>, Problem> {
        self.parsed(key, |value| value.trim().parse().map_err(|_| "write a whole number".into()))
    }

    /// `limit`, or else `usual`.
    pub fn limit(&self, usual: u32, most: u32) -> Result<u32, Problem> {
        let parse = |value: &str| {
            value.parse().ok().filter(|limit| *limit <= most).ok_or(format!("write a number up to {most}"))
        };
        Ok(self.parsed("limit", parse)?.unwrap_or(usual))
    }

    /// The value that `choices` have for the word given, in any letter case.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Problem> {
        self.parsed(key, |value| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value.trim()));
            let words = || Vec::from_iter(choices.iter().map(|(word, _)| word.to_lowercase())).join(", ");
            chosen.map(|(_, choice)| *choice).ok_or_else(|| format!("write one of {}", words()))
        })
    }

    /// Each `where=KEY=VALUE`.
    pub fn properties(&self) -> Result<Vec<(String, String)>, Problem> {
        let pairs = self.pairs.iter().filter(|(key, value)| key == WHERE && !value.is_empty());
        pairs.filter_map(|(_, pair)| self.parse(WHERE, pair, filters::property).transpose()).collect()
    }

    /// A misspelt filter must not pass for one that everything meets.
    pub fn allow_only(&self, keys: &[&str]) -> Result<(), Problem> {
        let Some((key, _)) = self.pairs.iter().find(|(key, _)| !keys.contains(&&**key)) else { return Ok(()) };
        let known = if keys.is_empty() { "none".into() } else { keys.join(", ") };
        Err(Problem::bad_request(format!("there is no parameter `{}`; this route takes {known}", text::printable(key))))
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        self.retaining(|key, _| !keys.contains(&key))
    }

    pub fn only(&self, keys: &[&str]) -> Self {
        self.retaining(|key, value| keys.contains(&key) && !value.is_empty())
    }

    /// These parameters, without the label that has the name of `label`.
    pub fn without_label(&self, label: &str) -> Self {
        let name_of = |label: &str| parse_label(label).map(|(name, _)| name);
        self.retaining(|key, value| key != LABEL || name_of(value) != name_of(label))
    }

    /// These parameters, and one more label.
    pub fn with_label(&self, label: &str) -> Self {
        let mut changed = self.without_label(label);
        changed.pairs.push((LABEL.into(), label.into()));
        changed
    }

    /// No link passes on a value that has been ignored.
    fn retaining(&self, is_kept: impl Fn(&str, &str) -> bool) -> Self {
        let pairs = self.pairs.iter().filter(|pair| is_kept(&pair.0, &pair.1) && !self.is_ignored(pair));
        Self { pairs: pairs.cloned().collect(), ignored: self.ignored.clone() }
    }

    pub fn with(&self, key: &str, value: impl fmt::Display) -> Self {
        let mut changed = self.without(&[key]);
        changed.pairs.push((key.into(), value.to_string()));
        changed
    }

    pub fn pairs(&self) -> &[(String, String)] {
        &self.pairs
    }
}

/// The query string with its question mark, if there is any.
impl fmt::Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (key, value)) in self.pairs.iter().enumerate() {
            write!(f, "{}{}={}", if index == 0 { '?' } else { '&' }, encoded(key), encoded(value))?;
        }
        Ok(())
    }
}
