//! Finds the lines that a log has twice, among those whose way `gobblin exec` could not follow.
//!
//! A step that writes straight to the `exec` above marks its output, which is then stored once. That cannot be done
//! through `srun`, `ssh` or a filter, nor for the text that a pipeline's subscriber prints of its events. Each such line
//! accounts for one line with its text that is stored further out at about the same time.

use std::collections::{HashMap, VecDeque};

use gobblin_history::StoredLine;

/// An echo is no further from its source than this, whatever the pipes and the clocks between them.
pub const ECHO_DELAY_MS: i64 = 5000;
/// A subscriber prints at most so many words before an event's text: the time, the level, the spans and their fields.
const MAX_PREFIX_WORDS: usize = 100;
const EVENT_DEPTH: u8 = 3;

/// The deeper a line was kept, the more it knows of its origin.
fn depth(stored: &StoredLine) -> u8 {
    match &stored.line {
        line if !line.is_stderr => EVENT_DEPTH,
        line if line.task.is_some() => 2,
        line => u8::from(line.stage.is_some()),
    }
}

fn lies_within(source: &StoredLine, echo: &StoredLine) -> bool {
    let is_same_task = match (&source.line.task, &echo.line.task) {
        (Some((_, inner)), Some((_, outer))) => inner == outer,
        _ => true,
    };
    source.process != echo.process
        && is_same_task
        && (echo.line.stage.is_none() || echo.line.stage == source.line.stage)
}

/// Says of each of `lines`, which are in the order of their times, whether it repeats another.
pub fn find(lines: &[StoredLine]) -> Vec<bool> {
    let mut is_echo = vec![false; lines.len()];
    let may_be_source = |line: &StoredLine| line.may_have_echo && depth(line) > 0;
    if lines.iter().all(|line| line.process == lines[0].process) || !lines.iter().any(may_be_source) {
        return is_echo;
    }
    // Subscribers differ on the quotes around a field's value.
    let texts: Vec<_> = lines.iter().map(|stored| stored.line.text.replace('"', "")).collect();
    // Whether a line may have an echo further out than those that have been found.
    let mut goes_on: Vec<_> = lines.iter().map(may_be_source).collect();
    for level in (0..EVENT_DEPTH).rev() {
        let mut sources = HashMap::<&str, VecDeque<_>>::new();
        for at in (0..lines.len()).filter(|&at| depth(&lines[at]) > level && goes_on[at]) {
            sources.entry(&texts[at]).or_default().push_back(at);
        }
        for (at, echo) in lines.iter().enumerate().filter(|(_, line)| depth(line) == level) {
            let delay_ms = |source: usize| echo.line.time_ms.saturating_sub(lines[source].line.time_ms);
            let word_starts = texts[at].match_indices(' ').map(|(space, _)| space + 1).take(MAX_PREFIX_WORDS);
            for start in [0].into_iter().chain(word_starts) {
                let Some(candidates) = sources.get_mut(&texts[at][start..]) else { continue };
                while candidates.front().is_some_and(|&source| delay_ms(source) > ECHO_DELAY_MS) {
                    candidates.pop_front();
                }
                let mut near = candidates.iter().take_while(|&&source| delay_ms(source) >= -ECHO_DELAY_MS);
                let is_source = |&source: &usize| {
                    (start == 0 || depth(&lines[source]) == EVENT_DEPTH) && lies_within(&lines[source], echo)
                };
                if let Some(source) = near.position(is_source).and_then(|place| candidates.remove(place)) {
                    is_echo[at] = true;
                    goes_on[source] = echo.may_have_echo;
                    goes_on[at] = false;
                    break;
                }
            }
        }
    }
    is_echo
}

#[cfg(test)]
mod tests {
    use gobblin_core::model::{Level, LogLine};

    use super::*;

    fn stderr(process: i64, task: Option<&str>, time_ms: i64, text: &str) -> StoredLine {
        let task = task.map(|name| (0, name.into()));
        let line = LogLine {
            number: 0,
            time_ms,
            level: Level::Info,
            stage: None,
            task,
            text: text.into(),
            is_stderr: true,
            is_of_failure: false,
        };
        StoredLine { line, process, host: "".into(), omitted_before: 0, may_have_echo: true }
    }

    #[test]
    fn each_line_accounts_for_one_echo_at_each_depth() {
        let mut event = stderr(2, None, 0, "read file=a");
        event.line.is_stderr = false;
        let printed = "12:00 INFO app: read file=\"a\"";
        let lines = [
            (event, false),
            (stderr(1, Some("eu"), 1, printed), true),
            (stderr(0, None, 2, printed), true),
            (stderr(1, Some("eu"), 3, "done"), false),
            (stderr(3, Some("us"), 3, "done"), false),
            (stderr(0, None, 4, "done"), true),
            (stderr(0, None, 4, "done"), true),
            (stderr(0, None, 5, "done"), false),
            (stderr(1, Some("eu"), 6, "late"), false),
            (stderr(0, None, 9000, "late"), false),
        ];
        let (lines, expected): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
        assert_eq!(find(&lines), expected);
    }

    #[test]
    fn a_line_that_is_known_to_have_no_echo_hides_no_other() {
        let of_task = StoredLine { may_have_echo: false, ..stderr(1, Some("eu"), 0, "done") };
        assert_eq!(find(&[of_task, stderr(0, None, 1, "done")]), [false, false]);
    }

    #[test]
    fn echoes_are_found_in_any_order_among_lines_that_end_alike() {
        let text = |batch: i64| format!("batch {batch} wrote 500 rows");
        let sources = (0..1000).map(|batch| stderr(1, Some("eu"), 0, &text(batch)));
        let lines: Vec<_> = sources.chain((0..1000).rev().map(|batch| stderr(0, None, 1, &text(batch)))).collect();
        assert_eq!(find(&lines), [[false; 1000], [true; 1000]].concat());
    }
}
