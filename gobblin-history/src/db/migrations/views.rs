//! Views named and shaped as Gobblin's six tables, so that SQL written for those goes on working.

use diesel::sql_types::{Bool, Text};

use crate::db::error::ErrorKind;
use crate::db::rows::STRIDE;
use crate::db::{Db, Dialect, Result, run};

const NAMES: [&str; 6] = [
    "gobblin_job_executions",
    "gobblin_task_executions",
    "gobblin_job_metrics",
    "gobblin_task_metrics",
    "gobblin_job_properties",
    "gobblin_task_properties",
];

/// A table or a view that has one of [`NAMES`].
#[derive(diesel::QueryableByName)]
struct Relation {
    #[diesel(sql_type = Text)]
    name: String,
    #[diesel(sql_type = Bool)]
    is_view: bool,
}

/// Makes the views that are missing, unless the database holds a table by one of their names.
///
/// After an upgrade, MySQL's are all made anew: those that version 1 made depend on the client's collation.
pub(crate) fn create(db: &mut Db, is_upgraded: bool) -> Result<()> {
    let existing = relations(db)?;
    if existing.iter().any(|relation| !relation.is_view) {
        return Ok(());
    }
    let sql = Sql { dialect: db.dialect(), has_json_table: true };
    if sql.dialect != Dialect::Mysql {
        if existing.len() == NAMES.len() {
            return Ok(());
        }
        return db.transaction(|db| define(db, &sql, &existing, false));
    }
    match define(db, &sql, &existing, is_upgraded) {
        // `JSON_TABLE` came with MySQL 8.0.4 and MariaDB 10.6.
        Err(error) if error.kind() == ErrorKind::Syntax => {
            let existing = relations(db)?;
            define(db, &Sql { has_json_table: false, ..sql }, &existing, false)
        }
        outcome => outcome,
    }
}

fn relations(db: &mut Db) -> Result<Vec<Relation>> {
    let names = NAMES.map(|name| format!("'{name}'")).join(", ");
    let sql = match db.dialect() {
        Dialect::Sqlite => format!("SELECT name, type = 'view' AS is_view FROM sqlite_master WHERE name IN ({names})"),
        Dialect::Postgres => format!(
            "SELECT CAST(relname AS TEXT) AS name, relkind = 'v' AS is_view FROM pg_class \
             WHERE relname IN ({names}) AND pg_table_is_visible(oid)"
        ),
        Dialect::Mysql => format!(
            "SELECT table_name AS name, table_type = 'VIEW' AS is_view FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name IN ({names})"
        ),
    };
    run!(db, diesel::sql_query(&sql) => load::<Relation>)
}

fn define(db: &mut Db, sql: &Sql, existing: &[Relation], replaces: bool) -> Result<()> {
    let job = sql.job();
    let task = sql.task();
    let queries = [
        sql.job_executions(&job),
        sql.task_executions(&task),
        sql.metrics(&job),
        sql.metrics(&task),
        sql.properties(&job),
        sql.properties(&task),
    ];
    // With a definer's rights, the views would break when that account is dropped.
    let rights = sql.pick("", "", "SQL SECURITY INVOKER");
    for (name, query) in NAMES.into_iter().zip(queries) {
        // Only the replacement of a view takes the right to drop one.
        if !existing.iter().any(|relation| relation.name == name) {
            db.defer_sql(format!("CREATE {rights} VIEW {name} AS {query}"))?;
        } else if replaces {
            db.defer_sql(format!("CREATE OR REPLACE {rights} VIEW {name} AS {query}"))?;
        }
    }
    db.flush()
}

/// What the views of runs, or those of tasks, are made from.
struct Level {
    /// `job` or `task`.
    name: &'static str,
    from: &'static str,
    /// The alias of the table that has the figures.
    row: &'static str,
    id: String,
    /// A number that differs for each row.
    key: &'static str,
    duration_ms: String,
    state: String,
}

struct Sql {
    dialect: Dialect,
    has_json_table: bool,
}

