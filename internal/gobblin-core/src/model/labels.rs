//! The labels that tell the copies of one job apart.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::support::secrets::Secrets;
use crate::support::text::{self, fingerprint};

pub const MAX_LABELS: usize = 8;
/// The most bytes of a label's name.
const MAX_KEY_LEN: usize = 63;
/// The most bytes of a label's value, and of a partition.
pub const MAX_LABEL_VALUE_LEN: usize = 200;
/// The label that stands for all those past [`MAX_LABELS`].
const OVERFLOW_KEY: &str = "more_labels";
/// Prometheus takes a label with no value for no label, which would make two jobs one.
const EMPTY_VALUE: &str = "(empty)";

/// Labels in the order of their names. Collecting them takes them as they are stored; see [`Self::checked`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Labels(Arc<BTreeMap<String, String>>);

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(Arc::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
    }
}

fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn checked_key(key: &str, secrets: &Secrets, problems: &mut Vec<String>) -> String {
    let key = secrets.name(key);
    if (1..=MAX_KEY_LEN).contains(&key.len()) && key.chars().all(is_key_character) {
        return key.into_owned();
    }
    let stem: String = key.chars().map(|c| if is_key_character(c) { c } else { '_' }).take(32).collect();
    let kept = format!("{stem}_{:016x}", fingerprint(&key));
    problems.push(format!(
        "the label `{}` is kept as `{kept}`; name a label with up to {MAX_KEY_LEN} letters, digits, `_`, `-` or `.`",
        text::clip(&key, 100)
    ));
    kept
}

fn checked_value(key: &str, value: &str, secrets: &Secrets, problems: &mut Vec<String>) -> String {
    let value = secrets.label(key, value);
    if value.is_empty() {
        problems.push(format!("the label `{key}` has no value, and is kept as `{EMPTY_VALUE}`; give it one"));
        return EMPTY_VALUE.to_owned();
    }
    if value.len() > MAX_LABEL_VALUE_LEN {
        problems.push(format!("the value of the label `{key}` is cut; keep it within {MAX_LABEL_VALUE_LEN} bytes"));
    }
    text::clip(&value, MAX_LABEL_VALUE_LEN).into_owned()
}

impl Labels {
    /// The labels as they are stored, and a sentence on each that had to change. Of two with one name, the later wins.
    ///
    /// Whatever is changed or left out leaves a fingerprint, so that labels which differ never become the same.
    pub fn checked<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>, secrets: &Secrets) -> (Self, Vec<String>) {
        let mut problems = Vec::new();
        let mut labels = BTreeMap::new();
        for (key, value) in BTreeMap::from_iter(pairs) {
            let key = checked_key(key, secrets, &mut problems);
            let value = checked_value(&key, value, secrets, &mut problems);
            labels.insert(key, value);
        }
        let mut overflow = labels.remove(OVERFLOW_KEY);
        if let Some(first_extra) = labels.keys().nth(MAX_LABELS).cloned() {
            let extra = labels.split_off(&first_extra);
            problems.push(format!(
                "a job has up to {MAX_LABELS} labels, so `{OVERFLOW_KEY}` stands for `{first_extra}` and any after it; \
                 make some of them properties"
            ));
            let all = serde_json::to_string(&(&overflow, &extra)).unwrap_or_default();
            overflow = Some(format!("{:016x}", fingerprint(&all)));
        }
        labels.extend(overflow.map(|value| (OVERFLOW_KEY.to_owned(), value)));
        (Self(Arc::new(labels)), problems)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether it has each of `other`.
    pub fn includes(&self, other: &Self) -> bool {
        other.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    /// Whether each label that both have has one value.
    pub fn agrees_with(&self, other: &Self) -> bool {
        other.iter().all(|(key, value)| self.get(key).is_none_or(|own| own == value))
    }

    /// The labels with `_` for each character that Prometheus allows in no name. Where that makes two names one,
    /// their values are joined, as OpenTelemetry joins them.
    pub fn for_prometheus(&self) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::<String, String>::new();
        for (key, value) in self.iter() {
            let joined = labels.entry(key.replace(['-', '.'], "_")).or_default();
            if !joined.is_empty() {
                joined.push(';');
            }
            joined.push_str(value);
        }
        labels
    }
}

/// `environment=prod,tenant=t03`, as the setting `job.labels` takes it.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&label_list(self.iter()))
    }
}

/// The pairs with commas between them. A backslash goes before each comma and backslash of their own.
pub fn label_list<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let escaped = |(key, value)| format!("{key}={value}").replace('\\', r"\\").replace(',', r"\,");
    Vec::from_iter(pairs.into_iter().map(escaped)).join(",")
}

/// The items of a [`label_list`], without the spaces around them.
pub fn split_label_list(list: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut characters = list.chars().peekable();
    while let Some(c) = characters.next() {
        match c {
            ',' => items.push(std::mem::take(&mut item)),
            '\\' => item.push(characters.next_if(|next| matches!(next, ',' | '\\')).unwrap_or(c)),
            _ => item.push(c),
        }
    }
    items.push(item);
    items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}

/// Reads `KEY=VALUE`.
pub fn parse_label(item: &str) -> Result<(String, String), String> {
    match item.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.trim().to_owned())),
        _ => Err("write a label as KEY=VALUE, such as tenant=t03".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn bad_labels_draw_one_message_and_stay_apart() {
        let long = |middle| format!("{0}{middle}{0}", "x".repeat(300));
        let nine =
            |last: &str| (1..=9).map(|n| (format!("k{n}"), if n == 9 { last } else { "v" }.to_owned())).collect();
        let one = |key: &str, value: &str| vec![(key.to_owned(), value.to_owned())];
        let inputs = [
            nine("a"),
            nine("b"),
            one("a b", "v"),
            one("a/b", "v"),
            one("", "v"),
            one(&long('a'), "v"),
            one(&long('b'), "v"),
            one("k", &long('a')),
            one("k", &long('b')),
            one("k", ""),
        ];
        let mut seen = HashSet::from([Labels::default()]);
        for pairs in inputs {
            let (labels, problems) = Labels::checked(pairs.iter().map(|(k, v)| (&**k, &**v)), &Secrets::default());
            assert_eq!(problems.len(), 1, "{pairs:?}: {problems:?}");
            assert_eq!(Labels::checked(labels.iter(), &Secrets::default()), (labels.clone(), Vec::new()));
            assert!(seen.insert(labels), "{pairs:?}");
        }
    }

    #[test]
    fn secret_values_are_masked_and_stay_apart() {
        let masked = |value| Labels::checked([("api_token", value)], &Secrets::default()).0;
        assert!(!masked("first-0123456789").to_string().contains("first"));
        assert_ne!(masked("first-0123456789"), masked("other-0123456789"));
        assert_eq!(Labels::checked(masked("first").iter(), &Secrets::default()).0, masked("first"));
    }

    #[test]
    fn a_list_reads_back() {
        let pairs = [("a", r"x,y\"), ("b", r"C:\data=1")];
        let items = split_label_list(&format!(" {}, ", label_list(pairs)));
        assert_eq!(items, [r"a=x,y\", r"b=C:\data=1"]);
        assert_eq!(split_label_list(r"b=C:\data"), [r"b=C:\data"]);
    }
}
