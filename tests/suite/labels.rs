//! A name with its labels is a job of its own.

use gobblin_otel::{RunQuery, State, testing};
use serde_json::json;

use crate::history::each;
use crate::support::assert_has;
use crate::support::collector::Collector;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::get;
use crate::support::pipeline::{Finished, Sandbox};
use crate::support::receiver::Receiver;
use crate::support::server::Server;
use crate::web::serve;

on_each_database!(copies_have_their_own_runs_alerts_and_cursors);

fn load(sandbox: &Sandbox, tenant: &str, program: &str) -> Finished {
    sandbox.with_path().gobblin(&["exec", "--job", "load", "--label", &format!("tenant={tenant}"), "--", program])
}

#[gobblin_otel::job("load", labels(tenant, team.name = "data"), partition = day, fields(%day))]
async fn load_day(tenant: &str, day: &str) -> anyhow::Result<()> {
    Ok(())
}

#[tokio::test]
async fn attributes_handles_and_spans_give_labels_and_a_partition() {
    let capture = testing::capture_with([("job.labels", "environment=prod, tenant=none")]).unwrap();
    load_day("t01", "2026-12-01").await.unwrap();
    drop(load_day("t02", "2026-12-02"));
    gobblin_otel::job("load").label("tenant", 3).partition(" 2026-12-03\n").run(|_| anyhow::Ok(())).unwrap();
    drop(tracing::info_span!("load", gobblin.job = "load", gobblin.label.tenant = "t04", gobblin.partition = "x"));

    let reports = serde_json::to_value(capture.reports()).unwrap();
    assert_eq!(
        each(&reports, &["partition", "job state"]),
        ["2026-12-01|COMMITTED", "2026-12-02|CANCELLED", "2026-12-03|COMMITTED", "x|COMMITTED"]
    );
    assert_eq!(reports[1]["labels"], json!({ "environment": "prod", "team.name": "data", "tenant": "t02" }));
    assert_eq!([&reports[2]["labels"]["tenant"], &reports[3]["labels"]["tenant"]], ["3", "t04"]);
    assert_eq!(reports[0]["properties"], json!({ "day": "2026-12-01", "service.version": env!("CARGO_PKG_VERSION") }));
    assert_eq!(capture.warnings(), [""; 0]);
}

#[test]
fn bad_labels_draw_one_message_and_lose_no_run() {
    let capture = testing::capture();
    for last in ["a", "b", "a"] {
        let job = (1..=8).fold(gobblin_otel::job("load"), |job, n| job.label(&format!("k{n}"), n));
        job.label("last", last).run(|_| anyhow::Ok(())).unwrap();
    }
    let late = tracing::info_span!("load", gobblin.job = "load", gobblin.label.tenant = tracing::field::Empty);
    late.record("gobblin.label.tenant", "t01");
    drop(late);

    let reports = serde_json::to_value(capture.reports()).unwrap();
    assert!(reports[0]["labels"] == reports[2]["labels"] && reports[0]["labels"] != reports[1]["labels"]);
    let [ninth, late] = &capture.warnings()[..] else { panic!("{:?}", capture.warnings()) };
    assert_has(ninth, "up to 8 labels");
    assert_has(late, "together with `gobblin.job`");
}

