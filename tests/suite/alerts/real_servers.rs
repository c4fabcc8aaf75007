//! Channels against the real ntfy, the real Alertmanager, and the verifier of Standard Webhooks.

use std::process::Command;

use serde_json::Value;

use crate::history::each;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::{Running, Sandbox};
use crate::support::receiver::Receiver;
use crate::support::{assert_has, eventually, free_port, http, project_file, provided};

/// The server, and its URL.
fn start_ntfy(options: &[&str]) -> (Running, String) {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("empty.yml"), "").unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let arguments =
        [&["serve", "--config", "empty.yml", "--log-level", "error", "--listen-http", &address], options].concat();
    let server = sandbox.launch(sandbox.command(provided("TEST_NTFY"), &arguments));
    eventually("ntfy", || http::try_get(&format!("http://{address}/v1/health")));
    (server, format!("http://{address}"))
}

fn messages(topic_url: &str) -> Value {
    let poll = || http::try_get(&format!("{topic_url}/json?poll=1")).filter(|answer| answer.status == 200);
    eventually("the messages", poll).body.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
#[ignore = "needs ntfy"]
fn the_readmes_three_lines_bring_a_failure_and_its_recovery_to_ntfy() {
    let (_server, url) = start_ntfy(&[]);
    let readme = std::fs::read_to_string(project_file("README.md")).unwrap();
    let lines: Vec<_> = readme
        .lines()
        .skip_while(|line| !line.starts_with("[alert.channel."))
        .take_while(|line| *line != "```")
        .collect();
    assert_eq!(lines.len(), 3);
    let settings = lines.join("\n").replace("https://ntfy.sh", &url);
    let topic_url = settings.split('"').find(|part| part.starts_with(&url)).unwrap().to_owned();
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path().config("gobblin.toml", &settings);
    sandbox.gobblin(&["exec", "--job", "orders", "--", "sh", "-c", "echo 'error: disk full' >&2; exit 3"]).code(3);
    sandbox.gobblin(&["exec", "--job", "orders", "--", "true"]).quiet();
    // This one has quotes and stages enough to pass each of ntfy's limits.
    let stages: Vec<_> = (0..20).map(|number| format!("{}{number}:1", "\"".repeat(150))).collect();
    let linked = sandbox.set("serve.url", "https://jobs.example.com");
    linked
        .run(&["job=big", "fail=1", "error=\"\\", "error_repeat=9000", &format!("stages={}", stages.join(","))])
        .quiet();

    let messages = messages(&topic_url);
    assert_eq!(
        each(&messages, &["title", "priority"]),
        ["orders failed|4", "orders has succeeded again|3", "big failed|4"]
    );
    assert_has(messages[0]["message"].as_str().unwrap(), "error: disk full");
    assert_has(messages[2]["click"].as_str().unwrap(), "https://jobs.example.com/runs/job_big_");
}

#[test]
#[ignore = "needs ntfy"]
fn a_check_waits_out_the_rate_limit_of_ntfy() {
    let (_server, url) = start_ntfy(&["--visitor-request-limit-burst", "4", "--visitor-request-limit-replenish", "1s"]);
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    for number in 0..7 {
        sandbox.run(&[&format!("job=j{number}"), "fail=1"]).quiet();
    }
    let checker = sandbox.set("alert.channel.phone.type", "ntfy").set("alert.channel.phone.url", format!("{url}/etl"));
    assert_eq!(checker.gobblin(&["check"]).code(1).stdout.matches("sent: ").count(), 7);
    assert_eq!(
        each(&messages(&format!("{url}/etl")), &["title"]),
        Vec::from_iter((0..7).map(|number| format!("j{number} failed")))
    );
}

#[test]
#[ignore = "needs Alertmanager"]
fn an_alert_outlasts_a_restart_of_alertmanager_and_resolves() {
    let address = format!("127.0.0.1:{}", free_port());
    let firing = || {
        http::try_get(&format!("http://{address}/api/v2/alerts"))
            .filter(|answer| answer.status == 200)
            .map(http::Answer::json)
    };
    let start = || {
        let sandbox = Sandbox::new().with_path();
        std::fs::write(sandbox.path("a.yml"), "route: {receiver: none}\nreceivers: [{name: none}]").unwrap();
        let listen = format!("--web.listen-address={address}");
        // Without the empty address, it would listen for peers on every interface.
        let arguments =
            ["--config.file=a.yml", "--storage.path=data", "--cluster.listen-address=", "--log.level=error", &listen];
        let server = sandbox.launch(sandbox.command("prometheus-alertmanager", &arguments));
        eventually("Alertmanager", firing);
        server
    };
    let server = start();
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("alert.channel.am.type", "alertmanager");
    let sandbox = sandbox.set("alert.channel.am.url", format!("http://{address}/"));
    sandbox.run(&["job=Bestellungen \"ü\"", "runs=2", "fail=1"]).quiet();
    let assert_fires = || {
        let alerts = firing().unwrap();
        assert_eq!(alerts.as_array().unwrap().len(), 1, "{alerts}");
        assert_eq!(alerts[0]["labels"]["gobblin_job"], "Bestellungen \"ü\"");
        assert_has(alerts[0]["annotations"]["description"].as_str().unwrap(), "disk full");
    };
    assert_fires();

    server.kill();
    let _server = start();
    sandbox.gobblin(&["check"]).code(0);
    assert_fires();
    sandbox.run(&["job=Bestellungen \"ü\""]).quiet();
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(firing().unwrap(), serde_json::json!([]));
}

#[test]
#[ignore = "needs standardwebhooks"]
fn a_webhooks_signature_satisfies_the_oracle() {
    const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3OA==";
    let receiver = Receiver::start();
    receiver
        .channel(&Sandbox::new(), "webhook")
        .set("alert.channel.webhook.secret", SECRET)
        .run(&["job=注文", "fail=1"])
        .quiet();
    let request = receiver.only();
    let is_accepted = |body: &str| {
        let mut oracle = Command::new(provided("TEST_ORACLES_PYTHON"));
        oracle.arg(project_file("tests/oracles/verify_webhook.py"));
        oracle
            .args([SECRET, &serde_json::to_string(&request.headers).unwrap(), body])
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(is_accepted(&request.body));
    assert!(!is_accepted(&request.body.replace("disk", "Disk")));
}
