//! A database that is connected to when needed, and again after any failure.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::support::backoff::Backoff;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;

use crate::db::address::{Address, Place};
use crate::db::error::{Error, ErrorKind, HistoryError, Result};
use crate::db::file::OpenFiles;
use crate::db::migrations::{self, Urgency};
use crate::db::{Db, Dialect, runs};

/// How often a call is repeated at once after a failure that is no outage, such as a deadlock.
const MAX_RETRIES: usize = 4;
/// How long a call waits for a server that takes no more connections.
const FULL_SERVER_WAIT: Duration = Duration::from_secs(8);
/// A connection is renewed this often, and so learns of an upgrade that another process has made.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
const FULL_SERVER_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// The history. Its calls block, and must not be made within an async runtime.
pub struct Store {
    address: Address,
    writes: bool,
    /// Whether this is a handle from [`Store::share`].
    is_shared: bool,
    /// It is held for the whole of a call, and no other lock is taken under it.
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    /// Whether the first handle has been closed, so that it will not close the connection later.
    is_closed: bool,
    /// Whether the database has refused a character.
    escapes_text: bool,
    /// Whether the database has denied a write, perhaps to the table of totals, which may be newer than the user's rights.
    skips_totals: bool,
    /// Whether an upgrade of the tables has failed, so that it is not tried at each connection.
    skips_upgrade: bool,
    /// What the user should be told, although no call has failed.
    notices: Vec<String>,
}

struct Connection {
    db: Db,
    /// `None` for a server.
    files: Option<OpenFiles>,
    opened: Instant,
    last_used: Instant,
}

impl Connection {
    fn is_to_replaced_file(&self) -> bool {
        self.files.as_ref().is_some_and(|files| !files.are_in_place())
    }

    fn is_outdated(&self) -> bool {
        self.opened.elapsed() >= MAX_CONNECTION_AGE || self.is_to_replaced_file()
    }

    fn close(mut self) {
        if self.files.as_ref().is_some_and(|files| !files.are_in_place() && files.is_log_in_place()) {
            // The old file's log lies beside the new one, and SQLite would apply it there. If it
            // cannot be emptied, nothing else can be done about it either.
            let _ = self.db.batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        self.db.close();
    }
}

impl Store {
    /// A store that cannot change anything, not even make its tables.
    pub fn reader(address: Address) -> Self {
        Self { address, writes: false, is_shared: false, state: Arc::default() }
    }

    /// A store that makes or upgrades its tables at its first use.
    pub fn writer(address: Address) -> Self {
        Self { address, writes: true, is_shared: false, state: Arc::default() }
    }

    /// Another handle to the same connection, so that a process logs in once. The handles' calls
    /// take turns, and the new one leaves the closing to this one, while that is open.
    pub fn share(&self) -> Self {
        Self { address: self.address.clone(), writes: self.writes, is_shared: true, state: self.state.clone() }
    }

    /// Where it is.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The name by which journals know it. They store the name, so it must never change.
    pub(crate) fn route_name(&self) -> String {
        format!("the history at {}", self.address)
    }

    /// Connects, and says whether the tables exist.
    pub fn exists(&mut self) -> std::result::Result<bool, HistoryError> {
        self.call(|_| Ok(true))
    }

    /// Connects, and makes a write that changes nothing.
    pub fn try_writing(&mut self) -> std::result::Result<(), HistoryError> {
        self.call(|db| db.transaction(|db| runs::lock_job(db, 0)))?;
        Ok(())
    }

    /// Does what pipelines leave undone if it is slow or they lack the right: it upgrades the
    /// tables, however long that takes, and makes any views and indexes that are missing.
    pub fn upgrade(&mut self) -> std::result::Result<(), HistoryError> {
        self.call(|db| {
            let is_upgraded = migrations::migrate(db, Urgency::Unhurried)?;
            // A user may have the right to the one and not to the other.
            let views = migrations::create_views(db, is_upgraded);
            if views.is_err() {
                db.roll_back()?;
            }
            migrations::create_task_indexes(db)?;
            views
        })
    }

    /// Ends the connection in good order. The next call makes another.
    pub fn close(&mut self) {
        let mut state = lock(&self.state);
        if !self.is_shared {
            state.is_closed = true;
        }
        if state.is_closed
            && let Some(connection) = state.connection.take()
        {
            connection.close();
        }
    }

    /// Closes a connection that has been idle or open for that long, or whose file has been replaced.
    pub(crate) fn release(&mut self, idle_limit: Duration, age_limit: Duration) {
        let is_due = |connection: &mut Connection| {
            connection.last_used.elapsed() >= idle_limit
                || connection.opened.elapsed() >= age_limit
                || connection.is_to_replaced_file()
        };
        if let Some(connection) = lock(&self.state).connection.take_if(is_due) {
            connection.close();
        }
    }

