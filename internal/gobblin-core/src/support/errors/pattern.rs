//! Reduces an error to what all errors have in common that one fix would mend.

/// Stands for whatever may differ.
const BLANK: &str = "#";
const QUOTES: [(char, char); 6] = [('\'', '\''), ('"', '"'), ('`', '`'), ('`', '\''), ('‘', '’'), ('“', '”')];
const SOURCE_FILES: [&str; 14] =
    ["rs", "py", "go", "java", "scala", "kt", "js", "ts", "c", "cpp", "rb", "pl", "sh", "sql"];
const DATA_FILES: [&str; 11] = ["avro", "csv", "gz", "json", "jsonl", "parquet", "tsv", "txt", "xlsx", "xml", "zip"];
/// A number after one of these words is a code.
const CODE_WORDS: [&str; 9] =
    ["status", "code", "errno", "signal", "sqlstate", "exit", "http", "status_code", "statuscode"];
/// An HTTP status may follow one of these, or a verb in the past tense.
const STATUS_WORDS: [&str; 10] = ["a", "got", "gave", "said", "says", "was", "with", "response", "reply", "answer"];

/// `line` with a mark in the place of each quoted value, id, path and number, and of the name of its `task`.
///
/// Statuses, exit codes and places in source code stay.
pub fn pattern(line: &str, task: &str) -> String {
    // A name with a digit is blanked anyway, and one such as `1` must not hide an exit status.
    let line = if task.parse::<u64>().is_ok() { line.to_owned() } else { without_word(line, task) };
    let mut pattern = String::with_capacity(line.len());
    let mut done = 0;
    while let Some((start, end)) = next_quote(&line, done) {
        let quoted = &line[start..end];
        pattern += &without_ids(&line[done..start]);
        // As in `Error: "disk full"`, where nothing else is said.
        let is_whole_message = quoted.contains(' ') && line[..start].split_whitespace().count() <= 1;
        if is_whole_message {
            pattern += &without_ids(quoted);
        } else {
            pattern += BLANK;
            pattern.extend(words(quoted).filter(|word| word.is_code() || word.is_place()).map(|word| word.text));
        }
        done = end;
    }
    pattern + &without_ids(&line[done..])
}

/// `line` with a mark for each place where `word` stands alone.
fn without_word(line: &str, word: &str) -> String {
    let mut rest = String::new();
    let mut done = 0;
    for (at, _) in line.match_indices(word).filter(|_| !word.is_empty()) {
        let end = at + word.len();
        if !line[..at].ends_with(char::is_alphanumeric) && !line[end..].starts_with(char::is_alphanumeric) {
            rest += &line[done..at];
            rest += BLANK;
            done = end;
        }
    }
    rest + &line[done..]
}

/// Where the first quoted text from `from` on starts and ends, with its quotes. An apostrophe is no quote.
fn next_quote(line: &str, from: usize) -> Option<(usize, usize)> {
    line[from..].char_indices().find_map(|(offset, opening)| {
        let start = from + offset;
        // Python writes bytes as `b'…'`.
        let before = line[..start].strip_suffix('b').unwrap_or(&line[..start]);
        if !QUOTES.iter().any(|(known, _)| *known == opening) || before.ends_with(char::is_alphanumeric) {
            return None;
        }
        let inside = start + opening.len_utf8();
        line[inside..].char_indices().find_map(|(offset, closing)| {
            let end = inside + offset + closing.len_utf8();
            let is_escaped = line[..inside + offset].ends_with('\\');
            let closes = QUOTES.contains(&(opening, closing)) && !line[end..].starts_with(char::is_alphanumeric);
            (closes && !is_escaped).then_some((start, end))
        })
    })
}

fn without_ids(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    let mut done = 0;
    for word in words(text).filter(|word| word.is_id() && !word.is_code() && !word.is_place()) {
        pattern += &word.before[done..];
        pattern += BLANK;
        done = word.before.len() + word.text.len();
    }
    pattern + &text[done..]
}

/// A UUID, an address, a path or a time is one word.
struct Word<'a> {
    before: &'a str,
    text: &'a str,
    after: &'a str,
}

fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    let is_in_word = |c: char| c.is_alphanumeric() || "-_.,:/+@#".contains(c);
    let mut next = 0;
    text.split_inclusive(move |c| !is_in_word(c)).filter_map(move |piece| {
        let whole = piece.trim_end_matches(|c| !is_in_word(c) || ".,:".contains(c));
        let word = whole.trim_start_matches([':', ',']);
        let end = next + whole.len();
        next += piece.len();
        (!word.is_empty()).then(|| Word { before: &text[..end - word.len()], text: word, after: &text[end..] })
    })
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

