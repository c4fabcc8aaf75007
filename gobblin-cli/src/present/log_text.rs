//! A run's log as text, for a terminal and for a download.

use std::collections::VecDeque;
use std::io::{self, Write};

use anstyle::Style;
use gobblin_core::model::Level;
use gobblin_core::support::text;
use gobblin_history::{HistoryError, LogPosition, RunRef, Store, StoredLine};

use super::display::{self, BAD, FAINT, HEADING, WARNING};
use super::log::{self, Line};
use super::stream::{StreamError, TextStream};

/// A download holds so many bytes of the log at a time, which is all of it under the default `job.log.max.size`.
const PART_SIZE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct TextFormat {
    pub shows_gaps: bool,
    pub shows_hosts: bool,
}

impl TextFormat {
    pub fn write(self, out: &mut impl Write, line: &Line) -> io::Result<()> {
        if self.shows_gaps && line.omitted_before > 0 {
            writeln!(out, "{WARNING}{}{WARNING:#}", log::gap(line.omitted_before))?;
        }
        let style = match line.level {
            Level::Error => BAD,
            Level::Warn => WARNING,
            Level::Info => Style::new(),
            Level::Debug | Level::Trace => FAINT,
        };
        write!(out, "{FAINT}{}{FAINT:#} {style}{:5}{style:#} ", line.time(), line.level)?;
        if self.shows_hosts {
            write!(out, "{FAINT}{}{FAINT:#} ", text::printable(&line.host))?;
        }
        let origin = line.origin();
        if !origin.is_empty() {
            write!(out, "{HEADING}{}:{HEADING:#} ", text::printable(&origin))?;
        }
        // Further lines are indented, so that none can pass for a line of its own.
        writeln!(out, "{}", Vec::from_iter(display::lines(&line.message)).join("\n    "))
    }
}

/// Reads a log part by part, so that memory does not grow with its text.
pub struct LogDownload {
    run: RunRef,
    is_wanted: Box<dyn Fn(&StoredLine) -> bool + Send>,
    format: TextFormat,
    position: LogPosition,
    /// Where each part ends, but for the last.
    cuts: VecDeque<LogPosition>,
    omitted: u64,
    is_finished: bool,
}

impl LogDownload {
    pub fn start(
        store: &mut Store,
        run: RunRef,
        is_wanted: impl Fn(&StoredLine) -> bool + Send + 'static,
        shows_gaps: bool,
    ) -> Result<Self, HistoryError> {
        Ok(Self {
            cuts: store.log_cuts(&run, PART_SIZE)?.into(),
            format: TextFormat { shows_gaps, shows_hosts: run.record().has_workers() },
            run,
            is_wanted: Box::new(is_wanted),
            position: LogPosition::default(),
            omitted: 0,
            is_finished: false,
        })
    }
}

impl TextStream for LogDownload {
    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn next_chunk(&mut self, store: &mut Store) -> Result<String, StreamError> {
        let cut = self.cuts.pop_front();
        let mut part = match &cut {
            Some(cut) => store.log_part(&self.run, &self.position, cut)?,
            None => store.log(&self.run, &self.position)?,
        };
        // Each part of a log that has been cut had lines then.
        let was_cut = cut.is_some() || self.position != LogPosition::default();
        if was_cut && part.end == self.position {
            return Err(StreamError::LogRemoved);
        }
        self.is_finished = cut.is_none();
        self.omitted += part.omitted;
        log::add_unfinished(&mut part);
        part.lines.retain(&self.is_wanted);
        self.position = part.end;

        let mut out = anstream::StripStream::new(Vec::new());
        for line in log::without_echoes(part.lines) {
            self.format.write(&mut out, &line)?;
        }
        if self.is_finished && self.omitted > 0 {
            writeln!(out, "{}", log::shortfall(self.omitted))?;
        }
        if self.is_finished && self.run.record().is_live() {
            writeln!(out, "The run had not ended when this was saved.")?;
        }
        Ok(String::from_utf8_lossy(&out.into_inner()).into_owned())
    }
}
