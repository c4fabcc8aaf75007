//! Opens a SQLite file.

use std::path::Path;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::{Connection, SqliteConnection};

use super::Result;
use crate::db::error::Error;

/// How long a call waits for another process's lock.
const LOCK_WAIT: Duration = Duration::from_secs(10);

pub(super) fn open(path: &Path, is_default: bool, writes: bool) -> Result<Option<SqliteConnection>> {
    let folder = path.parent().unwrap_or(path);
    if writes {
        gobblin_core::journal::private_dir(folder).map_err(Error::connect)?;
    } else if !path.try_exists().map_err(Error::connect)? {
        // A folder that the user named and that is missing may be a mount that failed.
        return if is_default || folder.is_dir() { Ok(None) } else { Err(Error::connect("its folder does not exist")) };
    }
    let mut connection = SqliteConnection::establish(&path.to_string_lossy()).map_err(Error::connect)?;
    connection.batch_execute(&format!("PRAGMA busy_timeout = {}", LOCK_WAIT.as_millis()))?;
    if !writes {
        connection.batch_execute("PRAGMA query_only = ON")?;
        return Ok(Some(connection));
    }
    // The change to WAL does not wait for a lock as other statements do.
    let began = Instant::now();
    loop {
        match connection.batch_execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL").map_err(Error::from) {
            Err(error) if error.is_busy() && began.elapsed() < LOCK_WAIT => {
                std::thread::sleep(Duration::from_millis(5))
            }
            outcome => return outcome.map(|()| Some(connection)),
        }
    }
}
