//! The file in `GOBBLIN_REPORT`, which is read as it grows.
//!
//! It is a plain file and no pipe, so that a program never blocks or dies of what happens to `exec`. What has been read
//! is given back to the file system, where that can make holes in a file.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_core::cluster::report_line::{MAX_LINE_BYTES, VARIABLE};
use gobblin_core::support::sync::{lock, spawn};
use gobblin_otel::internal::ReportedWork;
use tempfile::TempDir;

const READ_EVERY: Duration = Duration::from_millis(50);
const CHUNK_BYTES: u64 = 64 << 10;
/// The file starts with this white space. If that has gone, someone has overwritten the file, and perhaps unread lines.
const MARK: &[u8; 4] = b"\t \t ";

/// Gives the program `path` in the variable.
pub fn set_variable(variables: &mut Vec<(&'static str, OsString)>, path: &Path) {
    variables.retain(|(name, _)| *name != VARIABLE);
    variables.push((VARIABLE, path.into()));
}

/// Where lines go while nothing reads them, so that a script which appends some does not fail.
pub fn null_device() -> &'static Path {
    Path::new(if cfg!(windows) { "NUL" } else { "/dev/null" })
}

pub struct ReportFile {
    /// `None` once the program has ended.
    reader: Arc<Mutex<Option<Reader>>>,
    path: PathBuf,
    _folder: TempDir,
}

impl ReportFile {
    /// Makes the file in a private folder, and reads it into the current span. `work_dir` stands in for `TMPDIR`.
    pub fn create(work_dir: Option<&Path>) -> io::Result<Self> {
        let in_work_dir = |error| private_folder(work_dir.ok_or(error)?);
        let folder = private_folder(&std::env::temp_dir()).or_else(in_work_dir)?;
        let path = folder.path().join("report.jsonl");
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.read(true).write(true).create_new(true).open(&path)?;
        file.write_all(MARK)?;

        let reader = Arc::new(Mutex::new(Some(Reader::new(file, path.clone()))));
        let shared = reader.clone();
        // With no thread to spare, all is read at the end.
        let _ = spawn("report", move || {
            loop {
                std::thread::sleep(READ_EVERY);
                match lock(&shared).as_mut() {
                    Some(reader) => reader.read_new_lines(),
                    None => return,
                }
            }
        });
        Ok(Self { reader, path, _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the rest, now that the program has ended, and removes the file.
    pub fn finish(self) {
        let Some(mut reader) = lock(&self.reader).take() else { return };
        reader.read_new_lines();
        reader.lines.end_line();
        reader.lines.work.finish();
    }
}

fn private_folder(parent: &Path) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("gobblin-report-").tempdir_in(std::path::absolute(parent)?)
}

struct Reader {
    file: File,
    path: PathBuf,
    position: u64,
    was_overwritten: bool,
    has_failed: bool,
    lines: Lines,
}

impl Reader {
    fn new(file: File, path: PathBuf) -> Self {
        let lines = Lines { work: ReportedWork::beneath_current_span(), ended: 0, unfinished: Vec::new() };
        Self { file, path, position: MARK.len() as u64, was_overwritten: false, has_failed: false, lines }
    }

    fn read_new_lines(&mut self) {
        if let Err(error) = self.read_to_present_end()
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.lines.work.report_gap(format_args!("{VARIABLE} cannot be read: {error}"));
        }
    }

    /// It stops at the size that it finds, as a background child may go on writing for ever.
    fn read_to_present_end(&mut self) -> io::Result<()> {
        if self.is_overwritten()? {
            self.start_again()?;
        }
        let size = self.file.metadata()?.len();
        self.file.seek(SeekFrom::Start(self.position))?;
        let mut chunk = Vec::new();
        while self.position < size {
            chunk.clear();
            let read = (&self.file).take(CHUNK_BYTES.min(size - self.position)).read_to_end(&mut chunk)?;
            if read == 0 {
                break;
            }
            self.lines.feed(&chunk);
            // Only whole chunks are freed, and never the first, which has the mark.
            let [first, end] = [self.position, self.position + read as u64].map(|at| at / CHUNK_BYTES * CHUNK_BYTES);
            if 0 < first && first < end {
                free(&self.file, first, end - first);
            }
            self.position += read as u64;
        }
        Ok(())
    }

    fn is_overwritten(&mut self) -> io::Result<bool> {
        let metadata = self.file.metadata()?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            if std::fs::metadata(&self.path).is_ok_and(|at_path| at_path.ino() != metadata.ino()) {
                return Ok(true);
            }
        }
        if metadata.len() < self.position {
            return Ok(true);
        }
        if self.was_overwritten {
            return Ok(false);
        }
        let mut start = Vec::new();
        self.file.rewind()?;
        (&self.file).take(MARK.len() as u64).read_to_end(&mut start)?;
        Ok(start != MARK)
    }

    fn start_again(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.was_overwritten, true) {
            let cause = format_args!("{VARIABLE} was overwritten, so lines may be lost; append to it, as `>>` does");
            self.lines.work.report_gap(cause);
        }
        self.file = OpenOptions::new().read(true).write(true).open(&self.path)?;
        self.position = 0;
        self.lines.ended = 0;
        self.lines.unfinished.clear();
        Ok(())
    }
}

/// Makes a hole in the file. Where that fails, the space comes back when the file is removed.
#[cfg(target_os = "linux")]
fn free(file: &File, offset: u64, length: u64) {
    use rustix::fs::{FallocateFlags, fallocate};
    let _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length);
}

#[cfg(not(target_os = "linux"))]
fn free(_: &File, _: u64, _: u64) {}

/// Cuts bytes into numbered lines.
struct Lines {
    work: ReportedWork,
    ended: u64,
    /// Of a line that is too long, it has just enough to show that.
    unfinished: Vec<u8>,
}

impl Lines {
    fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let text = piece.strip_suffix(b"\n").unwrap_or(piece);
            let room = MAX_LINE_BYTES + 1 - self.unfinished.len();
            self.unfinished.extend_from_slice(&text[..text.len().min(room)]);
            if text.len() < piece.len() {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        self.ended += 1;
        self.work.take_line(self.ended, &self.unfinished);
        self.unfinished.clear();
    }
}
