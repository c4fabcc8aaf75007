//! The indexes on tasks that version 2 added.
//!
//! A pipeline runs the migrations, and may not live long enough to index millions of tasks. So no query depends on
//! these, a migration builds them only on a small table, and `gobblin check` builds them on any.

use crate::db::{Db, Dialect, Result};

const MAX_TASKS_IN_A_MIGRATION: i64 = 500_000;

struct Index {
    name: &'static str,
    columns: &'static str,
    /// The rows that it covers. MySQL has no partial indexes, and covers all.
    filter: &'static str,
}

const INDEXES: [Index; 2] = [
    // A run's slowest tasks, and those that did not succeed.
    Index { name: "gobblin_otel_tasks_by_state", columns: "run_key, state, duration_us, number", filter: "" },
    // The last run that was stored with a task's watermark.
    Index {
        name: "gobblin_otel_tasks_by_watermark_run",
        columns: "watermark_key, run_key",
        filter: "WHERE watermark_key IS NOT NULL",
    },
];

impl Index {
    fn exists(&self, db: &mut Db) -> Result<bool> {
        let name = self.name;
        let listed = match db.dialect() {
            Dialect::Sqlite => format!("FROM sqlite_master WHERE name = '{name}'"),
            Dialect::Postgres => format!("FROM pg_index WHERE indexrelid = to_regclass('{name}') AND indisvalid"),
            Dialect::Mysql => {
                format!("FROM information_schema.statistics WHERE table_schema = DATABASE() AND index_name = '{name}'")
            }
        };
        Ok(db.number("COUNT(*)", &listed)? > 0)
    }

    fn create(&self, db: &mut Db, manner: &str) -> Result<()> {
        let Self { name, columns, filter } = self;
        let filter = if db.dialect() == Dialect::Mysql { "" } else { filter };
        db.batch(&format!("CREATE INDEX {manner} {name} ON gobblin_otel_tasks ({columns}) {filter}"))
    }
}

/// Builds the indexes as a part of a migration, unless the table is large.
pub(super) fn create_if_small(db: &mut Db) -> Result<()> {
    let first_rows =
        format!("FROM (SELECT 1 AS one FROM gobblin_otel_tasks LIMIT {}) AS t", MAX_TASKS_IN_A_MIGRATION + 1);
    if db.number("COUNT(*)", &first_rows)? > MAX_TASKS_IN_A_MIGRATION {
        return Ok(());
    }
    for index in INDEXES {
        if !index.exists(db)? {
            index.create(db, "")?;
        }
    }
    Ok(())
}

/// Builds the indexes that are missing, outside any transaction. On a server, writers go on meanwhile.
pub(super) fn create_missing(db: &mut Db) -> Result<()> {
    for index in INDEXES {
        if index.exists(db)? {
            continue;
        }
        if db.dialect() == Dialect::Postgres {
            // A build that was interrupted has left an invalid index.
            db.batch(&format!("DROP INDEX CONCURRENTLY IF EXISTS {}", index.name))?;
            index.create(db, "CONCURRENTLY")?;
        } else {
            index.create(db, "")?;
        }
    }
    Ok(())
}

/// The name of the index on tasks' `watermark_key` and `run_key`, if it has been built.
pub(crate) fn index_by_watermark_and_run(db: &mut Db) -> Result<Option<&'static str>> {
    let [_, index] = &INDEXES;
    Ok(index.exists(db)?.then_some(index.name))
}
