//! Databases as others have set them up: pooled, old, locked down, or in another encoding.

use super::{each, fields};
use crate::support::assert_has;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;

const OUTCOME: [&str; 3] = ["job state", "tasks", "records"];
const AWKWARD_TEXT: &str = "café 注文 🦀 &#x6CE8; it's a \\ and a ?";

/// Starts processes of several jobs at once, each with several runs, and checks that all is stored with no warning.
fn store_at_once(sandbox: &Sandbox) {
    let script = |number: usize| {
        sandbox.spawn(&[&format!("job=job-{}", number % 3), "runs=2", "tasks=40", "sleep_ms=50", "sink=none"])
    };
    let processes: Vec<_> = (0..8).map(script).collect();
    for process in processes {
        process.finish().quiet();
    }
    assert_eq!(each(&sandbox.query(&["runs"]), &OUTCOME), ["COMMITTED|40|200"; 16]);
}

/// Runs a job with text from outside ASCII in every place, and checks that it reads back unchanged.
fn text_comes_back(sandbox: &Sandbox) {
    let script = ["job", "task", "error", "source", "warn"].map(|key| format!("{key}={AWKWARD_TEXT}"));
    let mut script: Vec<&str> = script.iter().map(String::as_str).collect();
    script.push("fail=1");
    let report = sandbox.run(&script).quiet().report();
    assert_eq!(report["job state"], "FAILED");
    assert_eq!(sandbox.query(&["show", AWKWARD_TEXT]), report);
}

/// Compares every text column of every view, from a client with each of `collations`.
fn views_compare_under(database: &Database, collations: &[&str]) {
    let comparisons = [
        ("job_executions", "state = 'COMMITTED' AND launcher_type = 'LOCAL' AND COALESCE(tracking_url, '') = ''", 1),
        (
            "task_executions",
            "state = 'COMMITTED' AND task_id <> '' AND table_name = 'part-0' AND COALESCE(table_type, '') = ''",
            1,
        ),
        (
            "job_metrics",
            "metric_group = 'JOB' AND metric_type = 'COUNTER' AND metric_name <> '' AND metric_value = '10'",
            1,
        ),
        ("task_metrics", "metric_group = 'TASK' AND metric_type IN ('COUNTER', 'GAUGE') AND task_id <> ''", 4),
        ("job_properties", "property_key = 'source' AND property_value = 's3'", 1),
        ("task_properties", "property_key = 'none' AND property_value = 'none'", 0),
    ];
    for collation in collations {
        let character_set = collation.split('_').next().unwrap();
        for (view, condition, count) in comparisons {
            let sql = format!(
                "SET NAMES {character_set} COLLATE {collation};\nSELECT COUNT(*) FROM gobblin_{view} WHERE {condition}"
            );
            assert_eq!(database.query(&sql), [count.to_string()], "{view} under {collation}");
        }
    }
}

mod postgres {
    use super::*;

    fn encoded_as(encoding: &str) -> Database {
        Database::created_with(Kind::Postgres, &format!("ENCODING '{encoding}' TEMPLATE template0"))
    }

