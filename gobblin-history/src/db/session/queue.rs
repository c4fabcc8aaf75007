//! Queues statements for a server, and hands each its reply.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use diesel::deserialize::FromSqlRow;
use diesel::query_builder::{AsQuery, QueryFragment, SqlQuery};
use diesel::query_dsl::CompatibleType;
use diesel::result::Error as DieselError;

use super::executor::Executor;
use super::protocol::Protocol;
use super::table::{Table, ValueSource};
use crate::db::address::Server;
use crate::db::error::{Error, Result};
use crate::db::pending::Pending;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const CALL_DEADLINE: Duration = Duration::from_secs(30);
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);
/// A queue is sent before it outgrows this, which bounds its memory and the time that it takes.
const QUEUE_LIMIT: usize = 2 << 20;

/// Where the reply to a statement is put.
type Reply<B> = Arc<OnceLock<Table<B>>>;

/// A query whose rows decode as `T`.
pub(crate) trait Query<T, B: ValueSource> {
    fn into_fragment(self) -> impl QueryFragment<B>;

    /// The function that decodes the reply.
    fn decoder(&self) -> fn(&Table<B>) -> Result<Vec<T>>;
}

impl<Q, T, B> Query<T, B> for Q
where
    B: ValueSource,
    Q: AsQuery,
    Q::Query: QueryFragment<B>,
    Q::SqlType: CompatibleType<T, B>,
    T: FromSqlRow<<Q::SqlType as CompatibleType<T, B>>::SqlType, B>,
{
    fn into_fragment(self) -> impl QueryFragment<B> {
        self.as_query()
    }

    fn decoder(&self) -> fn(&Table<B>) -> Result<Vec<T>> {
        Table::<B>::decode::<<Q::SqlType as CompatibleType<T, B>>::SqlType, T>
    }
}

/// A connection to a server, and the statements that wait to be sent on it.
pub(crate) struct Session<P: Protocol> {
    protocol: P,
    executor: Executor,
    deadline: Duration,
    statements: Vec<P::Statement>,
    /// One for each of `statements`.
    replies: Vec<Reply<P::Backend>>,
    queued_bytes: usize,
    /// The reply with the server's settings, until it has been read.
    settings: Option<Reply<P::Backend>>,
}

impl<P: Protocol> Session<P>
where
    SqlQuery: QueryFragment<P::Backend>,
{
    /// Connects. The session's set-up travels with the first query, which must hold no user's text.
    pub fn open(server: &Server, writes: bool) -> Result<Self> {
        let executor = Executor::new()?;
        let protocol = executor.wait(CONNECT_DEADLINE, P::connect(server, writes))?;
        let mut session = Self {
            protocol,
            executor,
            deadline: CALL_DEADLINE,
            statements: Vec::new(),
            replies: Vec::new(),
            queued_bytes: 0,
            settings: None,
        };
        session.defer_all(session.protocol.set_up())?;
        session.settings = Some(session.push(&diesel::sql_query(P::settings_query()))?);
        Ok(session)
    }

    pub fn close(self) {
        // The connection is gone whether or not the server hears of it.
        let _ = self.executor.wait(CLOSE_DEADLINE, self.protocol.close());
    }

    pub fn set_deadline(&mut self, deadline: Option<Duration>) {
        self.deadline = deadline.unwrap_or(CALL_DEADLINE);
    }

    pub fn statement_limit(&self) -> usize {
        self.protocol.packet_limit()
    }

    pub fn escape_text(&mut self) {
        self.protocol.escape_text();
    }

    pub fn stored_forms(&self, text: &str) -> Vec<String> {
        self.protocol.stored_forms(text)
    }

    pub fn begin(&mut self) -> Result<()> {
        self.defer_all(self.protocol.begin())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.defer(diesel::sql_query("COMMIT"))?;
        self.flush()
    }

    pub fn defer(&mut self, statement: impl QueryFragment<P::Backend>) -> Result<()> {
        self.push(&statement)?;
        Ok(())
    }

    pub fn request<T: 'static>(&mut self, query: impl Query<T, P::Backend>) -> Result<Pending<T>> {
        let decode = query.decoder();
        let reply = self.push(&query.into_fragment())?;
        Ok(Pending::Queued(Box::new(move || reply.get().map(decode))))
    }

    pub fn load<T>(&mut self, query: impl Query<T, P::Backend>) -> Result<Vec<T>> {
        let decode = query.decoder();
        let reply = self.push(&query.into_fragment())?;
        self.flush()?;
        decode(reply.get().ok_or(Error::NoReply)?)
    }

    pub fn get_result<T>(&mut self, query: impl Query<T, P::Backend>) -> Result<T> {
        Ok(self.load(query)?.into_iter().next().ok_or(DieselError::NotFound)?)
    }

    /// Runs a write, and returns how many rows it matched.
    pub fn execute(&mut self, statement: impl QueryFragment<P::Backend>) -> Result<usize> {
        let reply = self.push(&statement)?;
        self.flush()?;
        Ok(reply.get().ok_or(Error::NoReply)?.matched as usize)
    }

    /// Sends the queue. The statements before one that fails still get their replies.
    pub fn flush(&mut self) -> Result<()> {
        if self.statements.is_empty() {
            return Ok(());
        }
        let mut tables = Vec::new();
        let outcome = self.executor.wait(self.deadline, self.protocol.send(&self.statements, &mut tables));
        for (reply, table) in self.replies.iter().zip(tables) {
            reply.get_or_init(|| table);
        }
        self.clear();
        self.apply_settings()?;
        outcome
    }

    /// Forgets the statements that have not been sent.
    pub fn clear(&mut self) {
        self.statements.clear();
        self.replies.clear();
        self.queued_bytes = 0;
    }

    fn apply_settings(&mut self) -> Result<()> {
        let Some(reply) = self.settings.take() else { return Ok(()) };
        let Some(table) = reply.get() else { return Ok(()) };
        let statements = self.protocol.configure(&table.text_pairs());
        self.defer_all(statements)
    }

    fn defer_all(&mut self, statements: Vec<String>) -> Result<()> {
        for sql in statements {
            self.defer(diesel::sql_query(sql))?;
        }
        Ok(())
    }

    fn push(&mut self, query: &dyn QueryFragment<P::Backend>) -> Result<Reply<P::Backend>> {
        let (statement, size) = self.protocol.render(query)?;
        let limit = self.protocol.packet_limit();
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        if self.queued_bytes + size > limit.min(QUEUE_LIMIT) {
            self.flush()?;
        }
        let reply = Reply::default();
        self.statements.push(statement);
        self.replies.push(reply.clone());
        self.queued_bytes += size;
        Ok(reply)
    }
}
