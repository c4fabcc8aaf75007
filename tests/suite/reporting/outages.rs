//! Pods that die, and a server that does.

use std::time::Duration;

use super::{runs, server};
use crate::history::fields;
use crate::support::database::{Database, Kind};
use crate::support::eventually;
use crate::support::http::get;
use crate::support::receiver::Receiver;
use crate::support::server::Server;

#[test]
fn an_outage_of_the_server_makes_no_run_lost_and_a_dead_pod_is() {
    let receiver = Receiver::start();
    let server = Server::start(&receiver.channel(&Database::new(Kind::Sqlite).sandbox, "pagerduty"));
    let start = |job: &str| server.reporter().set("job.heartbeat.interval", "300ms").start(&[job]);
    let (dead, alive) = (start("job=dead"), start("job=alive"));
    let all_run = ["alive|RUNNING|3|11|false", "dead|RUNNING|3|11|false"];
    eventually("the starts", || (runs(&server) == all_run).then_some(()));
    let past_the_deadline = || std::thread::sleep(Duration::from_millis(2200));

    server.signal(libc::SIGSTOP);
    past_the_deadline();
    server.signal(libc::SIGCONT);
    assert_eq!(runs(&server), all_run);

    server.kill();
    dead.kill();
    past_the_deadline();
    assert_eq!(runs(&server), all_run);
    assert!(!server.sandbox.gobblin(&["check"]).stdout.contains("lost"));
    server.restart();
    assert_eq!(get(&format!("{}/api/alerts", server.url())).ok().matches("\"failure\"").count(), 0);

    let titles = eventually("the alert", || Some(receiver.titles()).filter(|titles| !titles.is_empty()));
    assert_eq!(titles, ["trigger dead failure"]);
    alive.finish().code(0);
    assert_eq!(runs(&server), ["alive|COMMITTED|3|11|false", "dead|FAILED|3|11|true"]);
    assert_eq!(receiver.titles(), [""; 0]);
}

#[test]
fn a_run_that_could_not_ask_for_its_workers_commits_once_the_server_has_listened_for_them() {
    let server = server();
    let host = server.reporter().with_path().set("job.heartbeat.interval", "200ms");
    server.kill();
    host.set("shutdown.timeout", "100ms").gobblin(&["exec", "--job", "orders", "--", "true"]).code(0);
    server.restart();
    host.gobblin(&["check"]);
    eventually("the commit", || runs(&server)[0].starts_with("orders|COMMITTED").then_some(()));
}

#[test]
fn the_next_process_on_a_host_ends_its_killed_run_and_no_other_host_can() {
    let server = server();
    let (host, other) = (server.reporter(), server.reporter());
    let running = host.start(&[]);
    eventually("the start", || (runs(&server) == ["orders|RUNNING|3|11|false"]).then_some(()));
    running.kill();

    let copied = other.command("cp", &["-a", &host.path("work").display().to_string(), "work"]);
    other.launch(copied).finish().code(0);
    std::fs::remove_dir_all(other.path("work/reporter-keys")).unwrap();
    crate::support::assert_has(other.gobblin(&["check"]).stderr, "was not started from this work.dir");
    assert_eq!(runs(&server), ["orders|RUNNING|3|11|false"]);
    host.run(&["job=next"]).code(0);
    assert_eq!(runs(&server)[1], "orders|FAILED|3|11|true");
}

#[test]
fn under_overload_the_server_asks_for_a_pause_and_nothing_is_lost() {
    let database = Database::new(Kind::Sqlite);
    let server = Server::start(&database.sandbox);
    let mut lock = database.sqlite();
    diesel::connection::SimpleConnection::batch_execute(&mut lock, "BEGIN IMMEDIATE").unwrap();
    let pipelines = [1, 2, 3].map(|_| server.reporter().spawn(&[]));
    let probe = serde_json::json!({ "sent_us": 0, "keys": ["k"], "events": [] });
    let answer =
        eventually("an overload", || Some(server.post("events", &probe)).filter(|answer| answer.status == 429));
    assert_eq!(answer.headers["retry-after"], "1");
    drop(lock);
    for pipeline in pipelines {
        assert_eq!(fields(&pipeline.finish().code(0).report(), &["job state"]), "COMMITTED");
    }
    assert_eq!(runs(&server), ["orders|COMMITTED|2|10|false"; 3]);
}
