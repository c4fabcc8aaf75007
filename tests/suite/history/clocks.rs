//! Runs from a clock that is wrong, and runs that reach the history late. `faketime` sets the clocks.

use gobblin_otel::{RunQuery, State};

use super::queries::history;
use super::{each, fields};
use crate::support::assert_has;
use crate::support::database::{Database, Kind, on_each_database, on_file_and_server};
use crate::support::http::get;
use crate::support::pipeline::{Finished, Sandbox};
use crate::web::serve;

macro_rules! with_faketime {
    ($($test:ident),* $(,)?) => {
        on_each_database!(@on sqlite, Sqlite, [ignore = "needs faketime"], $($test),*);
        on_each_database!(servers: $($test),*);
    };
}

with_faketime!(
    a_run_from_a_wrong_clock_keeps_its_place,
    a_run_that_was_ahead_keeps_its_place_once_its_date_has_passed,
    a_run_that_arrives_late_keeps_the_place_of_its_start,
);
on_file_and_server!(
    ignore = "needs faketime":
    many_future_runs_hide_no_later_one,
    a_wrong_clock_does_not_mislead_retention,
    runs_after_a_future_one_take_their_places_among_other_jobs,
);

const YEAR_AHEAD: &str = "+365d";
const YEAR_BEHIND: &str = "-365d";

/// Runs the pipeline with its wall clock off by `offset`.
pub fn run_at(sandbox: &Sandbox, offset: &str, script: &[&str]) -> Finished {
    let arguments = [&["--exclude-monotonic", "-f", offset, env!("CARGO_BIN_EXE_pipeline")], script].concat();
    sandbox.launch(sandbox.command("faketime", &arguments)).finish()
}

/// Asserts that every view has the runs of `orders` in this order, newest first. Each is its state and its records.
#[track_caller]
fn assert_order(database: &Database, expected: &[&str]) {
    const KEYS: [&str; 2] = ["job state", "records"];
    let sandbox = &database.sandbox;
    let (state, _) = expected[0].split_once('|').unwrap();
    assert_eq!(each(&sandbox.query(&["runs"]), &KEYS), expected);
    assert_eq!(each(&sandbox.query(&["runs", "orders", "--since", "1d"]), &KEYS), expected);
    assert_eq!(fields(&sandbox.query(&["show", "orders"]), &KEYS), expected[0]);
    let jobs = sandbox.query(&["jobs"]);
    assert_eq!(fields(&jobs[0]["last run"], &KEYS), expected[0]);
    assert_eq!(each(&jobs[0]["recent runs"], &KEYS), expected);
    assert_has(sandbox.gobblin(&["jobs"]).code(0).stdout, &format!("orders  {state}"));

    let history = history(database.settings());
    for first_page in [RunQuery::new().limit(1), RunQuery::new().job("orders").limit(1)] {
        let mut query = first_page;
        for expected in expected {
            let page = history.runs(&query).unwrap();
            assert_eq!(&format!("{}|{}", page[0].state(), page[0].records()), expected);
            query = query.after(&page[0]);
        }
        assert!(history.runs(&query).unwrap().is_empty());
    }
    let failures = history.runs(&RunQuery::new().state(State::Failed)).unwrap();
    assert_eq!(failures.len(), expected.iter().filter(|run| run.starts_with("FAILED")).count());

    let (_server, url) = serve(sandbox);
    assert_has(get(&format!("{url}/?state={state}")).ok(), "/job?name=orders");
    assert_has(
        get(&format!("{url}/job?name=orders")).ok().split("</h1>").nth(1).unwrap().split("</div>").next().unwrap(),
        state,
    );
    let metrics = get(&format!("{url}/metrics")).ok();
    assert_has(&metrics, &format!("gobblin_state=\"{state}\"}} 1"));
    for line in metrics.lines().filter(|line| line.contains("_timestamp_seconds{")) {
        let seconds: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert!((seconds - gobblin_core::model::ids::now_ms() as f64 / 1000.0).abs() < 1800.0, "{line}");
    }
}

fn watermark(database: &Database) -> Option<i64> {
    history(database.settings()).high_watermark("orders", "part-0").unwrap()
}

