//! What an earlier release stored must open, whole, in this one. The fixtures are never changed.

use crate::history::{each, fields};
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::support::server::Server;
use crate::support::telemetry::Telemetry;
use crate::support::{assert_has, files_under, project_file};
use crate::web::serve;

/// Copies a file or a folder into `work.dir`.
fn copy_fixture(version: u32, name: &str, sandbox: &Sandbox) {
    let fixture = project_file(&format!("tests/fixtures/v{version}/{name}"));
    for file in files_under(&fixture) {
        let copy = sandbox.path("work").join(file.strip_prefix(fixture.parent().unwrap()).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
}

#[test]
fn a_version_1_history_is_read_and_written() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    copy_fixture(1, "history.db", sandbox);
    assert_has(sandbox.gobblin(&["runs"]).code(1).stderr, "run `gobblin migrate`");
    assert_has(sandbox.gobblin(&["migrate"]).code(0).stdout, "from version 1 to 3");
    for expected in [&[][..], &["new|COMMITTED|2|10|false"]] {
        let runs = each(&sandbox.query(&["runs"]), &["job name", "job state", "tasks", "records", "lost"]);
        assert_eq!(
            runs,
            [expected, &["killed|FAILED|3|11|true", "shared|COMMITTED|2|10|false", "orders|FAILED|2|10|false"]]
                .concat()
        );
        let run = sandbox.query(&["show", "orders"]);
        assert_eq!(
            each(&run["task states"], &["task name", "task state", "high watermark", "exception"]),
            ["part-0|SUCCESSFUL|42|", "part-1|FAILED|42|disk full"]
        );
        assert_eq!(fields(&run, &["counters", "properties"]), r#"{"rejected":2}|{"api_key":"***","source":"s3"}"#);
        assert_eq!(each(&run["warnings"], &["message", "count"]), ["a bad row|2"]);
        assert_eq!(fields(&sandbox.query(&["show", "shared"])["task states"][0]["properties"], &["host"]), "etl-1");
        sandbox.run(&["job=new"]).quiet();
    }
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_task_executions"), ["11"]);
}

#[test]
fn the_first_migration_is_as_it_was_released() {
    let script = std::fs::read_to_string(project_file("gobblin-history/src/migrations/1_tables.sql")).unwrap();
    assert_eq!(gobblin_core::support::text::fingerprint(&script.replace('\r', "")), 0x56ea_6444_9326_abf7);
}

#[test]
fn a_version_1_journal_is_delivered() {
    let sandbox = Sandbox::new();
    copy_fixture(1, "journal", &sandbox);
    let reports = sandbox.run(&["runs=0"]).code(0).reports();
    assert_eq!(
        each(&reports.into(), &["job name", "job state", "tasks", "records", "lost"]),
        ["orders|COMMITTED|3|11|false", "orders|FAILED|3|11|true"]
    );
}

#[test]
fn a_version_2_history_is_read_and_written() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    copy_fixture(2, "history.db", sandbox);
    sandbox.run(&["job=new"]).quiet();
    assert_eq!(
        each(&sandbox.query(&["runs"]), &["job name", "job state", "tasks", "records"]),
        [
            "new|COMMITTED|2|10",
            "paged|FAILED|2|10",
            "staged|COMMITTED|0|0",
            "staged|COMMITTED|2|970",
            "shared|COMMITTED|2|10",
            "orders|FAILED|2|10"
        ]
    );
    let run = sandbox.query(&["show", "orders"]);
    assert_eq!(
        each(&run["task states"], &["task name", "task state", "high watermark", "exception"]),
        ["part-0|SUCCESSFUL|42|", "part-1|FAILED|42|disk full"]
    );
    let staged = sandbox.query(&["runs", "staged"]);
    assert_eq!(each(&staged, &["backfill", "cursor"]), ["true|page-0", "false|page-2"]);
    assert_has_the_stages(&staged[1]);
    assert_eq!(
        each(&sandbox.query(&["logs", "orders", "--task", "part-1"])["lines"], &["level", "message"]),
        ["ERROR|a bad row", "INFO|reading line=0", "WARN|giving up", "ERROR|disk full"]
    );
    let (_server, url) = serve(sandbox);
    assert_has(get(&format!("{url}/metrics")).ok(), "records_total{gobblin_job_name=\"staged\"} 970\n");
}

#[test]
fn a_version_2_history_keeps_its_rules_its_controls_and_the_messages_that_wait() {
    let (database, receiver) = (Database::new(Kind::Sqlite), Receiver::start());
    let sandbox = receiver.channel(&database.sandbox, "webhook");
    copy_fixture(2, "history.db", &sandbox);
    sandbox.gobblin(&["migrate"]).code(0);
    assert_eq!(
        each(&sandbox.query(&["jobs"]), &["job name", "snoozed until time"]),
        ["orders|4952118961408", "paged|null", "staged|null"]
    );
    sandbox.gobblin(&["check"]);
    let mut alerts =
        Vec::from_iter(receiver.take().iter().map(|request| fields(&request.json()["data"], &["job name", "alert"])));
    alerts.sort();
    assert_eq!(alerts, ["paged|failure", "staged|rule.loss"]);
}

fn assert_has_the_stages(report: &serde_json::Value) {
    assert_eq!(each(&report["stages"], &["stage name", "records", "retry count"]), ["extract|1000|0", "load|970|1"]);
    assert_eq!(each(&report["stages"][1]["earlier attempts"], &["exception", "host"]), ["timed out|etl-1"]);
}

#[test]
fn version_2_journals_are_delivered() {
    let sandbox = Sandbox::new();
    copy_fixture(2, "journal", &sandbox);
    let reports = sandbox.run(&["runs=0"]).code(0).reports();
    assert_has_the_stages(reports.iter().find(|report| report["cursor"] == "page-2").unwrap());
    let mut runs = each(&reports.into(), &["job name", "job state", "tasks", "records", "lost"]);
    runs.sort();
    assert_eq!(runs, ["done|COMMITTED|2|10|false", "killed|FAILED|3|11|true", "staged|COMMITTED|2|1970|false"]);
}

#[test]
fn the_log_in_a_version_2_journal_reaches_history() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    copy_fixture(2, "logged/journal", sandbox);
    // A journal is delivered only to the database that it names.
    let manifest = sandbox.path("work/journal/v2/processes/4-4/manifest.json");
    let text = std::fs::read_to_string(&manifest).unwrap();
    std::fs::write(manifest, text.replace("/var/lib/etl/work", sandbox.path("work").to_str().unwrap())).unwrap();
    sandbox.gobblin(&["check"]);
    assert_eq!(fields(&sandbox.query(&["show", "logged"]), &["job state", "lost", "records"]), "FAILED|true|6");
    assert_eq!(
        each(&sandbox.query(&["logs", "logged"])["lines"], &["level", "task name", "host", "message"]),
        ["INFO|part-0|etl-1|reading line=0", "WARN|part-0|etl-1|giving up", "ERROR|part-0|etl-1|disk full"]
    );
}

