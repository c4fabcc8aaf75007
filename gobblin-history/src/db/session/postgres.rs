//! Runs statements on PostgreSQL.
//!
//! Each is parsed, bound and run as the unnamed statement, and the next is sent without waiting for
//! the reply. No name, setting or lock outlasts a transaction, so a pooler may hand the connection on.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use diesel::pg::{
    FailedToLookupTypeError, Pg, PgMetadataCacheKey, PgMetadataLookup, PgQueryBuilder, PgTypeMetadata, PgValue,
};
use diesel::query_builder::bind_collector::RawBytesBindCollector;
use diesel::query_builder::{QueryBuilder, QueryFragment};
use diesel::result::Error as DieselError;
use futures_core::Stream;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row, RowStream};

use super::escape::{escape, unescape};
use super::protocol::{IDLE_TRANSACTION_LIMIT, Protocol};
use super::table::{Table, ValueSource};
use crate::db::address::Server;
use crate::db::error::{Cause, Error, Result};
use crate::db::hosts::MAX_REPLY_BYTES;
use crate::db::postgres::ReadLimit;

/// The protocol's limit on a message.
const MESSAGE_LIMIT: usize = 1 << 30;

pub(crate) struct Postgres {
    client: Client,
    read_limit: ReadLimit,
    writes: bool,
    /// Whether the database's encoding lacks some characters, so that its text may hold escapes.
    has_escapes: bool,
    /// In such a database, the highest character that is sent as it is.
    highest_character: char,
}

pub(crate) struct Statement {
    sql: String,
    parameters: Vec<(Parameter, Type)>,
}

impl Protocol for Postgres {
    type Backend = Pg;
    type Statement = Statement;

    async fn connect(server: &Server, writes: bool) -> Result<Self> {
        let (client, read_limit) = crate::db::postgres::connect(server).await?;
        Ok(Self { client, read_limit, writes, has_escapes: false, highest_character: char::MAX })
    }

    fn set_up(&self) -> Vec<String> {
        Vec::new()
    }

