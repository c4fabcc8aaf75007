//! Splits a program's output into the lines of its log.

use std::sync::Arc;

use gobblin_core::model::Level;
use gobblin_core::support::errors::LevelReader;
use gobblin_core::support::secrets::LineMasker;

use super::cause;

/// A line is ended after so many bytes, so that output with no line breaks takes bounded memory.
const MAX_LINE_LEN: usize = 64 << 10;
/// A longer line is not shown before its end, as each piece of it would have all of it read again.
const MAX_UNFINISHED_LEN: usize = 4 << 10;

/// A line as a terminal would show it.
pub enum Line {
    Whole(Level, String),
    /// One that has begun and not ended, such as a progress bar. It replaces the one before.
    Unfinished(Option<(Level, String)>),
}

pub type Keep = Arc<dyn Fn(Line) + Send + Sync>;

#[derive(Default)]
pub struct LogLines {
    keep: Option<Keep>,
    unfinished: Vec<u8>,
    has_shown_unfinished: bool,
    levels: LevelReader,
    masker: LineMasker,
}

impl LogLines {
    pub fn new(keep: Keep) -> Self {
        Self { keep: Some(keep), ..Self::default() }
    }

    /// Takes another stream into the same log.
    pub fn for_other_stream(&self) -> Self {
        Self { keep: self.keep.clone(), ..Self::default() }
    }

    /// Takes the next bytes of the stream.
    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece);
            if piece.ends_with(b"\n") {
                self.end_line();
                continue;
            }
            self.drop_overwritten();
            if self.unfinished.len() >= MAX_LINE_LEN {
                // A secret that is cut in two could not be masked.
                let last_break = self.unfinished.iter().rposition(|byte| matches!(byte, b'\r' | b' '));
                let end = last_break.filter(|at| *at > MAX_LINE_LEN / 2).map_or(self.unfinished.len(), |at| at + 1);
                let rest = self.unfinished.split_off(end);
                self.end_line();
                self.unfinished = rest;
            }
            self.show_unfinished();
        }
    }

    /// Forgets the states of a progress bar before the last whole one that shows anything.
    fn drop_overwritten(&mut self) {
        let Some(mut end) = memchr::memrchr(b'\r', &self.unfinished) else { return };
        while let Some(start) = memchr::memrchr(b'\r', &self.unfinished[..end]) {
            if !displayed(&self.unfinished[start..end]).is_empty() {
                self.unfinished.drain(..start);
                return;
            }
            end = start;
        }
    }

    fn show_unfinished(&mut self) {
        let Some(keep) = self.keep.as_ref().filter(|_| self.unfinished.len() <= MAX_UNFINISHED_LEN) else { return };
        let line = displayed(&self.unfinished);
        if !line.is_empty() {
            // The line will be read again once it is whole.
            let masked = self.masker.clone().mask(&line).into_owned();
            keep(Line::Unfinished(Some((self.levels.clone().read(&line), masked))));
            self.has_shown_unfinished = true;
        }
    }

    /// Ends the line that has begun.
    pub fn end_line(&mut self) {
        if let Some(keep) = &self.keep {
            if std::mem::take(&mut self.has_shown_unfinished) {
                keep(Line::Unfinished(None));
            }
            let line = displayed(&self.unfinished);
            if !line.is_empty() {
                keep(Line::Whole(self.levels.read(&line), self.masker.mask(&line).into_owned()));
            }
        }
        self.unfinished.clear();
    }
}

fn displayed(line: &[u8]) -> String {
    let raw = String::from_utf8_lossy(line);
    let raw = raw.trim_end();
    if raw.contains(char::is_control) { cause::as_displayed(raw).trim_end().into() } else { raw.to_owned() }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// The whole lines come with their levels, and the unfinished ones after an ellipsis.
    fn log_lines() -> (LogLines, mpsc::Receiver<String>) {
        let (sender, kept) = mpsc::channel();
        let keep = move |line| match line {
            Line::Whole(level, text) => sender.send(format!("{level} {text}")).unwrap(),
            Line::Unfinished(line) => {
                sender.send(format!("…{}", line.map(|(_, text)| text).unwrap_or_default())).unwrap()
            }
        };
        (LogLines::new(Arc::new(keep)), kept)
    }

    #[test]
    fn a_progress_bar_is_shown_as_it_goes_and_makes_one_line() {
        let (mut lines, kept) = log_lines();
        for done in 1..=9000 {
            lines.feed(format!("\r\x1b[Kcopied {done} of 9000").as_bytes());
            assert_eq!(Vec::from_iter(kept.try_iter()), [format!("…copied {done} of 9000")]);
        }
        lines.feed(b"\r   \r\x1b[K\r");
        lines.end_line();
        assert_eq!(Vec::from_iter(kept.try_iter()), ["…copied 9000 of 9000", "…", "INFO copied 9000 of 9000"]);
    }

    #[test]
    fn however_the_stream_is_cut_it_gives_the_lines_that_a_terminal_shows() {
        let stream =
            "one\r\n\n 1%\r99%\n\x1b[31merror\x1b[0m: é\n2026-03-01T02:30:00Z  WARN db: slow\nTypeError: x\n  at f\nno error here".as_bytes();
        for size in 1..stream.len() {
            let (mut lines, kept) = log_lines();
            stream.chunks(size).for_each(|chunk| lines.feed(chunk));
            lines.end_line();
            assert_eq!(
                Vec::from_iter(kept.try_iter().filter(|line| !line.starts_with('…'))),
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
