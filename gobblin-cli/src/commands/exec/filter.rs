//! Reads the counter lines in a program's output, and logs the rest and keeps its end.

use std::collections::VecDeque;
use std::sync::Arc;

use gobblin_core::cluster::hadoop::{self, PREFIX};
use gobblin_otel::Counter;

use super::log::LogLines;
use super::secrets::OutputSecrets;

/// Room for the longest stack that Java prints, with its causes.
const TAIL_BYTES: usize = 256 << 10;
/// A longer line is no counter's.
const MAX_COUNTER_LINE_LEN: usize = 1024;

/// What to do with Hadoop's counter lines, and with the others.
#[derive(Default)]
pub struct CounterLines {
    pub counter: Counter,
    /// The run's own counter for Hadoop, which a worker reports besides joining the run.
    pub own_stem: String,
    pub are_kept_back: bool,
    pub secrets: Arc<OutputSecrets>,
    pub other_lines: LogLines,
}

impl CounterLines {
    /// Counts `line`, and returns whether it is a counter's.
    fn count(&self, line: &[u8]) -> bool {
        let line = String::from_utf8_lossy(line);
        let Some((_, name, amount)) = hadoop::parse(&line) else { return false };
        let (stem, quantity) = name.rsplit_once('.').unwrap_or(("", name));
        if stem == self.own_stem || stem.starts_with("TASK.") {
            return true;
        }
        let name = self.secrets.known().key(name);
        match (u64::try_from(amount), quantity.to_ascii_lowercase().as_str()) {
            (Ok(amount), "records") => self.counter.add_records(amount),
            (Ok(amount), "bytes") => self.counter.add_bytes(amount),
            (Ok(amount), _) => self.counter.named(&name).add(amount),
            (Err(_), _) => tracing::warn!("the counter `{name}` was given a negative amount, which is ignored"),
        }
        true
    }
}

/// What a filter reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stderr,
    /// Stderr and stdout together. A counter line may then follow an unfinished line of stdout.
    Merged,
    /// It has no counter lines, and is passed on as it is.
    Stdout,
}

/// Where a piece of the stream came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Program,
    /// An `exec` beneath, which has added it to the run's log already.
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix has the marks that tell so"))]
    Step,
}

pub struct Filter {
    lines: CounterLines,
    stream: Stream,
    /// The unfinished end of the stream, while it could become a counter line.
    held: Vec<u8>,
    is_at_line_start: bool,
    tail: VecDeque<u8>,
    /// What has yet to be passed on.
    unsent: Vec<u8>,
}

impl Filter {
    pub fn new(lines: CounterLines, stream: Stream) -> Self {
        Self { lines, stream, held: Vec::new(), is_at_line_start: true, tail: VecDeque::new(), unsent: Vec::new() }
    }

    /// A filter for stdout that adds to the log of `lines`.
    pub fn for_stdout(lines: &CounterLines) -> Self {
        Self::new(
            CounterLines { other_lines: lines.other_lines.for_other_stream(), ..Default::default() },
            Stream::Stdout,
        )
    }

    /// Takes the next bytes of the stream, and returns what to pass on now.
    pub fn feed(&mut self, chunk: &[u8], origin: Origin) -> Vec<u8> {
        if self.stream == Stream::Stdout {
            self.keep(chunk, origin);
            return chunk.into();
        }
        let mut other = Vec::with_capacity(chunk.len());
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            let start = self.start_of_counter(piece);
            other.extend(&piece[..start]);
            self.held.extend(&piece[start..]);
            self.is_at_line_start = ends_line;
            if self.held.len() > MAX_COUNTER_LINE_LEN || !may_be_counter(&self.held) {
                other.append(&mut self.held);
            } else if ends_line {
                self.end_held_line(&mut other);
            }
        }
        self.keep(&other, origin);
        self.unsent.extend(if self.lines.are_kept_back { &other } else { chunk });
        self.lines.secrets.take_passable(&mut self.unsent, false)
    }

    /// Deals with a last line that has no end, and returns what is left to pass on.
    pub fn flush(&mut self) -> Vec<u8> {
        let mut other = Vec::new();
        self.end_held_line(&mut other);
        self.keep(&other, Origin::Program);
        self.lines.other_lines.end_line();
        if self.lines.are_kept_back {
            self.unsent.extend(other);
        }
        self.lines.secrets.take_passable(&mut self.unsent, true)
    }

    /// Where in `piece` a counter line may start or go on, or else its length.
    fn start_of_counter(&self, piece: &[u8]) -> usize {
        if !self.held.is_empty() || (self.is_at_line_start && may_be_counter(piece)) {
            return 0;
        }
        if self.stream != Stream::Merged {
            return piece.len();
        }
        memchr::memmem::find(piece, PREFIX.as_bytes()).unwrap_or(piece.len())
    }

    fn end_held_line(&mut self, other: &mut Vec<u8>) {
        if self.held.is_empty() || self.lines.count(&self.held) {
            self.held.clear();
        } else {
            other.append(&mut self.held);
        }
    }

    fn keep(&mut self, bytes: &[u8], origin: Origin) {
        if origin == Origin::Program {
            self.lines.other_lines.feed(bytes);
        }
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    /// The end of the stream, without its counter lines.
    pub fn tail(&mut self) -> String {
        let is_cut = self.tail.len() == TAIL_BYTES;
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        if !is_cut {
            return text.into_owned();
        }
        // A secret that is cut in two, or cut from its key, could not be masked.
        let whole = text.trim_end().split_once(['\n', '\r']).or_else(|| text.split_once(' '));
        whole.map_or("", |(_, rest)| rest).to_owned()
    }
}

fn may_be_counter(start: &[u8]) -> bool {
    start.iter().zip(PREFIX.as_bytes()).all(|(a, b)| a == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(are_kept_back: bool, stream: Stream) -> Filter {
        Filter::new(CounterLines { own_stem: "JOB.a".into(), are_kept_back, ..CounterLines::default() }, stream)
    }

    #[test]
    fn however_the_stream_is_cut_only_counter_lines_are_kept_back() {
        let stream = b"report\nreporter:counter:G,records,5\n\xff reporter:counter:G,a,1\nreporter:counter:G,x\r\nreporter:counter:G,bytes,7";
        for size in 1..stream.len() {
            let mut filter = filter(true, Stream::Stderr);
            let mut passed: Vec<_> =
                stream.chunks(size).flat_map(|chunk| filter.feed(chunk, Origin::Program)).collect();
            passed.extend(filter.flush());
            assert_eq!(passed, b"report\n\xff reporter:counter:G,a,1\nreporter:counter:G,x\r\n");
        }
    }

    #[test]
    fn nothing_is_held_up_unless_counter_lines_are_kept_back() {
        assert_eq!(filter(false, Stream::Stderr).feed(b"repo", Origin::Program), b"repo");
    }

    #[test]
    fn among_stdout_a_counter_line_may_follow_an_unfinished_line() {
        assert_eq!(
            filter(true, Stream::Merged).feed(b"half a reporter:counter:G,records,5\nline\n", Origin::Program),
            b"half a line\n"
        );
    }
}
