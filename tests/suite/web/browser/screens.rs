//! The pages on narrow and wide screens, by keyboard and by touch.

use serde_json::json;

use super::{CAUSES, last_id};
use crate::support::browser::{Browser, ENTER, RIGHT, TAB};
use crate::support::database::{Database, Kind};
use crate::web::serve;

/// Finds a page that is wider than the screen, and numbers and short words that are split over two lines.
pub const LAYOUT_FAULTS: &str = r"
    const faults = document.documentElement.scrollWidth > innerWidth ? ['the page is too wide'] : [];
    const texts = document.createTreeWalker(document.querySelector('main'), NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const text = texts.currentNode;
        if (text.parentElement.closest('pre, code, .message, option')) continue;
        for (const word of text.data.matchAll(/(?<![\w-])(\d[\d,.]*(\w \d\d[ms]| [KMGT]iB)?|[a-z]{3,14})(?![\w-])/g)) {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map(box => Math.round(box.top))).size > 1) faults.push(word[0]);
        }
    }
    return faults";

#[test]
#[ignore = "needs Chromium and axe"]
fn every_page_is_accessible_and_whole_at_each_width_in_light_and_dark() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let job = "warehouse inventory reconciliation of the northern regions";
    let name = format!("job={job}");
    sandbox.run(&[&name, "runs=14", "tasks=6", "stages=extract:123456789012,load:123456789000"]).quiet();
    sandbox
        .run(&[
            &name,
            "tasks=7",
            "fail=4",
            CAUSES,
            "log=reading",
            "watermark=1",
            "stages=extract:987654321098,load:1:x,load:2",
        ])
        .quiet();
    let id = last_id(&sandbox, job);
    let _running = sandbox.start(&[&name, "expected=100"]);
    sandbox.run(&["job=other"]).quiet();
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    let job_page = format!("/job?name={job}");
    let mut faults = Vec::new();
    for path in [
        "/",
        &job_page,
        "/stats",
        "/runs/ID",
        "/runs/ID/logs",
        "/runs/ID/diff",
        "/runs/ID/tasks/5",
        "/runs/LIVE",
        "/?page=x",
        "/job",
    ] {
        browser.open(&format!("{url}{}", path.replace("ID", &id).replace("LIVE", &last_id(&sandbox, job))));
        for width in [390, 920, 1400] {
            for scheme in ["light", "dark"] {
                browser.set_screen(width, scheme);
                let of_layout: Vec<String> = serde_json::from_value(browser.run(LAYOUT_FAULTS, json!([]))).unwrap();
                let found = of_layout.into_iter().chain(browser.accessibility_faults());
                faults.extend(found.map(|fault| format!("{path} at {width} px, {scheme}: {fault}")));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_row_is_one_tab_stop_and_its_details_show_by_keyboard_and_by_touch() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    for job in ["job=a", "job=b", "job=Crème  brûlée"] {
        sandbox.run(&[job, "runs=5"]).quiet();
    }
    let ((_server, url), browser) = (serve(&sandbox.env("TZ", "UTC")), Browser::start());
    browser.open(&url);
    let focused = || browser.run("return document.activeElement.textContent", json!([]));
    browser.run("document.querySelector('td.name a').focus()", json!([]));
    browser.press(&TAB.repeat(2));
    assert_eq!(focused(), "b");
    browser.press(&RIGHT.repeat(2));
    browser.wait_for("#tip", "+00:00");
    browser.press(RIGHT);
    browser.wait_for("#tip", "10 records");
    browser.press(ENTER);
    browser.wait_for("#run-id", "job_b_");

    browser.set_screen(390, "light");
    browser.open(&format!("{url}/?q=creme+BRULEE"));
    browser.tap(".strip a");
    browser.wait_for("#tip", "10 records Open");
    assert_eq!(browser.texts("td.name"), ["Crème  brûlée"]);
    browser.tap("#tip a");
    browser.wait_for("#run-id", "job_Cr");
}
