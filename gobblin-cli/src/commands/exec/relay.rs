//! Passes a child's stderr on as it comes, reads its counter lines, and keeps its end.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use gobblin_core::cluster::hadoop::{self, PREFIX};
use gobblin_core::support::sync::{lock, wait_while};
use gobblin_otel::Counter;

const TAIL_BYTES: usize = 4096;
const TAIL_LINES: usize = 20;
/// A longer line is no counter's.
const LONGEST_COUNTER_LINE: usize = 1024;
/// Something that the child left running may hold the pipe open. After the child's end, the rest
/// of its own output is in the pipe, so a pause or more than a pipe can hold is someone else's.
const LAST_PAUSE: Duration = Duration::from_millis(200);
const LARGEST_PIPE: usize = 1 << 20;

pub struct CounterLines {
    pub counter: Counter,
    /// The run's own counter for Hadoop, which a worker reports besides joining the run.
    pub own_stem: String,
    pub are_kept_back: bool,
}

impl CounterLines {
    /// Returns whether `line` is a counter's.
    fn count(&self, line: &[u8]) -> bool {
        let line = String::from_utf8_lossy(line);
        let Some((_, name, amount)) = hadoop::parse(&line) else { return false };
        let (stem, quantity) = name.rsplit_once('.').unwrap_or(("", name));
        if stem == self.own_stem || stem.starts_with("TASK.") {
            return true;
        }
        match (u64::try_from(amount), quantity.to_ascii_lowercase().as_str()) {
            (Ok(amount), "records") => self.counter.add_records(amount),
            (Ok(amount), "bytes") => self.counter.add_bytes(amount),
            (Ok(amount), _) => self.counter.named(name).add(amount),
            (Err(_), _) => tracing::warn!("the counter `{name}` was given a negative amount, which is ignored"),
        }
        true
    }
}

struct Filter {
    lines: CounterLines,
    /// The start of the current line, as long as it could be a counter's.
    held: Option<Vec<u8>>,
    tail: VecDeque<u8>,
}

impl Filter {
    /// Returns what to pass on now.
    fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            let mut line = self.held.take().map(|mut held| {
                held.extend(piece);
                held
            });
            match line.take_if(|line| {
                line.len() <= LONGEST_COUNTER_LINE && line.iter().zip(PREFIX.as_bytes()).all(|(a, b)| a == b)
            }) {
                Some(start) if !ends_line => self.held = Some(start),
                Some(whole) => self.end_line(&whole, &mut passed),
                None => self.pass(line.as_deref().unwrap_or(piece), &mut passed),
            }
            if ends_line {
                self.held = Some(Vec::new());
            }
        }
        passed
    }

    fn end_line(&mut self, line: &[u8], passed: &mut Vec<u8>) {
        if !self.lines.count(line) {
            self.pass(line, passed);
        } else if !self.lines.are_kept_back {
            passed.extend(line);
        }
    }

    fn pass(&mut self, bytes: &[u8], passed: &mut Vec<u8>) {
        passed.extend(bytes);
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    /// Deals with a last line that has no end.
    fn flush(&mut self) -> Vec<u8> {
        let (line, mut passed) = (self.held.take().unwrap_or_default(), Vec::new());
        self.end_line(&line, &mut passed);
        passed
    }

    fn last_lines(&mut self) -> String {
        let is_cut = self.tail.len() == TAIL_BYTES;
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        // A secret that is cut in two could not be masked.
        let whole = if is_cut { text.split_once(char::is_whitespace).map_or("", |(_, rest)| rest) } else { &text };
        let lines: Vec<_> = whole.trim_end().lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

struct Shared {
    filter: Filter,
    read: usize,
    is_writing: bool,
    has_ended: bool,
}

pub struct Relay(Arc<(Mutex<Shared>, Condvar)>);

impl Relay {
    pub fn start(mut source: impl Read + Send + 'static, lines: CounterLines) -> io::Result<Self> {
        let filter = Filter { lines, held: Some(Vec::new()), tail: VecDeque::new() };
        let relay =
            Arc::new((Mutex::new(Shared { filter, read: 0, is_writing: false, has_ended: false }), Condvar::new()));
        let ours = relay.clone();
        std::thread::Builder::new().spawn(move || {
            let ((shared, changed), mut buffer) = (&*ours, vec![0; 1 << 16]);
            loop {
                let size = match source.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Ok(0) | Err(_) => break,
                    Ok(size) => size,
                };
                let mut state = lock(shared);
                (state.read, state.is_writing) = (state.read + size, true);
                let passed = state.filter.feed(&buffer[..size]);
                drop(state);
                gobblin_core::support::stderr::write(&passed);
                lock(shared).is_writing = false;
                changed.notify_all();
            }
            lock(shared).has_ended = true;
            changed.notify_all();
        })?;
        Ok(Self(relay))
    }

    /// Passes on the rest, once the child has ended, and returns the last lines.
    pub fn finish(self) -> String {
        let (shared, changed) = &*self.0;
        let mut state = lock(shared);
        let limit = state.read + LARGEST_PIPE;
        while !state.has_ended && (state.is_writing || state.read < limit) {
            let (read, was_writing) = (state.read, state.is_writing);
            state = wait_while(changed, state, LAST_PAUSE, |state| {
                !state.has_ended && state.read == read && state.is_writing == was_writing
            });
            if state.read == read && !was_writing {
                break;
            }
        }
        gobblin_core::support::stderr::write(&state.filter.flush());
        state.filter.last_lines()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_the_stream_is_cut_only_counter_lines_are_kept_back() {
        let stream = b"report\nreporter:counter:G,records,5\n\xff reporter:counter:G,a,1\nreporter:counter:G,x\r\nreporter:counter:G,bytes,7";
        for size in 1..stream.len() {
            let lines = CounterLines { counter: Counter::default(), own_stem: "JOB.a".into(), are_kept_back: true };
            let mut filter = Filter { lines, held: Some(Vec::new()), tail: VecDeque::new() };
            let mut passed: Vec<_> = stream.chunks(size).flat_map(|chunk| filter.feed(chunk)).collect();
            passed.extend(filter.flush());
            assert_eq!(passed, b"report\n\xff reporter:counter:G,a,1\nreporter:counter:G,x\r\n");
        }
    }
}
