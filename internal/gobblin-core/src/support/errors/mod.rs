//! Finds the line that names an error among stack traces and other output.

use std::borrow::Cow;

const TRACEBACK: &str = "Traceback (most recent call last):";
/// The most lines that an exception's message is taken to have before its stack.
const MESSAGE_LINES: usize = 30;

/// How many later lines of plain output it takes to outweigh each kind of line.
const WEIGHT_OF_DIAGNOSIS: usize = 40;
const WEIGHT_OF_MENTION: usize = 10;

/// The one line of `error` that names it. That is the first, unless a later one says what that only leads up to.
pub fn headline(error: &str) -> Cow<'_, str> {
    let lines: Vec<_> = error.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    let Some(&first) = lines.first() else { return "".into() };
    let found = if lines.len() > 1 { find_error(&lines) } else { None };
    let Some(found) = found.filter(|found| found.weight >= WEIGHT_OF_DIAGNOSIS && !first.contains(&found.headline))
    else {
        return match lines.get(1) {
            Some(second) if first.ends_with(':') => format!("{first} {}", second.trim_start()).into(),
            _ => first.into(),
        };
    };
    if let Some(subject) = first.strip_suffix(TRACEBACK) {
        return format!("{subject}{}", found.headline).into();
    }
    if found.first_line == 0 {
        return found.headline.into();
    }
    if first.ends_with(':') {
        return format!("{first} {}", found.headline).into();
    }
    if single_line(&lines, 0).weight >= WEIGHT_OF_MENTION { first.into() } else { found.headline.into() }
}

/// Lines that may tell why something failed.
pub struct Candidate {
    /// What they say, on one line.
    pub headline: String,
    /// The index of the first of them.
    pub first_line: usize,
    last_line: usize,
    weight: usize,
}

/// The likeliest error. A later one beats an earlier, and a stack trace beats a mere mention.
pub fn find_error(lines: &[&str]) -> Option<Candidate> {
    let mut best = None;
    let mut best_score = 0;
    // Routine logging and indented detail do not put an error further in the past.
    let mut distance = 0;
    let mut at = 0;
    while at < lines.len() {
        let recognisers = [python_traceback, rust_panic, error_chain, stack_trace];
        let structured = recognisers.iter().find_map(|recognise| recognise(lines, at));
        let candidate = structured.unwrap_or_else(|| single_line(lines, at));
        at = candidate.last_line + 1;
        let is_routine = candidate.weight == 0;
        if !is_routine {
            distance += 1;
        }
        let score = if is_routine { 0 } else { distance + candidate.weight };
        if score >= best_score {
            best_score = score;
            best = Some(candidate);
        }
    }
    best
}

/// Whether `line` starts with a space or a tab, as the frames of a stack do.
pub fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

/// The index of the first line from `start` that does not meet `test`.
fn skip(lines: &[&str], start: usize, test: impl Fn(&str) -> bool) -> usize {
    start + lines.iter().skip(start).take_while(|line| test(line)).count()
}

fn diagnosis(headline: String, first_line: usize, last_line: usize) -> Option<Candidate> {
    Some(Candidate { headline, first_line, last_line, weight: WEIGHT_OF_DIAGNOSIS })
}

/// Python names the exception after its frames.
fn python_traceback(lines: &[&str], at: usize) -> Option<Candidate> {
    if lines[at].ends_with("Exception Group Traceback (most recent call last):") {
        // A group is drawn in a box, and its members say more than its own message does.
        let end = skip(lines, at + 1, is_indented);
        let mut inside = lines[at..end].iter().map(|line| line.trim_start_matches([' ', '|']));
        return diagnosis(inside.rfind(|line| names_exception(line))?.to_owned(), at, end - 1);
    }
    if !lines[at].ends_with(TRACEBACK) {
        return None;
    }
    let end = skip(lines, at + 1, is_indented);
    diagnosis((*lines.get(end)?).to_owned(), at, end)
}

/// Rust gives the place of a panic, and its message on the next line.
fn rust_panic(lines: &[&str], at: usize) -> Option<Candidate> {
    /// What a thread says when it only passes on another's panic.
    const ECHOES: [&str; 5] =
        ["Any { .. }", "PoisonError", "JoinError::Panic", "a scoped thread panicked", "cannot unwind"];
    let (_, place) = lines[at].strip_prefix("thread '")?.split_once(" panicked at ")?;
    let mut last_line = at;
    let mut headline = format!("panicked at {place}");
    if let Some(place) = place.strip_suffix(':')
        && let Some(message) = lines.get(at + 1)
    {
        last_line = at + 1;
        headline = format!("panicked at {place}: {message}");
    }
    let is_echo = ECHOES.iter().any(|echo| headline.contains(echo));
    let weight = if is_echo { WEIGHT_OF_MENTION } else { WEIGHT_OF_DIAGNOSIS };
    Some(Candidate { headline, first_line: at, last_line, weight })
}

