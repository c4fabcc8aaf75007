//! The query API, and retention.

use gobblin_otel::{History, RunQuery, State};

use super::each;
use crate::support::database::{Database, on_each_database};
use crate::support::{assert_has, files_under};

on_each_database!(
    runs_are_filtered_and_paged,
    a_watermark_is_the_last_committed_one,
    pruning_keeps_what_is_still_needed
);

pub fn history(settings: Vec<(&str, String)>) -> History {
    settings
        .into_iter()
        .fold(gobblin_otel::builder(), |builder, (key, value)| builder.set(key, value))
        .history()
        .unwrap()
}

fn runs_are_filtered_and_paged(database: &Database) {
    let history = history(database.settings());
    assert!(history.runs(&RunQuery::new()).unwrap().is_empty() && history.report("job_x_1").unwrap().is_none());
    database.sandbox.run(&["runs=30"]).quiet();
    database.sandbox.run(&["job=other", "fail=1"]).quiet();
    // Runs of one millisecond must page cleanly too.
    database.execute("UPDATE gobblin_otel_runs SET start_ms = 5000 + run_key % 4, order_key = (5000 + run_key % 4) * 1000000 WHERE job_name = 'orders'");

    let (query, mut pages) = (RunQuery::new().job("orders").limit(7), Vec::new());
    while let page @ [_, ..] =
        &history.runs(&pages.last().map_or(query.clone(), |last| query.clone().after(last))).unwrap()[..]
    {
        pages.extend_from_slice(page);
    }
    assert_eq!(pages.iter().map(|run| run.job_id()).collect::<std::collections::HashSet<_>>().len(), 30);
    assert!(pages.len() == 30 && pages.is_sorted_by(|a, b| a.start_time() >= b.start_time()));

    let failed = history.runs(&RunQuery::new().state(State::Failed)).unwrap();
    assert_eq!((failed.len(), failed[0].job_name(), failed[0].tasks().len()), (1, "other", 0));
    let count = |query: RunQuery| history.runs(&query.limit(100)).unwrap().len();
    assert_eq!(
        [count(RunQuery::new().since(failed[0].start_time())), count(RunQuery::new().until(failed[0].start_time()))],
        [1, 30]
    );
    let inside_a_runtime = async { history.report(failed[0].job_id()).unwrap().unwrap() };
    let report = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(inside_a_runtime);
    assert_eq!(report.tasks()[1].error(), Some("disk full"));
}

fn a_watermark_is_the_last_committed_one(database: &Database) {
    let history = history(database.settings());
    let watermarks = || ["part-0", "part-1"].map(|task| history.high_watermark("orders", task).unwrap());
    assert_eq!(watermarks(), [None, None]);
    database.sandbox.run(&["watermark=10"]).quiet();
    database.sandbox.run(&["watermark=20", "fail=1"]).quiet();
    database.sandbox.run(&["watermark=99", "job=Orders"]).quiet();
    assert_eq!(watermarks(), [Some(10), Some(10)]);
    database.sandbox.set("job.commit.policy", "successful").run(&["watermark=-30", "fail=1"]).quiet();
    database.sandbox.run(&[]).quiet();
    assert_eq!(watermarks(), [Some(-30), Some(10)]);
    if let Some(proxy) = &database.proxy {
        proxy.cut();
        let error = history.high_watermark("orders", "part-0").unwrap_err();
        assert_has(error.to_string(), "cannot use the history at");
        assert_eq!(error.kind(), gobblin_otel::HistoryErrorKind::Unavailable);
    }
}

#[test]
fn a_missing_folder_is_an_error_and_not_an_empty_history() {
    let history = history(vec![("job.history.store.url", "sqlite:/no/such/mount/history.db".into())]);
    assert!(history.high_watermark("orders", "part-0").is_err());
}

fn pruning_keeps_what_is_still_needed(database: &Database) {
    let sandbox = database.sandbox.set("metrics.log.dir", "logs");
    let live = sandbox.start(&["source=live"]);
    let scripts: [&[&str]; 6] = [
        &["source=old", "tasks=12000", "records=0", "sink=none"],
        &["source=holds part-1", "watermark=1"],
        &["source=superseded", "watermark=2", "tasks=1"],
        &["source=last success", "watermark=3", "tasks=1"],
        &["source=old failure", "fail=1"],
        &["source=last run", "fail=1"],
    ];
    scripts.iter().for_each(|script| drop(sandbox.run(script).quiet()));
    std::fs::write(sandbox.path("logs/orders/notes.metrics.log"), "not ours").unwrap();
    let sources = || {
        sandbox
            .query(&["runs"])
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["properties"]["source"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let prune = |options: &[&str]| {
        super::fields(&sandbox.query(&[&["prune"], options].concat()), &["runs", "tasks", "kept runs", "logs"])
    };

    assert_eq!(prune(&["--older-than", "1h"]), "0|0|0|0");
    assert_eq!((prune(&["--older-than", "0s", "--dry-run"]), sources().len()), ("2|12002|4|12".into(), 7));
    assert_eq!(prune(&["--older-than", "0s"]), "2|12002|4|12");
    // The old failure has opened an alert that is still open.
    assert_eq!(sources(), ["last run", "old failure", "last success", "holds part-1", "live"]);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks"), ["9"]);
    assert_eq!(files_under(&sandbox.path("logs")).len(), 3);
    live.finish().quiet();

    // A pipeline applies its own retention when a run ends.
    sandbox.set("job.history.retention", "10ms").run(&["watermark=4", "sleep_ms=20"]).quiet();
    assert_eq!(each(&sandbox.query(&["runs"]), &["high watermark"]), ["4"]);
}