impl Word<'_> {
    fn is_id(&self) -> bool {
        let is_hex = self.text.len() >= 8 && self.text.chars().all(|c| c.is_ascii_hexdigit());
        let has_mark = self.text.contains(|c: char| c.is_ascii_digit() || "/@#".contains(c));
        is_hex || has_mark || has_extension(self.text, &DATA_FILES)
    }

    /// As in `src/load.rs:17:5`, and the number in `load.pl line 17`.
    fn is_place(&self) -> bool {
        if let Some((path, _)) = self.text.split_once(':') {
            return has_extension(path, &SOURCE_FILES);
        }
        let file = self.before.strip_suffix(" line ").map(|file| file.trim_end_matches([':', ',', '"']));
        file.is_some_and(|file| has_extension(file, &SOURCE_FILES))
    }

    /// Whether it is an HTTP status, an exit status or the number of an error.
    fn is_code(&self) -> bool {
        let digits = self.text.strip_prefix('-').unwrap_or(self.text);
        if digits.len() > 5 || !digits.starts_with(|c: char| c.is_ascii_digit()) || digits.contains(['.', ',', ':']) {
            return false;
        }
        let lead = self.before.trim_end_matches(|c: char| !c.is_alphanumeric());
        let previous = lead.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        let previous = previous.to_ascii_lowercase();
        let next = self.after.strip_prefix(' ').and_then(|rest| rest.chars().next());
        if CODE_WORDS.contains(&&*previous) || lead.ends_with("HTTP/1.1") || lead.ends_with("exited with") {
            return true;
        }
        // `ERROR 17 rows are bad` has a count.
        if previous == "error" && !next.is_some_and(char::is_lowercase) {
            return true;
        }
        if !matches!(digits.parse::<u16>(), Ok(400..=431 | 500..=511 | 520..=530)) {
            return false;
        }
        let is_reported = STATUS_WORDS.contains(&&*previous) || previous.ends_with("ed");
        // `row 404` is a number like any other, but `404 Not Found` and `GET /a: 404` are not.
        let follows_noun = lead.ends_with(char::is_alphabetic) && self.before.len() == lead.len() + 1;
        let is_amount = next.is_some_and(char::is_lowercase) && !self.is_before_preposition();
        next.is_some_and(char::is_uppercase) || ((is_reported || !follows_noun) && !is_amount)
    }

    fn is_before_preposition(&self) -> bool {
        let next = self.after.split_whitespace().next().unwrap_or_default();
        ["after", "at", "error", "for", "from", "on", "response", "status", "to", "when", "while"].contains(&next)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Whether `template` gives one pattern for all `values`, or else one for each.
    fn is_one_cause(template: &str, values: &[&str]) -> bool {
        let patterns: BTreeSet<_> = values.iter().map(|value| pattern(&template.replace("{}", value), "1")).collect();
        assert!(patterns.len() == 1 || patterns.len() == values.len(), "{patterns:?}");
        patterns.len() == 1
    }

    #[test]
    fn statuses_exit_codes_and_places_keep_errors_apart() {
        let of_http = [
            "GET /pages/7: the server answered {}",
            "HTTP status server error ({} Service Unavailable) for url (http://a/7)",
            "{} Client Error: for url: http://a/7",
            "Server error '{} Unavailable' for url 'http://a/7'",
            "HTTP Error {}: no",
            "curl: (22) The requested URL returned error: {}",
            "An error occurred ({}) when calling the HeadObject operation",
            "Request failed with status code {}",
            "GET /pages/7 -> {}",
            "got {} from the server",
            r#"the server said {"status":{},"id":7}"#,
            "ApiError { status: {}, body: \"no\" }",
        ];
        for template in of_http {
            assert!(!is_one_cause(template, &["503", "404", "401"]), "{template}");
        }
        for template in [
            "no rows (sh exited with status {})",
            "cannot open it (os error {})",
            "[Errno {}] no",
            "panicked at src/load.rs:{}:5: no rows",
            "no rows at load.pl line {}.",
            "load.sh: line {}: no rows",
        ] {
            assert!(!is_one_cause(template, &["1", "2", "137"]), "{template}");
        }
        assert!(!is_one_cause("Error: \"{}\"", &["disk full", "no rows"]));
        assert!(!is_one_cause("can't {} the user's rows", &["read", "write"]));
    }

    #[test]
    fn values_ids_and_amounts_do_not() {
        for template in [
            "row {}: Invalid date",
            "row {} timed out",
            "GET /pages/{}: the server answered 503",
            "{} rows were rejected",
            "ERROR {} rows were rejected",
            "timed out after {} ms",
            "orders.csv:{}: no id",
            "panicked at src/load.rs:3:5: the len is 2 but the index is {}",
            "could not convert '{}'",
        ] {
            let values: &[_] =
                if template.ends_with("'{}'") { &["7", "n/a", "O'Hara", ""] } else { &["7", "404", "1,503"] };
            assert!(is_one_cause(template, values), "{template}");
        }
        for template in [
            "KeyError: '{}'",
            "invalid input syntax for type integer: \"{}\"",
            "unknown variant `{}`, expected `a`",
            "cannot stat ‘{}’",
            "cannot read /in/{}/part: no access",
            "cannot read {}.csv",
            "{}@example.com has bounced",
        ] {
            assert!(is_one_cause(template, &["abc", "été", "x9"]), "{template}");
        }
        assert!(is_one_cause("no city called '{}'", &["Oslo", "New York City"]));
    }
}
