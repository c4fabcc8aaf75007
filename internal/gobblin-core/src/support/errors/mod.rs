//! Finds the line that names an error among stack traces and other output.
//!
//! The output is read as blocks: a stack trace, or a line with the indented lines beneath it. Four rules choose one.
//!
//! 1. A later block beats an earlier one, unless that has more [`Weight`] than there are blocks between them.
//! 2. A closing remark, which tells of a failure but not of its reason, gives way to the complaint before it.
//! 3. When one program complains several times in a row, the first complaint has led to the others.
//! 4. A line that only leads up to its reason is joined with the line that has it.

mod levels;
mod pattern;
mod traces;
mod wording;

use std::borrow::Cow;

pub use self::levels::LevelReader;
pub use self::pattern::pattern;
use self::traces::TRACEBACK;
pub use self::traces::is_indented;
pub use self::wording::Weight;

/// A closing remark is about a complaint that is at most so many blocks before it.
const REMARK_REACH: usize = 5;
/// The most lines beneath a heading that are joined with it.
const MAX_JOINED_DETAILS: usize = 2;

/// The one line of `error` that names it. That is the first, unless a later one says what that only leads up to.
pub fn headline(error: &str) -> Cow<'_, str> {
    let lines: Vec<_> = error.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    let Some(&first) = lines.first() else { return "".into() };
    // `gobblin exec` has chosen such a line from more output than it has stored.
    let is_chosen = first.ends_with(')') && first.contains(" exited with status ");
    let found = if lines.len() > 1 && !is_chosen { find_error(&lines) } else { None };
    let Some(found) = found.filter(|found| found.weight >= Weight::Logged && !first.contains(&found.headline)) else {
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
    if first.ends_with(':') || wording::is_closing_remark(first) {
        return joined(first, &found.headline).into();
    }
    if wording::weight(first) >= Weight::Mention { first.into() } else { found.headline.into() }
}

/// Lines that may tell why something failed.
#[derive(Clone)]
pub struct Candidate {
    /// What they say, on one line.
    pub headline: String,
    /// The index of the first of them.
    pub first_line: usize,
    pub weight: Weight,
    last_line: usize,
    is_trace: bool,
    is_closing_remark: bool,
}

/// The likeliest error.
pub fn find_error(lines: &[&str]) -> Option<Candidate> {
    let mut best: Option<Candidate> = None;
    let mut previous: Option<Candidate> = None;
    // Routine logging does not put an error further in the past, so it does not count here.
    let mut blocks_since_best = 0;
    let mut at = 0;
    while at < lines.len() {
        let mut block = block_at(lines, at);
        if block.weight >= Weight::Mention && block.headline.ends_with(':') && block.last_line + 1 < lines.len() {
            let reason = block_at(lines, block.last_line + 1);
            if reason.weight != Weight::Routine && !reason.is_trace && !reason.is_closing_remark {
                let headline = joined(&block.headline, &reason.headline);
                block = Candidate { headline, first_line: at, weight: block.weight.max(reason.weight), ..reason };
            }
        }
        at = block.last_line + 1;
        if block.weight == Weight::Routine {
            if !block.headline.is_empty() && best.as_ref().is_none_or(|best| best.weight == Weight::Routine) {
                best = Some(block);
            }
            continue;
        }
        if best.as_ref().is_some_and(|best| follows_from(&block, best, blocks_since_best, lines)) {
            continue;
        }
        let before = previous.replace(block.clone());
        // No word marks the line before as the reason, so the reader gets both.
        if let Some(before) =
            before.filter(|before| block.is_closing_remark && before.last_line + 1 == block.first_line)
            && before.weight == Weight::Plain
        {
            block.headline = format!("{}; {}", before.headline.trim_end_matches('.'), block.headline);
            block.first_line = before.first_line;
        }
        blocks_since_best += 1;
        if best.as_ref().is_none_or(|best| blocks_since_best + block.weight as usize >= best.weight as usize) {
            best = Some(block);
            blocks_since_best = 0;
        }
    }
    best
}

/// Whether `block` is a consequence of `cause`, from which so many other blocks part it.
fn follows_from(block: &Candidate, cause: &Candidate, blocks_between: usize, lines: &[&str]) -> bool {
    if cause.weight < Weight::Complaint {
        return false;
    }
    if block.is_closing_remark {
        return blocks_between <= REMARK_REACH;
    }
    let speaker = |block: &Candidate| wording::speaker(lines[block.first_line]).filter(|_| !block.is_trace);
    blocks_between == 0 && block.weight <= cause.weight && speaker(block).is_some() && speaker(block) == speaker(cause)
}

fn block_at(lines: &[&str], at: usize) -> Candidate {
    if let Some(traces::Trace { headline, last_line }) = traces::starting_at(lines, at) {
        let weight = if headline.is_empty() { Weight::Routine } else { Weight::Diagnosis };
        let is_closing_remark = wording::passes_on(&headline.to_ascii_lowercase());
        return Candidate { headline, first_line: at, last_line, weight, is_trace: true, is_closing_remark };
    }
    let mut headline = levels::message(lines[at]);
    let mut weight = if is_indented(lines[at]) { Weight::Routine } else { wording::weight(lines[at]) };
    let mut is_closing_remark = wording::is_closing_remark(&headline);
    let end = (at + 1..lines.len()).find(|&next| !is_beneath(lines, next, at)).unwrap_or(lines.len());
    let details = lines[at + 1..end].iter().take_while(|line| !traces::is_frame(line));
    let mut details = details.map(|line| levels::message(line));
    if weight == Weight::Plain && !is_closing_remark {
        if let Some(complaint) = details.find(|line| wording::weight(line) >= Weight::Complaint) {
            headline = joined(&headline, &complaint);
            weight = Weight::Complaint;
        }
    } else if weight != Weight::Routine {
        weight = weight.max(Weight::Complaint);
        // A line with no text after a colon is a heading.
        let is_heading = |line: &str| line.ends_with(':') || !line.contains(": ");
        let mut lacks_reason = is_heading(&headline);
        for detail in details.take(MAX_JOINED_DETAILS) {
            if !lacks_reason {
                break;
            }
            lacks_reason = is_heading(&detail);
            let is_needless = wording::is_tally(&headline) || detail.ends_with(last_word(&headline));
            headline = if is_needless { detail } else { joined(&headline, &detail) };
            weight = Weight::Diagnosis;
            is_closing_remark = false;
        }
    }
    Candidate { headline, first_line: at, last_line: end - 1, weight, is_trace: false, is_closing_remark }
}

/// Whether the line `at` is indented beneath the line `head`, from its start or after its time.
fn is_beneath(lines: &[&str], at: usize, head: usize) -> bool {
    if is_indented(lines[at]) {
        return traces::starting_at(lines, at).is_none();
    }
    let indents = levels::indent_after_time(lines[at]).zip(levels::indent_after_time(lines[head]));
    // Loggers pad their shorter levels with spaces.
    indents.is_some_and(|(own, of_head)| own > of_head) && levels::named_level(lines[at]).is_none()
}

fn last_word(line: &str) -> &str {
    line.rsplit(' ').next().unwrap_or(line)
}

fn joined(subject: &str, reason: &str) -> String {
    format!("{}: {reason}", subject.trim_end_matches([':', '.']))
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
            ("the script failed\ncp: a: Permission denied".into(), "the script failed: cp: a: Permission denied"),
            ("panicked at a.rs:1:5:\nno rows".into(), "panicked at a.rs:1:5: no rows"),
        ] {
            assert_eq!(headline(&error), expected);
        }
    }
}
