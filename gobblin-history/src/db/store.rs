//! A database that is connected to when needed, and again after any failure.

use crate::db::address::Address;
use crate::db::error::{Error, HistoryError};
use crate::db::{Db, Result, migrations};

/// In MySQL, processes that all store a job's first run at once can deadlock. That is no outage.
const DEADLOCK_RETRIES: usize = 3;

/// The history. Its calls block, and must not be made within an async runtime.
pub struct Store {
    address: Address,
    writes: bool,
    db: Option<Db>,
}

impl Store {
    /// A store that cannot change anything, not even make its tables.
    pub fn reader(address: Address) -> Self {
        Self { address, writes: false, db: None }
    }

    /// A store that makes or upgrades its tables at its first use.
    pub fn writer(address: Address) -> Self {
        Self { address, writes: true, db: None }
    }

    /// Where it is.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Connects, and says whether the tables exist.
    pub fn exists(&mut self) -> std::result::Result<bool, HistoryError> {
        self.call(|_| Ok(true))
    }

    /// Connects, and makes a write that changes nothing.
    pub fn try_writing(&mut self) -> std::result::Result<(), HistoryError> {
        self.call(|db| db.transaction(|db| crate::db::runs::lock_run(db, "").map(drop)))
    }

    /// Ends the connection in good order. The next call makes another.
    pub fn close(&mut self) {
        self.db.take().into_iter().for_each(Db::close);
    }

    fn connect(&self) -> Result<Option<Db>> {
        let Some(mut db) = Db::open(&self.address, self.writes)? else { return Ok(None) };
        db.version = if self.writes { migrations::migrate(&mut db)? } else { migrations::version(&mut db)? };
        if db.version() == 0 {
            db.close();
            return Ok(None);
        }
        Ok(Some(db))
    }

    /// Runs `work`, which must bear being run twice. Where no run has made the tables yet, a
    /// reader gets the empty answer.
    pub(crate) fn call<T: Default>(
        &mut self,
        mut work: impl FnMut(&mut Db) -> Result<T>,
    ) -> std::result::Result<T, HistoryError> {
        let mut attempt = |db: Option<Db>| {
            let Some(mut db) = db else { return Ok((T::default(), None)) };
            work(&mut db).map(|answer| (answer, Some(db)))
        };
        let mut outcome = match self.db.take().map(|idle| attempt(Some(idle))) {
            // Servers and firewalls close idle connections, which is no outage.
            Some(Err(error @ Error::Statement(_))) if !error.is_refusal() && !error.is_busy() => {
                self.connect().and_then(&mut attempt)
            }
            Some(outcome) => outcome,
            None => self.connect().and_then(&mut attempt),
        };
        for _ in 0..DEADLOCK_RETRIES {
            if outcome.as_ref().is_err_and(Error::is_deadlock) {
                outcome = self.connect().and_then(&mut attempt);
            }
        }
        let answer;
        (answer, self.db) = outcome.map_err(|cause| HistoryError { database: self.address.to_string(), cause })?;
        Ok(answer)
    }
}
