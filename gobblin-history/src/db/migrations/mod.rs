//! Brings a database's tables up to this release, under a lock, as Diesel's own runner takes none.

mod views;

use crate::db::error::Error;
use crate::db::{Db, Dialect, Result};

/// Each one, and the oldest version whose programs can still use the tables after it.
const MIGRATIONS: [(&str, i64); 2] =
    [(include_str!("../../migrations/1_tables.sql"), 1), (include_str!("../../migrations/2_summaries.sql"), 1)];
const VERSION: i64 = MIGRATIONS.len() as i64;
const TABLE: &str = "gobblin_otel_schema";

/// The version of the tables, which is 0 if there are none.
pub(crate) fn version(db: &mut Db) -> Result<i64> {
    if !db.has(TABLE, false)? {
        return Ok(0);
    }
    let version = db.number("COALESCE(MAX(version), 0)", &format!("FROM {TABLE}"))?;
    if version > VERSION && db.number("MAX(oldest_compatible)", &format!("FROM {TABLE}"))? > VERSION {
        return Err(Error::TooNew(version));
    }
    Ok(version)
}

/// Makes or upgrades the tables, and returns their version.
pub(crate) fn migrate(db: &mut Db) -> Result<i64> {
    let found = version(db)?;
    if found >= VERSION {
        return Ok(found);
    }
    upgrade(db)?;
    Ok(VERSION)
}

fn upgrade(db: &mut Db) -> Result<()> {
    match db.dialect() {
        Dialect::Sqlite => db.transaction(apply_missing),
        Dialect::Postgres => db.transaction(|db| {
            db.batch(&format!(
                "SELECT pg_advisory_xact_lock({})",
                gobblin_core::support::text::fingerprint(TABLE) as i64
            ))?;
            apply_missing(db)
        }),
        // It has no transactions for this, so each statement must bear being run again. The lock
        // is the server's, not the database's, and goes with the connection after an error.
        Dialect::Mysql => {
            if db.number(&format!("CAST(COALESCE(GET_LOCK('{TABLE}', 25), 0) AS SIGNED)"), "")? != 1 {
                return Err(Error::connect("another process is setting up the tables"));
            }
            apply_missing(db)?;
            db.batch(&format!("DO RELEASE_LOCK('{TABLE}')"))
        }
    }
}

fn apply_missing(db: &mut Db) -> Result<()> {
    db.batch(&format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (version BIGINT PRIMARY KEY, oldest_compatible BIGINT NOT NULL)"
    ))?;
    let current = db.number("COALESCE(MAX(version), 0)", &format!("FROM {TABLE}"))?;
    for ((script, oldest_compatible), version) in
        MIGRATIONS.into_iter().zip(1..).filter(|(_, version)| *version > current)
    {
        for statement in statements(script, db.dialect()) {
            if !is_applied(db, &statement)? {
                db.batch(&statement)?;
            }
        }
        if version == VERSION {
            views::create(db)?;
        }
        db.batch(&format!("INSERT INTO {TABLE} VALUES ({version}, {oldest_compatible})"))?;
    }
    Ok(())
}

/// Whether the index or the column that `statement` adds is there. MySQL has no `IF NOT EXISTS` for those.
fn is_applied(db: &mut Db, statement: &str) -> Result<bool> {
    if db.dialect() != Dialect::Mysql {
        return Ok(false);
    }
    let words: Vec<&str> = statement.split_whitespace().collect();
    let listed = match words[..] {
        ["CREATE", "INDEX", index, ..] => format!("statistics WHERE index_name = '{index}'"),
        ["ALTER", "TABLE", table, "ADD", "COLUMN", column, ..] => {
            format!("columns WHERE table_name = '{table}' AND column_name = '{column}'")
        }
        _ => return Ok(false),
    };
    Ok(db.number("COUNT(*)", &format!("FROM information_schema.{listed} AND table_schema = DATABASE()"))? > 0)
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
        ("{with_watermark}", [PARTIAL, PARTIAL, ""]),
    ];
    words.iter().fold(script.to_owned(), |script, (word, spellings)| script.replace(word, spellings[dialect as usize]))
}
