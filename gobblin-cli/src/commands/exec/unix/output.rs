//! A stream of `exec`'s own, to which the program's output is passed on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::marks::{HEADER_LEN, Mark};
use super::sys;

pub struct Output {
    file: File,
    /// Set if the stream is a pipe of the `exec` above, and all that goes there is logged already.
    pub mark: Option<Mark>,
}

impl Output {
    /// Holds a copy of `stream`.
    pub fn of(stream: BorrowedFd) -> io::Result<Self> {
        Ok(Self { file: stream.try_clone_to_owned()?.into(), mark: None })
    }

    pub fn identity(&self) -> Option<(u64, u64)> {
        sys::identity(self.file.as_fd())
    }

    /// Whether what is written stays here. A pipe leads on, and so does a file with no name, which is a buffer.
    pub fn is_final(&self) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        let is_null = metadata.file_type().is_char_device() && !io::IsTerminal::is_terminal(&self.file);
        is_null || (metadata.is_file() && metadata.nlink() > 0)
    }

    /// Writes all of `bytes`, even if another process has made the stream non-blocking.
    ///
    /// Each write ends at a line's end where it can, and is no larger than a pipe takes in one piece,
    /// so that the lines of processes that share the stream do not run into each other.
    pub fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let room = libc::PIPE_BUF - if self.mark.is_some() { HEADER_LEN } else { 0 };
        while !bytes.is_empty() {
            let mut size = bytes.len();
            if size > room {
                let line_end = memchr::memrchr(b'\n', &bytes[..room]).or_else(|| memchr::memchr(b'\n', bytes));
                size = line_end.map_or(size, |end| end + 1);
            }
            match self.mark {
                Some(mark) => bytes[..size].chunks(room).try_for_each(|piece| self.write_piece(&mark.put_on(piece)))?,
                None => self.write_piece(&bytes[..size])?,
            }
            bytes = &bytes[size..];
        }
        Ok(())
    }

    fn write_piece(&self, mut piece: &[u8]) -> io::Result<()> {
        while !piece.is_empty() {
            match rustix::io::write(&self.file, piece) {
                Ok(written) => piece = &piece[written..],
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => {
                    sys::poll([self.file.as_fd()], PollFlags::OUT, None);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