/// `anyhow` and Cargo list an error's causes beneath it, and the last is the root.
fn error_chain(lines: &[&str], at: usize) -> Option<Candidate> {
    if lines.get(at + 1) != Some(&"Caused by:") {
        return None;
    }
    let end = skip(lines, at + 1, |line| is_indented(line) || line == "Caused by:");
    let root = lines[end - 1].trim_start();
    let root = root.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(": ").unwrap_or(root);
    diagnosis(format!("{}: {root}", lines[at]), at, end - 1)
}

/// Java and Node name the exception before its frames, and its causes after them.
fn stack_trace(lines: &[&str], at: usize) -> Option<Candidate> {
    let is_frame = |line: &str| is_indented(line) && line.trim_start().starts_with("at ");
    let header = lines[at].trim_start();
    let header = match header.strip_prefix("Exception in thread \"") {
        Some(rest) => rest.split_once("\" ")?.1,
        None if names_exception(header) => header,
        None => return None,
    };
    // The frames may follow a message of several lines.
    let frames_after = |header: usize| {
        let mut following = lines.iter().skip(header + 1).take(MESSAGE_LINES).take_while(|line| !starts_trace(line));
        following.position(|line| is_frame(line)).map(|offset| header + 1 + offset)
    };
    let mut end = skip(lines, frames_after(at)?, is_indented);
    let mut root = lines[at..end].iter().rev().find_map(|line| line.trim_start().strip_prefix("[cause]: "));
    while let Some(cause) = lines.get(end).and_then(|line| line.strip_prefix("Caused by: ")) {
        root = Some(cause);
        end = skip(lines, frames_after(end).unwrap_or(end + 1), is_indented);
    }
    match root {
        Some(root) if !header.contains(root) => diagnosis(format!("{header}; caused by {root}"), at, end - 1),
        _ => diagnosis(header.to_owned(), at, end - 1),
    }
}

/// Whether `line` begins a traceback or a panic, or names an exception.
pub fn reports_error(line: &str) -> bool {
    line.ends_with(TRACEBACK) || starts_trace(line) || (line.starts_with("thread '") && line.contains(" panicked at "))
}

fn starts_trace(line: &str) -> bool {
    line.starts_with("Exception in thread \"") || line.starts_with("Caused by: ") || names_exception(line)
}

/// Whether `line` starts with the name of an exception, such as `TypeError` or `java.io.IOException`.
fn names_exception(line: &str) -> bool {
    let (name, rest) = line.split_at(line.find([':', ' ']).unwrap_or(line.len()));
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "._$".contains(c));
    let is_alone = rest.is_empty() || rest.starts_with(':') || rest.starts_with(" [");
    is_name && is_alone && ["Error", "Exception", "Throwable"].iter().any(|ending| name.ends_with(ending))
}

fn single_line(lines: &[&str], at: usize) -> Candidate {
    /// How shells, the C library and common tools say what went wrong.
    const DIAGNOSES: [&str; 14] = [
        "error:",
        "fatal:",
        "panic:",
        "not found",
        "no such file",
        "permission denied",
        "no space left",
        "connection refused",
        "access denied",
        "unbound variable",
        "parameter not set",
        "syntax error",
        "segmentation fault",
        "out of memory",
    ];
    const MENTIONS: [&str; 10] =
        ["error", "fatal", "fail", "cannot", "can't", "could not", "unable to", "exception", "killed", "timed out"];
    let line = lines[at];
    let lower = line.to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let mut first_words = lower.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() > 1).take(2);
    let is_routine =
        first_words.any(|word| ["info", "debug", "trace", "warn", "warning", "note", "hint"].contains(&word));
    let is_footer = line.starts_with("Node.js v") || line.starts_with("(Use `node ");
    // `set -x` marks each command that it echoes with a plus.
    let weight = if is_routine || is_footer || is_indented(line) || line.starts_with('+') {
        0
    } else if has_any(&DIAGNOSES) || names_exception(line) {
        WEIGHT_OF_DIAGNOSIS
    } else if has_any(&MENTIONS) {
        WEIGHT_OF_MENTION
    } else {
        1
    };
    Candidate { headline: line.trim_start().to_owned(), first_line: at, last_line: at, weight }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headline_is_the_line_that_names_the_error() {
        let traceback = "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'id'";
        for (error, expected) in [
            ("disk full".to_owned(), "disk full"),
            ("\ncannot load\nthe orders".into(), "cannot load"),
            (traceback.into(), "KeyError: 'id'"),
            (
                format!("1 of 2 tasks did not succeed; eu: {traceback}"),
                "1 of 2 tasks did not succeed; eu: KeyError: 'id'",
            ),
            (format!("reading part 7\n{traceback}"), "KeyError: 'id'"),
            (format!("the script failed:\n{traceback}"), "the script failed: KeyError: 'id'"),
            (format!("KeyError: 'id' (python3 exited)\n{traceback}"), "KeyError: 'id' (python3 exited)"),
            ("sh was killed by SIGKILL\nerror: a bad row".into(), "sh was killed by SIGKILL"),
            ("cannot load\n\nCaused by:\n    disk full".into(), "cannot load: disk full"),
            ("panicked at a.rs:1:5:\nno rows".into(), "panicked at a.rs:1:5: no rows"),
        ] {
            assert_eq!(headline(&error), expected);
        }
    }
}
