//! Reporting to a `gobblin serve` over HTTP.

mod alerts;
mod outages;
mod proxies;
mod requests;

use gobblin_otel::{Builder, RunQuery};
use serde_json::Value;

use crate::history::clocks::run_at;
use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::proxy::Proxy;
use crate::support::server::{INGEST_TOKEN, Server, reporter};
use crate::support::{assert_has, contents_under, eventually};

on_each_database!(a_reported_run_is_stored_as_a_direct_one_is);

/// A server on SQLite. Its sandbox reads the database directly.
fn server() -> Server {
    Server::start(&Database::new(Kind::Sqlite).sandbox)
}

fn builder(server: &Server, host: &Sandbox) -> Builder {
    gobblin_otel::builder()
        .set("work.dir", host.path("work").display())
        .set("job.history.store.url", server.url())
        .set("job.history.store.token", INGEST_TOKEN)
        .set("shutdown.timeout", "60s")
}

fn runs(server: &Server) -> Vec<String> {
    each(&server.sandbox.query(&["runs"]), &["job name", "job state", "tasks", "records", "lost"])
}

/// `report` without what differs from one run to the next.
fn comparable(report: &Value) -> Value {
    let differs =
        |key: &str| ["id", "time", "duration", "pid", "memory", "second"].iter().any(|part| key.contains(part));
    match report {
        Value::Object(map) => {
            map.iter().filter(|(key, _)| !differs(key)).map(|(key, value)| (key.clone(), comparable(value))).collect()
        }
        Value::Array(items) => items.iter().map(comparable).collect(),
        other => other.clone(),
    }
}

fn a_reported_run_is_stored_as_a_direct_one_is(database: &Database) {
    let server = Server::start(&database.sandbox);
    let host = server.reporter().set("job.labels", "tenant=t03");
    let script = [
        "tasks=3",
        "fail=1",
        "stages=load:5:down,load:7",
        "watermark=42",
        "cursor=p-1",
        "log=read",
        "error=password=hunter22",
    ];
    let [reported, direct] = [&host, &database.sandbox.set("job.labels", "tenant=t03")].map(|sandbox| {
        let id = fields(&sandbox.run(&script).quiet().report(), &["job id"]);
        let log = each(&database.sandbox.query(&["logs", &id])["lines"], &["level", "task name", "message"]);
        (comparable(&database.sandbox.query(&["show", &id])), log)
    });
    assert_eq!(reported, direct);
    assert_eq!((fields(&reported.0, &["job state", "tasks"]), reported.1.is_empty()), ("FAILED|4".into(), false));

    // A pod takes its journal with it, so only the server can find it lost.
    let quick = server.reporter().set("job.heartbeat.interval", "200ms");
    let pod = quick.start(&["job=pod", &format!("handover={}", quick.path("handover").display())]);
    let handover =
        eventually("the start", || runs(&server)[0].starts_with("pod|RUNNING").then(|| quick.path("handover")));
    let role = format!("role={}", std::fs::read_to_string(handover).unwrap());
    let worker = server.reporter().set("job.heartbeat.interval", "200ms").start(&["job=pod", &role]);
    eventually("the worker", || (runs(&server)[0] == "pod|RUNNING|6|22|false").then_some(()));
    worker.kill();
    pod.finish();
    eventually("the loss", || runs(&server)[0].starts_with("pod|FAILED|6|22").then_some(()));
    assert_has(fields(&database.sandbox.query(&["show", "pod"]), &["exception"]), "stopped sending heartbeats");
}

