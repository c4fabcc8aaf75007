//! Runs statements on MySQL or MariaDB.
//!
//! A prepared statement takes two round trips, and the driver cannot overlap them. So statements go
//! as one text, with their values as literals. The server stops at the first that fails.

use std::collections::HashMap;

use diesel::mysql::{Mysql as Backend, MysqlQueryBuilder, MysqlType, MysqlValue};
use diesel::query_builder::bind_collector::RawBytesBindCollector;
use diesel::query_builder::{QueryBuilder, QueryFragment};
use diesel::result::Error as DieselError;
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use super::escape::escape;
use super::protocol::{IDLE_TRANSACTION_LIMIT, Protocol};
use super::table::{Table, ValueSource};
use crate::db::address::Server;
use crate::db::error::{Error, Result};
use crate::db::hosts::MAX_REPLY_BYTES;
use crate::db::mysql::MAX_PACKET_BYTES;

const SEPARATOR: &str = ";\n";
/// What is assumed of `max_allowed_packet` until the server has said. It is the lowest default of any version.
const ASSUMED_PACKET_LIMIT: usize = 1 << 20;
/// Room in a packet for what is not our text.
const PACKET_OVERHEAD: usize = 64;

pub(crate) struct Mysql {
    connection: Conn,
    writes: bool,
    packet_limit: usize,
    /// Whether the binary log has the format STATEMENT, under which InnoDB refuses writes at READ COMMITTED.
    logs_statements: bool,
    escapes_text: bool,
}

impl Protocol for Mysql {
    type Backend = Backend;
    type Statement = String;

    async fn connect(server: &Server, writes: bool) -> Result<Self> {
        let connection = crate::db::mysql::connect(server).await?;
        Ok(Self { connection, writes, packet_limit: ASSUMED_PACKET_LIMIT, logs_statements: false, escapes_text: false })
    }

    fn set_up(&self) -> Vec<String> {
        let access = if self.writes { "READ WRITE" } else { "READ ONLY" };
        let mut statements = vec![
            "SET NAMES utf8mb4".to_owned(),
            // Whatever the server's own mode, text is never cut in silence, and `||` joins it.
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES,PIPES_AS_CONCAT', autocommit = 1, time_zone = '+00:00'"
                .to_owned(),
            // The default level locks gaps, on which writers of different runs would deadlock.
            format!("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, {access}"),
        ];
        if self.writes {
            statements.push(format!("SET SESSION wait_timeout = {}", IDLE_TRANSACTION_LIMIT.as_secs()));
        }
        statements
    }

    fn settings_query() -> &'static str {
        // Unlike `SELECT @@name`, this does not fail on a server that lacks one of them.
        "SHOW SESSION VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'max_allowed_packet')"
    }

    fn configure(&mut self, settings: &HashMap<String, String>) -> Vec<String> {
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        if let Ok(limit) = setting("max_allowed_packet").parse() {
            self.packet_limit = MAX_PACKET_BYTES.min(limit);
        }
        self.logs_statements = self.writes && setting("log_bin") == "ON" && setting("binlog_format") == "STATEMENT";
        if !self.logs_statements {
            return Vec::new();
        }
        vec!["SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ".into()]
    }

    fn begin(&self) -> Vec<String> {
        let mut statements = vec!["START TRANSACTION".to_owned()];
        if self.logs_statements {
            // Writers take turns on this row. So they cannot deadlock on gaps, and each one's
            // snapshot, which its first plain read takes, has all that the others wrote.
            statements.push("SELECT version FROM gobblin_otel_schema WHERE version = 1 FOR UPDATE".into());
        }
        statements
    }

    fn packet_limit(&self) -> usize {
        self.packet_limit.saturating_sub(PACKET_OVERHEAD)
    }

    fn escape_text(&mut self) {
        self.escapes_text = true;
    }

    fn stored_forms(&self, text: &str) -> Vec<String> {
        vec![text.to_owned(), escape(text, '\u{7f}').into_owned()]
    }

    fn render(&self, query: &dyn QueryFragment<Backend>) -> Result<(String, usize)> {
        let sql = with_literals(query, self.escapes_text)?;
        let size = sql.len() + SEPARATOR.len();
        Ok((sql, size))
    }

    async fn send(&mut self, statements: &[String], replies: &mut Vec<Table<Backend>>) -> Result<()> {
        let mut results = self.connection.query_iter(statements.join(SEPARATOR)).await?;
        let mut size = 0;
        for _ in statements {
            let mut table = Table::new();
            table.matched = results.affected_rows();
            // After a statement's last row, this gives `None` once and goes on to the next statement's.
            while let Some(row) = results.next().await? {
                add_row(&mut table, &row)?;
                if size + table.size() > MAX_REPLY_BYTES {
                    return Err(Error::LongReply(MAX_REPLY_BYTES));
                }
            }
            size += table.size();
            replies.push(table);
        }
        Ok(results.drop_result().await?)
    }

    async fn close(self) -> Result<()> {
        Ok(self.connection.disconnect().await?)
    }
}

