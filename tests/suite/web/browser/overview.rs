//! The overview: copies, labels, filters, and what heads a job.

use serde_json::json;

use crate::history::each;
use crate::support::assert_has;
use crate::support::browser::{Browser, ENTER, RIGHT, TAB};
use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;
use crate::web::serve;

const CAUSE: &str = "the warehouse refused the connection after three tries, as its certificate has run out";
/// The causes that are cut off, or reach beyond the screen.
const HIDDEN_CAUSES: &str = "return [...document.querySelectorAll('.why')]
    .filter(why => why.scrollWidth > why.clientWidth || why.getBoundingClientRect().right > innerWidth).length";

#[test]
#[ignore = "needs Chromium and axe"]
fn the_overview_gathers_copies_and_hides_nothing() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    the_first_command_reaches_this_history(&browser, &url);
    for tenant in 1..=6 {
        let copy =
            sandbox.set("job.labels", format!("region={},tenant=t{tenant}", if tenant < 6 { "eu" } else { "us" }));
        copy.run(&["job=load", if tenant < 5 { "fail=1" } else { "fail=0" }, &format!("error={CAUSE}")]).quiet();
    }
    sandbox.set("alert.min.records", "99").run(&["job=thin"]).quiet();
    sandbox.run(&["job=old"]).quiet();
    sandbox.gobblin(&["retire", "old"]).code(0);
    sandbox.gobblin(&["snooze", "hello", "1h"]).code(0);
    copies_share_a_row_until_it_is_opened(&browser, &sandbox, &url);
    searches_and_filters_agree_with_their_lists(&browser, &sandbox, &url);
}

fn the_first_command_reaches_this_history(browser: &Browser, url: &str) {
    browser.open(url);
    let command = browser.texts("#first-command").concat().replace("sleep 5", "true");
    let elsewhere = Sandbox::new().with_path().set("job.history.store.enabled", "true");
    elsewhere.launch(elsewhere.command("sh", &["-c", &command])).finish().quiet();
    browser.open(url);
    assert_eq!(browser.texts("td.name"), ["hello"]);
}

fn copies_share_a_row_until_it_is_opened(browser: &Browser, sandbox: &Sandbox, url: &str) {
    browser.set_screen(390, "light");
    browser.open(url);
    assert_eq!(browser.texts("td.name"), ["load 6 copies ›", "thin", "hello"]);
    assert_eq!(browser.texts("td.state .badge"), ["! 4 IN TROUBLE", "! BROKEN RULE", "✓ COMMITTED"]);
    assert_eq!(browser.texts("#attention a"), ["Needs attention 5", "failed 4", "broken rule 1"]);
    assert_has(browser.texts(".copies .reasons").concat(), "4 failedload{region=eu,tenant=t1}: ");
    assert_has(browser.texts(".copies .why").concat(), CAUSE);
    assert_eq!(browser.run(HIDDEN_CAUSES, json!([])), 0);
    assert_eq!(browser.accessibility_faults(), [""; 0]);
    let listed = sandbox.gobblin(&["jobs"]).code(0).stdout;
    assert_eq!(listed.matches("has run out").count(), 1, "{listed}");
    ["load (4 copies)  failed", "BROKEN RULE, last run COMMITTED"].iter().for_each(|part| assert_has(&listed, part));
    assert_eq!(sandbox.gobblin(&["jobs", "--attention"]).code(0).stdout.matches("has run out").count(), 4);

    browser.tap(".copies td.name a");
    browser.wait_for("h1", "Copies of load");
    assert_eq!(browser.texts("td.name").len(), 6);
    assert_eq!(browser.accessibility_faults(), [""; 0]);
    browser.open(&format!("{url}/job?name=load&label=region%3Deu"));
    assert_eq!(browser.texts("td.name").len(), 5);

    browser.set_screen(1400, "light");
    browser.open(&format!("{url}/?attention=any"));
    browser.click("#field-label");
    browser.press(&format!("{TAB}{TAB}{ENTER}"));
    browser.wait_for("h1", "Copies of load");
    assert_eq!(browser.texts("td.name").len(), 4);
    browser.click("#field-label");
    browser.press(&format!("{TAB}{TAB}{RIGHT}{RIGHT}{ENTER}"));
    browser.wait_for("#labels .label", "tenant=t1");
    assert_eq!(browser.texts("td.name"), ["load region=eu tenant=t1"]);
    browser.click("#labels .label");
    browser.wait_for(".copies", "6 copies");
    browser.click("#field-label");
    browser.press(&format!("region=eu{ENTER}"));
    browser.wait_for(".copies", "5 copies");
    assert_eq!(browser.texts("#states a")[..2], ["All 5", "Failed 4"]);
}

fn searches_and_filters_agree_with_their_lists(browser: &Browser, sandbox: &Sandbox, url: &str) {
    for (filter, job) in [("snoozed", "hello"), ("retired", "old")] {
        browser.open(url);
        browser.click(&format!("#states [href*={filter}]"));
        browser.wait_for("#states [aria-current]", &format!("{} 1", &filter[1..]));
        assert_eq!(browser.texts("td.name"), [job]);
        assert_has(browser.texts(".reasons").concat(), filter);
        let listed = sandbox.query(&["jobs", &format!("--{filter}")]);
        assert_eq!(each(&listed, &["job name"]), [job]);
        assert_eq!(crate::support::http::get(&format!("{url}/api/jobs?{filter}=true")).json(), listed);
    }

    browser.open(&format!("{url}/?state=failed&label=region%3Deu"));
    browser.click("#field-q");
    browser.press(&format!("old{ENTER}"));
    browser.wait_for(".reasons", "retired");
    assert_eq!(browser.texts("td.name"), ["old"]);
    browser.run("history.back()", json!([]));
    browser.wait_for(".copies", "4 copies");
    assert_eq!(browser.run("return document.querySelector('#field-q').value", json!([])), "");

    for (path, field, rows) in [("/", "label", "#jobs tbody"), ("/job?name=thin", "where", "#runs tbody tr")] {
        browser.open(&format!("{url}{path}"));
        let before = browser.texts(rows).len();
        browser.click(&format!("#field-{field}"));
        browser.press(&format!("region{ENTER}"));
        browser.wait_for("#ignored", "cannot be region: write");
        assert_eq!(browser.texts(rows).len(), before);
        assert_eq!(browser.run(&format!("return document.querySelector('#field-{field}').value"), json!([])), "region");
    }
    assert_eq!(
        browser.run("return fetch(document.querySelector('#csv').href).then(reply => reply.status)", json!([])),
        200
    );
}
