//! Aligned columns. Every text passes through here, so no control character reaches a terminal.

use std::io::{self, Write};
use std::iter::repeat_n;

use anstyle::Style;
use gobblin_core::support::text;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::present::display::HEADING;

/// A last column is never cut below this, however narrow the terminal.
const NARROWEST_LAST: usize = 24;
/// One long name must not push the other columns off the screen.
const WIDEST: usize = 100;

#[derive(Default)]
pub struct Cell {
    /// Most cells have only a last piece, which spares a long table an allocation for each.
    earlier: Vec<(Style, String)>,
    last: (Style, String),
    width: usize,
    is_figure: bool,
}

impl Cell {
    pub fn styled(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().then(style, text)
    }

    /// A number, which aligns on the right.
    pub fn figure(text: impl AsRef<str>) -> Self {
        Self { is_figure: true, ..Self::from(text) }
    }

    pub fn then(mut self, style: Style, text: impl AsRef<str>) -> Self {
        let text = text::printable(text.as_ref()).into_owned();
        self.width += if text.is_ascii() { text.len() } else { text.width() };
        let previous = std::mem::replace(&mut self.last, (style, text));
        if !previous.1.is_empty() {
            self.earlier.push(previous);
        }
        self
    }

    fn pieces(&self) -> impl Iterator<Item = &(Style, String)> {
        self.earlier.iter().chain([&self.last])
    }

    /// Cuts the middle, as paths and errors tell most at their ends.
    fn fit(&mut self, width: usize) {
        let excess = self.width.saturating_sub(width);
        if excess == 0 {
            return;
        }
        let (_, text) = &mut self.last;
        let half = text.width().saturating_sub(excess + 1) / 2;
        let fits = || {
            let mut used = 0;
            move |c: &char| {
                used += c.width().unwrap_or(0);
                used <= half
            }
        };
        let tail: Vec<_> = text.chars().rev().take_while(fits()).collect();
        *text = text.chars().take_while(fits()).chain(['…']).chain(tail.into_iter().rev()).collect();
        self.width = self.pieces().map(|(_, text)| text.width()).sum();
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(Style::new(), text)
    }
}

pub struct Table {
    /// A list has none.
    headings: Vec<String>,
    rows: Vec<Vec<Cell>>,
    indent: usize,
}

impl Table {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        Self { headings: headings.into_iter().map(String::from).collect(), rows: Vec::new(), indent: 0 }
    }

    /// An indented table without headings, whose last column is never cut.
    pub fn list() -> Self {
        Self::new([]).indented()
    }

    pub fn indented(self) -> Self {
        Self { indent: 2, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(Vec::from_iter(cells));
    }

    /// Writes it beneath `title`, unless it has no rows.
    pub fn write_section(self, out: &mut impl Write, title: &str) -> io::Result<()> {
        if !self.rows.is_empty() {
            writeln!(out, "\n{HEADING}{title}{HEADING:#}")?;
        }
        self.write(out)
    }

    fn widths(&self) -> Vec<usize> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |at| self.rows.iter().filter_map(|row| row.get(at)).map(|cell: &Cell| cell.width).max();
        let mut widths: Vec<_> = (0..columns).filter_map(widest).collect();
        if self.headings.is_empty() {
            return widths;
        }
        widths.iter_mut().for_each(|width| *width = WIDEST.min(*width));
        if let Some((screen, _)) = terminal_size::terminal_size_of(io::stdout())
            && let Some((last, others)) = widths.split_last_mut()
        {
            let before_last = self.indent + others.iter().map(|width| width + 2).sum::<usize>();
            *last = usize::from(screen.0).saturating_sub(before_last).max(NARROWEST_LAST).min(*last);
        }
        widths
    }

    pub fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        if let Some(first) = self.rows.first().filter(|_| !self.headings.is_empty()) {
            let heading =
                |(text, below): (&String, &Cell)| Cell { is_figure: below.is_figure, ..Cell::styled(HEADING, text) };
            self.rows.insert(0, self.headings.iter().zip(first).map(heading).collect());
        }
        let widths = self.widths();
        // Standard output would drop the colours by itself, but a long table is faster without them.
        let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let mut line = String::new();
        for row in &mut self.rows {
            line.clear();
            line.extend(repeat_n(' ', self.indent));
            for (cell, &width) in row.iter_mut().zip(&widths) {
                cell.fit(width);
                let padding = width.saturating_sub(cell.width);
                let (before, after) = if cell.is_figure { (padding, 2) } else { (0, padding + 2) };
                line.extend(repeat_n(' ', before));
                for (style, text) in cell.pieces() {
                    if style.is_plain() || !has_colour {
                        line += text;
                    } else {
                        line += &format!("{style}{text}{style:#}");
                    }
                }
                line.extend(repeat_n(' ', after));
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
