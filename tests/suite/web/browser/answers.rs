//! From a failed run to its cause, its log and what has changed.

use serde_json::json;

use super::{CAUSES, MARKUP, last_id};
use crate::support::browser::{Browser, ENTER};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::{assert_has, eventually};
use crate::web::serve;

on_each_database!(@on postgres, Postgres, [ignore = "needs PostgreSQL and Chromium"], the_cause_the_log_and_the_change_are_two_clicks_away_and_outlast_an_outage);

fn the_cause_the_log_and_the_change_are_two_clicks_away_and_outlast_an_outage(database: &Database) {
    let browser = walk_from_an_alerts_link(database);
    let (_server, url) = serve(&database.sandbox);
    let mut running = database.sandbox.start(&["job=live"]);
    browser.open(&format!("{url}/runs/{}", last_id(&database.sandbox, "live")));
    database.proxy().cut();
    browser.wait_for("#stale", "Not updating: the history is out of reach");
    assert_eq!(browser.texts("h1"), ["live"]);
    running.tell("50");
    database.proxy().mend();
    browser.wait_for("#total-records", "61");
    assert!(browser.texts("#stale").is_empty());
}

#[test]
#[ignore = "needs Chromium"]
fn the_cause_the_log_and_the_change_are_two_clicks_away_on_sqlite() {
    walk_from_an_alerts_link(&Database::new(Kind::Sqlite));
}

fn walk_from_an_alerts_link(database: &Database) -> Browser {
    let sandbox = &database.sandbox;
    sandbox.run(&["tasks=59", "source=s3"]).quiet();
    sandbox.run(&["tasks=60", "fail=40", CAUSES, "log=reading", "watermark=7", "source=ftp"]).quiet();
    // On a busy machine some tasks would be listed as much slower.
    database.execute("UPDATE gobblin_otel_tasks SET duration_us = 1000");
    let ((_server, url), browser) = (serve(sandbox), Browser::start());
    let link = format!("{url}/runs/{}", last_id(sandbox, "orders"));

    browser.open(&link);
    assert_eq!(browser.texts("#failures .count"), ["14 tasks", "13 tasks", "13 tasks"]);
    assert_eq!(
        browser.texts("#failures pre:first-of-type"),
        ["disk full on /dev/sd20", "KeyError: 'id'", "row 22 timed out"]
    );
    assert_eq!(browser.texts("#failures .others"), ["9 more in 9 other variants", "8 more in 8 other variants"]);
    assert_has(browser.texts("#excerpt").concat(), "giving up");
    browser.click("#failures .entry:nth-child(2) .count");
    browser.wait_for(".found", "13 tasks found with the cause KeyError");
    assert_eq!(browser.texts("#tasks td.name pre"), ["KeyError: 'id'"; 13]);

    browser.click("#task-21 a");
    browser.wait_for("h1", "part-21");
    assert_eq!(browser.texts("#error .headline"), ["KeyError: 'id'"]);
    assert_has(browser.texts("#lines .message").join("|"), "reading line=0|giving up");
    assert_eq!(browser.texts("#counters dt, #counters dd"), ["rejected", "1"]);
    assert_eq!(browser.texts("#earlier tbody .badge"), ["✓ COMMITTED"]);
    browser.click("#log .beside");
    browser.wait_for(".line:target", "part-21");
    assert_has(browser.texts("#lines").concat(), "part-22");

    browser.open(&link);
    browser.click("#tabs a:last-child");
    browser.wait_for("#properties", "source");
    assert_eq!(browser.texts("#properties .side"), ["s3", "ftp"]);
    assert_has(
        browser.texts("#summary").concat(),
        "\"part-20\" did not succeed. Other tasks that did not succeed: 39.",
    );
    assert_eq!(browser.texts("h2")[0], "Tasks that did not succeed 40");
    assert_eq!(browser.texts("#new-tasks h2"), ["New tasks 1"]);
    browser
}

