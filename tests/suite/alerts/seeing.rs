//! What needs attention, in `jobs`, on the pages, in the API and in `/metrics`.

use super::let_minutes_pass;
use crate::history::each;
use crate::support::browser::Browser;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::get;
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, eventually};
use crate::web::serve;

on_each_database!(
    a_failure_stands_through_copies_and_later_starts,
    every_view_says_what_needs_attention_with_no_channel
);

fn a_failure_stands_through_copies_and_later_starts(database: &Database) {
    let sandbox = &database.sandbox;
    let (_server, url) = serve(sandbox);
    let assert_stands = |stands: bool| {
        assert_eq!(sandbox.query(&["jobs"])[0]["job state"] == "FAILED", stands);
        assert_eq!(get(&format!("{url}/?state=failed")).ok().contains("/job?name=orders"), stands);
        assert_eq!(get(&format!("{url}/?state=committed")).ok().contains("/job?name=orders"), !stands);
        assert_has(get(&format!("{url}/metrics")).ok(), &format!("gobblin_state=\"FAILED\"}} {}", u8::from(stands)));
    };
    let first = sandbox.start(&["fail=1"]);
    // There are more copies than the latest runs that lists read.
    sandbox.run(&["runs=20"]).quiet();
    first.finish();
    assert_stands(true);
    sandbox.set("job.backfill", "true").run(&[]).quiet();
    assert_stands(true);
    let next = sandbox.start(&[]);
    eventually("the start", || (sandbox.query(&["runs"])[0]["job state"] == "RUNNING").then_some(()));
    assert_stands(true);
    assert_has(sandbox.gobblin(&["jobs"]).code(0).stdout, "FAILED, then RUNNING");
    next.finish().quiet();
    assert_stands(false);
}

/// A job that is well, and one for each of four kinds of trouble.
fn with_trouble(database: &Database) -> Sandbox {
    let sandbox = &database.sandbox;
    sandbox.set("alert.expected.every", "1h").run(&["job=late"]).quiet();
    sandbox.run(&["job=fine", "fail=1", "error=no route to host"]).quiet();
    sandbox.config("a.toml", "jobs.new.alert.expected.every = '1h'").gobblin(&["check"]).code(0);
    database.execute("DELETE FROM gobblin_otel_checks");
    let_minutes_pass(database, 67);
    sandbox.run(&["job=fine"]).quiet();
    sandbox.run(&["job=broken", "fail=1", "error=<b>disk</b> full"]).quiet();
    let shrinking = sandbox.set("alert.volume.drop", "0.5");
    shrinking.run(&["job=shrunk", "runs=3"]).quiet();
    shrinking.run(&["job=shrunk", "records=1"]).quiet();
    sandbox.config("a.toml", "jobs.yearly.alert.expected.cron = '@yearly'")
}

fn every_view_says_what_needs_attention_with_no_channel(database: &Database) {
    let sandbox = with_trouble(database);
    let (_server, url) = serve(&sandbox);
    let page = |path: &str| get(&format!("{url}{path}"));
    let open = each(&sandbox.query(&["alerts"])["open"], &["job name", "reason"]);
    assert_eq!(open, ["broken|failed", "late|overdue", "shrunk|broken rule", "new|never run"]);
    assert_eq!(page("/api/alerts").json()["open"][2], sandbox.query(&["alerts", "shrunk"])["open"][0]);
    assert_eq!(each(&page("/api/jobs?attention=any").json(), &["job name"]), ["broken", "late", "new", "shrunk"]);
    assert_eq!(page("/api/jobs?attention=broken-rule").json(), sandbox.query(&["jobs", "--attention", "broken-rule"]));
    assert_eq!(
        ["/api/jobs?attention=x", "/?attention=x", "/api/alerts?job=x"].map(|path| page(path).status),
        [400, 200, 404]
    );

    let listed = sandbox.gobblin(&["jobs"]).code(0).stdout;
    let metrics = page("/metrics").ok();
    for (text, part) in [
        (&listed, "`gobblin check` has never run"),
        (&listed, "4 jobs need attention"),
        (&listed, "It moved 2 records, against the usual 10"),
        (&metrics, "gobblin_history_jobs_needing_attention 4"),
        (
            &metrics,
            "gobblin_history_attention{gobblin_job_name=\"late\",gobblin_reason=\"overdue\",gobblin_name=\"overdue\"} 1",
        ),
        (&metrics, "gobblin_history_check_missing 1"),
        (&page("/").ok(), "&lt;b&gt;disk&lt;/b&gt; full"),
        (&page("/job?name=late").ok(), "Next expected start"),
        (&page("/job?name=new").ok(), "It has never run."),
        (&page("/job?name=yearly").ok(), "AWAITED"),
    ] {
        assert_has(text, part);
    }
    sandbox.gobblin(&["check"]).code(0);
    assert_has(page("/metrics").ok(), "gobblin_history_check_missing 0");
    database.execute("UPDATE gobblin_otel_checks SET last_ms = last_ms - 1200000, previous_ms = previous_ms - 1500000");
    assert_has(page("/").ok(), "last ran 20m ago");
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_the_overview_filters_by_reason_and_a_job_has_its_alerts() {
    let sandbox = with_trouble(&Database::new(Kind::Sqlite));
    let (_server, url) = serve(&sandbox);
    let browser = Browser::start();
    browser.open(&url);
    assert_eq!(
        browser.texts(".attention a"),
        ["Needs attention 4", "failed 1", "overdue 1", "broken rule 1", "never run 1"]
    );
    assert_eq!(browser.texts("td.name"), ["broken", "late", "shrunk", "new", "yearly", "fine"]);
    browser.click(".attention a[href*=overdue]");
    assert_eq!(browser.texts("td.name"), ["late"]);
    browser.click("td.name a");
    assert_has(browser.texts(".entry").concat(), "It is expected every 1h");
    browser.open(&format!("{url}/job?name=fine"));
    assert_has(browser.texts("table:last-of-type tbody tr").concat(), "no route to host");
}
