//! Brings a database's tables up to this release, under a lock, as Diesel's own runner takes none.
//!
//! A migration prepares the tables, converts their rows, and finishes the tables. Rows are converted a batch at a time,
//! each in a transaction, so whoever is killed halfway leaves the rest to the next. No other program uses the tables
//! meanwhile: `oldest_compatible` is raised first, and `version` last.

mod alerts_v3;
mod runs_v3;
mod script;
mod task_indexes;
mod urgency;
mod views;

use std::time::Duration;

use diesel::sql_types::BigInt;
use gobblin_core::support::text::fingerprint;

pub(super) use self::alerts_v3::derive_missing as derive_missing_alerts;
pub(super) use self::urgency::Urgency;
pub(super) use self::views::create as create_views;
use crate::db::error::{Error, ErrorKind};
use crate::db::{Db, Dialect, Result, run};

/// Converts the next batch of rows after a key, which it moves on. Returns whether there may be more.
type Convert = fn(&mut Db, &mut i64) -> Result<bool>;

struct Migration {
    prepare: &'static [&'static str],
    convert: Option<Convert>,
    finish: &'static [&'static str],
    /// The oldest version whose programs can still use the tables after it.
    oldest_compatible: i64,
}

const MIGRATIONS: [Migration; 3] = [
    Migration {
        prepare: &[include_str!("../../migrations/1_tables.sql")],
        convert: None,
        finish: &[],
        oldest_compatible: 1,
    },
    Migration {
        prepare: &[
            include_str!("../../migrations/2_summaries.sql"),
            include_str!("../../migrations/2_workers.sql"),
            include_str!("../../migrations/2_stages.sql"),
            include_str!("../../migrations/2_alerts.sql"),
            include_str!("../../migrations/2_logs.sql"),
        ],
        convert: None,
        finish: &[],
        oldest_compatible: 1,
    },
    Migration {
        prepare: &[
            include_str!("../../migrations/3_prepare.sql"),
            include_str!("../../migrations/3_labels.sql"),
            include_str!("../../migrations/3_partitions.sql"),
            include_str!("../../migrations/3_stats.sql"),
            include_str!("../../migrations/3_logs.sql"),
            include_str!("../../migrations/3_workers.sql"),
            include_str!("../../migrations/3_checkpoints.sql"),
            include_str!("../../migrations/3_alerts.sql"),
        ],
        convert: Some(|db, last_key| Ok(runs_v3::convert(db, last_key)? || alerts_v3::convert(db)?)),
        finish: &[include_str!("../../migrations/3_finish.sql")],
        oldest_compatible: 3,
    },
];
pub(crate) const VERSION: i64 = MIGRATIONS.len() as i64;
const TABLE: &str = "gobblin_otel_schema";

/// How long an unhurried migration may take over one step, such as an index of a large table.
const UNHURRIED_DEADLINE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default, diesel::QueryableByName)]
struct Versions {
    #[diesel(sql_type = BigInt)]
    version: i64,
    #[diesel(sql_type = BigInt)]
    oldest_compatible: i64,
}

fn versions(db: &mut Db) -> Result<Versions> {
    let sql = format!(
        "SELECT COALESCE(MAX(version), 0) AS version, COALESCE(MAX(oldest_compatible), 0) AS oldest_compatible FROM {TABLE}"
    );
    let found = run!(db, diesel::sql_query(&sql) => get_result::<Versions>)?;
    if found.oldest_compatible > VERSION {
        return Err(Error::TooNew(found.version));
    }
    Ok(found)
}

/// The version of the tables, which is 0 if there are none. It takes one round trip.
pub(super) fn read_version(db: &mut Db) -> Result<i64> {
    match versions(db) {
        Err(error) if error.kind() == ErrorKind::MissingTable => Ok(0),
        found => Ok(found?.version),
    }
}

/// Makes or upgrades the tables. Returns whether this call finished that, and not another process.
pub(super) fn migrate(db: &mut Db, urgency: Urgency) -> Result<bool> {
    if urgency == Urgency::Unhurried {
        db.set_deadline(Some(UNHURRIED_DEADLINE));
    }
    let mut last_key = i64::MIN;
    loop {
        let step = with_lock(db, urgency, |db| advance(db, urgency, &mut last_key))?;
        db.flush()?;
        if step != Step::Unfinished {
            db.set_deadline(None);
            return Ok(step == Step::Finished);
        }
    }
}

