//! The calendar of partitions, the marks of versions, and the links between runs.

use jiff::ToSpan;
use jiff::civil::date;
use serde_json::json;

use super::last_id;
use super::screens::LAYOUT_FAULTS;
use crate::support::browser::{Browser, ENTER, RIGHT, UP};
use crate::support::database::{Database, Kind};
use crate::web::serve;

/// Gives the job committed partitions whose runs retention has removed.
fn add_committed(database: &Database, job: &str, names: impl Iterator<Item = String>) {
    let rows = names.map(|name| {
        let key = name.replace(['-', 'T'], "");
        format!("((SELECT job_key FROM gobblin_otel_jobs WHERE name = '{job}'), {key}, '{name}', 'old', 'COMMITTED', 0, 0, 'old', 'old')")
    });
    database
        .execute(&format!("INSERT OR IGNORE INTO gobblin_otel_partitions VALUES {}", Vec::from_iter(rows).join(",")));
}

fn history() -> Database {
    let database = Database::new(Kind::Sqlite);
    let script = r#"
        run() { OTEL_RESOURCE_ATTRIBUTES=service.version=$4 gobblin exec --job $1 --partition "$2" -- $3; }
        run daily 2026-12-01 true 1.0; run daily 2026-12-02 true 1.0; run daily 2026-12-09 false 1.1
        run daily 2026-12-02 false 1.1; run daily 2026-12-30 true 1.0
        run hourly 2026-11-30T22 true; run hourly 2026-12-01T03 false; run hourly 2026-12-01T23 true
        run monthly 2026-01 true; run monthly 2026-04 false; run monthly 2026-12 true; run monthly '<b>latest' true
        pipeline job=small runs=21 sink=none"#;
    std::fs::write(database.sandbox.path("nightly.sh"), script).unwrap();
    database.sandbox.with_path().gobblin(&["exec", "--job", "nightly", "--", "sh", "nightly.sh"]).code(0);
    let days = date(2025, 12, 20).series(1.day()).take(375).filter(|day| !(340..=342).contains(&day.day_of_year()));
    add_committed(&database, "daily", days.map(|day| day.to_string()));
    add_committed(&database, "hourly", (0..22).map(|hour| format!("2026-12-01T{hour:02}")));
    database
}

#[test]
#[ignore = "needs Chromium and axe"]
fn each_day_leads_to_its_runs_by_keyboard_and_by_touch() {
    let database = history();
    let ((_server, url), browser) = (serve(&database.sandbox), Browser::start());
    let open = |path: &str| browser.open(&format!("{url}{path}"));
    let labels = |selector: &str| {
        browser.run(
            "return [...document.querySelectorAll(arguments[0])].map(item => item.getAttribute('aria-label'))",
            json!([selector]),
        )
    };

    browser.set_screen(1400, "light");
    open("/job?name=daily");
    assert_eq!(browser.texts(".months a").len(), 364);
    assert_eq!(browser.texts(".months a:not(.good)"), ["↻", "○", "○", "○", "✕"]);
    assert_eq!(browser.texts("#gaps > span"), ["2026-12-09 failed", "2026-12-06 to 2026-12-08 missing"]);
    assert_eq!(labels(".months a:not([tabindex])"), json!(["30 December 2026: committed"]));
    let versions = labels(".chart:first-child .version");
    assert_eq!(
        [0, 1].map(|at| &versions[at].as_str().unwrap()[..21]),
        ["Version 1.1 after 1.0", "Version 1.0 after 1.1"]
    );
    browser.run("document.querySelector('.months a:not([tabindex])').focus()", json!([]));
    browser.press(&UP.repeat(3));
    browser.wait_for("#tip", "2026-12-09: failed");
    browser.press(&format!("{UP}{UP}{}", RIGHT.repeat(7)));
    browser.press(ENTER);
    browser.wait_for("#runs h2", "Runs of 2026-12-02");
    assert_eq!(browser.texts("#runs td.partition"), ["2026-12-02"; 2]);
    browser.click("#partitions .filters a");
    browser.wait_for("#partitions h2", "of 2025");
    assert_eq!(browser.texts(".months a").len(), 12);

    browser.set_screen(390, "light");
    open("/job?name=hourly");
    browser.tap(".months a.failed");
    browser.wait_for("#tip", "2026-12-01: 22 committed, 1 missing, 1 failed");
    browser.tap("#tip a");
    browser.wait_for("#runs h2", "Runs of 2026-12-01");
    assert_eq!(labels("#hours a:not(.good)"), json!(["2026-12-01T03: failed", "2026-12-01T22: missing"]));
    assert_eq!(browser.texts("#runs td.partition"), ["2026-12-01T23", "2026-12-01T03"]);
    open("/job?name=monthly");
    assert_eq!(browser.texts(".periods a").concat(), "✓○○✕○○○○○○○✓");
    assert_eq!(browser.texts("#named a"), ["<b>latest"]);

    let parent =
        format!("/runs/{}", crate::history::fields(&database.sandbox.query(&["show", "nightly"]), &["job id"]));
    open(&format!("/runs/{}", last_id(&database.sandbox, "small")));
    browser.click("#parent");
    browser.wait_for("#children .position", "1 to 20 of 33");
    browser.click("#children .filters a:nth-child(2)");
    browser.wait_for("#children [aria-current]", "4 failed");
    assert_eq!(browser.texts("#children td.name a"), ["monthly", "hourly", "daily", "daily"]);

    let mut faults = Vec::new();
    for path in ["/job?name=daily", "/job?name=hourly&partition=2026-12-01", "/job?name=monthly", &parent] {
        open(path);
        for (width, scheme) in [(390, "dark"), (1400, "light")] {
            browser.set_screen(width, scheme);
            let of_layout: Vec<String> = serde_json::from_value(browser.run(LAYOUT_FAULTS, json!([]))).unwrap();
            let found = of_layout.into_iter().chain(browser.accessibility_faults());
            faults.extend(found.map(|fault| format!("{path} at {width} px, {scheme}: {fault}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
