//! Finds the values that a text gives to secrets' keys: in queries, connection strings and HTTP headers, in JSON,
//! TOML, INI, YAML and XML, and in `Debug` output.

use std::ops::Range;

use super::keys::{is_secret_key, is_secret_pair, is_switch};

const BLANKS: [char; 2] = [' ', '\t'];
const QUOTES: [char; 2] = ['"', '\''];
/// What `Debug`, Python and lists put before a quoted value.
const WRAPPERS: [&str; 7] = ["Some(", "String(", "Secret(", "[", "b", "u", "r"];

/// The value after each `=` or `:` that follows a secret's key.
pub(super) fn after_signs(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut done = 0;
    // Lists of settings have the key in one field and its value in the next: `name="password" value="x"`.
    let mut named_secret = None;
    for (at, sign) in text.match_indices(['=', ':']) {
        if at < done {
            continue;
        }
        let key = Key::before(text, done..at);
        done = at + 1;
        let rest = &text[done..];
        let name = match named_secret.take() {
            Some(name) if key.name.eq_ignore_ascii_case("value") => name,
            _ => key.name,
        };
        if !is_secret_key(name) {
            if name.eq_ignore_ascii_case("name") || name.eq_ignore_ascii_case("key") {
                let named = leading_name(rest.trim_start_matches([' ', '"', '\'', '\\']));
                named_secret = is_secret_key(named).then_some(named);
            }
            continue;
        }
        let value = if sign == "=" { after_equals(&key, rest) } else { after_colon(&key, rest) };
        if let Some(value) = value.filter(|value| is_secret_pair(name, value)) {
            let range = range_in(text, value);
            done = range.end;
            found.push(range);
        }
    }
    found
}

struct Key<'a> {
    name: &'a str,
    is_quoted: bool,
    /// Whether a space parts it from its sign.
    is_spaced: bool,
    /// What comes before it, without the blanks between.
    lead: &'a str,
    /// The blanks between.
    gap: &'a str,
}

impl<'a> Key<'a> {
    /// The key with which this `range` of `text` ends.
    fn before(text: &'a str, range: Range<usize>) -> Self {
        let whole = &text[range.clone()];
        let unspaced = whole.trim_end_matches(BLANKS);
        // PHP prints `[password] => x`, and code has `env["TOKEN"] = x`. A `[token]:` is a log's prefix.
        let is_assigned = text[range.end..].starts_with('=');
        let unquoted = unspaced.strip_suffix(']').filter(|_| is_assigned).unwrap_or(unspaced);
        let unquoted = unquoted.trim_end_matches(['"', '\'', '\\']);
        let start = unquoted.trim_end_matches(is_in_name).len();
        let lead = text[..range.start + start].trim_end_matches(BLANKS);
        Self {
            name: &unquoted[start..],
            is_quoted: unquoted.len() < unspaced.len(),
            is_spaced: unspaced.len() < whole.len(),
            lead,
            gap: &text[lead.len()..range.start + start],
        }
    }

    /// Whether only indentation, the dash of a YAML list or a bracket is before it on its line.
    fn starts_line(&self) -> bool {
        let lead = self.lead.strip_suffix(['-', '[']).unwrap_or(self.lead).trim_end_matches(BLANKS);
        // The backslash is that of an escaped line break, whose `n` has gone to the name.
        lead.is_empty() || lead.ends_with(['\n', '\r', '\\']) || lead.ends_with(r"\n")
    }

    /// Whether it starts a word within brackets that are open, as in Go's `map[a:1 b:2]` and `{A:1 B:2}`.
    fn is_in_brackets(&self) -> bool {
        const MAX_LOOK_BACK: usize = 1024;
        if self.gap.is_empty() && !self.lead.ends_with(['[', '{']) {
            return false;
        }
        let mut closed = 0;
        for byte in self.lead.bytes().rev().take(MAX_LOOK_BACK).take_while(|byte| !matches!(byte, b'\n' | b'"')) {
            match byte {
                b'[' | b'{' if closed == 0 => return true,
                b'[' | b'{' => closed -= 1,
                b']' | b'}' => closed += 1,
                _ => {}
            }
        }
        false
    }

    /// Whether it names an HTTP header.
    fn is_header(&self) -> bool {
        let is_known = ["authorization", "cookie", "apikey"].iter().any(|known| self.name.eq_ignore_ascii_case(known));
        is_known || self.name.contains('-')
    }
}

