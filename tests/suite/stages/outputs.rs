//! Stages in traces, metrics, mail, `show` and the run's page.

use serde_json::json;

use crate::support::assert_has;
use crate::support::browser::Browser;
use crate::support::collector::Collector;
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::support::mail::MailServer;
use crate::support::telemetry::{Telemetry, attributes, error_of};
use crate::web::serve;

/// `pipeline stages=…` makes an attempt of a stage for each entry: its name, its records and any error.
const STAGES: &str = "stages=extract:1000,load:200:timed out,load:970";

#[test]
fn stages_have_spans_and_series_in_a_collector_and_in_files() {
    let collector = Collector::start();
    let sandbox = collector.sandbox().set("job.records.from", "load");
    sandbox.set("metrics.log.dir", sandbox.path("logs")).run(&["tasks=0", STAGES]).quiet();
    for telemetry in [collector.telemetry(), Telemetry::from_logs(&sandbox.path("logs"))] {
        let job = telemetry.span("orders");
        assert_eq!(attributes(&job.attributes)["gobblin.records"], 970);
        let mut loads: Vec<_> = telemetry.spans.iter().filter(|span| span.name == "load").collect();
        loads.sort_by_key(|span| span.start_time_unix_nano);
        for (span, (attempt, records, error)) in loads.iter().zip([(1, 200, Some("timed out")), (2, 970, None)]) {
            let found = attributes(&span.attributes);
            let figures = ["gobblin.stage.name", "gobblin.attempt", "gobblin.records"].map(|key| found[key].clone());
            assert_eq!((figures, error_of(span)), ([json!("load"), json!(attempt), json!(records)], error));
            assert_eq!(span.parent_span_id, job.span_id);
            let task = telemetry.spans.iter().find(|task| task.parent_span_id == span.span_id).unwrap();
            assert_eq!(attributes(&task.attributes)["gobblin.stage.name"], "load");
        }
        assert_eq!(loads.len(), 2);

        // Counters include the attempts that were replaced.
        let series = telemetry.series("gobblin.stage.records");
        let mut series: Vec<_> =
            series.iter().map(|point| format!("{} {}", point.attributes["gobblin.stage.name"], point.value)).collect();
        series.sort();
        assert_eq!(series, [r#""extract" 1000"#, r#""load" 1170"#]);
        assert_eq!((telemetry.sum("gobblin.job.records"), telemetry.sum("gobblin.stage.bytes")), (1170.0, 21_700.0));
        assert!(telemetry.values("gobblin.stage.records_per_second").iter().any(|rate| *rate > 0.0));
    }
    assert_eq!(collector.telemetry().sum("gobblin.stage.duration"), 3.0);
}

#[test]
fn the_address_of_a_task_that_logged_nothing_outlasts_its_attempt() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let last_id = |job| sandbox.query(&["runs", job])[0]["job id"].as_str().unwrap().to_owned();
    let (_server, url) = serve(&sandbox);

    sandbox.set("job.log.level", "off").run(&["tasks=0", STAGES]).quiet();
    let task = |number| get(&format!("{url}/runs/{}/tasks/{number}", last_id("orders")));
    assert_has(task(1).ok(), "It was in the stage load");
    assert!(!task(2).ok().contains("REPLACED"));
    assert_eq!(task(3).status, 404);

    let script =
        "gobblin exec --task eu -- sh -c 'exit 7'; echo failed; read go; gobblin exec --task eu --attempt 2 -- true";
    let mut running = sandbox.spawn_gobblin(&["exec", "--job", "steps", "--", "sh", "-c", script]);
    assert_eq!(running.line(), "failed");
    let run = format!("{url}/runs/{}", last_id("steps"));
    let before = get(&run).ok();
    let number = before.split("/tasks/").nth(1).unwrap().split('"').next().unwrap();
    running.tell("go");
    running.finish().code(0);
    let page = get(&format!("{run}/tasks/{number}")).ok();
    assert_has(&page, "REPLACED");
    assert_has(&page, "exited with status 7");
}

#[test]
fn show_leads_with_the_stages() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    sandbox.run(&["tasks=0", STAGES]).quiet();
    let shown = sandbox.gobblin(&["show", "orders"]).code(0).stdout;
    let lines: Vec<_> = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[2], "STAGE STATE RECORDS CHANGE DURATION NOTES");
    assert!(lines[3].starts_with("extract COMMITTED 1,000 "), "{shown}");
    assert!(
        lines[4].starts_with("load COMMITTED 970 -30 (-3.0%) ") && lines[4].ends_with("1 task, attempt 2"),
        "{shown}"
    );
    for name in ["stage load", "load/part"] {
        let is_earlier =
            |line: &String| line.starts_with(&format!("{name} attempt 1, ")) && line.ends_with(": timed out");
        assert!(lines.iter().any(is_earlier), "{shown}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_the_stages_and_draws_earlier_attempts() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let report = sandbox.run(&["tasks=0", &format!("{STAGES},<b>x</b>:1")]).quiet().report();
    let (_server, url) = serve(&sandbox);
    let browser = Browser::start();
    browser.open(&format!("{url}/runs/{}", report["job id"].as_str().unwrap()));
    assert_eq!(browser.texts("#stages .loss"), ["-30 (-3.0%)", "-969 (-99.9%)"]);
    assert_has(browser.texts("#stages .name").concat(), "<b>x</b>");
    assert_has(browser.texts("#stages .earlier").concat(), ": timed out");
    assert_eq!(browser.texts(".timeline a.earlier.failed").len(), 2);
}

mod mail {
    use super::*;

    #[test]
    #[ignore = "needs mailpit"]
    fn an_alert_lists_the_stages() {
        let server = MailServer::start();
        server
            .alerting(&Database::new(Kind::Sqlite).sandbox)
            .run(&["tasks=0", "stages=extract:1000,load:200:timed out"]);
        let mail = server.only();
        for part in ["load/part: timed out", "extract: SUCCESSFUL, 1,000 records", "load: FAILED, 200 records"] {
            assert_has(&mail.text, part);
        }
        assert_has(mail.text.split("Stage: load").nth(1).unwrap(), "Records: 1,200, the sum of 2 stages");
        assert_eq!(mail.report()["stages"][1]["failed tasks"], 1);
    }
}
