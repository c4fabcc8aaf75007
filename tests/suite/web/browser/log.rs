//! The page of a log follows its run, and leads to each attempt.

use serde_json::json;

use super::last_id;
use crate::support::assert_has;
use crate::support::browser::Browser;
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::web::serve;

/// The first attempt of a task fails. The job then writes each range of numbers that it is told.
const SCRIPT: &str = r#"
    gobblin exec --task eu --attempt 1 -- sh -c 'echo error: the ledger is locked >&2; exit 1'
    gobblin exec --task eu --attempt 2 -- sh -c 'echo loaded >&2'
    while read range; do seq -f 'row %g' $range >&2; done"#;

#[test]
#[ignore = "needs Chromium and axe"]
fn the_log_follows_a_run_unless_it_is_scrolled_up_and_leads_to_a_replaced_attempt() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let mut running = sandbox.spawn_gobblin(&["exec", "--job", "orders", "--", "sh", "-c", SCRIPT]);
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    let log = format!("{url}/runs/{}/logs", last_id(&sandbox, "orders"));
    let is_in_view = |selector: &str| {
        let script = "const box = document.querySelector(arguments[0]).getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight + 1";
        browser.run(script, json!([selector])) == true
    };
    browser.set_screen(390, "light");
    running.tell("1 100");
    browser.open(&log);
    browser.wait_for(".line:last-child", "row 100");
    assert!(is_in_view(".line:last-child") && is_in_view("#log-state"));
    assert_has(browser.texts("#log-state").concat(), "RUNNING");

    browser.run("document.querySelector('#line-0-49').scrollIntoView()", json!([]));
    running.tell("101 900");
    browser.wait_for(".position", "1 to 500 of 902");
    assert!(is_in_view("#line-0-49") && is_in_view("#log-state"));
    browser.click("#follow");
    browser.wait_for(".line:last-child", "row 900");
    running.tell("901 950");
    running.finish().code(0);
    browser.wait_for("#log-state", "COMMITTED");
    browser.wait_for(".line:last-child", "row 950");
    assert!(is_in_view(".line:last-child"));
    let download = browser.run("return document.querySelector('#download').href", json!([]));
    assert_eq!(get(download.as_str().unwrap()).ok().lines().count(), 952);

    browser.open(&format!("{log}?level=error"));
    browser.click(".line a");
    browser.wait_for(".title", "REPLACED");
    assert_has(browser.texts("#run-id").concat(), "Attempt 1");
    assert_has(browser.texts("#error").concat(), "the ledger is locked (sh exited with status 1)");
    assert_eq!(browser.texts("#lines .message"), ["error: the ledger is locked"]);
    assert_eq!(browser.accessibility_faults(), [] as [String; 0]);
    browser.click("#successor a");
    browser.wait_for("#total-attempt", "2");
}
