//! Opens a SQLite file.

#[cfg(unix)]
mod guest;
mod mounts;

use std::path::Path;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::sqlite::BusyDecision;
use diesel::{Connection, SqliteConnection};

pub(crate) use self::mounts::network_file_system;
use crate::db::error::{Error, Result};

/// How long a call waits for another process's lock.
const LOCK_WAIT: Duration = Duration::from_secs(10);

/// A reader gets `None` for a file that no run has made yet.
pub(super) fn open(path: &Path, is_default: bool, writes: bool) -> Result<Option<SqliteConnection>> {
    let folder = path.parent().unwrap_or(path);
    if writes {
        gobblin_journal::files::private_dir(folder).map_err(Error::connect)?;
        return open_writer(path).map(Some);
    }
    if !path.try_exists().map_err(Error::connect)? {
        // A folder that the user named and that is missing may be a mount that failed.
        return if is_default || folder.is_dir() { Ok(None) } else { Err(Error::connect("its folder does not exist")) };
    }
    #[cfg(unix)]
    if guest::is_guest(path) {
        return guest::open(path, LOCK_WAIT).map(Some);
    }
    let mut connection = establish(path)?;
    connection.batch_execute("PRAGMA query_only = ON")?;
    Ok(Some(connection))
}

fn establish(path: &Path) -> Result<SqliteConnection> {
    let mut connection = SqliteConnection::establish(&path.to_string_lossy()).map_err(Error::connect)?;
    connection.on_busy(wait_for_lock());
    Ok(connection)
}

/// SQLite's own handler tries less often the longer it has waited, so among many processes the
/// newcomers win and an early one can starve. With this one, every waiter has the same chance.
fn wait_for_lock() -> impl FnMut(i32) -> BusyDecision + Send {
    let mut began = Instant::now();
    move |retries| {
        if retries == 0 {
            began = Instant::now();
        }
        if began.elapsed() >= LOCK_WAIT {
            return BusyDecision::GiveUp;
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(5..25)));
        BusyDecision::Retry
    }
}

fn open_writer(path: &Path) -> Result<SqliteConnection> {
    #[cfg(unix)]
    guest::check_writable(path)?;
    let mut connection = establish(path)?;
    // The change to WAL does not wait for a lock as other statements do.
    let began = Instant::now();
    loop {
        match connection.batch_execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL").map_err(Error::from) {
            Ok(()) => return Ok(connection),
            Err(error) if error.is_busy() && began.elapsed() < LOCK_WAIT => {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(error) => return Err(error),
        }
    }
}
