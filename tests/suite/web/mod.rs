//! `gobblin serve`

#[cfg(unix)]
mod browser;

use crate::history::each;
use crate::support::assert_has;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::{get, request};
use crate::support::pipeline::{Running, Sandbox};

on_each_database!(pages_and_the_api_show_what_the_command_line_does, the_overview_counts_copies_by_their_exact_name);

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
        .replace("&amp;", "&")
        .replace("#runs", "");
    assert_eq!(
        [newest.clone(), page(&older).ok()].map(|page| page.matches("<td class=\"name unbroken\">").count()),
        [30, 5]
    );
    for sort in ["task", "state", "start", "duration", "records", "bytes"] {
        let run = page(&format!("/runs/{id}?sort={sort}&page=60")).ok();
        assert!(run.contains("2,951 to 3,000 of 3,000") && run.len() < 300_000, "{sort}");
    }
    assert_has(page(&format!("/runs/{id}?sort=start&page=60")).ok().split("id=\"tasks\"").nth(1).unwrap(), "part-2999");

    let of_run = ["/runs/ID", "/runs/ID/logs", "/runs/ID/diff?with=alpha", "/runs/ID/tasks/7"]
        .map(|path| path.replace("ID", &id));
    let paths = [
        &of_run[..],
        &of_run.clone().map(|path| format!("/api{path}")),
        &["/", "/stats", "/api/stats", "/api/jobs", "/metrics"].map(String::from),
    ]
    .concat();
    assert!(paths.iter().all(|path| page(path).status == 200));
    if let Some(proxy) = &database.proxy {
        proxy.cut();
        assert!(paths.iter().all(|path| page(path).status == 503));
        assert_has(page("/").body, "The history is out of reach");
        proxy.mend();
        page("/").ok();
    }
}

fn the_overview_counts_copies_by_their_exact_name(database: &Database) {
    let sandbox = &database.sandbox;
    for (job, labels, fail) in [
        ("b", "", 0),
        ("b", "n=1", 0),
        ("b", "n=2", 0),
        ("b ", "n=1", 0),
        ("B", "", 0),
        ("z", "n=1", 0),
        ("z", "n=2", 1),
    ] {
        sandbox.set("job.labels", labels).run(&[&format!("job={job}"), &format!("fail={fail}")]).quiet();
    }
    let (_server, url) = serve(sandbox);
    let links = |query: &str| {
        let page = get(&format!("{url}/{query}")).ok();
        Vec::from_iter(
            page.split("<td class=\"name\"><a href=\"").skip(1).map(|row| row.split('"').next().unwrap().to_owned()),
        )
        .join(" ")
    };
    assert_eq!(links(""), "/?job=z /job?name=B /?job=b /job?name=b%20&amp;label=n%3D1");
    assert_has(get(&url).ok(), "3 copies");
    assert_eq!(links("?state=failed"), "/job?name=z&amp;label=n%3D2");
    assert_eq!(links("?label=n%3D2"), "/job?name=z&amp;label=n%3D2 /job?name=b&amp;label=n%3D2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_first_command_has_a_servers_login_and_no_password() {
    let database = Database::new(Kind::Postgres);
    let (_server, url) = serve(&database.sandbox);
    let page = get(&url).ok();
    assert_has(&page, "GOBBLIN_JOB_HISTORY_STORE_URL=");
    assert_has(&page, "Put the password in the place of");
    assert!(!page.contains(&crate::support::provided("TEST_DATABASE_PASSWORD")));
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
fn a_wrong_token_is_said_to_be_wrong_and_an_open_page_gets_no_dialog() {
    let (_server, url) = serve(&Database::new(Kind::Sqlite).sandbox.set("serve.token", "0123456789abcdef"));
    let ask = |headers: &[(&str, &str)]| request("GET", &url, headers, String::new()).unwrap();
    let old = ("authorization", "Bearer the old one");
    assert_has(ask(&[old]).body, "has been changed");
    let challenges = [&[old][..], &[old, ("x-gobblin-refresh", "1")]]
        .map(|headers| ask(headers).headers.contains_key("www-authenticate"));
    assert_eq!(challenges, [true, false]);
    get(&format!("{url}/style.css")).ok();
}

#[test]
fn a_bad_address_gets_a_page_or_json_that_names_the_fault() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let id = sandbox.run(&[]).report()["job id"].as_str().unwrap().to_owned();
    let (_server, url) = serve(&sandbox);
    for (path, status, cause) in [
        ("/?page=abc", 200, "write a whole number"),
        ("/?state=x", 200, "a run is running"),
        ("/?q=a&q=b", 400, "given twice"),
        ("/job", 400, "is missing"),
        ("/job?name=orders&since=soon", 200, "write a duration"),
        ("/job?name=orders&where=x", 200, "write KEY=VALUE"),
        ("/runs/ID?sort=x", 200, "write one of task, state"),
        ("/runs/ID/logs?level=x", 200, "a level is"),
        ("/runs/ID/diff?with=x", 200, "No run or job"),
        ("/api/runs/ID/diff?with=x", 404, "No run or job"),
        ("/runs/ID/tasks/x", 400, "malformed"),
        ("/runs/ID/tasks/18446744073709551615", 404, "has no task"),
        ("/runs/%FF", 400, "malformed"),
        ("/api/runs?limit=-1", 400, "up to 1000"),
        ("/api/runs?stat=failed", 400, "no parameter `stat`"),
        ("/api/runs/ID/tasks?order=up", 400, "asc, desc"),
        ("/api/runs/ID/diff", 404, "No committed run"),
        ("/api/runs/%FF", 400, "malformed"),
        ("/api/stats?job=x", 404, "No job `x`"),
        ("/api/x", 404, "nothing at this address"),
    ] {
        let answer = get(&format!("{url}{}", path.replace("ID", &id)));
        assert_eq!(answer.status, status, "{path}");
        assert_has(&answer.body, cause);
        let kind = if path.starts_with("/api") { "application/json" } else { "text/html; charset=utf-8" };
        assert_eq!(answer.headers["content-type"], kind, "{path}");
    }
    for path in [
        "/?page=18446744073709551615",
        "/runs/ID?page=18446744073709551615&stage=%00%27",
        "/job?name=orders&page=0&where=%27%3D%00%5C",
    ] {
        get(&format!("{url}{}", path.replace("ID", &id))).ok();
    }
}

#[test]
fn a_proxy_may_pass_the_path_of_serve_url_on_or_take_it_off() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("serve.url", "https://Jobs.example.com/runs/");
    let id = sandbox.run(&["runs=2"]).reports()[0]["job id"].as_str().unwrap().to_owned();
    let (_server, url) = serve(&sandbox);
    let ask =
        |path: &str| request("GET", &format!("{url}{path}"), &[("host", "jobs.example.com")], String::new()).unwrap();
    for path in ["/", "/runs", "/runs/?q=ord", &format!("/runs/{id}"), &format!("/runs/runs/{id}")] {
        assert_has(ask(path).ok(), "href=\"/runs/job?name=orders\"");
    }
    assert_has(ask("/runs/api/runs?limit=1").headers["link"].to_str().unwrap(), "</runs/api/runs?after=");
}
