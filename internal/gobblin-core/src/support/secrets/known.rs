//! Finds known values in a text, as they were given and as programs encode them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::escapes::{is_never_escaped, unescaped};

/// The base64 of a shorter value has so few characters of its own that it would turn up by chance.
const MIN_LEN_IN_BASE64: usize = 8;
/// Less than this, without its quotes and backslashes, would turn up by chance.
const MIN_LEN_UNESCAPED: usize = 6;
/// A shorter start of a value would turn up by chance, and tells little.
const MIN_LEN_CUT: usize = 3;
/// The punctuation that percent-encoders keep: RFC 3986's, Python's, JavaScript's, that of forms, and none.
const KEPT_IN_URLS: [&str; 5] = ["-._~", "-._~/", "-._~!*'()", "-._*", ""];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KnownValues {
    values: BTreeSet<String>,
    /// Built at the first search, as many processes never make one.
    #[serde(skip)]
    searcher: OnceLock<Option<AhoCorasick>>,
    /// Finds values in a text without its quotes and escapes. It is `None` if no value could have any.
    #[serde(skip)]
    unescaped_searcher: OnceLock<Option<AhoCorasick>>,
}

impl KnownValues {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn insert(&mut self, value: &str) {
        if !value.is_empty() && self.values.insert(value.to_owned()) {
            self.searcher.take();
            self.unescaped_searcher.take();
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for value in &other.values {
            self.insert(value);
        }
    }

    /// Where the values are in `text`. The ranges may overlap.
    pub fn find_in(&self, text: &str) -> Vec<Range<usize>> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let build = || AhoCorasick::new(self.values.iter().flat_map(|value| forms_of(value))).ok();
        match self.searcher.get_or_init(build) {
            Some(searcher) if text.len() < searcher.min_pattern_len() => Vec::new(),
            Some(searcher) => {
                searcher.find_overlapping_iter(text).map(|found| found.range()).chain(self.find_escaped(text)).collect()
            }
            // Only gigabytes of values fail to build, and then any text may hold one.
            None => std::iter::once(0..text.len()).collect(),
        }
    }

    /// Where `text` ends with the start of a value.
    pub fn find_cut_in(&self, text: &str) -> Option<Range<usize>> {
        let start_length = |value: &String| {
            let mut lengths = (MIN_LEN_CUT..=value.len().min(text.len())).rev();
            lengths.find(|&length| value.get(..length).is_some_and(|start| text.ends_with(start)))
        };
        self.values.iter().filter_map(start_length).max().map(|length| text.len() - length..text.len())
    }

    /// Where the values are in `text` with quotes or backslash escapes within them.
    fn find_escaped(&self, text: &str) -> Vec<Range<usize>> {
        let bytes_of = |text: &str| Vec::from_iter(unescaped(text).map(|(byte, _)| byte));
        let build = || {
            let values = self.values.iter().filter(|value| !is_never_escaped(value)).map(|value| bytes_of(value));
            let values = Vec::from_iter(values.filter(|value| value.len() >= MIN_LEN_UNESCAPED));
            if values.is_empty() { None } else { AhoCorasick::new(values).ok() }
        };
        let Some(searcher) = self.unescaped_searcher.get_or_init(build) else { return Vec::new() };
        if !text.contains(['\\', '\'', '"']) {
            return Vec::new();
        }
        let matches = Vec::from_iter(searcher.find_overlapping_iter(&bytes_of(text)));
        if matches.is_empty() {
            return Vec::new();
        }
        let places = Vec::from_iter(unescaped(text).map(|(_, place)| place));
        let ranges = matches.iter().map(|found| places[found.start()].start..places[found.end() - 1].end);
        // An escape in a value may stand for a part of a character.
        ranges.filter(|range| text.get(range.clone()).is_some()).collect()
    }
}

fn forms_of(value: &str) -> BTreeSet<String> {
    let mut forms = BTreeSet::from([value.to_owned(), in_xml(value)]);
    let json = in_json(value);
    for escaped in [in_debug(value), ascii_only(&json), json.replace('/', r"\/"), json] {
        // JSON is escaped once more in a field that is formatted with `?`.
        forms.insert(in_debug(&escaped));
        forms.insert(escaped);
    }
    for kept in KEPT_IN_URLS {
        for is_upper_case in [true, false] {
            let encoded = in_url(value, kept, is_upper_case);
            forms.insert(encoded.replace("%20", "+"));
            forms.insert(encoded);
        }
    }
    if value.len() >= MIN_LEN_IN_BASE64 {
        forms.extend(in_base64(value));
    }
    forms
}

fn in_json(value: &str) -> String {
    without_quotes(&serde_json::Value::from(value).to_string())
}

fn in_debug(value: &str) -> String {
    without_quotes(&format!("{value:?}"))
}

fn without_quotes(quoted: &str) -> String {
    quoted[1..quoted.len() - 1].to_owned()
}

/// JSON as Python writes it.
fn ascii_only(json: &str) -> String {
    let mut escaped = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => escaped.push(byte.into()),
            _ => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}

fn in_xml(value: &str) -> String {
    value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn in_url(value: &str, kept: &str, is_upper_case: bool) -> String {
    let mut encoded = String::new();
    for byte in value.bytes() {
        if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) {
            encoded.push(byte.into());
        } else if is_upper_case {
            encoded.push_str(&format!("%{byte:02X}"));
        } else {
            encoded.push_str(&format!("%{byte:02x}"));
        }
    }
    encoded
}

/// Within a longer text, as in `user:password`, a value may start at any of the three bytes of a group. Each form has
/// the characters that the value alone decides.
fn in_base64(value: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            let bytes = [&[0; 2][..offset], value.as_bytes()].concat();
            let encoded = engine.encode(&bytes);
            let start = (offset * 8).div_ceil(6);
            forms.push(encoded[start..bytes.len() * 8 / 6].to_owned());
            // At the end of a text, the last character is the value's too.
            forms.push(encoded[start..].to_owned());
        }
    }
    forms
}