    #[test]
    #[ignore = "needs PostgreSQL and PgBouncer"]
    fn writers_and_readers_work_through_pgbouncer() {
        let database = Database::pooled();
        store_at_once(&database.sandbox);
        for command in [&["jobs"][..], &["show", "job-0"], &["check"], &["prune", "--older-than", "1d"]] {
            database.sandbox.gobblin(command).code(0);
        }
        assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_task_executions"), ["640"]);
        let ours =
            "locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        assert_eq!(database.select(&["COUNT(*)"], &format!("FROM pg_locks WHERE {ours}")), ["0"]);
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn text_comes_back_from_any_encoding() {
        for encoding in ["LATIN1", "WIN1251", "EUC_JP", "SQL_ASCII"] {
            let database = encoded_as(encoding);
            text_comes_back(&database.sandbox);
            assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_job_properties"), ["2"], "{encoding}");
            if encoding == "LATIN1" {
                assert_has(&database.select(&["job_name"], "FROM gobblin_otel_runs")[0], "café &#x6CE8;&#x6587;");
            }
        }
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn an_ending_too_long_for_an_index_is_stored_with_a_short_cause() {
        let database = Database::new(Kind::Postgres);
        database.sandbox.run(&["job=first"]).quiet();
        database.execute("CREATE INDEX by_error ON gobblin_otel_runs (error)");
        // Random text does not compress, so its row of the index is over the limit: error 54000.
        let mut rng = fastrand::Rng::with_seed(1);
        let error: String = (0..9000).map(|_| rng.alphabetic()).collect();
        let finished = database.sandbox.run(&["end=err", &format!("error={error}")]).code(1);
        assert_has(finished.stderr, "is stored with a short cause");
        let run = database.sandbox.query(&["show", "orders"]);
        assert_eq!(fields(&run, &OUTCOME), "FAILED|2|10");
        assert_has(fields(&run, &["exception"]), &format!("cannot publish: {}", &error[..400]));
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_limit_of_the_database_itself_sets_no_ending_aside() {
        let database = Database::new(Kind::Postgres);
        database.sandbox.run(&["job=first"]).quiet();
        // A server that is out of transaction ids refuses every write with this code.
        database.execute(
            "CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not accepting commands' USING ERRCODE = '54000'; END $$;
             CREATE TRIGGER stop BEFORE INSERT OR UPDATE ON gobblin_otel_runs FOR EACH STATEMENT EXECUTE FUNCTION stop()",
        );
        assert_has(database.sandbox.set("shutdown.timeout", "2s").run(&[]).code(0).stderr, "kept in the journal");
        database.execute("DROP TRIGGER stop ON gobblin_otel_runs");
        database.sandbox.run(&["job=next"]).quiet();
        assert_eq!(each(&database.sandbox.query(&["runs", "orders"]), &OUTCOME), ["COMMITTED|2|10"]);
    }
}

fn a_user_who_may_not_make_views_has_a_history_and_check_adds_them(database: &Database) {
    let modest = database.account("CREATE, INSERT, UPDATE, DELETE, SELECT, INDEX, ALTER");
    assert_has(modest.run(&[]).code(0).stderr, "runs are stored, but the views");
    modest.run(&[]).quiet();
    modest.gobblin(&["check"]).quiet();
    database.sandbox.gobblin(&["check"]).quiet();
    assert_eq!(database.select(&["state"], "FROM gobblin_job_executions"), ["COMMITTED"; 2]);
}

fn views_work_under_any_collation(database: &Database) {
    database.execute(&format!("ALTER DATABASE {} CHARACTER SET latin1", database.name));
    database.sandbox.run(&[]).quiet();
    views_compare_under(database, &["utf8mb4_unicode_ci", "utf8mb4_general_ci", "utf8mb4_bin", "latin1_german1_ci"]);
}

fn an_ending_is_stored_in_tables_that_were_converted_to_latin1(database: &Database) {
    database.sandbox.run(&["job=first"]).quiet();
    database.execute("ALTER TABLE gobblin_otel_runs CONVERT TO CHARACTER SET latin1 COLLATE latin1_bin");
    database.sandbox.run(&["fail=1", "error=cannot open 注文.csv"]).quiet();
    let run = database.sandbox.query(&["show", "orders"]);
    assert_has(fields(&run, &["job state", "exception"]), "cannot open &#x6CE8;&#x6587;.csv");
}

on_each_database!(
    mysql_like: a_user_who_may_not_make_views_has_a_history_and_check_adds_them,
    views_work_under_any_collation,
    an_ending_is_stored_in_tables_that_were_converted_to_latin1,
);

/// This server has `binlog_format=STATEMENT`, 1 MiB packets, and `NO_BACKSLASH_ESCAPES` and `ANSI_QUOTES`.
mod mysql_5_7 {
    use super::*;

    #[test]
    #[ignore = "needs MySQL 5.7"]
    fn runs_and_workers_are_stored_under_a_log_of_statements() {
        let database = Database::new(Kind::OldMysql);
        assert_eq!(database.select(&["@@log_bin", "@@binlog_format"], ""), ["1|STATEMENT"]);
        store_at_once(&database.sandbox);
        let script = "seq 16 | xargs -P 8 -I @ pipeline role=orphans task=@ sink=none";
        database.sandbox.with_path().gobblin(&["exec", "--job", "shared", "--", "sh", "-c", script]).quiet();
        assert_eq!(each(&database.sandbox.query(&["runs", "shared"]), &OUTCOME), ["COMMITTED|32|160"]);
    }

    #[test]
    #[ignore = "needs MySQL 5.7"]
    fn text_stays_text_and_fits_small_packets() {
        let database = Database::new(Kind::OldMysql);
        text_comes_back(&database.sandbox);
        database.sandbox.run(&["tasks=200", "fail=200", "error=注'", "error_repeat=4000", "sink=none"]).quiet();
        assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks WHERE LENGTH(error) > 16000"), ["200"]);
    }

    #[test]
    #[ignore = "needs MySQL 5.7"]
    fn all_the_views_work() {
        let database = Database::new(Kind::OldMysql);
        database.sandbox.run(&[]).quiet();
        views_compare_under(&database, &["utf8mb4_unicode_ci", "latin1_swedish_ci"]);
    }
}