#[test]
#[ignore = "needs Chromium"]
fn users_text_stays_text_on_every_page() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let keys = ["job", "task", "error", "warn", "source", "log"].map(|key| format!("{key}={MARKUP}"));
    let script = keys.each_ref().map(String::as_str);
    sandbox.run(&["job=!good"]).quiet();
    sandbox.run(&script[..2]).quiet();
    sandbox.run(&[&script[..], &["fail=1"]].concat()).quiet();
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());

    browser.open(&url);
    assert_eq!(browser.texts("td.name"), [MARKUP, "!good"]);
    for (link, place) in [
        ("td.name a", "#grid"),
        ("#runs td.name a", "#failures pre"),
        ("#failures b", "#lines"),
        ("#log .beside", "#lines .message"),
        ("#tabs a:last-child", "#properties"),
        ("header .aside", "#troubled"),
    ] {
        browser.click(link);
        browser.wait_for(place, MARKUP);
        assert_eq!(browser.run("return document.querySelectorAll('main img').length", json!([])), 0);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn tasks_are_found_sorted_and_reached_from_the_timeline() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = database.sandbox.clone();
    sandbox
        .run(&[
            "task=Zu\u{308}rich  Süd",
            "tasks=120",
            "fail=1",
            "first_ms=300",
            "sleep_ms=300",
            "stages=load:1:x,load:2",
        ])
        .quiet();
    // On a busy machine the failed task's bar could be too long to need a disc.
    database.execute("UPDATE gobblin_otel_tasks SET duration_us = 100 WHERE state = 'FAILED'");
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    browser.open(&format!("{url}/runs/{}", last_id(&sandbox, "orders")));
    let first_task = || browser.texts("#tasks td.name a").remove(0);
    assert!(first_task().ends_with("-0"));
    assert_eq!(browser.texts("#tasks tr:first-child .straggler"), ["◆ straggler"]);

    let offset = "const middle = shape => { const box = document.querySelector(`.timeline a.failed[id] ${shape}`).getBoundingClientRect(); return box.x + box.width / 2 };
        return Math.abs(middle('.mark') - middle('rect'))";
    assert!(browser.run(offset, json!([])).as_f64().unwrap() < 1.5);

    browser.click("#field-q");
    browser.press(&format!("zurich sud-11{ENTER}"));
    browser.wait_for(".found", "11 tasks found");
    for (direction, first) in [("ascending", "-11"), ("descending", "-119")] {
        browser.click("#tasks th:nth-child(3) a");
        browser.wait_for(&format!("th[aria-sort={direction}]"), "Start");
        assert!(first_task().ends_with(first), "{}", first_task());
    }
    browser.click("#field-state option[value=failed]");
    browser.click("#tasks button");
    browser.wait_for(".found", "1 task found");
    browser.click(".timeline a.failed[id] circle");
    browser.wait_for("h1", "-119");

    browser.click("#run-id a");
    browser.click("#stages td.name a");
    browser.wait_for(".found", "1 task found");
    browser.click("#tasks td.name a");
    browser.wait_for("#attempts", "Attempt 1");
}

#[test]
#[ignore = "needs Chromium"]
fn a_lost_workers_task_and_a_running_straggler_show_while_the_run_goes_on() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("job.heartbeat.interval", "300ms");
    let _owner = sandbox.start(&["tasks=5", "handover=handover"]);
    let role = format!("role={}", std::fs::read_to_string(sandbox.path("handover")).unwrap());
    let worker = sandbox.start(&[&role, "tasks=0", "share=a"]);
    eventually("the worker's task", || (sandbox.query(&["runs"])[0]["tasks"] == 7).then_some(()));
    worker.kill();
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    browser.open(&format!("{url}/runs/{}", last_id(&sandbox, "orders")));
    browser.wait_for("#failures", "FAILED (lost) last");
    browser.wait_for("#task-5 .state", "RUNNING ◆ straggler");
    assert!(browser.texts(".timeline .running.straggler text").concat().starts_with("▸◆"));
    let shown = sandbox.gobblin(&["show", "orders"]).code(0).stdout;
    ["FAILED (lost)  last: lost with its process", "last (straggler)"].iter().for_each(|part| assert_has(&shown, part));
}

