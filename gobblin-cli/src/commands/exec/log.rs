//! Splits a program's stderr into the lines of its log.

use gobblin_core::model::Level;
use gobblin_core::support::errors;
use gobblin_core::support::secrets::LineMasker;

use super::cause;

/// A line is ended after so many bytes, so that output with no line breaks takes bounded memory.
const MAX_LINE_LEN: usize = 64 << 10;
/// Loggers name the level within so many words, after a time and perhaps a thread.
const WORDS_BEFORE_LEVEL: usize = 4;

/// Takes each line, as a terminal would show it.
pub type Keep = Box<dyn Fn(Level, String) + Send>;

#[derive(Default)]
pub struct LogLines {
    keep: Option<Keep>,
    unfinished: Vec<u8>,
    last_level: Option<Level>,
    masker: LineMasker,
}

impl LogLines {
    pub fn new(keep: Keep) -> Self {
        Self { keep: Some(keep), ..Self::default() }
    }

    /// Takes the next bytes of the stream.
    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece);
            if piece.ends_with(b"\n") {
                self.end_line();
            } else if self.unfinished.len() >= MAX_LINE_LEN {
                // A secret that is cut in two could not be masked.
                let last_break = self.unfinished.iter().rposition(|byte| matches!(byte, b'\r' | b' '));
                let end = last_break.filter(|at| *at > MAX_LINE_LEN / 2).map_or(self.unfinished.len(), |at| at + 1);
                let rest = self.unfinished.split_off(end);
                self.end_line();
                self.unfinished = rest;
            }
        }
    }

    /// Ends the line that has begun.
    pub fn end_line(&mut self) {
        if let Some(keep) = &self.keep {
            let raw = String::from_utf8_lossy(&self.unfinished);
            let raw = raw.trim_end();
            let line = if raw.contains(char::is_control) {
                cause::as_displayed(raw).trim_end().into()
            } else {
                raw.to_owned()
            };
            if !line.is_empty() {
                // The frames of a stack belong to the line above them.
                let level = self.last_level.filter(|_| errors::is_indented(&line)).unwrap_or_else(|| level_of(&line));
                self.last_level = Some(level);
                keep(level, self.masker.mask(&line).into_owned());
            }
        }
        self.unfinished.clear();
    }
}

/// The level that `line` names, or else `INFO`. In lower case a level must be marked as one, as in `error:`.
fn level_of(line: &str) -> Level {
    let words = line.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() > 1);
    for word in words.take(WORDS_BEFORE_LEVEL) {
        let is_marked = || {
            let marked = [format!("{word}:"), format!("[{word}"), format!("={word}"), format!(":\"{word}\"")];
            word.bytes().all(|byte| byte.is_ascii_uppercase()) || marked.iter().any(|marked| line.contains(marked))
        };
        if let Some(level) = Level::parse(word).filter(|_| is_marked()) {
            return level;
        }
    }
    if errors::reports_error(line) { Level::Error } else { Level::Info }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn however_the_stream_is_cut_it_gives_the_lines_that_a_terminal_shows() {
        let stream =
            "one\r\n\n 1%\r99%\n\x1b[31merror\x1b[0m: é\n2026-03-01T02:30:00Z  WARN db: slow\nTypeError: x\n  at f\nno error here".as_bytes();
        for size in 1..stream.len() {
            let (sender, kept) = mpsc::channel();
            let mut lines = LogLines::new(Box::new(move |level, line| sender.send(format!("{level} {line}")).unwrap()));
            stream.chunks(size).for_each(|chunk| lines.feed(chunk));
            lines.end_line();
            assert_eq!(
                Vec::from_iter(kept.try_iter()),
                [
                    "INFO one",
                    "INFO 99%",
                    "ERROR error: é",
                    "WARN 2026-03-01T02:30:00Z  WARN db: slow",
                    "ERROR TypeError: x",
                    "ERROR   at f",
                    "INFO no error here"
                ]
            );
        }
    }
}
