//! Brings a database's tables up to this release, under a lock, as Diesel's own runner takes none.

mod views;

use crate::db::error::Error;
use crate::db::{Db, Dialect, Result};

/// Each one, and the oldest version whose programs can still use the tables after it.
const MIGRATIONS: [(&str, i64); 1] = [(include_str!("../../migrations/1_tables.sql"), 1)];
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

pub(crate) fn migrate(db: &mut Db) -> Result<()> {
    if version(db)? >= VERSION {
        return Ok(());
    }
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
        for statement in spell(script, db.dialect()).split(';').map(str::trim).filter(|statement| !statement.is_empty())
        {
            if !is_existing_index(db, statement)? {
                db.batch(statement)?;
            }
        }
        if version == VERSION {
            views::create(db)?;
        }
        db.batch(&format!("INSERT INTO {TABLE} VALUES ({version}, {oldest_compatible})"))?;
    }
    Ok(())
}

/// MySQL has no `CREATE INDEX IF NOT EXISTS`.
fn is_existing_index(db: &mut Db, statement: &str) -> Result<bool> {
    let name = statement.strip_prefix("CREATE INDEX ").and_then(|rest| rest.split(' ').next());
    let Some(name) = name.filter(|_| db.dialect() == Dialect::Mysql) else { return Ok(false) };
    Ok(db.number(
        "COUNT(*)",
        &format!("FROM information_schema.statistics WHERE table_schema = DATABASE() AND index_name = '{name}'"),
    )? > 0)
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
        ("{long_text}", ["TEXT", "TEXT", "MEDIUMTEXT"]),
        ("{table}", ["", "", INNODB]),
        ("{clustered_table}", ["WITHOUT ROWID", "", INNODB]),
        ("{with_watermark}", [PARTIAL, PARTIAL, ""]),
    ];
    words.iter().fold(script.to_owned(), |script, (word, spellings)| script.replace(word, spellings[dialect as usize]))
}
