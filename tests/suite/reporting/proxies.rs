//! What stands between a pipeline and its server, and what the pipeline says when that is wrong.

use std::net::TcpStream;

use super::{runs, server};
use crate::history::fields;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::{Running, Sandbox};
use crate::support::pki::Pki;
use crate::support::proxy::Proxy;
use crate::support::receiver::Receiver;
use crate::support::server::{INGEST_TOKEN, Server, reporter};
use crate::support::{assert_has, eventually, free_port, provided};
use crate::web::serve;

/// Runs nginx with this inside its `http`, and waits until it listens on `port`.
fn nginx(http: &str, port: u16) -> Running {
    let sandbox = Sandbox::new();
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders} {http} }}"
    );
    std::fs::write(sandbox.path("nginx.conf"), config).unwrap();
    let arguments = ["-e", "stderr", "-p", &sandbox.path("").display().to_string(), "-c", "nginx.conf"];
    let nginx = sandbox.launch(sandbox.command(provided("TEST_NGINX"), &arguments));
    eventually("nginx", || TcpStream::connect(("127.0.0.1", port)).ok());
    nginx
}

/// What a run and `doctor` both say. The run's events must wait.
#[track_caller]
fn assert_waits(host: &Sandbox, parts: &[&str]) {
    let (run, doctor) = (host.run(&[]).code(0), host.gobblin(&["doctor"]).code(1));
    for said in [&run.stderr, &doctor.stdout] {
        parts.iter().for_each(|part| assert_has(said, part));
        assert!(!said.contains(INGEST_TOKEN) && !said.contains("set aside"), "{said}");
    }
}

#[test]
fn a_wrong_token_and_a_server_that_is_none_are_named_and_the_events_wait() {
    let server = server();
    let host = server.reporter();
    assert_waits(
        &host.set("job.history.store.token", "wrong-0123456789abcdef"),
        &["HTTP 401", "set job.history.store.token"],
    );
    assert_waits(&host.set("job.history.store.token", ""), &["needs a token"]);
    host.gobblin(&["check"]).code(1);
    assert_eq!(runs(&server), ["orders|COMMITTED|2|10|false"; 2]);

    let only_reads = Database::new(Kind::Sqlite).sandbox;
    let (_reader, url) = serve(&only_reads);
    assert_waits(&reporter(&url), &["takes no reports", "serve.ingest.token"]);
    assert!(!only_reads.path("work/history.db").exists());

    // The first two are what release 0.1 answers, with and without a token of its own.
    let other = Receiver::start();
    let echo = format!(r#"{{"protocol":1,"error":"no such token as {INGEST_TOKEN}"}}"#);
    for (status, body, said) in [
        (404, r#"{"error":"There is nothing at this address."}"#, "too old"),
        (401, r#"{"error":"The token is wrong, or has been changed."}"#, "upgrade `gobblin serve`"),
        (200, "<html>Please sign in</html>", "an HTML page"),
        (200, "{}", "not that of `gobblin serve`"),
        (400, "<html>Bad Request</html>", "an HTML page"),
        (401, &echo, "no such token as ***"),
    ] {
        other.answer_with(Some((status, body)));
        assert_waits(&reporter(&format!("http://127.0.0.1:{}", other.proxy.port)), &[said]);
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_may_redirect_fail_or_take_only_small_requests() {
    let (server, port) = (server(), free_port());
    let elsewhere = Proxy::to(server.port);
    let http = format!(
        "server {{ listen 127.0.0.1:{port};
           location /moved/ {{ return 307 http://127.0.0.1:{}/api/v1/events?state=abc; }}
           location /down/ {{ proxy_pass http://127.0.0.1:{}/; }}
           location /small/ {{ client_max_body_size 20k; proxy_pass {}/; }} }}",
        elsewhere.port,
        free_port(),
        server.url()
    );
    let _nginx = nginx(&http, port);
    let at = |path: &str| reporter(&format!("http://127.0.0.1:{port}/{path}"));
    assert_waits(
        &at("moved"),
        &[&format!("redirects to http://127.0.0.1:{}/api/v1/events,", elsewhere.port), "final address"],
    );
    assert!(elsewhere.heard.lock().unwrap().is_empty());
    assert_waits(
        &at("down").set("shutdown.timeout", "3s"),
        &["HTTP 502", "an HTML page", "is running behind the proxy"],
    );
    at("small").run(&["tasks=1000"]).quiet();
    assert_eq!(server.sandbox.query(&["show", "orders"])["task states"].as_array().unwrap().len(), 1000);
}

#[test]
#[ignore = "needs nginx and PostgreSQL"]
fn two_servers_behind_nginx_with_tls_lose_nothing_when_one_is_killed_within_a_batch() {
    let (database, pki, receiver, port) = (Database::new(Kind::Postgres), Pki::new(), Receiver::start(), free_port());
    let url = format!("https://localhost:{port}/etl");
    let shared = receiver.channel(&database.sandbox, "pagerduty").set("serve.url", &url);
    let [first, second] = ["a", "b"].map(|host| Server::start(&shared.set("work.dir", shared.path(host))));
    let http = format!(
        "upstream gobblin {{ server 127.0.0.1:{}; server 127.0.0.1:{} backup; }}
         server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {}; ssl_certificate_key {};
           location /etl/ {{ proxy_pass http://gobblin; proxy_set_header Host $http_host; }} }}",
        first.port,
        second.port,
        pki.file("server.pem").display(),
        pki.file("server.key").display()
    );
    let _nginx = nginx(&http, port);
    assert_waits(&reporter(&url), &["job.history.store.ca.file"]);
    let host = reporter(&url).set("job.history.store.ca.file", pki.file("ca.pem"));

    // The first batch to reach this task stays within its transaction.
    database.execute(
        "CREATE SEQUENCE reached;
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF nextval('reached') = 1 THEN PERFORM pg_sleep(3); END IF; RETURN NEW; END $$;
         CREATE TRIGGER hold BEFORE INSERT ON gobblin_otel_tasks FOR EACH ROW WHEN (NEW.number = 1500) EXECUTE FUNCTION hold()",
    );
    let pipeline = host.spawn(&["tasks=3000", "fail=1"]);
    eventually("the batch", || (database.select(&["COUNT(*)"], "FROM reached WHERE is_called") == ["1"]).then_some(()));
    first.kill();
    let report = pipeline.finish().code(0).report();
    let stored = database.sandbox.query(&["show", "orders"]);
    let keys = ["job id", "job state", "tasks", "records", "lost", "exception"];
    assert_eq!(fields(&stored, &keys), fields(&report, &keys));
    assert_eq!(stored["task states"].as_array().unwrap().len(), 3000);

    // Each looks for messages every second, and one sends each.
    first.restart();
    let mut titles = Vec::new();
    for (count, script) in [(1, "tasks=1"), (2, "fail=1"), (3, "tasks=1"), (4, "runs=0")] {
        eventually("a page", || {
            titles.extend(receiver.titles());
            (titles.len() >= count).then_some(())
        });
        host.run(&[script]).code(0);
    }
    assert_eq!(titles, ["trigger orders failure", "resolve orders failure"].repeat(2));
}
