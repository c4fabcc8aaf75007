//! Copies runs from the tables of Apache Gobblin's own history store, which it only reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::QueryableByName;
use diesel::sql_types::{BigInt, Nullable, Text};
use gobblin_core::model::{Counts, Progress, Properties, RunRecord, State, TaskRecord, TaskTotals, Watermarks, state};
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::text::{self, ERROR_LIMIT, KEY_LIMIT};

use crate::db::address::Address;
use crate::db::error::{Error, HistoryError};
use crate::db::rows::unsigned;
use crate::db::runs::lock_run;
use crate::db::store::Store;
use crate::db::{Db, Dialect, Result, run};
use crate::ingest::write::{insert_run, replace_tasks, update_run};

/// What an import did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Imported {
    /// The runs in Gobblin's tables.
    pub found: u64,
    /// Those copied now.
    pub runs: u64,
    /// Their tasks.
    pub tasks: u64,
    /// Those that an earlier import had copied.
    pub skipped: u64,
}

/// A row of either table of executions.
#[derive(QueryableByName)]
struct Execution {
    #[diesel(sql_type = Text)]
    id: String,
    #[diesel(sql_type = Nullable<Text>)]
    name: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    state: Option<String>,
    #[diesel(sql_type = Nullable<BigInt>)]
    start_seconds: Option<i64>,
    #[diesel(sql_type = Nullable<BigInt>)]
    duration: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    error: Option<String>,
    /// A run's launched tasks, or a task's low watermark.
    #[diesel(sql_type = Nullable<BigInt>)]
    first: Option<i64>,
    /// A run's completed tasks, or a task's high watermark.
    #[diesel(sql_type = Nullable<BigInt>)]
    second: Option<i64>,
}

/// A metric, a property, or a column that we keep as a property.
#[derive(QueryableByName)]
struct Attribute {
    #[diesel(sql_type = Text)]
    owner: String,
    /// The metric's type, or `PROPERTY`.
    #[diesel(sql_type = Nullable<Text>)]
    kind: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    name: Option<String>,
    #[diesel(sql_type = Nullable<Text>)]
    value: Option<String>,
}

struct Source {
    db: Db,
}

impl Source {
    fn sql(&self, template: &str) -> String {
        let (parameter, integer, text, seconds) = match self.db.dialect() {
            Dialect::Sqlite => ("?", "INTEGER", "TEXT", "strftime('%s', e.start_time)"),
            Dialect::Postgres => ("$1", "BIGINT", "TEXT", "EXTRACT(EPOCH FROM e.start_time)"),
            Dialect::Mysql => ("?", "SIGNED", "CHAR", "UNIX_TIMESTAMP(e.start_time)"),
        };
        let common = "CAST(e.state AS {text}) AS state, CAST({seconds} AS {integer}) AS start_seconds, e.duration";
        template
            .replace("{common}", common)
            .replace("{seconds}", seconds)
            .replace("{integer}", integer)
            .replace("{text}", text)
            .replace("{id}", parameter)
    }

    fn executions(&mut self, template: &str, id: &str) -> Result<Vec<Execution>> {
        let sql = self.sql(template);
        run!(&mut self.db, diesel::sql_query(&sql).bind::<Text, _>(id) => load::<Execution>)
    }

    fn runs_after(&mut self, id: &str) -> Result<Vec<Execution>> {
        let template = "SELECT e.job_id AS id, e.job_name AS name, {common}, CAST(NULL AS {text}) AS error, \
            CAST(e.launched_tasks AS {integer}) AS first, CAST(e.completed_tasks AS {integer}) AS second \
            FROM gobblin_job_executions e WHERE e.job_id > {id} ORDER BY e.job_id LIMIT 500";
        self.executions(template, id)
    }

    fn tasks_of(&mut self, run_id: &str) -> Result<Vec<Execution>> {
        let template = "SELECT e.task_id AS id, e.table_name AS name, {common}, e.failure_exception AS error, \
            e.low_watermark AS first, e.high_watermark AS second \
            FROM gobblin_task_executions e WHERE e.job_id = {id} ORDER BY LENGTH(e.task_id), e.task_id";
        self.executions(template, run_id)
    }

