//! Opens a SQLite file.
//!
//! WAL mode lets readers and a writer work at once, but its processes share memory, and so must be on one host
//! (<https://sqlite.org/wal.html>). On a mount that may be shared, a rollback journal takes its place, which needs only
//! file locks.

#[cfg(unix)]
mod guest;
mod mounts;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::sql_types::Bool;
use diesel::sqlite::BusyDecision;
use diesel::{Connection, RunQueryDsl, SqliteConnection};
use gobblin_core::support::sync::lock;

use crate::db::error::{Error, Result};
use crate::db::file::{FileId, file_id};

/// How long a call waits for another process's lock.
const LOCK_WAIT: Duration = Duration::from_secs(10);

/// The folder in which this process has last found each database.
static FOLDERS: Mutex<BTreeMap<PathBuf, Option<FileId>>> = Mutex::new(BTreeMap::new());

/// A reader gets `None` for a file that no run has made yet.
pub(super) fn open(path: &Path, is_default: bool, writes: bool) -> Result<Option<SqliteConnection>> {
    let folder = path.parent().unwrap_or(path);
    if writes {
        gobblin_journal::files::private_dir(folder).map_err(Error::connect)?;
        let connection = open_writer(path, mounts::is_local(path))?;
        remember_folder(path, folder);
        return Ok(Some(connection));
    }
    if !path.try_exists().map_err(Error::connect)? {
        // A mount that has failed leaves no folder, or the empty one that it had covered.
        let earlier = lock(&FOLDERS).get(path).copied();
        if !folder.is_dir() && (earlier.is_some() || !is_default) {
            return Err(Error::connect("its folder does not exist"));
        }
        if earlier.is_some_and(|earlier| earlier != file_id(folder)) {
            return Err(Error::connect("its folder has been unmounted or replaced, and the file is not there"));
        }
        return Ok(None);
    }
    remember_folder(path, folder);
    #[cfg(unix)]
    if guest::is_guest(path) {
        return guest::open(path, LOCK_WAIT).map(Some);
    }
    let mut connection = establish(path)?;
    connection.batch_execute("PRAGMA query_only = ON")?;
    Ok(Some(connection))
}

fn remember_folder(path: &Path, folder: &Path) {
    let id = file_id(folder);
    lock(&FOLDERS).insert(path.to_owned(), id);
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

fn open_writer(path: &Path, is_local: bool) -> Result<SqliteConnection> {
    #[cfg(unix)]
    guest::check_writable(path)?;
    // A change of mode does not wait for a lock as other statements do.
    let began = Instant::now();
    loop {
        match open_in_safe_mode(path, is_local) {
            Err(error) if error.is_busy() && began.elapsed() < LOCK_WAIT => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(5..25)));
            }
            outcome => return outcome,
        }
    }
}

fn open_in_safe_mode(path: &Path, is_local: bool) -> Result<SqliteConnection> {
    if !is_local {
        // In exclusive mode SQLite reads a log that is left without shared memory, which such a mount may lack.
        // It then keeps each lock until it closes, so two that waited would block each other. The caller tries again.
        let mut exclusive = SqliteConnection::establish(&path.to_string_lossy()).map_err(Error::connect)?;
        exclusive.batch_execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = DELETE")?;
    }
    let mut connection = establish(path)?;
    // Only a new file gets WAL mode. One that has left it may be shared from this host, to which it is local.
    if is_local && holds(&mut connection, "(SELECT page_count FROM pragma_page_count) = 0")? {
        connection.batch_execute("PRAGMA journal_mode = WAL")?;
    }
    // A rollback journal needs the default, FULL, to outlast a power cut.
    if holds(&mut connection, "(SELECT journal_mode FROM pragma_journal_mode) = 'wal'")? {
        connection.batch_execute("PRAGMA synchronous = NORMAL")?;
    }
    Ok(connection)
}

fn holds(connection: &mut SqliteConnection, condition: &str) -> Result<bool> {
    Ok(diesel::select(diesel::dsl::sql::<Bool>(condition)).get_result(connection)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The header's 19th byte is 2 in WAL mode, and else 1.
    fn is_in_wal_mode(path: &Path) -> bool {
        std::fs::read(path).unwrap()[18] == 2
    }

    #[test]
    fn on_a_shared_mount_a_database_leaves_wal_mode_for_good_and_keeps_what_its_log_held() {
        let folder = tempfile::tempdir().unwrap();
        let [local, shared] = ["local.db", "shared.db"].map(|name| folder.path().join(name));
        let mut writer = open_writer(&local, true).unwrap();
        writer.batch_execute("CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (7)").unwrap();
        // The copy is what a killed writer leaves.
        for suffix in ["", "-wal"] {
            std::fs::copy(format!("{}{suffix}", local.display()), format!("{}{suffix}", shared.display())).unwrap();
        }
        assert!(is_in_wal_mode(&shared));

        for is_local in [false, true] {
            let mut connection = open_writer(&shared, is_local).unwrap();
            assert!(holds(&mut connection, "(SELECT n FROM t) = 7").unwrap());
            assert!(holds(&mut connection, "(SELECT synchronous FROM pragma_synchronous) = 2").unwrap());
            assert!(!is_in_wal_mode(&shared));
            assert!(!folder.path().join("shared.db-shm").exists());
        }
    }

    #[test]
    fn many_writers_leave_wal_mode_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.db");
        open_writer(&path, true).unwrap().batch_execute("CREATE TABLE t (n INTEGER)").unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| open_writer(&path, false).unwrap().batch_execute("INSERT INTO t VALUES (1)").unwrap());
            }
        });
        assert!(holds(&mut establish(&path).unwrap(), "(SELECT count(*) FROM t) = 8").unwrap());
        assert!(!is_in_wal_mode(&path));
    }
}