    fn settings_query() -> &'static str {
        "SELECT CAST('encoding' AS TEXT), current_setting('server_encoding')"
    }

    fn configure(&mut self, settings: &HashMap<String, String>) -> Vec<String> {
        let encoding = settings.get("encoding").map_or("UTF8", String::as_str);
        // SQL_ASCII keeps any bytes. What the others hold is found by trying, but for the commonest.
        self.has_escapes = !matches!(encoding, "UTF8" | "SQL_ASCII");
        if encoding == "LATIN1" {
            self.highest_character = '\u{ff}';
        }
        Vec::new()
    }

    fn begin(&self) -> Vec<String> {
        if !self.writes {
            return vec!["BEGIN READ ONLY".into()];
        }
        vec![
            "BEGIN ISOLATION LEVEL READ COMMITTED".into(),
            format!("SET LOCAL idle_in_transaction_session_timeout = {}", IDLE_TRANSACTION_LIMIT.as_millis()),
        ]
    }

    fn packet_limit(&self) -> usize {
        MESSAGE_LIMIT
    }

    fn escape_text(&mut self) {
        self.highest_character = '\u{7f}';
    }

    fn stored_forms(&self, text: &str) -> Vec<String> {
        if !self.has_escapes {
            return vec![text.to_owned()];
        }
        Vec::from([char::MAX, '\u{ff}', '\u{7f}'].map(|highest| escape(text, highest).into_owned()))
    }

    fn render(&self, query: &dyn QueryFragment<Pg>) -> Result<(Statement, usize)> {
        let mut builder = PgQueryBuilder::default();
        query.to_sql(&mut builder, &Pg)?;
        let sql = builder.finish();
        let mut values = RawBytesBindCollector::<Pg>::new();
        query.collect_binds(&mut values, &mut BuiltInTypes, &Pg)?;

        let mut size = sql.len();
        let mut parameters = Vec::with_capacity(values.binds.len());
        for (metadata, mut value) in values.metadata.iter().zip(values.binds) {
            let Some(value_type) = metadata.oid().ok().and_then(Type::from_oid) else {
                return Err(DieselError::SerializationError("a value has no built-in type".into()).into());
            };
            if let Some(bytes) = &mut value {
                if self.has_escapes && is_text(&value_type) {
                    *bytes = escape(&String::from_utf8_lossy(bytes), self.highest_character).as_bytes().to_vec();
                }
                size += bytes.len();
            }
            parameters.push((Parameter(value), value_type));
        }
        Ok((Statement { sql, parameters }, size))
    }

    async fn send(&mut self, statements: &[Statement], replies: &mut Vec<Table<Pg>>) -> Result<()> {
        self.read_limit.set(MAX_REPLY_BYTES);
        // The driver queues a request when its future is first polled, so this fixes their order.
        let mut calls = Vec::new();
        for statement in statements {
            let parameters =
                statement.parameters.iter().map(|(value, value_type)| (value as &dyn ToSql, value_type.clone()));
            let mut call = Box::pin(self.client.query_typed_raw(&statement.sql, parameters));
            match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => calls.push(call),
                // This statement was not queued, so neither may a later COMMIT be.
                Poll::Ready(Err(error)) => return Err(error.into()),
                // The connection's task shares this thread, so no reply can have come yet.
                Poll::Ready(Ok(_)) => return Err(Error::NoReply),
            }
        }
        for call in calls {
            match self.read_reply(call.await).await {
                Ok(table) => replies.push(table),
                Err(_) if self.read_limit.is_reached() => return Err(Error::LongReply(MAX_REPLY_BYTES)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn close(self) -> Result<()> {
        // Once its client is gone, the connection's task says goodbye. It needs a few turns for that.
        drop(self.client);
        for _ in 0..4 {
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl Postgres {
    async fn read_reply(&self, rows: Result<RowStream, tokio_postgres::Error>) -> Result<Table<Pg>> {
        let mut rows = pin!(rows?);
        let mut table = Table::new();
        while let Some(row) = std::future::poll_fn(|context| rows.as_mut().poll_next(context)).await {
            self.add_row(&mut table, &row?)?;
        }
        table.matched = rows.rows_affected().unwrap_or(0);
        Ok(table)
    }

    fn add_row(&self, table: &mut Table<Pg>, row: &Row) -> Result<()> {
        if table.columns.is_empty() {
            for column in row.columns() {
                let oid = NonZeroU32::new(column.type_().oid()).unwrap_or(NonZeroU32::MAX);
                table.columns.push((column.name().to_owned(), oid));
            }
        }
        for (index, column) in row.columns().iter().enumerate() {
            match row.try_get::<_, Option<RawValue>>(index)? {
                Some(RawValue(bytes)) if self.has_escapes && is_text(column.type_()) => {
                    table.push(Some(unescape(&String::from_utf8_lossy(bytes)).as_bytes()));
                }
                Some(RawValue(bytes)) => table.push(Some(bytes)),
                None => table.push(None),
            }
        }
        Ok(())
    }
}

fn is_text(value_type: &Type) -> bool {
    *value_type == Type::TEXT || *value_type == Type::VARCHAR
}

impl ValueSource for Pg {
    type ColumnType = NonZeroU32;

    fn value<'a>(bytes: &'a [u8], oid: &'a NonZeroU32) -> PgValue<'a> {
        PgValue::new(bytes, oid)
    }
}

/// Diesel asks this only for users' own types, and our queries have none.
struct BuiltInTypes;

impl PgMetadataLookup for BuiltInTypes {
    fn lookup_type(&mut self, name: &str, _schema: Option<&str>) -> PgTypeMetadata {
        let key = PgMetadataCacheKey::new(None, name.to_owned().into());
        PgTypeMetadata::from_result(Err(FailedToLookupTypeError::new(key)))
    }
}

/// A value that Diesel has put in PostgreSQL's binary form.
#[derive(Debug)]
struct Parameter(Option<Vec<u8>>);

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, Cause> {
        let Some(bytes) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A value in PostgreSQL's binary form, for Diesel to decode.
struct RawValue<'a>(&'a [u8]);

impl<'a> FromSql<'a> for RawValue<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> std::result::Result<Self, Cause> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
