//! Judges by its words how much one line tells of a failure.

use super::levels::{has_system_error, named_level};
use super::traces::starts_trace;
use crate::support::level::Level;

/// How surely a line names an error. The number is how many later lines of plain output it takes to outweigh it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// Logging below `ERROR`, advice, and commands that a shell echoes.
    Routine = 0,
    Plain = 1,
    /// It says that something is amiss, as in "not in gzip format".
    Complaint = 4,
    /// It speaks of a failure.
    Mention = 10,
    /// It was logged at `ERROR`, as a program's comment on the trace just before it may be too.
    Logged = 37,
    /// A stack trace, a line with a word such as `error:`, or an error of the system.
    Diagnosis = 40,
}

const ASIDES: [&str; 9] = ["info", "debug", "trace", "warn", "warning", "note", "hint", "detail", "context"];
const ADVICE: [&str; 4] = ["--help", "for more information", "node.js v", "(use `node "];
const DIAGNOSES: [&str; 5] = ["error:", "fatal:", "panic:", ": not found", "access denied"];
const MENTIONS: &[&str] = &[
    "error",
    "fatal",
    "fail",
    "cannot",
    "can't",
    "could not",
    "unable to",
    "exception",
    "killed",
    "timed out",
    "not found",
];
const COMPLAINTS: [&str; 13] = [
    "not",
    "no",
    "bad",
    "denied",
    "illegal",
    "invalid",
    "missing",
    "refused",
    "rejected",
    "undefined",
    "unexpected",
    "unknown",
    "unrecognized",
];

fn words(lower: &str) -> impl Iterator<Item = &str> {
    lower.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() > 1)
}

pub(super) fn weight(line: &str) -> Weight {
    let lower = line.to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let is_diagnosis = has_any(&DIAGNOSES) || has_system_error(&lower) || starts_trace(line);
    match named_level(line) {
        Some(Level::Error) if is_diagnosis => return Weight::Diagnosis,
        Some(Level::Error) => return Weight::Logged,
        Some(_) => return Weight::Routine,
        None => {}
    }
    let is_aside = lower
        .split([' ', ':'])
        .filter(|word| !word.is_empty())
        .take(4)
        .any(|word| ASIDES.contains(&word) && (lower.starts_with(word) || lower.contains(&format!("{word}:"))));
    // `set -x` marks each command that it echoes with a plus.
    if is_aside || line.starts_with('+') {
        Weight::Routine
    } else if is_diagnosis {
        Weight::Diagnosis
    } else if has_any(&ADVICE) {
        Weight::Routine
    } else if has_any(MENTIONS) {
        Weight::Mention
    } else if words(&lower).any(|word| COMPLAINTS.contains(&word)) {
        Weight::Complaint
    } else {
        Weight::Plain
    }
}

/// The program or the file that a line starts with, as in `tar: …` and `load.c:3: …`.
pub(super) fn speaker(line: &str) -> Option<&str> {
    let (name, rest) = line.split_once(':')?;
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || "./".contains(c)) && !name.contains(' ');
    // `ERROR:root:…` and `ERROR: …` are a logger's, whose lines need not be of one event.
    let is_of_logger = name.bytes().all(|byte| byte.is_ascii_uppercase()) && !rest.starts_with("  ");
    (is_name && !is_of_logger).then_some(name)
}

/// Whether `line` says that something has failed, and leaves the reason to an earlier line.
pub(super) fn is_closing_remark(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    !has_system_error(&lower) && (passes_on(&lower) || points_back(&lower) || is_tally(line) || gives_no_reason(line))
}

/// Whether a line in lower case only passes on the failure of another process or thread.
pub(super) fn passes_on(lower: &str) -> bool {
    const PHRASES: &[&str] = &[
        "broken pipe",
        "command failed",
        "exit status",
        "exit code",
        "exited with",
        "non-zero",
        "child returned",
        "any { .. }",
        "poisonerror",
        "joinerror::panic",
        "a scoped thread panicked",
        "cannot unwind",
        "*** [",
    ];
    let is_status = |text: &str| text.split(')').next().is_some_and(|number| number.parse::<u8>().is_ok());
    let has_code = lower.split_once("(code ").is_some_and(|(_, rest)| is_status(rest));
    has_code || PHRASES.iter().any(|phrase| lower.contains(phrase))
}

fn points_back(lower: &str) -> bool {
    let phrases = ["previous error", "earlier error", "above error", "errors above", "see above", "because of errors"];
    phrases.iter().any(|phrase| lower.contains(phrase)) || (lower.contains("fail") && lower.contains(" some "))
}

/// As in `2 errors`, `1 failed` and `ERROR=1`.
pub(super) fn is_tally(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    let is_outcome = |word: &str| ["error", "errors", "failed", "failure", "failures"].contains(&word);
    let is_count = |word: &str| word.parse::<u32>().is_ok();
    let words: Vec<_> = lower.split([' ', '(', ')']).map(|word| word.trim_end_matches([',', '.', ':'])).collect();
    let has_pair = words.iter().filter_map(|word| word.split_once('=')).any(|(key, n)| is_outcome(key) && is_count(n));
    // In `part 7 failed: locked`, the number is a name and a reason follows.
    let is_counted = |pair: &[&str]| is_count(pair[0]) && is_outcome(pair[1]);
    has_pair || (!lower.contains(": ") && words.windows(2).any(is_counted))
}

/// Whether it announces a failure, and has one word at most besides names and the words of any such announcement.
fn gives_no_reason(line: &str) -> bool {
    const ANNOUNCEMENTS: [&str; 9] =
        ["failed", "failure", "aborted", "aborting", "exiting", "terminated", "giving", "stopping", "errors"];
    const FILLERS: &[&str] = &[
        "critical",
        "a",
        "an",
        "at",
        "because",
        "compilation",
        "due",
        "error",
        "execution",
        "fatal",
        "has",
        "in",
        "is",
        "line",
        "not",
        "now",
        "of",
        "on",
        "the",
        "to",
        "up",
    ];
    let said = speaker(line).map_or(line, |name| &line[name.len()..]).to_ascii_lowercase();
    let words = said.split([' ', '-', ':']).map(|word| word.trim_end_matches([',', '.', ';', '!']));
    // A word with a digit, a quote or an underscore is a name.
    let words = words.filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic));
    let (announcements, others): (Vec<_>, Vec<_>) = words.partition(|word| ANNOUNCEMENTS.contains(word));
    let has_detail = said.contains("failed: ");
    !announcements.is_empty() && !has_detail && others.iter().filter(|word| !FILLERS.contains(word)).count() <= 1
}
