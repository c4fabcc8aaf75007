//! A database that is connected to when needed, and again after any failure.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_alerts::News;
use gobblin_core::support::backoff::Backoff;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;

use crate::db::address::{Address, Place};
use crate::db::clock::ClientClock;
use crate::db::error::{Error, ErrorKind, HistoryError, Result};
use crate::db::file::OpenFiles;
use crate::db::migrations::{self, Urgency, VERSION};
use crate::db::{Db, Dialect, runs, summaries};
use crate::model::news::Subscribers;

/// How often a call is repeated at once after a failure that is no outage, such as a deadlock.
const MAX_RETRIES: usize = 4;
/// How long a call waits for a server that takes no more connections.
const FULL_SERVER_WAIT: Duration = Duration::from_secs(8);
/// A connection is renewed this often, and so learns of an upgrade that another process has made.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
const FULL_SERVER_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// The addresses of the histories in which this process stores its runs.
static PIPELINE_HISTORIES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// What a store may do to the tables. An upgrade locks out the programs of earlier releases, so few may make one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    /// It makes them if there are none.
    Edit,
    Upgrade(Urgency),
}

/// The history. Its calls block, and must not be made within an async runtime.
pub struct Store {
    address: Address,
    access: Access,
    /// Whether this is a handle from [`Store::share`].
    is_shared: bool,
    /// Whether a reader is within [`Store::with_one_connection`].
    keeps_file_open: bool,
    /// It is held for the whole of a call, and no other lock is taken under it.
    state: Arc<Mutex<State>>,
    /// The dispatchers that follow what is stored through any of the handles.
    pub(crate) subscribers: Subscribers,
    /// That of the process that it works for.
    pub(crate) clock: ClientClock,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    /// Whether the first handle has been closed, so that it will not close the connection later.
    is_closed: bool,
    /// Whether the database has refused a character.
    escapes_text: bool,
    /// The version that the tables had when they were last connected to.
    found_version: i64,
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
    fn new(address: Address, access: Access) -> Self {
        Self {
            address,
            access,
            is_shared: false,
            keeps_file_open: false,
            state: Arc::default(),
            subscribers: Subscribers::default(),
            clock: ClientClock::default(),
        }
    }

    /// A store that cannot change anything, not even make its tables.
    pub fn reader(address: Address) -> Self {
        Self::new(address, Access::Read)
    }

    /// A store that makes its tables at its first use, but does not upgrade them.
    pub fn editor(address: Address) -> Self {
        Self::new(address, Access::Edit)
    }

    /// A pipeline's store, which makes or upgrades its tables at its first use.
    pub fn writer(address: Address) -> Self {
        Self::new(address, Access::Upgrade(Urgency::Hurried))
    }

    /// Makes or upgrades the tables, however long that takes. Returns their versions before and after, where 0 is none.
    pub fn migrate(address: Address) -> std::result::Result<(i64, i64), HistoryError> {
        let mut store = Self::new(address, Access::Upgrade(Urgency::Unhurried));
        store.exists()?;
        let found = lock(&store.state).found_version;
        store.call(summaries::add_missing)?;
        store.derive_missing_alerts()?;
        store.close();
        Ok((found, found.max(VERSION)))
    }

    fn writes(&self) -> bool {
        self.access != Access::Read
    }

    /// Another handle to the same connection, so that a process logs in once. The handles' calls
    /// take turns, and the new one leaves the closing to this one, while that is open.
    pub fn share(&self) -> Self {
        Self {
            address: self.address.clone(),
            access: self.access,
            is_shared: true,
            keeps_file_open: false,
            state: self.state.clone(),
            subscribers: self.subscribers.clone(),
            clock: self.clock,
        }
    }

    /// Another store that has the same dispatchers.
    pub fn with_own_connection(&self) -> Self {
        Self { subscribers: self.subscribers.clone(), ..Self::new(self.address.clone(), self.access) }
    }

