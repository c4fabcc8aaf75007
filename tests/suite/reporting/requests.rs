//! The server's guards: who may ask, how much, and what it takes a reporter's word for.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{runs, server};
use crate::history::{each, fields};
use crate::support::database::{Database, Kind};
use crate::support::http::request;
use crate::support::server::{INGEST_TOKEN, Server};
use crate::support::{assert_has, contents_under, project_file};

const PAGE_TOKEN: &str = "pages-5e8a31c07b96d24f";
const FIXTURE_ID: &str = "job_orders_1798233901822652937";

/// A whole run in one batch: its start, a task, a line of its log, and its ending.
fn batch() -> Value {
    serde_json::from_slice(&std::fs::read(project_file("tests/fixtures/v3/reports/batch.json")).unwrap()).unwrap()
}

/// The same for a run whose id is `id`, with a value in the place of each pointer's.
fn changed(id: &str, changes: &[(&str, Value)]) -> Value {
    let mut batch: Value = serde_json::from_str(&batch().to_string().replace(FIXTURE_ID, id)).unwrap();
    for (pointer, value) in changes {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        batch.pointer_mut(parent).unwrap_or_else(|| panic!("no {parent}"))[key] = value.clone();
    }
    batch
}

/// The status that comes once `head` and `body` are sent, whether or not that is the whole request.
fn status(server: &Server, token: &str, head: &str, body: &[u8]) -> u16 {
    let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    write!(
        stream,
        "POST /api/v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{head}\r\n\r\n"
    )
    .unwrap();
    stream.write_all(body).unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap().split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn each_token_opens_only_its_own_routes_and_a_request_is_held_to_the_limits() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("serve.token", PAGE_TOKEN);
    let server = Server::start(&sandbox);
    for path in ["/", "/api/runs", "/metrics", "/api/v1/runs"] {
        let login = format!("Bearer {INGEST_TOKEN}");
        let answer = request("GET", &format!("{}{path}", server.url()), &[("authorization", &login)], String::new());
        assert_eq!(answer.unwrap().status, 401, "{path}");
    }
    // No body follows these heads, so the answers have not waited for one.
    for token in [PAGE_TOKEN, "", &INGEST_TOKEN[1..], &format!("an-older-token-0123456789, {INGEST_TOKEN}")] {
        assert_eq!(status(&server, token, "Content-Length: 1000", b""), 401);
    }
    assert_eq!(status(&server, INGEST_TOKEN, "Content-Length: 8388609", b""), 413);
    assert_eq!(status(&server, INGEST_TOKEN, "Content-Length: 9\r\nContent-Encoding: br", b""), 415);

    let post = |encoding: &str, body: &[u8]| {
        let head = format!("Content-Length: {}\r\nContent-Encoding: {encoding}", body.len());
        status(&server, "an-older-token-0123456789", &head, body)
    };
    let packed = |body: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    };
    assert_eq!(post("gzip", &packed(&vec![b' '; 1 << 20]).repeat(1000)), 413);
    assert_eq!(post("identity", format!("[{}", "{},".repeat(200_000)).as_bytes()), 413);
    for body in ["", "{}", "\0", &"[".repeat(10_000)] {
        assert_eq!([post("identity", body.as_bytes()), post("gzip", body.as_bytes())], [400; 2]);
    }
    assert_eq!(runs(&server), [""; 0]);
    assert_eq!(post("gzip", &packed(batch().to_string().as_bytes())), 200);
    assert_eq!(runs(&server).len(), 1);

    for (key, value, said) in
        [("serve.ingest.token", "short", "could be guessed"), ("serve.ingest.token", PAGE_TOKEN, "give each its own")]
    {
        assert_has(sandbox.set(key, value).gobblin(&["serve", "--address", "127.0.0.1:0"]).code(2).stderr, said);
    }
}

#[test]
fn a_reporter_can_change_no_run_but_its_own() {
    let server = server();
    let [reported, direct] = [&server.reporter(), &server.sandbox]
        .map(|host| fields(&host.run(&["log=read"]).quiet().report(), &["job id"]));
    let all =
        || [&reported, &direct].map(|id| [server.sandbox.query(&["show", id]), server.sandbox.query(&["logs", id])]);
    let before = all();
    for id in [&reported, &direct] {
        let late = [("/events/1/task/number", json!(7)), ("/events/2/log/total_lines", json!(99))];
        assert_eq!(server.post("events", &changed(id, &late)).json()["answer"]["exceptions"]["foreign"], json!([id]));
        let query = json!({ "keys": ["a guess"], "run": id, "final_retries": [], "limit": 10 });
        assert_eq!(server.post("workers", &query).status, 403);
    }
    let id = "job_orders_1798233901822000001";
    for (id, change) in [
        ("job_other_1798233901822000001", ("/sent_us", json!(1))),
        ("job_orders_1/../x", ("/sent_us", json!(1))),
        (&format!("{reported}.w0123456789abcdef"), ("/sent_us", json!(1))),
        (id, ("/events/1/task/number", json!(10_000_001_000_u64))),
        (id, ("/events/0/run/start_ms", json!(i64::MIN))),
        (id, ("/events/0/run/pid", json!(0))),
        (id, ("/keys", json!([]))),
    ] {
        let batch = changed(id, &[change]);
        assert_eq!(server.post("events", &batch).status, 400, "{batch}");
    }
    assert_eq!((all(), runs(&server).len()), (before, 2));

    // Resume points do not give away the ids of their runs.
    server.reporter().run(&["watermark=5"]).quiet();
    let points =
        server.post("resume-points", &json!({ "sent_us": 0, "job": "orders", "tasks": "none", "pending": [] }));
    assert_eq!(points.json()["answer"], json!([{ "task": null, "stage": null, "watermark": [0, 5], "cursor": null }]));
}

#[test]
fn the_server_masks_secrets_again_and_deletes_only_by_its_own_settings() {
    let database = Database::new(Kind::Sqlite);
    let server = Server::start(&database.sandbox);
    server.reporter().run(&["runs=4", "log=read"]).quiet();
    database.move_runs_back(86_400_000);
    let secret = json!(format!("postgres://etl:hunter22@db and {INGEST_TOKEN}"));
    let folder = database.sandbox.path("chosen");
    let mut changes = Vec::new();
    for pointer in
        ["/events/1/task/error", "/events/1/task/name", "/events/2/log/lines/0/text", "/events/3/end/0/error"]
    {
        changes.push((pointer, secret.clone()));
    }
    changes.extend([
        ("/events/3/end/0/properties", json!({ "password": "hunter22", "url": secret })),
        ("/events/3/end/0/settings/retention", json!({ "secs": 0, "nanos": 1 })),
        ("/events/3/end/0/settings/log_limits", json!({ "keep": 0 })),
        ("/events/3/end/0/settings/logs", json!({ "dir": folder })),
    ]);
    server.post("events", &changed(FIXTURE_ID, &changes)).ok();
    let stored = contents_under(&database.sandbox.path("work"));
    assert_has(&stored, "postgres://etl:***@db and ***");
    assert!(!stored.contains("hunter22") && !stored.contains(INGEST_TOKEN) && !stored.contains("chosen"));
    assert_eq!(
        (runs(&server).len(), database.select(&["COUNT(*)"], "FROM gobblin_otel_logs")),
        (5, vec!["5".to_owned()])
    );

    let strict = Server::start(&database.sandbox.set("job.history.retention", "1h"));
    strict.reporter().run(&[]).quiet();
    assert!(each(&strict.sandbox.query(&["runs"]), &["job id"]).len() < 5);
}
