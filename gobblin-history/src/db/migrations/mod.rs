//! Brings a database's tables up to this release, under a lock, as Diesel's own runner takes none.

mod task_indexes;
mod views;

use std::collections::HashSet;
use std::time::Duration;

use diesel::sql_types::{BigInt, Text};
use gobblin_core::support::text::fingerprint;

pub(crate) use self::task_indexes::index_by_watermark_and_run;
pub(super) use self::views::create as create_views;
use crate::db::error::{Error, ErrorKind};
use crate::db::{Db, Dialect, Result, request, run, totals};

/// Each one, and the oldest version whose programs can still use the tables after it.
const MIGRATIONS: [(&str, i64); 2] = [
    (include_str!("../../migrations/1_tables.sql"), 1),
    (
        concat!(
            include_str!("../../migrations/2_summaries.sql"),
            include_str!("../../migrations/2_workers.sql"),
            include_str!("../../migrations/2_stages.sql"),
            include_str!("../../migrations/2_alerts.sql"),
            include_str!("../../migrations/2_logs.sql")
        ),
        1,
    ),
];
const VERSION: i64 = MIGRATIONS.len() as i64;
const TABLE: &str = "gobblin_otel_schema";

/// How long an unhurried migration may take over one step, such as an index of a large table.
const UNHURRIED_DEADLINE: Duration = Duration::from_secs(3600);

/// How long a migration may wait for locks, and take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// There are no tables, so nothing can be stored without it.
    Needed,
    /// Runs can be stored without it, so it gives up before it holds them up.
    Optional,
    /// No run waits for it.
    Unhurried,
}

#[derive(diesel::QueryableByName)]
struct Versions {
    #[diesel(sql_type = BigInt)]
    version: i64,
    #[diesel(sql_type = BigInt)]
    oldest_compatible: i64,
}

#[derive(diesel::QueryableByName)]
struct Name {
    #[diesel(sql_type = Text)]
    name: String,
}

/// Finds the version of the tables, which is 0 if there are none, in one round trip.
pub(super) fn read_version(db: &mut Db) -> Result<()> {
    let sql = format!(
        "SELECT COALESCE(MAX(version), 0) AS version, COALESCE(MAX(oldest_compatible), 0) AS oldest_compatible FROM {TABLE}"
    );
    db.version = match run!(db, diesel::sql_query(&sql) => get_result::<Versions>) {
        Ok(found) if found.oldest_compatible > VERSION => return Err(Error::TooNew(found.version)),
        Ok(found) => found.version,
        Err(error) if error.kind() == ErrorKind::MissingTable => 0,
        Err(error) => return Err(error),
    };
    Ok(())
}

/// Makes or upgrades the tables. Returns whether this call did so, and not an earlier one or another process.
pub(super) fn migrate(db: &mut Db, urgency: Urgency) -> Result<bool> {
    if db.version >= VERSION {
        return Ok(false);
    }
    if urgency == Urgency::Unhurried {
        db.set_deadline(Some(UNHURRIED_DEADLINE));
    }
    let is_changed = match db.dialect() {
        Dialect::Sqlite => db.transaction(apply_missing)?,
        Dialect::Postgres => db.transaction(|db| migrate_postgres(db, urgency))?,
        Dialect::Mysql => migrate_mysql(db, urgency)?,
    };
    db.set_deadline(None);
    db.version = VERSION;
    Ok(is_changed)
}

/// Builds the indexes that a migration leaves out of a large history, however long that takes.
pub(super) fn create_task_indexes(db: &mut Db) -> Result<()> {
    db.set_deadline(Some(UNHURRIED_DEADLINE));
    task_indexes::create_missing(db)?;
    db.set_deadline(None);
    Ok(())
}

/// The lock and the settings end with the transaction, so a pooler passes none of them on.
fn migrate_postgres(db: &mut Db, urgency: Urgency) -> Result<bool> {
    if urgency == Urgency::Optional {
        db.defer_sql("SET LOCAL statement_timeout = '3s'")?;
    }
    // The driver would put each notice of a table that exists already into the pipeline's own log.
    db.defer_sql("SET LOCAL client_min_messages = warning")?;
    db.defer_sql(format!("SELECT pg_advisory_xact_lock({})", fingerprint(TABLE) as i64))?;
    if urgency != Urgency::Needed {
        // While a change to a table waits for a long reader, every other writer waits behind it.
        db.defer_sql("SET LOCAL lock_timeout = '2s'")?;
    }
    apply_missing(db)
}

/// MySQL has no transactions for this, so each statement must bear being run again.
fn migrate_mysql(db: &mut Db, urgency: Urgency) -> Result<bool> {
    // Tables without a run are most likely new, and their maker is between the two migrations.
    let is_in_use =
        urgency == Urgency::Optional && db.number("COALESCE(MAX(run_key), 0)", "FROM gobblin_otel_runs")? > 0;
    let seconds = if is_in_use { 2 } else { 25 };
    // A lock's name is the whole server's, so this one includes the database. Were it shared, work on
    // another database would make a pipeline give up its upgrade.
    let mut locks = vec![format!("CONCAT('{TABLE}_', CRC32(DATABASE()))")];
    if db.version == 0 {
        // Release 0.1.0 makes the first tables under this one.
        locks.push(format!("'{TABLE}'"));
    }
    for lock in &locks {
        if db.number(&format!("CAST(COALESCE(GET_LOCK({lock}, {seconds}), 0) AS SIGNED)"), "")? != 1 {
            release_mysql_locks(db, &locks)?;
            return Err(Error::connect("another process is setting up the tables"));
        }
    }
    if urgency != Urgency::Needed {
        db.defer_sql("SET SESSION lock_wait_timeout = 2")?;
    }
    let outcome = apply_missing(db);
    if matches!(outcome, Ok(_) | Err(Error::Server { .. })) {
        // After any other failure the connection is dropped, and the locks go with it.
        db.defer_sql("SET SESSION lock_wait_timeout = DEFAULT")?;
        release_mysql_locks(db, &locks)?;
    }
    outcome
}

