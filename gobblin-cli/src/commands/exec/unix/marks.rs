//! Tells an `exec` which of its program's output a step beneath it has logged already.
//!
//! A step passes its own program's output on, and so into the pipe of the `exec` above. That one names its pipes and a
//! random mark in a variable. A step that finds itself writing to such a pipe puts the mark and a length before each
//! piece. The reader takes them out again, so they reach no file or terminal, and the order of all output is kept.
//!
//! A marked piece is one write that a pipe takes whole, and a reader always takes all that is waiting. So no mark is
//! ever cut in two, even when the standby takes over.

use std::fmt;
use std::str::FromStr;

use crate::commands::exec::filter::Origin;

/// Holds the [`Pipes`] of the `exec` above.
pub const VARIABLE: &str = "GOBBLIN_EXEC_PIPES";

const MARK_LEN: usize = size_of::<u128>();
/// The mark, and the length of the piece.
pub const HEADER_LEN: usize = MARK_LEN + size_of::<u16>();

/// It is random, so that no data has it by chance, not even a copy of this program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u128);

impl Mark {
    pub fn random() -> Self {
        Self(fastrand::u128(..))
    }

    /// `piece` after its header. The two must fit into `PIPE_BUF`.
    pub fn put_on(self, piece: &[u8]) -> Vec<u8> {
        [&self.0.to_le_bytes()[..], &(piece.len() as u16).to_le_bytes(), piece].concat()
    }

    /// The pieces of `bytes`, without their headers.
    pub fn split(self, mut bytes: &[u8]) -> Vec<(&[u8], Origin)> {
        let mark = self.0.to_le_bytes();
        let finder = memchr::memmem::Finder::new(&mark);
        let mut pieces = Vec::new();
        while let Some(at) = finder.find(bytes)
            && let Some((length, rest)) = bytes[at + MARK_LEN..].split_first_chunk()
            && let Some((piece, rest)) = rest.split_at_checked(u16::from_le_bytes(*length).into())
        {
            pieces.extend([(&bytes[..at], Origin::Program), (piece, Origin::Step)]);
            bytes = rest;
        }
        pieces.push((bytes, Origin::Program));
        pieces.retain(|(piece, _)| !piece.is_empty());
        pieces
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for Mark {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// The pipes that an `exec` reads into a run's log.
#[derive(Debug, PartialEq, Eq)]
pub struct Pipes {
    pub mark: Mark,
    /// Stands for the run.
    pub run: u64,
    /// Whether no other process of the run logs what this `exec` passes on.
    pub has_no_echoes: bool,
    /// The device and the inode of each.
    pub identities: Vec<(u64, u64)>,
}

impl Pipes {
    pub fn parse(text: &str) -> Option<Self> {
        let hex = |field: &str| u64::from_str_radix(field, 16).ok();
        let identity = |field: &str| field.split_once('.').and_then(|(device, inode)| hex(device).zip(hex(inode)));
        let mut fields = text.split('/');
        Some(Self {
            mark: fields.next()?.parse().ok()?,
            run: hex(fields.next()?)?,
            has_no_echoes: fields.next()? == "1",
            identities: fields.map(identity).collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for Pipes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:x}/{}", self.mark, self.run, u8::from(self.has_no_echoes))?;
        self.identities.iter().try_for_each(|(device, inode)| write!(f, "/{device:x}.{inode:x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pipes_own_marks_are_taken_out() {
        let (mark, other) = (Mark(7 << 100 | 1), Mark(9 << 100 | 1));
        let foreign = other.put_on(b"d");
        let bytes = [b"a", &mark.put_on(b"b")[..], &mark.put_on(b"c\n"), &foreign].concat();
        let pieces =
            Vec::from_iter(mark.split(&bytes).into_iter().map(|(piece, origin)| (piece, origin == Origin::Step)));
        assert_eq!(pieces, [(&b"a"[..], false), (b"b", true), (b"c\n", true), (&foreign, false)]);
    }

    #[test]
    fn the_variable_is_read_back_or_not_at_all() {
        let pipes = Pipes { mark: Mark::random(), run: 5, has_no_echoes: true, identities: vec![(1, 20), (1, 300)] };
        assert_eq!(Pipes::parse(&pipes.to_string()), Some(pipes));
        assert_eq!(["", "a/1", "a/1/1/2", "x/1/1"].map(Pipes::parse), [None, None, None, None]);
    }
}