#[test]
fn a_version_3_journal_is_delivered() {
    let sandbox = Sandbox::new();
    copy_fixture(3, "journal", &sandbox);
    let report = sandbox.run(&["runs=0"]).code(0).report();
    assert_eq!(
        fields(&report, &["job name", "labels", "partition", "lost", "records"]),
        r#"orders|{"tenant":"t03"}|2026-12-01|true|11"#
    );
    assert!(report["checkpoint"].is_string(), "{report}");
}

#[test]
fn a_version_3_history_is_read_and_written() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox.set("job.labels", "tenant=t03");
    copy_fixture(3, "history.db", sandbox);
    sandbox.gobblin(&["migrate"]).code(0);
    assert_eq!(
        each(&sandbox.query(&["partitions", "orders"]), &["partition", "state"]),
        ["2026-12-01|COMMITTED", "2026-12-02|MISSING", "2026-12-03|FAILED"]
    );
    assert_eq!(each(&sandbox.query(&["alerts"])["open"], &["name", "partition"]), ["failure|2026-12-03"]);
    assert_eq!(sandbox.gobblin(&["cursor", "orders"]).code(0).stdout, "page-7\n");
    sandbox.run(&["partition=2026-12-03"]).quiet();
    assert_eq!(sandbox.query(&["alerts"])["open"], serde_json::json!([]));
}

#[test]
fn todays_logs_have_all_that_version_1_logs_have() {
    let sandbox = Sandbox::new();
    sandbox.set("metrics.log.dir", sandbox.path("logs")).run(&["fail=1", "watermark=42"]).quiet();
    let (then, now) =
        (Telemetry::from_logs(&project_file("tests/fixtures/v1/logs")), Telemetry::from_logs(&sandbox.path("logs")));
    assert_eq!((then.sum("gobblin.job.records"), then.sum("gobblin.task.bytes"), then.spans.len()), (10.0, 100.0, 5));
    for point in &then.points {
        assert!(
            now.points
                .iter()
                .any(|ours| ours.name == point.name
                    && point.attributes.keys().all(|key| ours.attributes.contains_key(key))),
            "{point:?}"
        );
    }
}

#[test]
fn a_server_takes_the_requests_of_the_first_release_that_reported_over_http() {
    let server = Server::start(&Database::new(Kind::Sqlite).sandbox);
    let post = |route: &str, name: &str| {
        let body = std::fs::read(project_file(&format!("tests/fixtures/v3/reports/{name}.json"))).unwrap();
        server.post(route, &serde_json::from_slice(&body).unwrap()).json()["answer"].take()
    };
    post("events", "batch");
    post("events", "heartbeat");
    let run = server.sandbox.query(&["show", "orders"]);
    assert_eq!(
        fields(&run, &["job state", "records", "cursor", "host", "properties"]),
        r#"COMMITTED|5|page-7|etl-1|{"api_key":"***","source":"s3"}"#
    );
    assert_eq!(each(&run["task states"], &["task name", "high watermark"]), ["part-0|42"]);
    assert_eq!(
        each(&server.sandbox.query(&["logs", "orders"])["lines"], &["message"]),
        ["a bad row", "reading line=0"]
    );
    assert_eq!(server.sandbox.query(&["show", "consumer"])["job state"], "RUNNING");
    let points = post("resume-points", "resume-points");
    assert_eq!(each(&points, &["task", "watermark"]), ["null|[0,42]", "part-0|[0,42]"]);
    assert_eq!(points[0]["cursor"][1]["encoded"], "page-7");
    assert_eq!(post("workers", "workers")[0]["count"], 0);
}