fn after_equals<'a>(key: &Key, rest: &'a str) -> Option<&'a str> {
    // Ruby, Perl and PHP write `=>`.
    let is_arrow = |value: &&str| key.is_spaced || key.is_quoted || key.lead.ends_with(':') || quoted(value).is_some();
    let rest = rest.strip_prefix('>').filter(is_arrow).unwrap_or(rest);
    if let Some(value) = quoted(rest) {
        return Some(value);
    }
    let value = rest.trim_start_matches(BLANKS);
    if !key.is_spaced && value.len() == rest.len() {
        return Some(until(value, |c| c.is_whitespace() || "&;\"".contains(c)));
    }
    let word = until(value, char::is_whitespace);
    // These are a comparison, and an empty value before the next pair.
    let is_no_value = word.starts_with('=') || (!key.is_spaced && word.trim_end_matches('=').contains('='));
    if is_no_value || is_switch(word) {
        return None;
    }
    Some(if key.starts_line() { rest_of_line(value) } else { word })
}

fn after_colon<'a>(key: &Key, rest: &'a str) -> Option<&'a str> {
    if let Some(value) = quoted(rest) {
        return Some(value);
    }
    let value = rest.trim_start_matches(BLANKS);
    if let Some(below) = value.strip_prefix('\n').or_else(|| value.strip_prefix("\r\n")) {
        return on_next_line(key, below);
    }
    if key.is_header() && !key.is_quoted && !key.is_spaced {
        let is_list = key.name.to_ascii_lowercase().ends_with("cookie");
        return Some(until(without_scheme(value), |c| "\"'\\\r\n".contains(c) || (c == ' ' && !is_list)));
    }
    if value.len() == rest.len() && !key.is_quoted {
        // Outside brackets it is a path or an address, as in `token::parse` and `arn:aws:secret:name`.
        if value.starts_with([':', '[', '{', '<']) || value.starts_with("map[") || !key.is_in_brackets() {
            return None;
        }
        return Some(until(value, |c| c.is_whitespace() || "]}".contains(c))).filter(|word| !is_switch(word));
    }
    let word = until(value, |c| c.is_whitespace() || ",}".contains(c));
    // Test runners write `PASS: name`.
    if is_switch(word) || word.starts_with(['{', '[']) || word.ends_with('(') || key.name == "PASS" {
        return None;
    }
    if key.is_quoted || key.lead.ends_with(['{', ',']) {
        return Some(word);
    }
    if key.starts_line() {
        return Some(if matches!(word, "|" | "|-" | ">" | ">-") { block(value) } else { rest_of_line(value) });
    }
    // Within a line it may be prose, as in "cannot get token: connection refused".
    let word = until(value, char::is_whitespace);
    let is_compound = key.name.contains(['_', '.']) || key.name.chars().skip(1).any(|c| c.is_ascii_uppercase());
    let is_no_word = word.len() >= 6 && word.contains(|c: char| c.is_ascii_digit());
    (is_compound || is_no_word).then(|| word.trim_end_matches(','))
}

/// The value that `below` starts with, if it is indented beneath its key and is no mapping or list.
fn on_next_line<'a>(key: &Key, below: &'a str) -> Option<&'a str> {
    let value = below.trim_start_matches(BLANKS);
    if key.is_quoted {
        return quoted(value);
    }
    if !key.starts_line() || below.len() - value.len() <= key.gap.len() {
        return None;
    }
    let line = rest_of_line(value);
    let first_word = until(line, char::is_whitespace);
    if first_word.ends_with(':') || first_word == "-" || line.starts_with(['#', '{', '[']) || is_switch(line) {
        return None;
    }
    quoted(value).or(Some(line))
}

/// The second string of each pair whose first is a secret's key, as in `('password', 'x')` and `set("token", "x")`.
pub(super) fn in_pairs(text: &str) -> Vec<Range<usize>> {
    const QUOTING: [char; 3] = ['"', '\'', '\\'];
    let mut found = Vec::new();
    let mut rest = text;
    while let Some((_, inside)) = rest.split_once('(') {
        rest = inside;
        let Some(opened) = inside.trim_start_matches(['b', 'u', '\\']).strip_prefix(QUOTES) else { continue };
        let name = leading_name(opened);
        let Some(second) = opened[name.len()..].trim_start_matches(QUOTING).strip_prefix(',') else { continue };
        let Some(value) = is_secret_key(name).then(|| quoted(second)).flatten() else { continue };
        let range = range_in(text, value);
        rest = &text[range.end..];
        // A longer list is one of names, such as a table's columns.
        if rest.trim_start_matches(QUOTING).starts_with(')') && is_secret_pair(name, value) {
            found.push(range);
        }
    }
    found
}

