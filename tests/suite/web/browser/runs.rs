//! What a run's pages lead with, and what they must not claim.

use serde_json::json;

use super::last_id;
use crate::history::each;
use crate::support::assert_has;
use crate::support::browser::{Browser, ENTER};
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::web::serve;

/// The names on the timeline that reach beyond their bars.
const OVERLONG_NAMES: &str = "return [...document.querySelectorAll('.timeline .within')].filter(name => name.checkVisibility()
    && name.getBoundingClientRect().right > name.previousElementSibling.getBoundingClientRect().right).map(name => name.textContent)";

#[test]
#[ignore = "needs Chromium"]
fn a_runs_pages_lead_with_what_matters_and_blame_only_what_failed() {
    let browser = Browser::start();
    stages_are_judged_and_counted_apart(&browser);
    a_workers_error_stays_with_the_task_that_had_it(&browser);
    the_comparison_names_the_task_that_lost_records(&browser);
}

fn stages_are_judged_and_counted_apart(browser: &Browser) {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    sandbox.run(&["stages=extract:7400,load:4500", "tasks=20", "records=0"]).quiet();
    // Each task of `extract` takes longer than the one that holds `load` up.
    database.execute(
        "UPDATE gobblin_otel_tasks SET stage = CASE WHEN number < 12 THEN 'extract' ELSE 'load' END WHERE number > 1;
         UPDATE gobblin_otel_tasks SET duration_us = CASE WHEN stage = 'extract' THEN 20000000 WHEN name = 'part-17' THEN 9000000 ELSE 2000000 END",
    );
    let (_server, url) = serve(sandbox);
    browser.open(&format!("{url}/runs/{}", last_id(sandbox, "orders")));
    assert_eq!(browser.texts("#tasks tr:has(.straggler) .name"), ["load/part-17"]);

    assert_eq!(
        browser.texts("#tiles :is(dt, .value)")[..4],
        ["Records in extract", "7,400", "Records in load", "4,500"]
    );
    assert!(
        browser.texts("#details dd").iter().any(|fact| fact.starts_with("11,900") && fact.ends_with("sum of 2 stages"))
    );
    assert_has(sandbox.gobblin(&["show", "orders"]).code(0).stdout, "/s), the sum of 2 stages");
    for page in ["/", "/job?name=orders"] {
        assert_has(get(&format!("{url}{page}")).ok(), ">sum 11,900<");
    }

    for (width, names) in [(390, 12), (1400, 22)] {
        browser.set_screen(width, "light");
        let shown = browser.texts(".timeline .within");
        assert!(shown.len() == names && shown.contains(&"◆ part-17".to_owned()), "{shown:?}");
        assert_eq!(browser.run(OVERLONG_NAMES, json!([])), json!([]));
    }

    browser.click("#field-q");
    browser.press(&format!("load/part-17{ENTER}"));
    browser.wait_for(".found", "1 task found");
}

fn a_workers_error_stays_with_the_task_that_had_it(browser: &Browser) {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let owner = sandbox.start(&["tasks=0", "handover=handover"]);
    let role = format!("role={}", std::fs::read_to_string(sandbox.path("handover")).unwrap());
    sandbox.run(&[&role, "share=a", "tasks=3", "fail=1"]).quiet();
    sandbox.run(&[&role, "share=a", "attempt=2", "tasks=3"]).quiet();
    owner.finish().quiet();
    let report = sandbox.query(&["show", "orders"]);
    let reasons = report["task states"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|task| each(&task["earlier attempts"], &["exception"]));
    let of_worker = "redone with its worker, in which 1 of 3 tasks did not succeed";
    assert_eq!(Vec::from_iter(reasons), [of_worker, of_worker, "disk full"]);

    let (_server, url) = serve(&sandbox);
    browser.open(&format!("{url}/runs/{}?q=part-0", last_id(&sandbox, "orders")));
    assert_eq!(browser.texts(".timeline a.earlier.failed").len(), 1);
    browser.click("#tasks td.name a");
    browser.wait_for("#attempts pre", of_worker);
}

fn the_comparison_names_the_task_that_lost_records(browser: &Browser) {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    sandbox.run(&["tasks=9", "records=100"]).quiet();
    sandbox.run(&["tasks=8", "records=97", "source=ftp"]).quiet();
    database.execute(
        "UPDATE gobblin_otel_tasks SET records = 40 WHERE run_key = 2 AND name = 'part-5';
         UPDATE gobblin_otel_tasks SET duration_us = 1000;
         UPDATE gobblin_otel_runs SET duration_ms = 5000 + run_key",
    );
    let (_server, url) = serve(sandbox);
    browser.open(&format!("{url}/runs/{}/diff", last_id(sandbox, "orders")));
    let summary = [
        "The run has 776 records against 900: -124 (-13.8%).",
        "The task \"part-5\" has 40 records against 100: -60 (-60.0%).",
        "The task \"part-8\" is gone, and had 100 records.",
        "The property \"source\" is \"ftp\", and was \"s3\".",
    ];
    assert_eq!(browser.texts("#summary li"), summary);
    assert_eq!(sandbox.query(&["diff", "orders"])["summary"], json!(summary));
    assert_has(sandbox.gobblin(&["diff", "orders"]).code(0).stdout, &summary.join("\n  "));
    assert_eq!(browser.texts("h2")[..2], ["Tasks with fewer records 1", "Tasks that are gone 1"]);
    assert_eq!(browser.texts("#small-changes th.name")[0], "duration");

    let running = sandbox.start(&["tasks=3", "records=97"]);
    crate::support::eventually("its tasks", || (sandbox.query(&["show", "orders"])["tasks"] == 4).then_some(()));
    browser.open(&format!("{url}/runs/{}/diff", last_id(sandbox, "orders")));
    browser.wait_for("#tasks-that-have-not-started h2", "not started 5");
    assert_eq!(browser.texts("#summary li")[0], "The run is still going, so its figures are not final.");
    assert!(!browser.texts("main").concat().contains("gone"));
    running.finish().quiet();
    browser.open(&format!("{url}/runs/{}/diff", last_id(sandbox, "orders")));
    assert_eq!(browser.texts("#tasks-that-are-gone th.name").len(), 5);
}
