//! Reads a SQLite file that is another user's, or read-only, and leaves nothing beside it.
//!
//! Any usual reader of a database in WAL mode makes its `-wal` and `-shm` files if they are not
//! there. That fails in a folder that it cannot write, and elsewhere leaves files that the owner
//! cannot write. So a guest uses those files only if a writer has made them.

use std::fs;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::sqlite::ProgressDecision;
use diesel::{Connection, SqliteConnection};
use libsqlite3_sys as ffi;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;

use crate::db::error::{Error, Result};

/// After how many steps of a query a guest looks whether the file has changed.
const STEPS_BETWEEN_CHECKS: NonZeroU32 = NonZeroU32::new(1000).unwrap();
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Whether this process must not, or cannot, make files beside the database at `path`.
pub(super) fn is_guest(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let user = rustix::process::geteuid().as_raw();
    // SQLite hands the files that root makes to the database's owner.
    let is_owner = user == 0 || fs::metadata(&path).is_ok_and(|file| file.uid() == user);
    !is_owner || is_denied(&path) || path.parent().is_some_and(is_denied)
}

/// Fails if a writer could only read. SQLite would go on, and make its files all the same.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    let Ok(path) = path.canonicalize() else { return Ok(()) };
    if is_denied(&path) {
        return Err(Error::connect("this user may not write to it"));
    }
    let files = [beside(&path, "-wal"), beside(&path, "-shm")];
    match files.iter().find(|file| is_denied(file)) {
        Some(file) => Err(Error::connect(format!(
            "this user may not write to {}, which another user's program has made; once that has ended, have its owner change the file's rights, or remove it if the -wal file is empty",
            file.display()
        ))),
        None => Ok(()),
    }
}

/// Whether `path` exists and may not be written. It opens nothing, as closing a file would drop SQLite's locks on it.
fn is_denied(path: &Path) -> bool {
    matches!(rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS), Err(Errno::ACCESS | Errno::ROFS))
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Waits for a writer's lock for `timeout` at most.
pub(super) fn open(path: &Path, timeout: Duration) -> Result<SqliteConnection> {
    let path = path.canonicalize().map_err(Error::connect)?;
    let deadline = Instant::now() + timeout;
    // This connection reads the main file alone. While it has its lock, the last writer to close
    // neither copies its log into that file nor removes the log.
    let mut direct = establish(&path, "immutable=1")?;
    while !try_lock_shared(&mut direct) {
        if Instant::now() > deadline {
            return Err(Error::connect("the database is locked"));
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    let version = version_of(&path);

    // With a rollback journal beside it, the main file may be half written, which only a usual reader notices.
    if ["-wal", "-journal"].iter().any(|suffix| fs::metadata(beside(&path, suffix)).is_ok_and(|log| log.len() > 0)) {
        return open_with_log(&path, timeout);
    }
    // A writer that starts now changes the main file only once its log has grown to megabytes. A
    // query that lasts so long must fail, and not mix old pages with new.
    direct.on_progress(STEPS_BETWEEN_CHECKS, move || {
        if version_of(&path) == version { ProgressDecision::Continue } else { ProgressDecision::Interrupt }
    });
    Ok(direct)
}

/// From its first read on, such a connection holds a lock of its own.
fn open_with_log(path: &Path, timeout: Duration) -> Result<SqliteConnection> {
    let mut tries_left = 20;
    loop {
        let mut connection = establish(path, "readonly_shm=1")?;
        connection.set_busy_timeout(timeout);
        match connection.batch_execute("SELECT count(*) FROM sqlite_master") {
            Ok(()) => return Ok(connection),
            // A writer may be rebuilding the log's index.
            Err(_) if tries_left > 0 => tries_left -= 1,
            Err(error) => return Err(Error::connect(format!("{error}; its -wal and -shm files must be readable too"))),
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

fn establish(path: &Path, option: &str) -> Result<SqliteConnection> {
    let path = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    SqliteConnection::establish(&format!("file:{path}?mode=ro&{option}")).map_err(Error::connect)
}

fn version_of(path: &Path) -> Option<(u64, std::time::SystemTime)> {
    let file = fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok()?))
}

/// Takes the lock that a reader has on the main file, until the connection closes. Returns false
/// if a writer is in the way. An immutable connection neither takes nor releases one itself.
#[allow(unsafe_code, reason = "only SQLite's own file keeps count of the locks of several connections in a process")]
fn try_lock_shared(connection: &mut SqliteConnection) -> bool {
    let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
    // SAFETY: the connection is open, and nothing else uses it meanwhile. `FILE_POINTER` writes to
    // `file` a pointer that is valid until it closes, and `xLock` may be called on an open file.
    unsafe {
        connection.with_raw_connection(|handle| {
            ffi::sqlite3_file_control(handle, c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast());
        });
        let lock = file.as_ref().and_then(|file| file.pMethods.as_ref()?.xLock);
        // Any failure but this one means a file system without locks, where no writer can be either.
        lock.is_none_or(|lock| lock(file, ffi::SQLITE_LOCK_SHARED) != ffi::SQLITE_BUSY)
    }
}