    /// Runs `work`, whose calls follow each other closely. A reader opens a SQLite file once for
    /// all of them, as each opening reads the whole schema.
    pub fn with_one_connection<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.keeps_file_open = true;
        let answer = work(self);
        self.keeps_file_open = false;
        if !self.writes() {
            lock(&self.state).connection.take_if(|connection| connection.db.dialect() == Dialect::Sqlite);
        }
        answer
    }

    /// Has a server's dispatchers look for what they are owed.
    pub fn wake_dispatchers(&self) {
        self.subscribers.announce(&News::Stored { keys: Vec::new(), owed: Vec::new() });
    }

    /// Opens the alerts that stand for jobs whose runs no pipeline has stored, such as imported ones.
    pub(crate) fn derive_missing_alerts(&mut self) -> std::result::Result<(), HistoryError> {
        while self.call(|db| db.transaction(migrations::derive_missing_alerts))? {}
        Ok(())
    }

    /// Where it is.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Notes that this process stores its runs here, and so is about to upgrade the tables if they are old.
    pub(crate) fn note_as_pipelines(&self) {
        lock(&PIPELINE_HISTORIES).insert(self.address.to_string());
    }

    /// Connects, and says whether the tables exist, of whatever version.
    pub fn exists(&mut self) -> std::result::Result<bool, HistoryError> {
        match self.call(|_| Ok(true)) {
            Err(HistoryError { cause: Error::Outdated(_), .. }) => Ok(true),
            outcome => outcome,
        }
    }

    /// Connects, and makes a write that changes nothing.
    pub fn try_writing(&mut self) -> std::result::Result<(), HistoryError> {
        self.call(|db| db.transaction(|db| runs::lock_job(db, 0)))?;
        Ok(())
    }

    /// Makes the views that are missing, as whoever made the tables may have lacked the right.
    pub fn create_views(&mut self) -> std::result::Result<(), HistoryError> {
        self.call(|db| migrations::create_views(db, false))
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
    pub(crate) fn close_if_due(&mut self, idle_limit: Duration, age_limit: Duration) {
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
                // Servers and firewalls close idle connections, and a new one makes tables that were dropped.
                (_, ErrorKind::Other | ErrorKind::Denied | ErrorKind::MissingTable) => was_connected,
                _ => false,
            };
            if !may_pass || retries == MAX_RETRIES {
                let cause = if cause.kind() == ErrorKind::Denied { Error::Denied(Box::new(cause)) } else { cause };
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
        connection.db.clock = self.clock;
        if state.escapes_text {
            connection.db.escape_text();
        }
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
        if is_usable && (self.writes() || self.keeps_file_open || connection.db.dialect() != Dialect::Sqlite) {
            connection.last_used = Instant::now();
            state.connection = Some(connection);
        }
        outcome
    }

    /// A reader gets `None` if there are no tables.
    fn connect(&self, state: &mut State) -> Result<Option<Connection>> {
        let Some(mut db) = self.open()? else { return Ok(None) };
        state.found_version = migrations::read_version(&mut db)?;
        let is_old = (1..VERSION).contains(&state.found_version);
        if is_old && self.access == Access::Read && lock(&PIPELINE_HISTORIES).contains(&self.address.to_string()) {
            // A pipeline asks where to resume before its first run is stored, and must not fail for that.
            db.close();
            let mut writer = Self::writer(self.address.clone());
            writer.exists().map_err(|error| error.cause)?;
            writer.close();
            return self.connect(state);
        }
        match (state.found_version, self.access) {
            (VERSION.., _) => {}
            (_, Access::Upgrade(urgency)) => set_up(&mut db, state, urgency)?,
            (0, Access::Edit) => set_up(&mut db, state, Urgency::Hurried)?,
            (version, _) => {
                db.close();
                return if version == 0 { Ok(None) } else { Err(Error::Outdated(version)) };
            }
        }
        let files = match &self.address.0 {
            Place::Sqlite(path, _) if self.writes() => Some(OpenFiles::at(path)),
            _ => None,
        };
        Ok(Some(Connection { db, files, opened: Instant::now(), last_used: Instant::now() }))
    }

    /// Waits its turn at a full server, as other processes of ours hold their connections only briefly.
    fn open(&self) -> Result<Option<Db>> {
        let began = Instant::now();
        let mut backoff = FULL_SERVER_BACKOFF;
        loop {
            match Db::open(&self.address, self.writes()) {
                Err(error) if error.kind() == ErrorKind::Full && began.elapsed() < FULL_SERVER_WAIT => {}
                outcome => return outcome,
            }
            std::thread::sleep(backoff.next_delay());
        }
    }
}

/// Makes or upgrades the tables. Runs can be stored without the views, so those may fail.
fn set_up(db: &mut Db, state: &mut State, urgency: Urgency) -> Result<()> {
    match migrations::migrate(db, urgency) {
        Ok(true) => {}
        Ok(false) => return Ok(()),
        Err(cause) if state.found_version == 0 => return Err(Error::SetUp(Box::new(cause))),
        Err(cause) => return Err(Error::Upgrade(Box::new(cause))),
    }
    if state.found_version > 0 {
        summaries::add_missing(db)?;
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