#[test]
#[ignore = "needs Chromium"]
fn a_slow_doubling_a_flaky_task_and_a_slowing_one_stand_out() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    sandbox.run(&["runs=150", "tasks=20", "stages=load:1"]).quiet();
    database.execute(
        "UPDATE gobblin_otel_runs SET start_ms = start_ms - (151 - run_key) * 86400000 + 3600000, duration_ms = 600000 + run_key * 4000;
         UPDATE gobblin_otel_runs SET order_key = start_ms * 1000000;
         UPDATE gobblin_otel_jobs SET recent = NULL;
         UPDATE gobblin_otel_tasks SET duration_us = CASE name WHEN 'part-7' THEN MAX(1000, (run_key - 100) * 1000000) ELSE 1000 END;
         UPDATE gobblin_otel_tasks SET state = 'FAILED' WHERE name = 'part-13' AND run_key % 5 = 0",
    );
    let ((_server, url), browser) = (serve(sandbox), Browser::start());
    browser.open(&format!("{url}/job?name=orders"));
    let dots = || browser.texts("#trends figure:first-child circle").len();
    assert_eq!(dots(), 150);
    assert_eq!(
        browser.texts("#trends figure:first-child :is(figcaption > span, .drift)"),
        ["usually 11m 00s to 19m 00s", "↗ 11m 02s → 19m 02s"]
    );
    assert_has(browser.texts("#trends figure:last-child figcaption").concat(), "usually 0.088 to 0.15");
    assert_eq!(browser.texts("#stage-trends figcaption b"), ["Stage load"]);
    let notable = || browser.texts("#grid .notable :is(th, .note)");
    assert_eq!(notable(), ["part-13", "failed in 30 of 150", "part-7", "slower: 1ms → 25.5s"]);
    let lines_of_csv = || {
        browser.run("return fetch(document.querySelector('#csv').href).then(reply => reply.text()).then(text => text.trim().split('\\n').length)", json!([]))
    };
    assert_eq!(lines_of_csv(), 151);
    browser.click("#trends .filters a:nth-child(4)");
    browser.wait_for("#trends [aria-current]", "30 days");
    assert_eq!((dots(), lines_of_csv()), (30, json!(31)));
    assert_eq!(notable(), ["part-13", "failed in 6 of 30", "part-7", "slower: 25.5s → 45.5s"]);
    browser.click("#trends .filters a:last-child");
    browser.wait_for("#csv", "CSV of 150 runs");
    assert_eq!(lines_of_csv(), 151);

    for (link, position) in
        [("[rel=next]", "31 to 60"), ("[rel=next] + a", "121 to 150"), ("[rel=prev]", "91 to 120"), ("a", "1 to 30")]
    {
        browser.click(&format!("#runs .pager {link}"));
        eventually(position, || (browser.texts("#runs .position") == [format!("{position} of 150")]).then_some(()));
    }
}

#[test]
#[ignore = "needs Chromium and nginx"]
fn everything_works_behind_nginx_under_a_path_and_a_public_name() {
    let port = crate::support::free_port();
    let public = format!("http://jobs.test:{port}/etl");
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("serve.url", &public);
    sandbox.run(&["fail=1", "log=reading"]).quiet();
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    // With a slash after the address, nginx takes the path off.
    for upstream in [url.clone(), format!("{url}/")] {
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port};
             location /etl/ {{ proxy_pass {upstream}; proxy_set_header Host $http_host; }} location / {{ return 404; }} }} }}"
        );
        std::fs::write(sandbox.path("nginx.conf"), config).unwrap();
        let arguments = ["-e", "stderr", "-p", &sandbox.path("").display().to_string(), "-c", "nginx.conf"];
        let _nginx = sandbox.launch(sandbox.command(crate::support::provided("TEST_NGINX"), &arguments));
        eventually("nginx", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());

        browser.open(&format!("{public}/"));
        browser.click("#field-q");
        browser.press(&format!("ord{ENTER}"));
        eventually("the search", || (browser.run("return location.search", json!([])) == "?q=ord").then_some(()));
        for (link, title) in [
            ("td.name a", "orders"),
            ("#runs td.name a", "orders"),
            ("#failures b", "part-1"),
            ("#log .beside", "orders"),
            ("header .aside", "Statistics"),
        ] {
            browser.click(link);
            browser.wait_for("h1", title);
            let script = "const urls = [...document.querySelectorAll('[href], [src], [action]')].map(e => e.getAttribute('href') ?? e.getAttribute('src') ?? e.getAttribute('action'));
                return Promise.all([...new Set(urls)].map(url => fetch(url.replace('/job#', '/job?name=orders#')).then(reply => reply.ok ? [] : [url]))).then(broken => broken.flat())";
            assert_eq!(browser.run(script, json!([])), json!([]));
        }
        let mut running = sandbox.start(&["job=live"]);
        let id = eventually("the start", || {
            Some(sandbox.query(&["runs", "--state", "running"])[0]["job id"].as_str()?.to_owned())
        });
        browser.open(&format!("{public}/runs/{id}"));
        running.tell("50");
        browser.wait_for("#total-records", "61");
        running.finish().quiet();
    }
}