/// The SQL of `query`, with a literal in the place of each `?`.
fn with_literals(query: &dyn QueryFragment<Backend>, escapes_text: bool) -> Result<String> {
    let mut builder = MysqlQueryBuilder::default();
    query.to_sql(&mut builder, &Backend)?;
    let template = builder.finish();
    let mut values = RawBytesBindCollector::<Backend>::new();
    query.collect_binds(&mut values, &mut (), &Backend)?;
    if values.binds.is_empty() {
        return Ok(template);
    }
    if template.matches('?').count() != values.binds.len() {
        return Err(cannot_render("a query has a `?` that stands for no value"));
    }

    let mut pieces = template.split('?');
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for ((value_type, value), piece) in values.metadata.iter().zip(&values.binds).zip(pieces) {
        match (value_type, value) {
            (_, None) => sql.push_str("NULL"),
            (MysqlType::String, Some(bytes)) if escapes_text => {
                push_text(&mut sql, escape(&String::from_utf8_lossy(bytes), '\u{7f}').as_bytes());
            }
            (MysqlType::String, Some(bytes)) => push_text(&mut sql, bytes),
            (_, Some(bytes)) => {
                let number = number_literal(*value_type, bytes);
                sql.push_str(&number.ok_or_else(|| cannot_render("a value is neither text nor a finite number"))?);
            }
        }
        sql.push_str(piece);
    }
    Ok(sql)
}

fn cannot_render(reason: &str) -> Error {
    DieselError::SerializationError(reason.into()).into()
}

/// Writes a literal that means the same under every `sql_mode` and character set.
///
/// Nothing is ever escaped. Only printable ASCII with no quote or backslash goes between quotes, and
/// any other text is written in hexadecimal.
fn push_text(sql: &mut String, text: &[u8]) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\');
    if text.iter().all(is_plain) {
        sql.push('\'');
        sql.push_str(&String::from_utf8_lossy(text));
    } else {
        sql.push_str("_utf8mb4 X'");
        for byte in text {
            sql.push(char::from(DIGITS[usize::from(byte >> 4)]));
            sql.push(char::from(DIGITS[usize::from(byte & 15)]));
        }
    }
    sql.push('\'');
}

/// Diesel gives a number as its bytes in memory.
fn number_literal(value_type: MysqlType, bytes: &[u8]) -> Option<String> {
    match (value_type, bytes.len()) {
        // A boolean is called `Tiny`, but has four bytes.
        (MysqlType::Tiny | MysqlType::Long, 4) => Some(i32::from_ne_bytes(bytes.try_into().ok()?).to_string()),
        (MysqlType::LongLong, 8) => Some(i64::from_ne_bytes(bytes.try_into().ok()?).to_string()),
        (MysqlType::Double, 8) => {
            let number = f64::from_ne_bytes(bytes.try_into().ok()?);
            number.is_finite().then(|| format!("{number:e}"))
        }
        _ => None,
    }
}

/// Every value comes as text. Diesel reads text and decimals so, but needs integers as their bytes in memory.
fn add_row(table: &mut Table<Backend>, row: &Row) -> Result<()> {
    if table.columns.is_empty() {
        for column in row.columns_ref() {
            table.columns.push((column.name_str().into_owned(), diesel_type(column.column_type())));
        }
    }
    for index in 0..row.len() {
        match row.as_ref(index) {
            Some(Value::Bytes(digits)) if table.columns[index].1 == MysqlType::LongLong => {
                let number = String::from_utf8_lossy(digits).parse::<i64>();
                let number = number.map_err(|error| DieselError::DeserializationError(error.into()))?;
                table.push(Some(&number.to_ne_bytes()));
            }
            Some(Value::Bytes(bytes)) => table.push(Some(bytes)),
            _ => table.push(None),
        }
    }
    Ok(())
}

fn diesel_type(column_type: ColumnType) -> MysqlType {
    use ColumnType::*;
    match column_type {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
            MysqlType::LongLong
        }
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => MysqlType::Numeric,
        _ => MysqlType::String,
    }
}

impl ValueSource for Backend {
    type ColumnType = MysqlType;

    fn value<'a>(bytes: &'a [u8], column_type: &'a MysqlType) -> MysqlValue<'a> {
        MysqlValue::new(bytes, *column_type)
    }
}

#[cfg(test)]
mod tests {
    use diesel::sql_types::{BigInt, Bool, Nullable, Text};

    use super::*;

    #[test]
    fn values_become_literals_in_their_order() {
        let query = diesel::sql_query("SELECT ?, ?, ?, ?, ?")
            .bind::<Text, _>("why? {\"a\":1}")
            .bind::<BigInt, _>(i64::MIN)
            .bind::<Bool, _>(true)
            .bind::<Nullable<Text>, _>(None::<&str>)
            .bind::<Text, _>("é");
        let expected = "SELECT 'why? {\"a\":1}', -9223372036854775808, 1, NULL, _utf8mb4 X'C3A9'";
        assert_eq!(with_literals(&query, false).unwrap(), expected);
    }

    #[test]
    fn no_text_can_end_its_literal() {
        for (text, literal) in
            [("'", "_utf8mb4 X'27'"), ("a\\", "_utf8mb4 X'615C'"), ("\0\n", "_utf8mb4 X'000A'"), ("", "''")]
        {
            let mut sql = String::new();
            push_text(&mut sql, text.as_bytes());
            assert_eq!(sql, literal);
        }
    }

    #[test]
    fn a_question_mark_in_the_sql_itself_is_refused() {
        let query = diesel::sql_query("SELECT '?', ?").bind::<Text, _>("x");
        assert!(with_literals(&query, false).is_err());
    }
}
