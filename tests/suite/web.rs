//! `gobblin serve`

use crate::history::each;
use crate::support::browser::Browser;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::{get, request};
use crate::support::pipeline::{Running, Sandbox};
use crate::support::{assert_has, eventually};

on_each_database!(pages_and_the_api_show_what_the_command_line_does);

/// The server, and its URL without the last slash.
pub fn serve(sandbox: &Sandbox) -> (Running, String) {
    let mut server = sandbox.spawn_gobblin(&["serve", "--address", "127.0.0.1:0"]);
    let url = server.line().rsplit(' ').next().unwrap().trim_end_matches('/').to_owned();
    (server, url)
}

fn pages_and_the_api_show_what_the_command_line_does(database: &Database) {
    let sandbox = &database.sandbox;
    let (_server, url) = serve(sandbox);
    let page = |path: &str| get(&format!("{url}{path}"));
    assert_has(page("/").ok(), "No runs yet");
    sandbox.run(&["job=alpha", "runs=35"]).quiet();
    let id = sandbox.run(&["job=..", "tasks=3000", "fail=7"]).report()["job id"].as_str().unwrap().to_owned();

    assert_eq!(page("/api/jobs").json(), sandbox.query(&["jobs"]));
    assert_eq!(page("/api/runs?job=alpha&state=committed&since=1h").json(), sandbox.query(&["runs", "alpha"]));
    assert_eq!(page(&format!("/api/runs/{id}")).json(), sandbox.query(&["show", &id]));
    assert_eq!(each(&page(&format!("/api/runs?after={id}&limit=99")).json(), &["job name"]), ["alpha"; 35]);
    let statuses = [
        "/api/runs/x",
        "/runs/%00",
        "/job?name=x",
        "/x",
        "/api/runs?job=x",
        "/api/runs?state=x",
        "/api/runs?limit=1001",
        "/?page=99999",
    ]
    .map(|path| page(path).status);
    assert_eq!(statuses, [404, 404, 404, 404, 404, 400, 400, 200]);

    let jobs = |query: &str| {
        page(query)
            .ok()
            .split("<td class=\"name\"><a href=\"/job?name=")
            .skip(1)
            .map(|row| row.split('"').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [jobs("/"), jobs("/?q=ALP"), jobs("/?state=failed")],
        [&["%2E%2E", "alpha"][..], &["alpha"], &["%2E%2E"]]
    );
    let newest = page("/job?name=alpha").ok();
    let older = newest
        .split("<a href=\"")
        .find(|link| link.contains("after="))
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .replace("&amp;", "&");
    assert_eq!(
        [newest.clone(), page(&older).ok()].map(|page| page.matches("<td class=\"name unbroken\">").count()),
        [30, 5]
    );
    for sort in ["task", "state", "start", "duration", "records", "bytes"] {
        let run = page(&format!("/runs/{id}?sort={sort}&page=60")).ok();
        assert!(run.contains("2,951 to 3,000 of 3,000") && run.len() < 300_000, "{sort}");
    }
    assert_has(page(&format!("/runs/{id}?sort=start&page=60")).ok().split("id=\"tasks\"").nth(1).unwrap(), "part-2999");

    if let Some(proxy) = &database.proxy {
        proxy.cut();
        assert_eq!(["/", "/api/jobs", "/metrics"].map(|path| page(path).status), [503; 3]);
        assert_has(page("/").body, "The history is out of reach");
        proxy.mend();
        page("/").ok();
    }
}

#[test]
fn only_loopback_names_are_answered_and_other_addresses_need_a_token() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let status =
        |url: &str, header| request("GET", &format!("{url}/api/jobs"), &[header], String::new()).unwrap().status;
    let (_server, url) = serve(&sandbox);
    let hosts = ["localhost:9000", "[::1]", "example.com", "localhost.example.com", "127.0.0.1.example.com:80"];
    assert_eq!(hosts.map(|host| status(&url, ("host", host))), [200, 200, 403, 403, 403]);
    assert_eq!(request("DELETE", &format!("{url}/api/jobs"), &[], String::new()).unwrap().status, 405);

    assert_has(sandbox.gobblin(&["serve", "--address", "0.0.0.0:0"]).code(2).stderr, "needs a token");
    assert_has(sandbox.set("serve.token", "short").gobblin(&["serve"]).code(2).stderr, "could be guessed");
    let (_server, url) = serve(&sandbox.set("serve.token", "0123456789abcdef"));
    let offers = ["", "Bearer 0123456789abcde", "Bearer 0123456789abcdef", "Basic bWU6MDEyMzQ1Njc4OWFiY2RlZg=="];
    assert_eq!(offers.map(|offer| status(&url, ("authorization", offer))), [401, 401, 200, 200]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_finds_a_failed_tasks_error_and_sees_a_job_advance() {
    const MARKUP: &str = "<img src=x onerror=alert(1)></td><b>\"&amp;";
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    sandbox.run(&["job=!good"]).quiet();
    let keys = ["job", "task", "error", "warn", "source"].map(|key| format!("{key}={MARKUP}"));
    sandbox.run(&[&keys.each_ref().map(String::as_str)[..], &["fail=1"]].concat()).quiet();
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());

    browser.open(&url);
    assert_eq!(browser.texts("td.name"), [MARKUP, "!good"]);
    browser.click("td.name a");
    assert_eq!(browser.texts("h1"), [MARKUP]);
    browser.click("td.name a");
    assert_eq!(browser.texts("#failures b, #failures pre"), [format!("{MARKUP}-1"), MARKUP.into()]);
    assert_eq!(browser.texts("main img").len(), 0);

    let mut running = sandbox.start(&["job=live", "expected=100"]);
    let id = eventually("the start", || {
        sandbox.query(&["runs", "--state", "running"])[0]["job id"].as_str().map(str::to_owned)
    });
    browser.open(&format!("{url}/runs/{id}"));
    let wait_for =
        |selector: &str, text: &str| eventually(text, || browser.texts(selector).concat().contains(text).then_some(()));
    wait_for(".advance", "11%");
    running.tell("50");
    wait_for("#total-records", "61");
    running.finish().quiet();
    wait_for(".title .badge", "COMMITTED");
}
