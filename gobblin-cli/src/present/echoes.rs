//! Finds the lines that a log has twice.
//!
//! `gobblin exec` passes its program's stderr on. So a task's line is also kept by the `exec` of its job, and a
//! pipeline's event comes again as the text that its subscriber has printed.

use std::collections::{HashMap, VecDeque};

use gobblin_history::StoredLine;

/// An echo is no further from its source than this, whatever the pipes and the clocks between them.
pub const ECHO_DELAY_MS: i64 = 5000;
/// Echoes come in the order of their sources, so the source is nearly always the first candidate.
const MAX_CANDIDATES: usize = 100;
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
    if lines.iter().all(|line| line.process == lines[0].process) {
        return is_echo;
    }
    // Subscribers differ on the quotes around a field's value.
    let texts: Vec<_> = lines.iter().map(|stored| stored.line.text.replace('"', "")).collect();
    let last_word = |at: usize| texts[at].split_whitespace().next_back().unwrap_or_default();
    for level in (0..EVENT_DEPTH).rev() {
        let mut sources = HashMap::<_, VecDeque<_>>::new();
        for at in (0..lines.len()).filter(|&at| depth(&lines[at]) > level && !is_echo[at]) {
            sources.entry(last_word(at)).or_default().push_back(at);
        }
        for (at, echo) in lines.iter().enumerate().filter(|(_, line)| depth(line) == level) {
            let Some(candidates) = sources.get_mut(last_word(at)) else { continue };
            let delay_ms = |source: usize| echo.line.time_ms.saturating_sub(lines[source].line.time_ms);
            while candidates.front().is_some_and(|&source| delay_ms(source) > ECHO_DELAY_MS) {
                candidates.pop_front();
            }
            let is_source = |&source: &usize| {
                let is_event = depth(&lines[source]) == EVENT_DEPTH;
                let has_text = if is_event { texts[at].ends_with(&texts[source]) } else { texts[at] == texts[source] };
                has_text && delay_ms(source) >= -ECHO_DELAY_MS && lies_within(&lines[source], echo)
            };
            if let Some(place) = candidates.iter().take(MAX_CANDIDATES).position(is_source) {
                candidates.remove(place);
                is_echo[at] = true;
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
        StoredLine { line, process, host: "".into(), omitted_before: 0 }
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
}
