//! Upgrades of what the releases stored on each database. `scripts/dump-history` has made the dumps.

use std::time::Duration;

use serde_json::Value;

use super::size::numbers;
use super::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::get;
use crate::support::{assert_has, eventually, project_file};
use crate::web::serve;

on_each_database!(
    every_run_reads_as_its_release_reported_it,
    an_upgrade_that_is_killed_is_finished_by_the_next,
    pipelines_that_start_at_once_upgrade_once,
);

mod locked_down {
    use super::tables_that_cannot_be_upgraded_are_an_outage;

    super::on_each_database!(servers: tables_that_cannot_be_upgraded_are_an_outage);
}

mod named_locks {
    use super::{
        an_upgrade_waits_only_for_that_of_its_own_database, new_tables_that_lack_their_last_step_are_finished,
    };

    super::on_each_database!(
        mysql_like: an_upgrade_waits_only_for_that_of_its_own_database,
        new_tables_that_lack_their_last_step_are_finished,
    );
}

mod mysql_5_7 {
    use super::*;

    #[test]
    #[ignore = "needs MySQL 5.7"]
    fn every_run_reads_as_its_release_reported_it() {
        super::every_run_reads_as_its_release_reported_it(&Database::new(Kind::OldMysql));
    }
}

/// Each version, and the total of `orders` in its dumps. Version 2 began its totals when it upgraded the tables.
const RECORDS_OF_ORDERS: [(u32, u64); 2] = [(1, 530), (2, 700)];

fn fixture(version: u32, kind: Kind, extension: &str) -> String {
    let name = format!("tests/fixtures/v{version}/dumps/{}.{extension}", format!("{kind:?}").to_lowercase());
    std::fs::read_to_string(project_file(&name)).unwrap()
}

fn restore(database: &Database, version: u32) {
    database.execute(&fixture(version, database.kind, "sql"));
}

fn version(database: &Database) -> String {
    database.select(&["MAX(version)"], "FROM gobblin_otel_schema").remove(0)
}