/// Any of them that this connection does not hold are left as they are.
fn release_mysql_locks(db: &mut Db, locks: &[String]) -> Result<()> {
    for lock in locks {
        db.defer_sql(format!("DO RELEASE_LOCK({lock})"))?;
    }
    db.flush()
}

/// Returns whether any migration was missing.
fn apply_missing(db: &mut Db) -> Result<bool> {
    db.defer_sql(format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (version BIGINT PRIMARY KEY, oldest_compatible BIGINT NOT NULL)"
    ))?;
    let existing = existing_parts(db)?;
    let current = db.number("COALESCE(MAX(version), 0)", &format!("FROM {TABLE}"))?;
    for ((script, oldest_compatible), version) in MIGRATIONS.into_iter().zip(1..) {
        if version <= current {
            continue;
        }
        for statement in statements(script, db.dialect()) {
            if !part_added_by(&statement).is_some_and(|part| existing.contains(&part)) {
                db.defer_sql(statement)?;
            }
        }
        if version == 2 {
            task_indexes::create_if_small(db)?;
            totals::count_from_now(db)?;
            if db.dialect() == Dialect::Sqlite {
                db.batch(&spell(include_str!("../../migrations/2_sqlite.sql"), Dialect::Sqlite))?;
            }
        }
        db.defer_sql(format!("INSERT INTO {TABLE} VALUES ({version}, {oldest_compatible})"))?;
    }
    db.flush()?;
    Ok(current < VERSION)
}

/// The indexes and columns that an interrupted migration may have left, each as `table.name`. Only
/// MySQL can have any, and it has no `IF NOT EXISTS` for them.
fn existing_parts(db: &mut Db) -> Result<HashSet<String>> {
    let mut parts = HashSet::new();
    if db.dialect() != Dialect::Mysql {
        return Ok(parts);
    }
    let mut requests = Vec::new();
    for (column, list) in [("index_name", "statistics"), ("column_name", "columns")] {
        let sql = format!(
            "SELECT CONCAT(table_name, '.', {column}) AS name FROM information_schema.{list} \
             WHERE table_schema = DATABASE() AND table_name LIKE 'gobblin_otel_%'"
        );
        requests.push(request!(db, diesel::sql_query(&sql) => Name)?);
    }
    for request in requests {
        parts.extend(db.rows(request)?.into_iter().map(|part| part.name));
    }
    Ok(parts)
}

/// The index or the column that `statement` adds, as `table.name`.
fn part_added_by(statement: &str) -> Option<String> {
    let words: Vec<&str> = statement.split_whitespace().collect();
    match words[..] {
        ["CREATE", "INDEX", name, "ON", table, ..]
        | ["CREATE", "UNIQUE", "INDEX", name, "ON", table, ..]
        | ["ALTER", "TABLE", table, "ADD", "COLUMN", name, ..] => Some(format!("{table}.{name}")),
        _ => None,
    }
}

/// The statements of `script`, without its lines of comment.
fn statements(script: &str, dialect: Dialect) -> Vec<String> {
    let lines: Vec<&str> = script.lines().filter(|line| !line.trim_start().starts_with("--")).collect();
    let sql = spell(&lines.join("\n"), dialect);
    sql.split(';').map(str::trim).filter(|statement| !statement.is_empty()).map(String::from).collect()
}

fn spell(script: &str, dialect: Dialect) -> String {
    const INNODB: &str = "ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin";
    const PARTIAL: &str = "WHERE watermark_key IS NOT NULL";
    // In the order of `Dialect`.
    let words = [
        ("{own_key}", ["INTEGER PRIMARY KEY", "BIGINT PRIMARY KEY", "BIGINT PRIMARY KEY"]),
        (
            "{generated_key}",
            [
                "INTEGER PRIMARY KEY",
                "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
                "BIGINT AUTO_INCREMENT PRIMARY KEY",
            ],
        ),
        ("{now}", [Dialect::Sqlite.now(), Dialect::Postgres.now(), Dialect::Mysql.now()]),
        ("{long_text}", ["TEXT", "TEXT", "MEDIUMTEXT"]),
        ("{table}", ["", "", INNODB]),
        ("{clustered_table}", ["WITHOUT ROWID", "", INNODB]),
        ("{with_order}", ["WHERE order_ms IS NOT NULL", "WHERE order_ms IS NOT NULL", ""]),
        ("{with_backfill}", ["WHERE backfill IS NOT NULL", "WHERE backfill IS NOT NULL", ""]),
        ("{with_watermark}", [PARTIAL, PARTIAL, ""]),
    ];
    words.iter().fold(script.to_owned(), |script, (word, spellings)| script.replace(word, spellings[dialect as usize]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_mysql_every_statement_bears_a_second_run() {
        for (script, _) in MIGRATIONS {
            for statement in statements(script, Dialect::Mysql) {
                let is_guarded = statement.starts_with("CREATE TABLE IF NOT EXISTS") || statement.starts_with("UPDATE");
                assert!(is_guarded || part_added_by(&statement).is_some(), "{statement}");
            }
        }
    }
}