/// The text of each XML element that a secret's key names, as in `<password>` or `<name>password</name><value>`.
pub(super) fn in_elements(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut is_named_secret = false;
    let mut rest = text;
    while let Some((_, tag)) = rest.split_once('<') {
        let opening = until(tag, |c| c == '>' || c == '<');
        rest = &tag[opening.len()..];
        let Some(inside) = rest.strip_prefix('>').filter(|_| !opening.starts_with('/')) else { continue };
        let content = match inside.strip_prefix("<![CDATA[") {
            Some(data) => data.split_once("]]>").map_or(data, |(data, _)| data),
            None => until(inside, |c| c == '<'),
        };
        rest = &text[range_in(text, content).end..];
        let qualified = until(opening, char::is_whitespace);
        let name = qualified.rsplit(':').next().unwrap_or(qualified);
        let has_secret_name = opening
            .split_once(" name=")
            .is_some_and(|(_, named)| is_secret_key(leading_name(named.trim_start_matches(['"', '\'', '\\']))));
        let is_secret = is_secret_pair(name, content) || has_secret_name || (is_named_secret && name == "value");
        // With no end tag it is a placeholder, as in "usage: login <password> [host]".
        let is_closed =
            rest.starts_with("]]>") || rest.strip_prefix("</").is_some_and(|end| end.starts_with(qualified));
        if is_secret && is_closed {
            found.push(range_in(text, content.trim()));
        }
        is_named_secret = matches!(name, "name" | "key") && is_secret_key(content.trim());
    }
    found
}

/// What is between the quotes that `text` starts with. The quotes may be escaped, to any depth.
pub(super) fn quoted(text: &str) -> Option<&str> {
    let mut text = text.trim_start_matches(BLANKS);
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| text.strip_prefix(wrapper)) {
        let is_bracket = text[..text.len() - inner.len()].ends_with(['(', '[']);
        text = if is_bracket { inner.trim_start() } else { inner };
    }
    let opened = text.trim_start_matches('\\');
    let escapes = text.len() - opened.len();
    let quote = opened.chars().next().filter(|c| QUOTES.contains(c))?;
    let triple = String::from_iter([quote; 3]);
    if let Some(inner) = opened.strip_prefix(&triple) {
        return Some(inner.split_once(&triple).map_or(inner, |(value, _)| value));
    }
    let inner = &opened[1..];
    for (at, _) in inner.match_indices(quote) {
        // Each escaping doubles the value's own backslashes, and adds one to those before a quote.
        let backslashes = at - inner[..at].trim_end_matches('\\').len();
        if backslashes % (2 * escapes + 2) == escapes {
            return Some(&inner[..at - escapes]);
        }
    }
    Some(inner)
}

/// A YAML block: the sign that `text` starts with, and the lines that are indented as far as the first.
fn block(text: &str) -> &str {
    let mut lines = text.split_inclusive('\n');
    let mut length = lines.next().map_or(0, str::len);
    let indentation = until(&text[length..], |c| c != ' ');
    for line in lines.take_while(|line| !indentation.is_empty() && line.starts_with(indentation)) {
        length += line.len();
    }
    text[..length].trim_end()
}

/// A header's value without a first word such as `Bearer`, which says what kind of credential follows.
fn without_scheme(value: &str) -> &str {
    const SCHEMES: [&str; 10] =
        ["Basic", "Bearer", "Token", "ApiKey", "Api-Key", "Negotiate", "NTLM", "OAuth", "Splunk", "SSWS"];
    let word = leading_name(value);
    let is_scheme = SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    if is_scheme && value[word.len()..].starts_with(' ') { value[word.len()..].trim_start_matches(' ') } else { value }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn leading_name(text: &str) -> &str {
    until(text, |c| !is_in_name(c))
}

fn rest_of_line(text: &str) -> &str {
    until(text, |c| c == '\n' || c == '\r').trim_end_matches([' ', ','])
}

fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

/// Where `part`, which is a slice of `text`, lies in it.
pub(super) fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