fn copies_have_their_own_runs_alerts_and_cursors(database: &Database) {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&database.sandbox, "slack").set("job.labels", "environment=prod");
    let of = |tenant: &str| sandbox.set("job.labels", format!("environment=prod,tenant={tenant}"));
    of("t01").run(&["job=load", "cursor=page-1"]).quiet();
    of("zürich").run(&["job=load", "cursor=page-2"]).quiet();
    load(&sandbox, "t03", "false").code(1);
    load(&sandbox, "t04", "true").quiet();
    assert_eq!(receiver.titles(), ["load{environment=prod,tenant=t03} failed"]);

    let builder =
        database.settings().into_iter().fold(gobblin_otel::builder(), |all, (key, value)| all.set(key, value));
    let history = builder.set("job.labels", "environment=prod").history().unwrap();
    let cursors =
        ["t01", "zürich", "t03"].map(|tenant| history.with_label("tenant", tenant).job_cursor("load").unwrap());
    assert_eq!(cursors, [Some("page-1".into()), Some("page-2".into()), None]);
    assert_eq!(history.job_cursor("load").unwrap(), None);
    assert_eq!(history.runs(&RunQuery::new().job("load")).unwrap().len(), 4);
    assert_eq!(history.runs(&RunQuery::new().job("load").limit(10_000).state(State::Failed)).unwrap().len(), 1);
    assert_eq!(history.with_label("environment", "staging").runs(&RunQuery::new()).unwrap().len(), 0);

    let t03 = json!({ "environment": "prod", "tenant": "t03" });
    assert_eq!(sandbox.query(&["jobs"]).as_array().unwrap().len(), 4);
    assert_eq!(sandbox.query(&["jobs", "--label", "tenant=t03"])[0]["labels"], t03);
    assert_eq!(each(&sandbox.query(&["runs", "--label", "tenant=t03"]), &["job state"]), ["FAILED"]);
    assert_eq!(each(&sandbox.query(&["stats", "load", "--label", "tenant=zürich"])["jobs"], &["runs"]), ["1"]);
    assert_eq!(sandbox.query(&["show", "load{environment=prod,tenant=t03}"])["labels"], t03);
    assert_eq!(sandbox.query(&["alerts", "load"])["open"][0]["labels"], t03);
    assert_has(sandbox.gobblin(&["diff", "load", "--label", "tenant=t03"]).code(1).stderr, "name another");
    assert_has(sandbox.gobblin(&["runs", "load", "--label", "tenant=t9"]).code(1).stderr, "no copy of `load`");
    assert_has(sandbox.gobblin(&["resolve", "load"]).code(2).stderr, "pick one with --label, or all with --all");

    let (_server, url) = serve(&sandbox);
    let page = |path: &str| get(&format!("{url}{path}"));
    assert_eq!(page("/api/runs?job=load&label=tenant%3Dt03").json()[0]["labels"], t03);
    assert_has(page("/job?name=load&label=environment%3Dprod&label=tenant%3Dt03").ok(), "Open alerts");
    let labels = r#"gobblin_job_name="load",gobblin_label_environment="prod",gobblin_label_tenant="t03""#;
    assert_has(page("/metrics").ok(), &format!("last_run_state{{{labels},gobblin_state=\"FAILED\"}} 1"));

    sandbox.gobblin(&["resolve", "load", "--all"]).code(0);
    assert_eq!(sandbox.query(&["alerts", "--past", "--label", "tenant=t03"])["past"][0]["labels"], t03);
    assert_eq!(sandbox.query(&["alerts", "--past", "--label", "tenant=t04"])["past"], json!([]));
}