/// Runs `work` while no other process migrates. Except on MySQL, that is one transaction.
fn with_lock<T>(db: &mut Db, urgency: Urgency, work: impl FnOnce(&mut Db) -> Result<T>) -> Result<T> {
    // While a change to a table waits for a long reader, everyone else waits behind it.
    let (turn_seconds, table_seconds) = if urgency == Urgency::Hurried { (25, 2) } else { (600, 20) };
    match db.dialect() {
        Dialect::Sqlite => db.transaction(work),
        // The lock and the settings end with the transaction, so a pooler passes none of them on.
        Dialect::Postgres => db.transaction(|db| {
            // The driver would put each notice of a table that exists already into the pipeline's own log.
            db.defer_sql("SET LOCAL client_min_messages = warning")?;
            db.defer_sql(format!("SELECT pg_advisory_xact_lock({})", fingerprint(TABLE) as i64))?;
            db.defer_sql(format!("SET LOCAL lock_timeout = '{table_seconds}s'"))?;
            work(db)
        }),
        Dialect::Mysql => {
            // A lock's name is the whole server's, so this one includes the database.
            let lock = format!("CONCAT('{TABLE}_', CRC32(DATABASE()))");
            if db.number(&format!("CAST(COALESCE(GET_LOCK({lock}, {turn_seconds}), 0) AS SIGNED)"), "")? != 1 {
                return Err(Error::connect("another process is setting up the tables"));
            }
            db.defer_sql(format!("SET SESSION lock_wait_timeout = {table_seconds}"))?;
            // After a failure the connection is dropped, and the lock goes with it.
            let outcome = work(db)?;
            db.flush()?;
            db.defer_sql("SET SESSION lock_wait_timeout = DEFAULT")?;
            db.defer_sql(format!("DO RELEASE_LOCK({lock})"))?;
            Ok(outcome)
        }
    }
}

#[derive(PartialEq)]
enum Step {
    Needless,
    Unfinished,
    Finished,
}

/// Applies the missing migrations, as far as the end of one batch of rows.
fn advance(db: &mut Db, urgency: Urgency, last_key: &mut i64) -> Result<Step> {
    db.defer_sql(format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (version BIGINT PRIMARY KEY, oldest_compatible BIGINT NOT NULL)"
    ))?;
    let found = versions(db)?;
    if found.version >= VERSION {
        return Ok(Step::Needless);
    }
    // A script cannot run again once a later one has changed its tables. So a row of version 0 says how far MySQL has come.
    let notes_progress = found.version == 0 && db.dialect() == Dialect::Mysql;
    let mut rows = Vec::new();
    for (migration, version) in MIGRATIONS.iter().zip(1..).filter(|(_, version)| *version > found.version) {
        if found.oldest_compatible < version {
            prepare(db, migration, version, urgency)?;
            if notes_progress {
                db.batch(&format!(
                    "INSERT INTO {TABLE} VALUES (0, {version}) ON DUPLICATE KEY UPDATE oldest_compatible = {version}"
                ))?;
            }
        }
        if let Some(convert) = migration.convert {
            let has_more = match db.dialect() {
                Dialect::Mysql => db.transaction(|db| convert(db, last_key))?,
                Dialect::Sqlite | Dialect::Postgres => convert(db, last_key)?,
            };
            if has_more {
                return Ok(Step::Unfinished);
            }
            *last_key = i64::MIN;
        }
        script::run(db, migration.finish)?;
        rows.push(format!("({version}, {})", migration.oldest_compatible));
    }
    db.flush()?;
    // All are noted at once, so that tables which MySQL is still making read as none, and not as old ones.
    db.defer_sql(format!("INSERT INTO {TABLE} VALUES {}", rows.join(", ")))?;
    if notes_progress {
        db.flush()?;
        db.defer_sql(format!("DELETE FROM {TABLE} WHERE version = 0"))?;
    }
    Ok(Step::Finished)
}

fn prepare(db: &mut Db, migration: &Migration, version: i64, urgency: Urgency) -> Result<()> {
    if version == 3 {
        task_indexes::create_missing(db, urgency)?;
    }
    script::run(db, migration.prepare)?;
    if version == 2 && db.dialect() == Dialect::Sqlite {
        // Its triggers have semicolons within them.
        db.batch(&script::spell(include_str!("../../migrations/2_sqlite.sql"), Dialect::Sqlite))?;
    }
    if migration.oldest_compatible == version {
        db.defer_sql(format!("UPDATE {TABLE} SET oldest_compatible = {version}"))?;
    }
    Ok(())
}