    /// The attributes of a run and of its tasks, by their owner's id.
    fn attributes_of(&mut self, run_id: &str) -> Result<BTreeMap<String, Vec<Attribute>>> {
        let job_columns = [("launcher.type", "launcher_type"), ("job.tracking.url", "tracking_url")];
        let task_columns = [
            ("extract.namespace", "table_namespace"),
            ("extract.table.name", "table_name"),
            ("extract.table.type", "table_type"),
        ];
        let mut attributes = BTreeMap::<_, Vec<_>>::new();
        for (level, columns) in [("job", &job_columns[..]), ("task", &task_columns[..])] {
            let joined = |table| format!("JOIN gobblin_{level}_{table} a ON a.{level}_id = e.{level}_id");
            let mut selections = vec![
                (
                    "a.metric_type".to_owned(),
                    "a.metric_name".to_owned(),
                    "a.metric_value".to_owned(),
                    joined("metrics"),
                ),
                ("'PROPERTY'".into(), "a.property_key".into(), "a.property_value".into(), joined("properties")),
            ];
            selections.extend(
                columns.iter().map(|(key, column)| {
                    ("'PROPERTY'".into(), format!("'{key}'"), format!("e.{column}"), String::new())
                }),
            );
            for (kind, name, value, join) in selections {
                let sql = self.sql(&format!(
                    "SELECT e.{level}_id AS owner, CAST({kind} AS {{text}}) AS kind, CAST({name} AS {{text}}) AS name, \
                     CAST({value} AS {{text}}) AS value FROM gobblin_{level}_executions e {join} WHERE e.job_id = {{id}}"
                ));
                for attribute in
                    run!(&mut self.db, diesel::sql_query(&sql).bind::<Text, _>(run_id) => load::<Attribute>)?
                {
                    attributes.entry(attribute.owner.clone()).or_default().push(attribute);
                }
            }
        }
        Ok(attributes)
    }
}

/// Gobblin's two counters become records and bytes, its other counters named ones, and its
/// meters and gauges properties.
fn interpret(group: &str, attributes: Vec<Attribute>, secrets: &Secrets) -> (Counts, Properties) {
    let mut counts = Counts::default();
    let mut properties = Properties::new();
    for Attribute { kind, name, value, .. } in attributes {
        let Some(value) = value else { continue };
        let name = name.unwrap_or_default();
        let is_own = |suffix| name.starts_with(group) && name.ends_with(suffix);
        match (kind.as_deref(), value.parse()) {
            (Some("PROPERTY"), _) => properties.extend([secrets.property(&name, &value)]),
            (Some("COUNTER"), Ok(count)) if is_own(".records") => counts.records = count,
            (Some("COUNTER"), Ok(count)) if is_own(".bytes") => counts.bytes = count,
            (Some("COUNTER"), Ok(count)) => {
                counts.named.insert(text::clip(&name, KEY_LIMIT).into(), count);
            }
            _ => properties.extend([secrets.property(&format!("metric.{name}"), &value)]),
        }
    }
    (counts, properties)
}

impl Execution {
    /// `None` for what Gobblin left pending or running.
    fn ended_as(&self) -> Option<State> {
        self.state.as_deref().and_then(state::parse).filter(|state| *state != State::Running)
    }

    fn start_ms(&self) -> i64 {
        self.start_seconds.unwrap_or(0).saturating_mul(1000)
    }

    fn duration_ms(&self) -> u64 {
        unsigned(self.duration.unwrap_or(0))
    }

    fn into_task(self, run: &Arc<str>, number: u64, attributes: Vec<Attribute>, secrets: &Secrets) -> TaskRecord {
        let (counts, properties) = interpret("TASK.", attributes, secrets);
        let retries = properties.get("task.retries").and_then(|retries| retries.parse::<u32>().ok());
        let is_set = |watermark: &i64| *watermark != -1;
        TaskRecord {
            run: run.clone(),
            number,
            sequence: 0,
            name: secrets.name(self.name.as_deref().unwrap_or(&self.id)).into(),
            attempt: retries.unwrap_or(0).saturating_add(1),
            state: match self.ended_as() {
                None => State::Failed,
                Some(State::Committed) => State::Successful,
                Some(state) => state,
            },
            start_ms: self.start_ms(),
            duration_us: self.duration_ms().saturating_mul(1000),
            counts,
            watermarks: Watermarks { low: self.first.filter(is_set), high: self.second.filter(is_set) },
            error: match &self.error {
                Some(error) => Some(secrets.clean(error, ERROR_LIMIT).into()),
                None if self.ended_as().is_none() => Some(UNFINISHED.into()),
                None => None,
            },
            properties,
            foreign_id: Some(self.id),
            span: None,
            stage: None,
            cursor: None,
            checkpoint: None,
            earlier: Vec::new(),
        }
    }