#[test]
fn a_program_beneath_exec_is_the_same_copy() {
    let sandbox =
        Database::new(Kind::Sqlite).sandbox.with_path().config("a.toml", "[job.labels]\nenvironment = 'prod'");
    let exec = |job: &str, program: &[&str]| {
        let flags = ["exec", "--job", job, "--label", r"tenant=a,b\", "--partition", "2026-12-01", "--"];
        sandbox.gobblin(&[&flags, program].concat()).quiet();
    };
    exec("orders", &["pipeline"]);
    exec("nightly", &["sh", "-c", "gobblin exec --task eu -- true; pipeline job=inner"]);

    let runs = sandbox.query(&["runs"]);
    assert_eq!(each(&runs, &["job name", "tasks"]), ["inner|2", "nightly|1", "orders|2"]);
    assert_eq!(each(&runs, &["partition"]), ["2026-12-01"; 3]);
    for run in runs.as_array().unwrap() {
        assert_eq!(run["labels"], json!({ "environment": "prod", "tenant": r"a,b\" }));
    }
}

#[test]
fn a_section_holds_for_every_copy_and_may_have_a_star() {
    let database = Database::new(Kind::Sqlite);
    let sections =
        "[jobs.'lo*']\nalert.min.records = 100\n[jobs.load]\nalert.expected.every = '1h'\n[jobs.laod]\nx = 1";
    let checking = database.sandbox.config("check.toml", sections);
    checking.gobblin(&["check"]).code(0);
    assert_eq!(each(&checking.query(&["jobs", "--awaited"]), &["job name"]), ["load"]);
    for tenant in ["t01", "t02"] {
        load(&database.sandbox, tenant, "true").quiet();
    }
    database.sandbox.run(&["job=lookup"]).quiet();
    checking.gobblin(&["check"]);
    database.let_time_pass(3 * 3_600_000);

    // The name alone is no longer awaited, as it has turned out to run as copies.
    for reader in [&checking, &database.sandbox] {
        let mut open = each(&reader.query(&["alerts"])["open"], &["job name", "reason"]);
        open.sort();
        assert_eq!(
            open,
            ["load|broken rule", "load|broken rule", "load|overdue", "load|overdue", "lookup|broken rule"]
        );
    }
    let said = checking.gobblin(&["doctor"]).code(0).stderr;
    assert_eq!(said.matches("matches no job").count(), 1, "{said}");
    assert_has(said, "`jobs.laod`");
}

#[test]
fn series_spans_and_alertmanager_have_the_labels() {
    let (collector, receiver) = (Collector::start(), Receiver::start());
    let sandbox = receiver.channel(&collector.sandbox(), "alertmanager").with_path();
    let flags = ["--label", "tenant=t03", "--label", "alertname=x", "--partition", "2026-12-01"];
    sandbox.gobblin(&[&["exec", "--job", "load"], &flags[..], &["--", "false"]].concat()).code(1);

    let telemetry = collector.telemetry();
    let span = crate::support::telemetry::attributes(&telemetry.span("load").attributes);
    assert_eq!([&span["gobblin.label.tenant"], &span["gobblin.partition"]], ["t03", "2026-12-01"]);
    let series = &telemetry.series("gobblin.job.records")[0].attributes;
    assert_eq!(Vec::from_iter(series.keys()), ["gobblin.job.name", "gobblin.label.alertname", "gobblin.label.tenant"]);
    let labels = &receiver.only().json()[0]["labels"];
    assert_eq!(
        [&labels["tenant"], &labels["alertname"], &labels["gobblin_label_alertname"]],
        ["t03", "GobblinJob", "x"]
    );
}

#[test]
fn a_shell_for_one_environment_changes_no_job_of_another() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    sandbox.set("job.labels", "environment=prod").run(&["fail=1", "partition=2026-12-01"]).quiet();
    let staging = sandbox.set("job.labels", "environment=staging");
    for command in [&["resolve", "orders"][..], &["retire", "orders", "--all"], &["partitions", "orders", "--missing"]]
    {
        assert_has(staging.gobblin(command).code(1).stderr, "`orders{environment=staging}` has not run");
    }
    assert_has(sandbox.gobblin(&["partitions", "orders"]).code(0).stderr, "its only copy, `orders{environment=prod}`");
    staging.gobblin(&["resolve", "orders", "--label", "environment=prod"]).quiet();
}

#[test]
fn a_checkpoint_of_one_partition_is_not_another_partitions() {
    let database = Database::new(Kind::Sqlite);
    let server = Server::start(&Database::new(Kind::Sqlite).sandbox);
    for sandbox in [database.sandbox.with_path(), server.reporter().with_path()] {
        let exec = |day: &str, script: &str| {
            sandbox.gobblin(&["exec", "--job", "pages", "--partition", day, "--", "sh", "-c", script]).stdout
        };
        exec("2026-12-01", r#"echo '{"checkpoint": "page-9"}' >> "$GOBBLIN_REPORT"; exit 1"#);
        assert_eq!(exec("2026-12-02", "gobblin cursor pages"), "");
        assert_eq!(exec("2026-12-01", "gobblin cursor pages"), "page-9\n");
        assert_eq!(sandbox.gobblin(&["cursor", "pages"]).code(0).stdout, "");
        assert_eq!(sandbox.gobblin(&["cursor", "pages", "--partition", "2026-12-01"]).code(0).stdout, "page-9\n");
    }
}

#[test]
fn labels_are_refused_where_only_a_name_counts() {
    let settings = "[jobs.'load{tenant=a}']\nx = 1\n[jobs.report]\njob.after = ['load-*']";
    let said = Database::new(Kind::Sqlite).sandbox.config("a.toml", settings).run(&[]).code(0).stderr;
    assert_has(&said, "a section cannot pick a copy");
    assert_has(&said, "give each job's plain name");
}