    /// What the user should be told, although no call has failed.
    pub(crate) fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut lock(&self.state).notices)
    }

    /// Runs `work`, which must bear being run again. Where no run has made the tables yet, a
    /// reader gets the empty answer.
    pub(crate) fn call<T: Default>(
        &mut self,
        mut work: impl FnMut(&mut Db) -> Result<T>,
    ) -> std::result::Result<T, HistoryError> {
        let state = &mut *lock(&self.state);
        if let Some(connection) = state.connection.take_if(|connection| connection.is_outdated()) {
            connection.close();
        }
        let mut retries = 0;
        loop {
            let was_connected = state.connection.is_some();
            let cause = match self.attempt(state, &mut work) {
                Ok(answer) => return Ok(answer),
                Err(cause) => cause,
            };
            let may_pass = match (&cause, cause.kind()) {
                (Error::FileReplaced, _) | (_, ErrorKind::Deadlock) => true,
                (_, ErrorKind::Encoding) => !std::mem::replace(&mut state.escapes_text, true),
                (Error::Timeout(_), _) => false,
                (_, ErrorKind::Denied) if !std::mem::replace(&mut state.skips_totals, true) => true,
                // Servers and firewalls close idle connections, and a new one makes tables that were dropped.
                (_, ErrorKind::Other | ErrorKind::Denied | ErrorKind::MissingTable) => was_connected,
                _ => false,
            };
            if !may_pass || retries == MAX_RETRIES {
                return Err(HistoryError { database: self.address.to_string(), cause });
            }
            retries += 1;
        }
    }

    /// Runs `work` once, and keeps the connection if it is still of use.
    fn attempt<T: Default>(&self, state: &mut State, work: &mut impl FnMut(&mut Db) -> Result<T>) -> Result<T> {
        let mut connection = match state.connection.take() {
            Some(connection) => connection,
            None => match self.connect(state)? {
                Some(connection) => connection,
                None => return Ok(T::default()),
            },
        };
        if state.escapes_text {
            connection.db.escape_text();
        }
        connection.db.skips_totals = state.skips_totals;
        let outcome = work(&mut connection.db).and_then(|answer| {
            connection.db.flush()?;
            Ok(answer)
        });
        if connection.is_to_replaced_file() {
            connection.close();
            return Err(Error::FileReplaced);
        }
        let is_usable = match &outcome {
            Ok(_) => true,
            Err(error) if error.is_refusal() || error.kind() == ErrorKind::Deadlock => {
                connection.db.roll_back().is_ok()
            }
            Err(_) => false,
        };
        // A reader opens a SQLite file for each call, and so never answers from one that was replaced.
        if is_usable && (self.writes || connection.db.dialect() != Dialect::Sqlite) {
            connection.last_used = Instant::now();
            state.connection = Some(connection);
        }
        outcome
    }

    /// A reader gets `None` if there are no tables.
    fn connect(&self, state: &mut State) -> Result<Option<Connection>> {
        let Some(mut db) = self.open()? else { return Ok(None) };
        migrations::read_version(&mut db)?;
        if self.writes {
            set_up(&mut db, state)?;
        }
        if db.version() == 0 {
            db.close();
            return Ok(None);
        }
        let files = match &self.address.0 {
            Place::Sqlite(path, _) if self.writes => Some(OpenFiles::at(path)),
            _ => None,
        };
        Ok(Some(Connection { db, files, opened: Instant::now(), last_used: Instant::now() }))
    }

    /// Waits its turn at a full server, as other processes of ours hold their connections only briefly.
    fn open(&self) -> Result<Option<Db>> {
        let began = Instant::now();
        let mut backoff = FULL_SERVER_BACKOFF;
        loop {
            match Db::open(&self.address, self.writes) {
                Err(error) if error.kind() == ErrorKind::Full && began.elapsed() < FULL_SERVER_WAIT => {}
                outcome => return outcome,
            }
            std::thread::sleep(backoff.next_delay());
        }
    }
}

/// Makes or upgrades the tables. Runs can be stored without the upgrade and the views, so those may fail.
fn set_up(db: &mut Db, state: &mut State) -> Result<()> {
    let has_tables = db.version() > 0;
    if has_tables && state.skips_upgrade {
        return Ok(());
    }
    match migrations::migrate(db, if has_tables { Urgency::Optional } else { Urgency::Needed }) {
        Ok(false) => return Ok(()),
        Ok(true) => {}
        Err(cause) => {
            state.skips_upgrade = true;
            // On MySQL, the first migration may have gone through before a later one failed.
            let is_usable = !matches!(cause, Error::Timeout(_))
                && db.roll_back().is_ok()
                && migrations::read_version(db).is_ok()
                && db.version() > 0;
            if !is_usable {
                return Err(Error::SetUp(Box::new(cause)));
            }
            if has_tables {
                return Ok(());
            }
        }
    }
    match migrations::create_views(db, true) {
        Err(cause @ (Error::Server { .. } | Error::Statement(_))) => {
            state.notices.push(format!(
                "runs are stored, but the views named as Gobblin's tables could not be made: {}; \
                 if you need them, run `gobblin check` as a user who may make views",
                text::with_causes(&cause)
            ));
            db.roll_back()
        }
        outcome => outcome,
    }
}
