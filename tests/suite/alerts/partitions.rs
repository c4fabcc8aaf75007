//! Alerts that belong to a partition, from `exec` to the channels, the commands and `/metrics`.

use serde_json::json;

use crate::history::each;
use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::web::serve;

fn load(sandbox: &Sandbox, day: u32, program: &str) {
    let day = format!("2026-12-{day:02}");
    sandbox.gobblin(&["exec", "--job", "orders", "--partition", &day, "--", program]).code((program == "false").into());
}

#[test]
fn a_backfill_of_the_missing_partitions_resolves_their_alerts() {
    let (chat, pager) = (Receiver::start(), Receiver::start());
    let database = Database::new(Kind::Sqlite);
    let sandbox = pager.channel(&chat.channel(&database.sandbox, "slack"), "pagerduty").with_path();
    for (day, program) in [(1, "true"), (2, "false"), (4, "false"), (5, "true")] {
        load(&sandbox, day, program);
    }
    assert_eq!(chat.titles(), ["orders (partition 2026-12-02) failed", "orders (partition 2026-12-04) failed"]);
    let keys = || Vec::from_iter(pager.take().iter().map(|event| event.json()["dedup_key"].clone()));
    let opened = keys();
    assert!(opened.len() == 2 && opened[0] != opened[1]);
    let open = || each(&sandbox.query(&["alerts"])["open"], &["name", "partition"]);
    assert_eq!(open(), ["failure|2026-12-02", "failure|2026-12-04"]);
    assert_has(sandbox.gobblin(&["jobs"]).code(0).stdout, "failed (2026-12-02)");
    let (_server, url) = serve(&sandbox);
    let metrics = get(&format!("{url}/metrics")).ok();
    let samples = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("gobblin_history_attention{")));
    assert!(samples.len() == 1 && samples[0].ends_with("} 2"), "{samples:?}");

    let script = "printf '#!/bin/sh\necho $1 >> loaded\n' > load; chmod +x load
        gobblin partitions orders --missing | xargs -I @ gobblin exec --job orders --partition @ --backfill -- ./load @";
    sandbox.launch(sandbox.command("/bin/sh", &["-c", script])).finish().quiet();
    assert_eq!(std::fs::read_to_string(sandbox.path("loaded")).unwrap(), "2026-12-02\n2026-12-03\n2026-12-04\n");
    assert_eq!(open(), [""; 0]);
    assert_eq!(keys(), opened);
    assert_eq!(
        chat.titles(),
        [
            "orders (backfill, partition 2026-12-02) has committed, but other alerts are still open",
            "orders (backfill, partition 2026-12-04) has succeeded again"
        ]
    );
    assert_eq!(sandbox.query(&["jobs"])[0]["job state"], "COMMITTED");
}

#[test]
fn with_no_history_every_channel_has_the_labels_the_partition_and_the_versions() {
    let receiver = Receiver::start();
    let plain = Sandbox::new().with_path().set("job.labels", "tenant=t03");
    let services = ["slack", "teams", "discord", "ntfy", "pagerduty", "alertmanager", "webhook"];
    let sandbox = services.iter().fold(plain, |sandbox, service| receiver.channel(&sandbox, service));
    let release = |version: &str| sandbox.env("OTEL_RESOURCE_ATTRIBUTES", format!("service.version={version}"));
    load(&release("v140"), 1, "true");
    load(&release("v150"), 2, "false");
    let requests = receiver.take();
    assert_eq!(requests.len(), services.len());
    for request in &requests {
        for part in ["t03", "2026-12-02", "v150, and the last good run had v140"] {
            let is_webhook = request.path.starts_with("/webhook");
            assert!(is_webhook || request.body.replace('\\', "").contains(part), "{part}: {request:?}");
        }
    }
    let data = &requests.iter().find(|request| request.path.starts_with("/webhook")).unwrap().json()["data"];
    assert_eq!(
        json!([data["labels"], data["partition"], data["version"], data["last good version"]]),
        json!([{ "tenant": "t03" }, "2026-12-02", "v150", "v140"])
    );

    load(&sandbox, 3, "false");
    load(&sandbox, 4, "true");
    let said = sandbox.gobblin(&["resolve", "orders", "--partition", "2026-12-04"]).code(1).stderr;
    assert_has(said, "it has failure (partition 2026-12-02), failure (partition 2026-12-03)");
    sandbox.gobblin(&["resolve", "orders", "--partition", "2026-12-03"]).code(0);
    assert_eq!(each(&sandbox.query(&["alerts"])["open"], &["partition"]), ["2026-12-02"]);
    load(&sandbox, 2, "true");
    assert_eq!(each(&sandbox.query(&["alerts", "--past"])["past"], &["partition"]), ["2026-12-02", "2026-12-03"]);
}