impl Sql {
    fn pick<'a>(&self, sqlite: &'a str, postgres: &'a str, mysql: &'a str) -> &'a str {
        [sqlite, postgres, mysql][self.dialect as usize]
    }

    fn text(&self, value: &str) -> String {
        format!("CAST({value} AS {})", self.pick("TEXT", "TEXT", "CHAR"))
    }

    /// Gives computed text the tables' collation. In MySQL it would have that of the client that made
    /// the view, and a client with another could not compare it (error 1267).
    fn collated(&self, text: &str) -> String {
        match self.dialect {
            Dialect::Mysql => format!("CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin"),
            _ => text.to_owned(),
        }
    }

    /// Whole seconds, as Gobblin has them.
    fn timestamp(&self, epoch_ms: &str) -> String {
        let form =
            self.pick("datetime((@) / 1000, 'unixepoch')", "to_timestamp((@) / 1000)", "FROM_UNIXTIME((@) DIV 1000)");
        form.replace('@', epoch_ms)
    }

    fn run_state(&self) -> String {
        format!(
            "CASE WHEN r.deadline_ms < {} THEN COALESCE(r.deadline_state, 'FAILED') ELSE r.state END",
            self.dialect.now()
        )
    }

    fn job(&self) -> Level {
        Level {
            name: "job",
            from: "gobblin_otel_runs r",
            row: "r",
            id: "r.id".into(),
            key: "r.run_key",
            duration_ms: "r.duration_ms".into(),
            state: self.run_state(),
        }
    }

    fn task(&self) -> Level {
        let run = self.run_state();
        Level {
            name: "task",
            from: "gobblin_otel_tasks t JOIN gobblin_otel_runs r ON r.run_key = t.run_key",
            row: "t",
            id: self.collated("COALESCE(t.id, 'task' || SUBSTR(r.id, 4) || '_' || t.number)"),
            key: "(t.run_key * 100000000 + t.number % 100000000)",
            duration_ms: format!("t.duration_us {} 1000", self.pick("/", "/", "DIV")),
            state: format!(
                "CASE WHEN t.state = 'SUCCESSFUL' AND {run} = 'COMMITTED' THEN 'COMMITTED' \
                 WHEN t.state = 'RUNNING' AND CASE WHEN t.number < {STRIDE} THEN r.lost OR r.deadline_ms < {now} \
                 ELSE EXISTS (SELECT 1 FROM gobblin_otel_workers w WHERE w.run_key = t.run_key \
                 AND w.ordinal = t.number {} {STRIDE} AND (w.lost OR w.deadline_ms < {now})) END THEN 'FAILED' ELSE t.state END",
                self.pick("/", "/", "DIV"),
                now = self.dialect.now()
            ),
        }
    }

    /// Gobblin marks an end that is yet to come by the epoch's first second, and its duration by -1.
    fn times(&self, Level { row, duration_ms, state, .. }: &Level) -> String {
        let end =
            self.timestamp(&format!("CASE WHEN {state} = 'RUNNING' THEN 1000 ELSE {row}.start_ms + {duration_ms} END"));
        let duration = format!("CASE WHEN {state} = 'RUNNING' THEN -1 ELSE {duration_ms} END");
        format!(
            "{} AS start_time, {end} AS end_time, {duration} AS duration, {} AS state",
            self.timestamp(&format!("{row}.start_ms")),
            self.collated(state),
        )
    }

    fn stamps(&self, Level { row, duration_ms, .. }: &Level) -> String {
        let created = self.timestamp(&format!("{row}.start_ms"));
        let modified = self.timestamp(&format!("{row}.start_ms + {duration_ms}"));
        format!("{created} AS created_ts, {modified} AS last_modified_ts")
    }

    fn property(&self, row: &str, key: &str) -> String {
        let form = self.pick(
            r##"json_extract(@, '$."#"')"##,
            "CAST(@ AS JSON) ->> '#'",
            r##"JSON_UNQUOTE(JSON_EXTRACT(@, '$."#"'))"##,
        );
        form.replace('@', &format!("{row}.properties")).replace('#', key)
    }

    fn job_executions(&self, job: &Level) -> String {
        let launcher = self.collated(&format!("COALESCE({}, 'LOCAL')", self.property("r", "launcher.type")));
        let url = self.collated(&self.property("r", "job.tracking.url"));
        format!(
            "SELECT r.job_name, r.id AS job_id, {}, r.tasks AS launched_tasks, r.succeeded_tasks + r.failed_tasks AS completed_tasks, \
             {launcher} AS launcher_type, {url} AS tracking_url, {} FROM {}",
            self.times(job),
            self.stamps(job),
            job.from,
        )
    }

    fn task_executions(&self, task: &Level) -> String {
        let namespace = self.collated(&self.property("t", "extract.namespace"));
        let name = self.collated(&format!("COALESCE({}, t.name)", self.property("t", "extract.table.name")));
        let kind = self.collated(&format!("UPPER({})", self.property("t", "extract.table.type")));
        format!(
            "SELECT {} AS task_id, r.id AS job_id, {}, t.error AS failure_exception, COALESCE(t.low_watermark, -1) AS low_watermark, \
             COALESCE(t.high_watermark, -1) AS high_watermark, {namespace} AS table_namespace, {name} AS table_name, \
             {kind} AS table_type, {} FROM {}",
            task.id,
            self.times(task),
            self.stamps(task),
            task.from,
        )
    }

    fn metrics(&self, level: &Level) -> String {
        let Level { name, from, row, id, key, .. } = level;
        let microseconds = if *row == "t" { "t.duration_us" } else { "r.duration_ms * 1000" };
        let total = |count| self.text(&format!("{row}.{count}"));
        let rate =
            |count| self.text(&format!("ROUND(COALESCE({row}.{count} * 1000000.0 / NULLIF({microseconds}, 0), 0), 2)"));
        let prefix = name.to_uppercase();
        let group = self.collated(&format!("'{prefix}'"));
        let metric = self.collated(&format!(
            "'{prefix}.' || {id} || CASE m.n WHEN 0 THEN '.records' WHEN 1 THEN '.recordsPerSecond' \
             WHEN 2 THEN '.bytes' ELSE '.bytesPerSecond' END"
        ));
        let kind = self.collated("CASE WHEN m.n IN (0, 2) THEN 'COUNTER' ELSE 'METER' END");
        let value = self.collated(&format!(
            "CASE m.n WHEN 0 THEN {} WHEN 1 THEN {} WHEN 2 THEN {} ELSE {} END",
            total("records"),
            rate("records"),
            total("bytes"),
            rate("bytes"),
        ));
        format!(
            "SELECT {key} * 4 + m.n AS metric_id, {id} AS {name}_id, {group} AS metric_group, {metric} AS metric_name, \
             {kind} AS metric_type, {value} AS metric_value, {} FROM {from} CROSS JOIN {} m",
            self.stamps(level),
            numbers_below(4),
        )
    }

    fn properties(&self, level: &Level) -> String {
        let Level { name, from, row, id, key, .. } = level;
        let json = format!("{row}.properties");
        // `each` joins a row for each property, as `p`, and `p.id` numbers them.
        let (each, property_key) = match self.dialect {
            Dialect::Sqlite => (format!("CROSS JOIN json_each({json}) p"), "p.key".to_owned()),
            Dialect::Postgres => (
                format!(
                    "CROSS JOIN LATERAL json_each_text(CAST({json} AS JSON)) WITH ORDINALITY AS p (key, value, id)"
                ),
                "p.key".to_owned(),
            ),
            Dialect::Mysql if self.has_json_table => (
                format!(
                    "CROSS JOIN JSON_TABLE(JSON_KEYS({json}), '$[*]' COLUMNS (id FOR ORDINALITY, \
                     name VARCHAR(191) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$')) p"
                ),
                "p.name".to_owned(),
            ),
            // A run or a task has 1,000 properties at most.
            Dialect::Mysql => (
                format!(
                    "JOIN (SELECT a.n * 100 + b.n * 10 + c.n + 1 AS id FROM {digits} a, {digits} b, {digits} c) p \
                     ON p.id <= JSON_LENGTH({json})",
                    digits = numbers_below(10),
                ),
                format!("JSON_UNQUOTE(JSON_EXTRACT(JSON_KEYS({json}), CONCAT('$[', p.id - 1, ']')))"),
            ),
        };
        let value = match self.dialect {
            Dialect::Mysql => format!("JSON_UNQUOTE(JSON_EXTRACT({json}, '$.' || JSON_QUOTE({property_key})))"),
            _ => "p.value".to_owned(),
        };
        format!(
            "SELECT {key} * 1000 + p.id % 1000 AS property_id, {id} AS {name}_id, {} AS property_key, {} AS property_value, {} \
             FROM {from} {each}",
            self.collated(&property_key),
            self.collated(&value),
            self.stamps(level),
        )
    }
}

/// A table whose column `n` counts from 0.
fn numbers_below(limit: u32) -> String {
    let rows: Vec<String> = (0..limit).map(|n| format!("SELECT {n} AS n")).collect();
    format!("({})", rows.join(" UNION ALL "))
}
