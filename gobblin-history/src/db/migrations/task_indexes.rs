//! Two indexes on tasks, which a large history of version 2 may lack.

use super::urgency::Urgency;
use crate::db::error::Error;
use crate::db::{Db, Dialect, Result};

/// A pipeline may not live long enough to index more, and each would begin anew.
const MAX_TASKS_IN_A_HURRY: i64 = 500_000;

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
}

pub(super) fn create_missing(db: &mut Db, urgency: Urgency) -> Result<()> {
    for index in INDEXES {
        if index.exists(db)? {
            continue;
        }
        let first_rows = format!("FROM (SELECT 1 AS one FROM gobblin_otel_tasks LIMIT {MAX_TASKS_IN_A_HURRY}) AS t");
        if urgency == Urgency::Hurried && db.number("COUNT(*)", &first_rows)? == MAX_TASKS_IN_A_HURRY {
            return Err(Error::TooLargeToHurry);
        }
        let Index { name, columns, filter } = index;
        if db.dialect() == Dialect::Postgres {
            // A build that was interrupted has left an invalid index.
            db.defer_sql(format!("DROP INDEX IF EXISTS {name}"))?;
        }
        let filter = if db.dialect() == Dialect::Mysql { "" } else { filter };
        db.batch(&format!("CREATE INDEX {name} ON gobblin_otel_tasks ({columns}) {filter}"))?;
    }
    Ok(())
}
