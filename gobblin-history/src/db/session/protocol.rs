//! What a session needs of each kind of server.

use std::collections::HashMap;
use std::time::Duration;

use diesel::query_builder::QueryFragment;

use super::table::{Table, ValueSource};
use crate::db::address::Server;
use crate::db::error::Result;

/// When a server ends a silent writer's transaction. A process that is paused must not hold a run's lock for ever.
pub(super) const IDLE_TRANSACTION_LIMIT: Duration = Duration::from_secs(30);

/// A connection to one kind of server.
pub(crate) trait Protocol: Sized {
    type Backend: ValueSource;
    /// A query with its values, ready to be sent.
    type Statement;

    /// Connects and logs in.
    async fn connect(server: &Server, writes: bool) -> Result<Self>;

    /// The statements that prepare a new connection.
    fn set_up(&self) -> Vec<String>;

    /// A query for the names and values of the server's settings that matter to us.
    fn settings_query() -> &'static str;

    /// Takes note of those settings, and returns any statements that they call for.
    fn configure(&mut self, settings: &HashMap<String, String>) -> Vec<String>;

    /// The statements that start a transaction.
    fn begin(&self) -> Vec<String>;

    /// The most bytes that one round trip may carry.
    fn packet_limit(&self) -> usize;

    /// From now on, stores each character outside ASCII as an escape.
    fn escape_text(&mut self);

    /// Each form in which any process may have stored `text`.
    fn stored_forms(&self, text: &str) -> Vec<String>;

    /// The statement for `query`, and its size in bytes.
    fn render(&self, query: &dyn QueryFragment<Self::Backend>) -> Result<(Self::Statement, usize)>;

    /// Sends `statements` at once, and adds the reply to each to `replies`, up to the first that fails.
    async fn send(&mut self, statements: &[Self::Statement], replies: &mut Vec<Table<Self::Backend>>) -> Result<()>;

    /// Says goodbye, as a server counts and logs connections that just vanish.
    async fn close(self) -> Result<()>;
}