/// Later releases may add keys.
#[track_caller]
fn assert_includes(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (_, Value::Object(then)) => {
            then.iter().for_each(|(key, then)| assert_includes(&now[key], then, &format!("{path}/{key}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_includes(now, then, path));
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

/// The columns and the indexes of our tables.
fn shape(database: &Database) -> Vec<String> {
    let mut parts = match database.kind {
        Kind::Sqlite => database.select(&["name"], "FROM sqlite_master"),
        Kind::Postgres => database.select(&["indexdef"], "FROM pg_indexes WHERE schemaname = 'public'"),
        _ => database.select(
            &["table_name", "index_name", "seq_in_index", "column_name"],
            "FROM information_schema.statistics WHERE table_schema = DATABASE()",
        ),
    };
    let columns = "FROM information_schema.columns WHERE table_name LIKE 'gobblin_otel%' AND table_schema";
    parts.extend(match database.kind {
        Kind::Sqlite => database
            .select(&["t.name", "c.name"], "FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"),
        Kind::Postgres => database.select(&["table_name", "column_name"], &format!("{columns} = 'public'")),
        _ => database.select(&["table_name", "column_name"], &format!("{columns} = DATABASE()")),
    });
    parts.sort();
    parts
}

fn shape_of_new_tables(kind: Kind) -> Vec<String> {
    let database = Database::new(kind);
    database.sandbox.gobblin(&["migrate"]).code(0);
    shape(&database)
}

fn assert_records_of_orders(database: &Database, total: u64) {
    let (_server, url) = serve(&database.sandbox);
    let metrics = get(&format!("{url}/metrics")).ok();
    let sample = metrics
        .lines()
        .find_map(|line| line.strip_prefix("gobblin_history_records_total{gobblin_job_name=\"orders\"} "));
    assert_eq!(sample, Some(&*total.to_string()));
}

fn every_run_reads_as_its_release_reported_it(database: &Database) {
    let new_shape = shape_of_new_tables(database.kind);
    // Version 1 did not run on MySQL 5.7, so there version 2 has stored and counted every run.
    let dumps = if database.kind == Kind::OldMysql { &[(2, 1230)][..] } else { &RECORDS_OF_ORDERS };
    for &(old, records) in dumps {
        let database = &Database::new(database.kind);
        let sandbox = &database.sandbox;
        restore(database, old);
        assert_has(sandbox.gobblin(&["runs"]).code(1).stderr, "run `gobblin migrate`");
        assert_eq!(version(database), old.to_string());
        assert_has(sandbox.gobblin(&["migrate"]).quiet().stdout, &format!("from version {old} to 3"));
        assert_eq!(database.select(&["MAX(oldest_compatible)"], "FROM gobblin_otel_schema"), ["3"]);
        assert_eq!(shape(database), new_shape);
        assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_jobs WHERE recent IS NULL"), ["0"]);

        let reports = fixture(old, database.kind, "jsonl");
        for report in reports.lines() {
            let then: Value = serde_json::from_str(report).unwrap();
            let id = then["job id"].as_str().unwrap();
            assert_includes(&sandbox.query(&["show", id]), &then, id);
        }
        let runs = reports.lines().count();
        assert_eq!(sandbox.query(&["runs", "--limit", "100"]).as_array().unwrap().len(), runs);
        assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_job_executions"), [runs.to_string()]);
        // Some of these are from clocks that were years off.
        let in_order = if old == 1 { &["3", "2", "1"][..] } else { &["5", "4", "3", "2", "1"] };
        assert_eq!(each(&sandbox.query(&["runs", "clocks"]), &["records"]), in_order);
        if old == 2 {
            assert_has(sandbox.gobblin(&["logs", "staged"]).code(0).stdout, "timed out");
        }

        sandbox.run(&[]).quiet();
        assert_eq!(fields(&sandbox.query(&["show", "orders"]), &["job state", "records"]), "COMMITTED|10");
        assert_records_of_orders(database, records + 10);
    }
}

/// Copies the first run of version 1, which has 500 records, so that the runs take several batches.
fn copy_first_run(database: &Database, copies: u64) {
    const COPIED: &str = "job_key, job_name, state, lost, duration_ms, sequence, records, bytes, tasks, succeeded_tasks, \
        failed_tasks, cancelled_tasks, peak_memory, cpu_ms, host, pid, detail, mail_due";
    database.execute(&format!(
        "INSERT INTO gobblin_otel_runs (id, start_ms, {COPIED}) SELECT CONCAT('copy_', n), start_ms - n, {COPIED}
         FROM gobblin_otel_runs CROSS JOIN {} WHERE run_key = 1",
        numbers(copies)
    ));
}

/// Kills `gobblin migrate` in its second batch of runs, where a trigger holds it.
fn kill_on_sqlite(database: &Database) {
    database.execute(
        "CREATE TRIGGER endless AFTER UPDATE ON gobblin_otel_runs WHEN NEW.run_key = 1100 BEGIN
             SELECT MAX(a.run_key + b.run_key + c.run_key + d.run_key)
             FROM gobblin_otel_runs a, gobblin_otel_runs b, gobblin_otel_runs c, gobblin_otel_runs d;
         END",
    );
    let migrating = database.sandbox.spawn_gobblin(&["migrate"]);
    let has_begun = || database.select(&["MAX(oldest_compatible)"], "FROM gobblin_otel_schema") == ["3"];
    eventually("the first batch", || has_begun().then_some(()));
    migrating.kill();
    assert_eq!(database.select(&["COUNT(order_key)"], "FROM gobblin_otel_runs"), ["1000"]);
    assert_has(database.sandbox.gobblin(&["runs"]).code(1).stderr, "run `gobblin migrate`");
    database.execute("DROP TRIGGER endless");
}

/// Kills `gobblin migrate` again and again, each time a round trip later, until the tables are upgraded.
fn kill_on_a_server(database: &Database) {
    let proxy = database.proxy();
    proxy.set_delay(Duration::from_millis(4));
    let mut was_halfway = false;
    for limit in 8.. {
        proxy.take_round_trips();
        let mut migrating = database.sandbox.spawn_gobblin(&["migrate"]);
        let mut round_trips = 0;
        while round_trips < limit && !migrating.has_ended() {
            std::thread::sleep(Duration::from_millis(1));
            round_trips += proxy.take_round_trips();
        }
        let ended = migrating.kill();
        assert!(ended.status.code().is_none_or(|code| code == 0), "{}", ended.stderr);
        eventually("the end of its statements", || proxy.is_idle().then_some(()));
        match &*database.select(&["MAX(version)", "MAX(oldest_compatible)"], "FROM gobblin_otel_schema")[0] {
            "3|3" => break,
            versions => was_halfway |= versions.ends_with("|3"),
        }
    }
    assert!(was_halfway);
    proxy.set_delay(Duration::ZERO);
}

fn an_upgrade_that_is_killed_is_finished_by_the_next(database: &Database) {
    const COPIES: u64 = 1200;
    let new_shape = shape_of_new_tables(database.kind);
    for (old, records) in RECORDS_OF_ORDERS {
        let database = &Database::new(database.kind);
        restore(database, old);
        copy_first_run(database, COPIES);
        if database.kind == Kind::Sqlite {
            kill_on_sqlite(database);
        } else {
            kill_on_a_server(database);
        }
        database.sandbox.gobblin(&["migrate"]).quiet();
        assert_eq!(shape(database), new_shape);
        assert_eq!(database.select(&["COUNT(*) - COUNT(order_key)"], "FROM gobblin_otel_runs"), ["0"]);
        assert_records_of_orders(database, records + COPIES * 500);
    }
}

/// MySQL commits each change to a table by itself, so a kill can come between the last one and the note of the version.
fn new_tables_that_lack_their_last_step_are_finished(database: &Database) {
    database.execute(
        "CREATE TABLE gobblin_otel_schema (version BIGINT PRIMARY KEY, oldest_compatible BIGINT NOT NULL, \
         CONSTRAINT unfinished CHECK (version = 0))",
    );
    assert_has(database.sandbox.gobblin(&["doctor"]).code(1).stdout, "unfinished");
    database.execute("ALTER TABLE gobblin_otel_schema DROP CONSTRAINT unfinished");
    database.sandbox.run(&[]).quiet();
    assert_eq!(shape(database), shape_of_new_tables(database.kind));
    assert_eq!(database.select(&["MIN(version)", "MAX(version)"], "FROM gobblin_otel_schema"), ["1|3"]);
}

fn pipelines_that_start_at_once_upgrade_once(database: &Database) {
    restore(database, 1);
    let pipelines: Vec<_> = (0..4).map(|_| database.sandbox.spawn(&[])).collect();
    for pipeline in pipelines {
        pipeline.finish().quiet();
    }
    assert_records_of_orders(database, 570);
}

fn tables_that_cannot_be_upgraded_are_an_outage(database: &Database) {
    restore(database, 2);
    let modest = database.account("SELECT, INSERT, UPDATE, DELETE").set("shutdown.timeout", "2s");
    assert_has(modest.run(&["job=new"]).code(0).stderr, "run `gobblin migrate` as a user who may alter them");
    assert_eq!(version(database), "2");
    database.sandbox.gobblin(&["migrate"]).quiet();
    if database.kind == Kind::Postgres {
        database.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO PUBLIC");
    }
    modest.gobblin(&["check"]);
    assert_eq!(fields(&database.sandbox.query(&["show", "new"]), &["job state", "records"]), "COMMITTED|10");
}

fn an_upgrade_waits_only_for_that_of_its_own_database(database: &Database) {
    restore(database, 2);
    let lock = database.select(&["CONCAT('gobblin_otel_schema_', CRC32(DATABASE()))"], "").remove(0);
    let mut waiting = None;
    database.with_named_lock(&lock, || {
        waiting = Some(database.sandbox.spawn(&[]));
        let other = Database::new(database.kind);
        other.sandbox.run(&[]).quiet();
        assert_eq!([version(database), version(&other)], ["2", "3"]);
    });
    waiting.unwrap().finish().quiet();
    assert_eq!(version(database), "3");
}