#[test]
fn another_host_resumes_where_one_has_stopped_and_counts_what_waits_on_itself() {
    let server = server();
    let (first, second) = (server.reporter(), server.reporter());
    let history = builder(&server, &second).history().unwrap();
    assert_eq!(history.job_cursor("orders").unwrap(), None);
    first.run(&["cursor=page 7 注", "watermark=42"]).quiet();
    first.run(&["cursor=too far", "watermark=50", "fail=1"]).quiet();
    let points = history.resume_points("orders").unwrap();
    assert_eq!(
        (points.job_cursor().unwrap(), points.high_watermark("part-1").unwrap()),
        (Some("page 7 注".into()), Some(42))
    );
    assert_eq!(history.with_label("tenant", "a").job_high_watermark("orders").unwrap(), None);
    first.run(&["checkpoints=3", "end=err"]).code(1);
    assert_eq!(second.gobblin(&["cursor", "orders"]).quiet().stdout, "3\n");

    server.kill();
    second.set("shutdown.timeout", "100ms").run(&["cursor=waiting", "watermark=60"]).code(0);
    assert_has(format!("{:#}", anyhow::Error::from(history.job_cursor("orders").unwrap_err())), "cannot connect");
    server.restart();
    assert_eq!(history.job_cursor("orders").unwrap().as_deref(), Some("waiting"));
    assert_eq!((history.high_watermark("orders", "part-0").unwrap(), runs(&server).len()), (Some(60), 3));
    assert_has(second.gobblin(&["check"]).code(1).stdout, "had been waiting in a journal");
    assert_eq!(runs(&server)[0], "orders|COMMITTED|2|10|false");
    second.gobblin(&["check"]).code(0);

    let error = history.runs(&RunQuery::new()).unwrap_err();
    assert_eq!(error.kind(), gobblin_otel::HistoryErrorKind::Unsupported);
    let error = anyhow::Error::from(error);
    assert_has(format!("{error:#}"), &format!("{}/api/runs", server.url()));
}

#[test]
#[ignore = "needs faketime"]
fn a_reporters_wrong_clock_does_not_upset_the_order_of_runs() {
    let server = server();
    let history = builder(&server, &Sandbox::new()).history().unwrap();
    for (offset, page) in [("+0", "1"), ("+400d", "2"), ("-400d", "3"), ("+0", "4")] {
        run_at(&server.reporter(), offset, &[&format!("cursor={page}")]).quiet();
        assert_eq!(history.job_cursor("orders").unwrap().as_deref(), Some(page));
    }
}

#[test]
fn an_empty_job_takes_few_requests_and_commands_work_or_name_the_pages() {
    let server = server();
    let proxy = Proxy::to(server.port);
    let url = format!("http://127.0.0.1:{}", proxy.port);
    let host = reporter(&format!("{url}/")).with_path();
    let requests =
        || String::from_utf8_lossy(&std::mem::take(&mut *proxy.heard.lock().unwrap())).matches("POST /api/v1/").count();
    host.run(&["tasks=0"]).quiet();
    assert!((1..=2).contains(&requests()));
    host.gobblin(&["exec", "--job", "empty", "--", "true"]).quiet();
    assert!((2..=4).contains(&requests()));

    let steps =
        "gobblin exec --task a -- true && gobblin exec --task b -- sh -c 'echo no such table >&2; exit 3'; true";
    host.gobblin(&["exec", "--job", "script", "--", "sh", "-c", steps]);
    let run = server.sandbox.query(&["show", "script"]);
    assert_eq!(each(&run["task states"], &["task name", "task state"]), ["a|SUCCESSFUL", "b|FAILED"]);
    assert_has(server.sandbox.gobblin(&["logs", "script"]).code(0).stdout, "no such table");

    let doctor = host.gobblin(&["doctor"]).quiet();
    assert_has(&doctor.stdout, &format!("ok      the history at {url}\n"));
    for command in
        [&["jobs"][..], &["runs"], &["show", "script"], &["alerts"], &["resolve", "script"], &["migrate"], &["serve"]]
    {
        let refused = host.gobblin(command);
        assert!(!refused.status.success(), "{command:?}");
        assert_has(refused.stderr, &format!("its pages at {url}/"));
    }
    host.gobblin(&["prune", "--stranded"]).code(0);
    assert!(!host.path("work/history.db").exists());
    assert!(!(doctor.stdout + &contents_under(&host.path(""))).contains(INGEST_TOKEN));
}

#[test]
#[cfg(target_os = "linux")]
fn a_container_is_told_that_its_default_database_will_not_outlast_it() {
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let host = Sandbox::new().set("job.history.store.enabled", "").set("work.dir", in_memory.path());
    let pod = host.env("container", "podman");
    const WARNING: &str = "will not outlast this container";
    let first = pod.run(&[]).code(0).stderr;
    assert_has(&first, WARNING);
    assert_has(&first, "set job.history.store.url");
    pod.run(&[]).quiet();
    assert_has(pod.gobblin(&["doctor"]).stderr, WARNING);
    host.gobblin(&["doctor"]).quiet();
    pod.set("job.history.store.url", "sqlite:chosen.db").run(&[]).quiet();
}