    fn into_run(self, tasks: &[TaskRecord], attributes: Vec<Attribute>, secrets: &Secrets) -> RunRecord {
        let (counts, properties) = interpret("JOB.", attributes, secrets);
        let count = |state| tasks.iter().filter(|task| task.state == state).count() as u64;
        let mut totals = TaskTotals {
            started: tasks.len() as u64,
            succeeded: count(State::Successful),
            failed: count(State::Failed),
            cancelled: count(State::Cancelled),
        };
        if tasks.is_empty() {
            totals.started = unsigned(self.first.unwrap_or(0));
            totals.succeeded = unsigned(self.second.unwrap_or(0));
        }
        let mut watermarks = Watermarks::default();
        for task in tasks.iter().filter(|task| task.state.is_success()) {
            watermarks.widen(task.watermarks);
        }
        // A job that is only SUCCESSFUL never reached its commit.
        let ended_as = self.ended_as().filter(|state| *state != State::Successful);
        let cause =
            properties.get("job.failure.exception").or_else(|| tasks.iter().find_map(|task| task.error.as_ref()));
        RunRecord {
            id: self.id.as_str().into(),
            state: ended_as.unwrap_or(State::Failed),
            error: match ended_as {
                None => Some(UNFINISHED.into()),
                Some(State::Committed) => None,
                Some(_) => cause.cloned(),
            },
            lost: ended_as.is_none(),
            host: String::new(),
            pid: 0,
            progress: Progress {
                duration_ms: self.duration_ms(),
                counts,
                tasks: totals,
                watermarks,
                ..Progress::default()
            },
            properties,
            ..RunRecord::start(
                &*secrets.name(self.name.as_deref().unwrap_or_default()),
                self.start_ms(),
                Arc::default(),
            )
        }
    }
}

const UNFINISHED: &str = "lost: Gobblin had not recorded its end when it was imported";

impl Store {
    /// Copies each run that is not here yet, or was unfinished the last time, from Gobblin's tables at `from`.
    pub fn import(
        &mut self,
        from: &Address,
        secrets: &Secrets,
        mut progress: impl FnMut(&Imported),
    ) -> std::result::Result<Imported, HistoryError> {
        let of_source = |cause| HistoryError { database: from.to_string(), cause };
        let mut source =
            Source { db: Db::open(from, false).and_then(|db| db.ok_or(Error::NotGobblin)).map_err(of_source)? };
        if !source.db.has("gobblin_job_executions", false).map_err(of_source)? {
            return Err(of_source(Error::NotGobblin));
        }
        let found = source.db.number("COUNT(*)", "FROM gobblin_job_executions").map_err(of_source)?;
        let mut imported = Imported { found: unsigned(found), ..Imported::default() };
        let mut last_id = String::new();
        loop {
            let page = source.runs_after(&last_id).map_err(of_source)?;
            if page.is_empty() {
                source.db.close();
                self.derive_missing_alerts()?;
                return Ok(imported);
            }
            for execution in page {
                last_id.clone_from(&execution.id);
                if self.run(&last_id)?.is_some_and(|copy| !copy.lost || execution.ended_as().is_none()) {
                    imported.skipped += 1;
                    continue;
                }
                let (run, tasks) = source.read(execution, secrets).map_err(of_source)?;
                self.call(|db| db.transaction(|db| store_whole(db, &run, &tasks)))?;
                imported.runs += 1;
                imported.tasks += tasks.len() as u64;
                progress(&imported);
            }
        }
    }
}

impl Source {
    fn read(&mut self, run: Execution, secrets: &Secrets) -> Result<(RunRecord, Vec<TaskRecord>)> {
        let mut attributes = self.attributes_of(&run.id)?;
        let id = Arc::from(run.id.as_str());
        let mut take = |owner: &str| attributes.remove(owner).unwrap_or_default();
        let of_run = take(&id);
        let to_task = |(task, number): (Execution, u64)| {
            let attributes = take(&task.id);
            task.into_task(&id, number, attributes, secrets)
        };
        let tasks: Vec<_> = self.tasks_of(&id)?.into_iter().zip(0..).map(to_task).collect();
        Ok((run.into_run(&tasks, of_run, secrets), tasks))
    }
}

fn store_whole(db: &mut Db, record: &RunRecord, tasks: &[TaskRecord]) -> Result<()> {
    let mut run = lock_run(db, &record.id)?.map_or_else(|| insert_run(db, record), Ok)?;
    run.record = record.clone();
    // Old work must not read as a burst in the totals.
    run.counted = crate::db::totals::amounts(record);
    update_run(db, &mut run)?;
    replace_tasks(db, &run, &tasks.iter().collect::<Vec<_>>())
}
