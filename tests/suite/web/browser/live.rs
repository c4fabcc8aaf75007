//! A page updates in place, and never looks live when it is not.

use serde_json::json;

use super::last_id;
use crate::support::browser::Browser;
use crate::support::database::{Database, Kind};
use crate::support::{eventually, free_port};
use crate::web::serve;

#[test]
#[ignore = "needs Chromium"]
fn the_first_job_appears_while_the_empty_pages_command_is_selected() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    browser.open(&url);
    browser.run("getSelection().selectAllChildren(document.querySelector('main pre'))", json!([]));
    sandbox.run(&[]).quiet();
    browser.wait_for("td.name", "orders");
}

#[test]
#[ignore = "needs Chromium"]
fn an_update_keeps_typing_choices_selection_and_scrolling() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let mut running = sandbox.start(&["tasks=40", "expected=1000"]);
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    browser.open(&format!("{url}/runs/{}", last_id(&sandbox, "orders")));
    browser.wait_for(".advance", "20%");
    browser.click("#field-state option[value=failed]");
    browser.click("#field-q");
    browser.press("par");
    browser.run("scrollTo(0, 700)", json!([]));
    running.tell("300");
    browser.wait_for("#total-records", "501");
    browser.press("t");
    let state = "const { q, state } = document.querySelector('#tasks form'); return [q.value, state.value, document.querySelector('progress').value]";
    assert_eq!(browser.run(state, json!([])), json!(["part", "failed", 0.501]));

    let top = "return Math.round(document.querySelector('#task-7').getBoundingClientRect().top)";
    browser.run("document.activeElement.blur(); getSelection().selectAllChildren(document.querySelector('#task-7 a')); document.querySelector('#task-7').scrollIntoView()", json!([]));
    let before = browser.run(top, json!([]));
    running.finish().quiet();
    browser.wait_for(".title .badge", "COMMITTED");
    assert_eq!(browser.run("return getSelection().toString()", json!([])), "part-7");
    assert!(browser.run(top, json!([])).as_i64().unwrap().abs_diff(before.as_i64().unwrap()) < 200);
}

#[test]
#[ignore = "needs Chromium"]
fn a_lost_run_is_called_lost_everywhere_and_its_page_sees_it_resume() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("job.heartbeat.interval", "300ms");
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    let running = sandbox.start(&[]);
    let id = last_id(&sandbox, "orders");
    running.signal(libc::SIGSTOP);
    eventually("the loss", || (sandbox.query(&["runs"])[0]["lost"] == true).then_some(()));
    let jobs = sandbox.gobblin(&["jobs"]).code(0).stdout;
    assert!(jobs.contains("orders  FAILED (lost)") && jobs.contains("  ?\n") && jobs.contains("? lost"), "{jobs}");
    for (path, place) in
        [("/".into(), "td.state"), ("/job?name=orders".into(), "#runs td.state"), (format!("/runs/{id}"), ".title")]
    {
        browser.open(&format!("{url}{path}"));
        browser.wait_for(place, "FAILED (lost)");
    }
    running.signal(libc::SIGCONT);
    running.finish().code(0);
    browser.wait_for(".title", "COMMITTED");
}

#[test]
#[ignore = "needs Chromium"]
fn a_hung_server_a_dead_one_and_a_changed_token_are_said_in_view() {
    const TOKEN: &str = "0123456789abcdef";
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let address = format!("127.0.0.1:{}", free_port());
    let start = |token: &str| {
        let mut server = sandbox.set("serve.token", token).spawn_gobblin(&["serve", "--address", &address]);
        server.line();
        server
    };
    let _running = sandbox.start(&["tasks=40"]);
    let (server, browser) = (start(TOKEN), Browser::start());
    browser.open(&format!("http://me:{TOKEN}@{address}/runs/{}", last_id(&sandbox, "orders")));
    browser.wait_for("#total-tasks", "41");
    browser.run("scrollTo(0, 900)", json!([]));

    server.signal(libc::SIGSTOP);
    browser.wait_for("#stale", "Not updating: no answer from the server. This page shows 20");
    assert_eq!(
        browser.run("return [scrollY > 800, document.elementFromPoint(100, 5).id]", json!([])),
        json!([true, "stale"])
    );
    server.signal(libc::SIGCONT);
    eventually("an update", || browser.texts("#stale").is_empty().then_some(()));

    server.kill();
    browser.wait_for("#stale", "no answer from the server");
    let _server = start("another-token-of-some-length");
    browser.wait_for("#stale", "the token has changed");
    assert_eq!(browser.texts("h1"), ["orders"]);
}
