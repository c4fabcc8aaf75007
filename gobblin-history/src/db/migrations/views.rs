//! Views named and shaped as Gobblin's six tables, so that SQL written for those goes on working.

use crate::db::rows::STRIDE;
use crate::db::{Db, Dialect, Result};

const NAMES: [&str; 6] = [
    "gobblin_job_executions",
    "gobblin_task_executions",
    "gobblin_job_metrics",
    "gobblin_task_metrics",
    "gobblin_job_properties",
    "gobblin_task_properties",
];

/// Makes the views, unless the database holds a table by one of their names.
pub(super) fn create(db: &mut Db) -> Result<()> {
    for name in NAMES {
        if db.has(name, false)? {
            return Ok(());
        }
    }
    let sql = Sql(db.dialect());
    let (job, task) = (sql.job(), sql.task());
    let queries = [
        sql.job_executions(&job),
        sql.task_executions(&task),
        sql.metrics(&job),
        sql.metrics(&task),
        sql.properties(&job),
        sql.properties(&task),
    ];
    for (name, query) in NAMES.into_iter().zip(queries) {
        db.batch(&format!("DROP VIEW IF EXISTS {name}"))?;
        // With a definer's rights, the views would break when that account is dropped.
        let rights = if sql.0 == Dialect::Mysql { "SQL SECURITY INVOKER" } else { "" };
        db.batch(&format!("CREATE {rights} VIEW {name} AS {query}"))?;
    }
    Ok(())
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

struct Sql(Dialect);

impl Sql {
    fn pick<'a>(&self, sqlite: &'a str, postgres: &'a str, mysql: &'a str) -> &'a str {
        [sqlite, postgres, mysql][self.0 as usize]
    }

    fn text(&self, value: &str) -> String {
        format!("CAST({value} AS {})", self.pick("TEXT", "TEXT", "CHAR"))
    }

    /// Whole seconds, as Gobblin has them.
    fn timestamp(&self, epoch_ms: &str) -> String {
        let form =
            self.pick("datetime((@) / 1000, 'unixepoch')", "to_timestamp((@) / 1000)", "FROM_UNIXTIME((@) DIV 1000)");
        form.replace('@', epoch_ms)
    }

    fn run_state(&self) -> String {
        format!("CASE WHEN r.deadline_ms < {} THEN 'FAILED' ELSE r.state END", self.0.now())
    }

    fn job(&self) -> Level {
        let (from, id) = ("gobblin_otel_runs r", "r.id".into());
        Level {
            name: "job",
            from,
            row: "r",
            id,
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
            id: "COALESCE(t.id, 'task' || SUBSTR(r.id, 4) || '_' || t.number)".into(),
            key: "(t.run_key * 100000000 + t.number % 100000000)",
            duration_ms: format!("t.duration_us {} 1000", self.pick("/", "/", "DIV")),
            state: format!(
                "CASE WHEN t.state = 'SUCCESSFUL' AND {run} = 'COMMITTED' THEN 'COMMITTED' \
                 WHEN t.state = 'RUNNING' AND CASE WHEN t.number < {STRIDE} THEN r.lost OR r.deadline_ms < {now} \
                 ELSE EXISTS (SELECT 1 FROM gobblin_otel_workers w WHERE w.run_key = t.run_key \
                 AND w.ordinal = t.number {} {STRIDE} AND (w.lost OR w.deadline_ms < {now})) END THEN 'FAILED' ELSE t.state END",
                self.pick("/", "/", "DIV"),
                now = self.0.now()
            ),
        }
    }

    /// Gobblin marks an end that is yet to come by the epoch's first second, and its duration by -1.
    fn times(&self, Level { row, duration_ms, state, .. }: &Level) -> String {
        let end =
            self.timestamp(&format!("CASE WHEN {state} = 'RUNNING' THEN 1000 ELSE {row}.start_ms + {duration_ms} END"));
        let duration = format!("CASE WHEN {state} = 'RUNNING' THEN -1 ELSE {duration_ms} END");
        format!(
            "{} AS start_time, {end} AS end_time, {duration} AS duration, {state} AS state",
            self.timestamp(&format!("{row}.start_ms"))
        )
    }

    fn stamps(&self, Level { row, duration_ms, .. }: &Level) -> String {
        let [created, modified] =
            [format!("{row}.start_ms"), format!("{row}.start_ms + {duration_ms}")].map(|time| self.timestamp(&time));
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
        format!(
            "SELECT r.job_name, r.id AS job_id, {}, r.tasks AS launched_tasks, r.succeeded_tasks + r.failed_tasks AS completed_tasks, \
             COALESCE({}, 'LOCAL') AS launcher_type, {} AS tracking_url, {} FROM {}",
            self.times(job),
            self.property("r", "launcher.type"),
            self.property("r", "job.tracking.url"),
            self.stamps(job),
            job.from,
        )
    }

    fn task_executions(&self, task: &Level) -> String {
        let [namespace, name, kind] =
            ["extract.namespace", "extract.table.name", "extract.table.type"].map(|key| self.property("t", key));
        format!(
            "SELECT {} AS task_id, r.id AS job_id, {}, t.error AS failure_exception, COALESCE(t.low_watermark, -1) AS low_watermark, \
             COALESCE(t.high_watermark, -1) AS high_watermark, {namespace} AS table_namespace, COALESCE({name}, t.name) AS table_name, \
             UPPER({kind}) AS table_type, {} FROM {}",
            task.id,
            self.times(task),
            self.stamps(task),
            task.from,
        )
    }

    fn metrics(&self, level: &Level) -> String {
        let Level { name, from, row, id, key, .. } = level;
        let group = name.to_uppercase();
        let microseconds = if *row == "t" { "t.duration_us" } else { "r.duration_ms * 1000" };
        let rate =
            |count| self.text(&format!("ROUND(COALESCE({row}.{count} * 1000000.0 / NULLIF({microseconds}, 0), 0), 2)"));
        let values =
            [self.text(&format!("{row}.records")), rate("records"), self.text(&format!("{row}.bytes")), rate("bytes")];
        format!(
            "SELECT {key} * 4 + m.n AS metric_id, {id} AS {name}_id, '{group}' AS metric_group, \
             '{group}.' || {id} || CASE m.n WHEN 0 THEN '.records' WHEN 1 THEN '.recordsPerSecond' WHEN 2 THEN '.bytes' ELSE '.bytesPerSecond' END AS metric_name, \
             CASE WHEN m.n IN (0, 2) THEN 'COUNTER' ELSE 'METER' END AS metric_type, \
             CASE m.n WHEN 0 THEN {} WHEN 1 THEN {} WHEN 2 THEN {} ELSE {} END AS metric_value, {} \
             FROM {from} CROSS JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3) m",
            values[0],
            values[1],
            values[2],
            values[3],
            self.stamps(level),
        )
    }

    fn properties(&self, level: &Level) -> String {
        let Level { name, from, row, id, key, .. } = level;
        let each = self.pick(
            "json_each(@) p",
            "LATERAL json_each_text(CAST(@ AS JSON)) WITH ORDINALITY AS p (key, value, id)",
            "JSON_TABLE(JSON_KEYS(@), '$[*]' COLUMNS (id FOR ORDINALITY, name VARCHAR(191) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$')) p",
        );
        let value = self.pick("p.value", "p.value", "JSON_UNQUOTE(JSON_EXTRACT(@, '$.' || JSON_QUOTE(p.name)))");
        let [each, value] = [each, value].map(|form| form.replace('@', &format!("{row}.properties")));
        let (property_key, stamps) = (self.pick("p.key", "p.key", "p.name"), self.stamps(level));
        format!(
            "SELECT {key} * 1000 + p.id % 1000 AS property_id, {id} AS {name}_id, {property_key} AS property_key, {value} AS property_value, {stamps} \
             FROM {from} CROSS JOIN {each}"
        )
    }
}
