//! The statistics, as a weekly report.

use serde_json::json;

use crate::history::{each, fields};
use crate::support::assert_has;
use crate::support::browser::Browser;
use crate::support::database::{Database, Kind};
use crate::web::serve;

#[test]
#[ignore = "needs Chromium and faketime"]
fn four_good_nights_of_eight_are_half_and_come_first() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = database.sandbox.with_path().env("TZ", "UTC");
    let nightly = sandbox.set("alert.expected.cron", "0 2 * * *").set("alert.deadline.cron", "0 6 * * *");
    let run_on = |sandbox: &crate::support::pipeline::Sandbox, day: u32, script: &str| {
        let line = format!("faketime '2025-03-0{day} 02:00:10' pipeline {script}");
        sandbox.launch(sandbox.command("sh", &["-c", &line])).finish().quiet();
    };
    // The fifth night has no run.
    for (day, fail) in [(1, 0), (2, 1), (3, 0), (4, 1), (6, 1), (7, 0), (8, 0)] {
        run_on(&nightly, day, &format!("job=orders fail={fail}"));
    }
    run_on(&sandbox, 8, "job=archive records=50");
    database.execute("UPDATE gobblin_otel_runs SET state = 'CANCELLED' WHERE run_key = 5");

    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    browser.open(&format!("{url}/stats?since=2025-03-01&until=2025-03-09"));
    assert_eq!(browser.texts("#jobs td.name"), ["orders", "archive"]);
    assert_eq!(browser.texts("#jobs tbody tr:first-child .figure")[..6], ["50.0%", "7", "2", "1", "1", "4 of 8"]);
    assert_eq!(browser.texts("#tiles .value")[..4], ["55.5%", "8", "1", "4 of 8"]);
    browser.click("#jobs th a[href*='sort=records']");
    browser.wait_for("th[aria-sort=descending]", "Median records");
    assert_eq!(browser.texts("#jobs td.name"), ["archive", "orders"]);

    let span = ["stats", "--since", "2025-03-01", "--until", "2025-03-09"];
    let csv = sandbox.gobblin(&[&span[..], &["--sort", "records", "--csv"]].concat()).code(0).stdout;
    assert_eq!(
        browser.run("return fetch(document.querySelector('#csv').href).then(reply => reply.text())", json!([])),
        csv
    );
    assert_has(csv, "\n\"orders\",\"\",7,4,2,1,0,1,0.5,8,4,2,");
    let stats = sandbox.query(&span);
    assert_eq!(
        each(&stats["jobs"], &["job name", "missed starts", "deadlines met"]),
        ["orders|1|4", "archive|null|null"]
    );
    assert_eq!(fields(&stats["total"], &["runs", "cancelled", "recoveries"]), "8|1|2");
    let hours = |key: &str| (stats["total"]["time to recover"][key].as_f64().unwrap() / 3.6e6).round();
    assert_eq!([hours("median"), hours("p95")], [48.0, 72.0]);
    assert_has(sandbox.gobblin(&span).code(0).stdout, "TOTAL      55.5%");
    assert_has(sandbox.gobblin(&["stats", "--sort", "x"]).code(2).stderr, "write one of job, success");
}
