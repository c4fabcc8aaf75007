//! Views in the shape of Gobblin's tables, and the import of the real ones.

use super::{each, fields};
use crate::support::assert_has;
use crate::support::database::{Database, Kind, on_each_database};

on_each_database!(views_answer_sql_written_for_gobblin, gobblins_tables_are_imported_whole_and_left_unchanged);

const STAMPS: &str = "created_ts, last_modified_ts";
const TABLES: [(&str, &str); 6] = [
    (
        "job_executions",
        "job_name, job_id, start_time, end_time, duration, state, launched_tasks, completed_tasks, launcher_type, tracking_url",
    ),
    (
        "task_executions",
        "task_id, job_id, start_time, end_time, duration, state, failure_exception, low_watermark, high_watermark, table_namespace, table_name, table_type",
    ),
    ("job_metrics", "metric_id, job_id, metric_group, metric_name, metric_type, metric_value"),
    ("task_metrics", "metric_id, task_id, metric_group, metric_name, metric_type, metric_value"),
    ("job_properties", "property_id, job_id, property_key, property_value"),
    ("task_properties", "property_id, task_id, property_key, property_value"),
];

/// Every column of every row.
fn dump(database: &Database) -> Vec<Vec<String>> {
    let rows = |(table, columns): (&str, &str)| {
        database.select(
            &format!("{columns}, {STAMPS}").split(", ").collect::<Vec<_>>(),
            &format!("FROM gobblin_{table} ORDER BY 1"),
        )
    };
    TABLES.map(rows).into()
}

fn views_answer_sql_written_for_gobblin(database: &Database) {
    let sandbox = database.sandbox.set("job.tracking.url", "https://ci.example/1");
    let id = sandbox.run(&["watermark=7"]).quiet().report()["job id"].as_str().unwrap().to_owned();
    sandbox.run(&["job=other", "fail=1"]).quiet();
    database.execute("UPDATE gobblin_otel_runs SET start_ms = 1700000000999, duration_ms = 2500;\nUPDATE gobblin_otel_tasks SET properties = '{\"a.b\":\"é\"}'");
    assert_eq!(dump(database).iter().map(Vec::len).collect::<Vec<_>>(), [2, 4, 8, 16, 6, 4]);

    let job = database.select(
        &TABLES[0].1.split(", ").collect::<Vec<_>>(),
        "FROM gobblin_job_executions WHERE job_name = 'orders' AND start_time > '2023-11-14'",
    );
    assert_eq!(
        job[0].replace("+00", ""),
        format!("orders|{id}|2023-11-14 22:13:20|2023-11-14 22:13:23|2500|COMMITTED|2|2|LOCAL|https://ci.example/1")
    );
    let tasks =
        "FROM gobblin_task_executions t JOIN gobblin_job_executions j ON j.job_id = t.job_id ORDER BY t.task_id";
    let expected = [
        "part-0|COMMITTED|7|NULL",
        "part-1|COMMITTED|7|NULL",
        "part-0|SUCCESSFUL|-1|NULL",
        "part-1|FAILED|-1|disk full",
    ];
    assert_eq!(
        database.select(&["t.table_name", "t.state", "t.high_watermark", "t.failure_exception"], tasks),
        expected
    );

    let metrics = database.select(
        &["metric_name", "metric_type", "metric_value"],
        &format!("FROM gobblin_job_metrics WHERE job_id = '{id}' AND metric_group = 'JOB' ORDER BY metric_id"),
    );
    let metrics: Vec<_> = metrics
        .iter()
        .map(|row| row.strip_prefix(&format!("JOB.{id}.")).unwrap().trim_end_matches(".00").trim_end_matches(".0"))
        .collect();
    assert_eq!(
        metrics,
        ["records|COUNTER|10", "recordsPerSecond|METER|4", "bytes|COUNTER|100", "bytesPerSecond|METER|40"]
    );
    let task = format!("{}_1", id.replacen("job", "task", 1));
    assert_eq!(
        database
            .select(&["metric_value"], &format!("FROM gobblin_task_metrics WHERE metric_name = 'TASK.{task}.bytes'")),
        ["50"]
    );
    assert_eq!(
        database.select(&["property_value"], "FROM gobblin_job_properties WHERE property_key = 'source'"),
        ["s3", "s3"]
    );
    assert_eq!(
        database.select(
            &["property_key", "property_value"],
            &format!("FROM gobblin_task_properties WHERE task_id = '{task}'")
        ),
        ["a.b|é"]
    );
}