fn a_run_from_a_wrong_clock_keeps_its_place(database: &Database) {
    for offset in [YEAR_AHEAD, YEAR_BEHIND] {
        let database = &Database::new(database.kind);
        let sandbox = &database.sandbox;
        sandbox.run(&["records=1", "watermark=1"]).quiet();
        run_at(sandbox, offset, &["records=2", "watermark=2"]).quiet();
        assert_eq!(watermark(database), Some(2));
        run_at(sandbox, offset, &["records=3", "end=err"]);
        assert_order(database, &["FAILED|6", "COMMITTED|4", "COMMITTED|2"]);
        sandbox.run(&["records=4", "watermark=4"]).quiet();
        sandbox.run(&["records=5", "end=err"]);
        assert_order(database, &["FAILED|10", "COMMITTED|8", "FAILED|6", "COMMITTED|4", "COMMITTED|2"]);
        assert_eq!(watermark(database), Some(4));
    }
}

fn many_future_runs_hide_no_later_one(database: &Database) {
    let sandbox = &database.sandbox;
    // More future runs than a job's list of recent ones holds.
    run_at(sandbox, YEAR_AHEAD, &["records=1", "watermark=9", "runs=15"]).quiet();
    sandbox.run(&["records=2", "watermark=2"]).quiet();
    sandbox.run(&["records=3", "end=err"]);
    assert_eq!(sandbox.query(&["jobs"])[0]["last run"]["job state"], "FAILED");
    assert_eq!(watermark(database), Some(2));

    database.execute("DELETE FROM gobblin_otel_runs WHERE run_key < 15");
    database.forget_summaries();
    assert_order(database, &["FAILED|6", "COMMITTED|4", "COMMITTED|2"]);
}

fn a_run_that_was_ahead_keeps_its_place_once_its_date_has_passed(database: &Database) {
    // Readers believe a date that is less than a minute ahead.
    run_at(&database.sandbox, "+50", &["records=1", "watermark=9"]).quiet();
    database.sandbox.run(&["records=2", "watermark=2"]).quiet();
    database.sandbox.run(&["records=3", "end=err"]);
    assert_order(database, &["FAILED|6", "COMMITTED|4", "COMMITTED|2"]);
    assert_eq!(watermark(database), Some(2));
}

fn a_run_that_arrives_late_keeps_the_place_of_its_start(database: &Database) {
    let sandbox = &database.sandbox;
    let other_host = sandbox.set("work.dir", sandbox.path("other")).set("shutdown.timeout", "200ms").set(
        "job.history.store.url",
        match database.kind {
            Kind::Sqlite => format!("sqlite:{}", sandbox.path("work/history.db").display()),
            _ => database.url("127.0.0.1", ""),
        },
    );
    // A file in the place of its folder keeps SQLite out of reach.
    match &database.proxy {
        Some(proxy) => proxy.cut(),
        None => std::fs::write(sandbox.path("work"), "").unwrap(),
    }
    other_host.run(&["records=1", "watermark=1"]);
    match &database.proxy {
        Some(proxy) => proxy.mend(),
        None => std::fs::remove_file(sandbox.path("work")).unwrap(),
    }
    sandbox.run(&["records=2", "watermark=2"]).quiet();
    sandbox.run(&["records=3", "end=err"]);
    assert_has(other_host.set("shutdown.timeout", "60s").gobblin(&["check"]).stdout, "delivered");
    assert_order(database, &["FAILED|6", "COMMITTED|4", "COMMITTED|2"]);
    assert_eq!(watermark(database), Some(2));
}

fn a_wrong_clock_does_not_mislead_retention(database: &Database) {
    let sandbox = database.sandbox.set("job.history.retention", "30d");
    let records = || each(&sandbox.query(&["runs"]), &["records"]);
    sandbox.run(&["records=1", "runs=2"]).quiet();
    run_at(&sandbox, YEAR_BEHIND, &["records=2"]).quiet();
    run_at(&sandbox, YEAR_AHEAD, &["records=3"]).quiet();
    sandbox.run(&["records=4"]).quiet();
    sandbox.run(&["records=5", "end=err"]);
    assert_eq!(records(), ["10", "8", "6", "4", "2", "2"]);
    // The last run and the last success stay. So does the run that was ahead, until its own date is old.
    sandbox.gobblin(&["prune", "--older-than", "0s"]).code(0);
    assert_eq!(records(), ["10", "8", "6"]);
}

fn runs_after_a_future_one_take_their_places_among_other_jobs(database: &Database) {
    let sandbox = &database.sandbox;
    sandbox.run(&["records=1"]).quiet();
    run_at(sandbox, YEAR_AHEAD, &["records=2"]).quiet();
    sandbox.run(&["records=3"]).quiet();
    sandbox.run(&["job=other", "records=4"]).quiet();
    assert_eq!(each(&sandbox.query(&["runs"]), &["records"]), ["8", "6", "4", "2"]);
}