fn create_gobblins_tables(database: &Database) {
    let is_mysql = matches!(database.kind, Kind::Mariadb | Kind::Mysql);
    let type_of = |column: &str| match column {
        "state" if is_mysql => "ENUM('PENDING', 'RUNNING', 'SUCCESSFUL', 'COMMITTED', 'FAILED', 'CANCELLED')",
        "metric_type" if is_mysql => "ENUM('COUNTER', 'METER', 'GAUGE')",
        "metric_id" | "property_id" | "duration" | "low_watermark" | "high_watermark" => "BIGINT",
        "launched_tasks" | "completed_tasks" => "INT",
        "failure_exception" | "property_value" => "TEXT",
        _ if column.ends_with("_time") || column.ends_with("_ts") => "TIMESTAMP NULL",
        _ => "VARCHAR(128)",
    };
    let (first, second) = ("'job_Old_1417487480842'", "'job_Old_1417487999999'");
    let times = "'2014-12-02 02:31:20', '2014-12-02 02:32:23', 63005";
    let rows = [
        vec![
            format!("'Old', {first}, {times}, 'COMMITTED', 2, 2, 'MAPREDUCE', 'http://yarn/1'"),
            format!(
                "'Old', {second}, '2014-12-03 02:31:20', '1970-01-01 00:00:01', -1, 'RUNNING', 1, 0, 'LOCAL', NULL"
            ),
        ],
        vec![
            format!(
                "'task_Old_1417487480842_10', {first}, {times}, 'FAILED', 'java.io.IOException', -1, -1, NULL, NULL, NULL"
            ),
            format!(
                "'task_Old_1417487480842_9', {first}, {times}, 'COMMITTED', NULL, -1, 4711, 'shop', 'orders', 'APPEND_ONLY'"
            ),
        ],
        vec![
            format!("1, {first}, 'JOB', 'JOB.job_Old_1417487480842.records', 'COUNTER', '120'"),
            format!("2, {first}, 'JOB', 'TASK.task_Old.records', 'COUNTER', '7'"),
            format!("3, {first}, 'JOB', 'gobblin.extractor.records.read', 'METER', '1.0E7'"),
        ],
        vec!["1, 'task_Old_1417487480842_9', 'TASK', 'TASK.task_Old.bytes', 'COUNTER', '900'".into()],
        vec![format!("1, {first}, 'source.conn.password', 'hunter2'"), format!("2, {first}, 'job.group', 'shop'")],
        vec!["1, 'task_Old_1417487480842_9', 'task.retries', '2'".into()],
    ];
    for ((table, columns), rows) in TABLES.into_iter().zip(rows) {
        let typed: Vec<_> =
            format!("{columns}, {STAMPS}").split(", ").map(|column| format!("{column} {}", type_of(column))).collect();
        database.execute(&format!(
            "CREATE TABLE gobblin_{table} ({});\nINSERT INTO gobblin_{table} ({columns}) VALUES ({})",
            typed.join(", "),
            rows.join("), (")
        ));
    }
}

fn gobblins_tables_are_imported_whole_and_left_unchanged(database: &Database) {
    let sandbox = &database.sandbox;
    assert_has(sandbox.gobblin(&["import"]).code(1).stderr, "not a database of Gobblin's");
    create_gobblins_tables(database);
    let before = dump(database);
    sandbox.run(&[]).quiet();
    assert_eq!(sandbox.gobblin(&["import"]).code(0).stdout, "Imported 2 runs with 2 tasks.\n");
    assert_eq!(fields(&sandbox.query(&["import"]), &["runs", "skipped"]), "0|2");
    assert_eq!(dump(database), before);

    assert_eq!(each(&sandbox.query(&["runs", "Old"]), &["job state", "lost"]), ["FAILED|true", "COMMITTED|false"]);
    let run = sandbox.query(&["show", "job_Old_1417487480842"]);
    assert_eq!(
        fields(&run, &["start time", "duration", "tasks", "records", "high watermark", "counters"]),
        r#"1417487480000|63005|2|120|4711|{"TASK.task_Old.records":7}"#
    );
    let keys = [
        "source.conn.password",
        "job.group",
        "launcher.type",
        "job.tracking.url",
        "metric.gobblin.extractor.records.read",
    ];
    assert_eq!(fields(&run["properties"], &keys), "***|shop|MAPREDUCE|http://yarn/1|1.0E7");
    let tasks = [
        "task_Old_1417487480842_9|orders|COMMITTED|900|2|",
        "task_Old_1417487480842_10|task_Old_1417487480842_10|FAILED|0|0|java.io.IOException",
    ];
    assert_eq!(
        each(&run["task states"], &["task id", "task name", "task state", "bytes", "retry count", "exception"]),
        tasks
    );
}
