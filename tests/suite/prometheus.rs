//! Both `/metrics`, as a real Prometheus sees them.

use crate::support::database::{Database, Kind};
use crate::support::http::{get, request, try_get};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, code_blocks, eventually, free_port, project_file, provided};

#[test]
fn a_port_that_is_taken_is_a_warning() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let finished =
        Sandbox::new().set("metrics.prometheus.address", taken.local_addr().unwrap().to_string()).run(&[]).code(0);
    assert_has(&finished.stderr, "/metrics is not served");
    assert_eq!(finished.report()["records"], 10);
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_the_pipeline_and_the_history() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    sandbox.run(&["job=a \"b\"\\\n注", "fail=1"]).quiet();
    sandbox.run(&["records=21"]).quiet();
    let [of_pipeline, own] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let _pipeline = sandbox.set("metrics.prometheus.address", &of_pipeline).start(&["tasks=300", "watermark=1"]);
    let (_server, of_history) = crate::web::serve(&sandbox);
    let targets = [of_pipeline, of_history.replace("http://", "")];
    for target in &targets {
        let mut promtool = sandbox.launch(sandbox.command("promtool", &["check", "metrics"]));
        promtool.tell(&get(&format!("http://{target}/metrics")).ok());
        promtool.finish().code(0);
    }

    let config = format!(
        "scrape_configs: [{{ job_name: gobblin, scrape_interval: 1s, static_configs: [{{ targets: {targets:?} }}] }}]"
    );
    std::fs::write(sandbox.path("prometheus.yml"), config).unwrap();
    let _prometheus = sandbox.launch(sandbox.command(
        "prometheus",
        &["--config.file=prometheus.yml", "--storage.tsdb.path=data", &format!("--web.listen-address={own}")],
    ));
    let expected = [
        ("gobblin_job_records_total", "1501"),
        ("gobblin_job_bytes_total", "15010"),
        ("sum(gobblin_task_records_total)", "1501"),
        ("count(gobblin_task_bytes_per_second)", "201"),
        ("gobblin_job_active", "1"),
        ("gobblin_job_named_counts_total", "300"),
        ("count(process_memory_usage_bytes)", "1"),
        ("sum(gobblin_history_last_run_records)", "52"),
        ("sum(gobblin_history_running)", "1"),
        ("sum(gobblin_history_last_run_state%7Bgobblin_state=%22FAILED%22%7D)", "1"),
    ];
    let recipes = code_blocks("docs/metrics.md", "promql").remove(1);
    let recipes: Vec<_> = recipes.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(recipes.len(), 4);
    let ask = |query: &str| {
        let form = format!("query={}", query.replace('+', "%2B"));
        let answer = request(
            "POST",
            &format!("http://{own}/api/v1/query"),
            &[("content-type", "application/x-www-form-urlencoded")],
            form,
        )?;
        (answer.status == 200).then(|| answer.json()["data"]["result"].take())
    };
    let of_recipes = |query: &str| {
        Some(
            ask(query)?.as_array()?.iter().find(|series| series["metric"]["gobblin_job_name"] == "recipes")?["value"]
                [1]
            .as_str()?
            .parse::<f64>()
            .unwrap(),
        )
    };
    for (query, value) in expected {
        eventually(query, || (ask(query)?[0]["value"][1] == value).then_some(()));
    }

    let script = ["job=recipes", "watermark=1", "stages=load:10"];
    sandbox.run(&script).quiet();
    eventually("a scrape", || of_recipes("gobblin_history_records_total"));
    sandbox.run(&script).quiet();
    sandbox.run(&[&script[..], &["fail=1"]].concat()).quiet();
    // `increase` extrapolates, so only a ratio is nearly exact.
    for (recipe, range) in recipes.into_iter().zip([0.4..0.6, 40.0..200.0, 0.09..0.11, 0.0..60.0]) {
        eventually(recipe, || of_recipes(recipe).filter(|value| range.contains(value)));
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn the_example_alert_rules_pass_their_tests() {
    let (sandbox, tests) = (Sandbox::new().with_path(), project_file("examples/prometheus/alerts_test.yml"));
    sandbox.launch(sandbox.command("promtool", &["test", "rules", tests.to_str().unwrap()])).finish().code(0);
}

#[test]
#[ignore = "needs VictoriaMetrics"]
fn the_documented_queries_are_exact_in_victoria_metrics() {
    let (sandbox, address) = (Sandbox::new(), format!("127.0.0.1:{}", free_port()));
    let flags = [
        "-opentelemetry.usePrometheusNaming",
        "-search.latencyOffset=0s",
        "-search.disableCache",
        "-loggerLevel=ERROR",
    ];
    let mut store = sandbox.command(provided("TEST_VICTORIA_METRICS"), &flags);
    store.args([format!("-httpListenAddr={address}"), "-storageDataPath=data".to_owned()]);
    let _store = sandbox.launch(store);
    eventually("the store", || try_get(&format!("http://{address}/health")));

    let sending =
        sandbox.env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", format!("http://{address}/opentelemetry/v1/metrics"));
    for stages in
        ["stages=load:100", "stages=load:100", "stages=load:7:broken", "stages=load:7:broken", "stages=load:500"]
    {
        sending.run(&["tasks=0", stages]);
    }
    let ask = |query: &str| {
        get(&format!("http://{address}/internal/force_flush")).ok();
        let headers = [("content-type", "application/x-www-form-urlencoded")];
        let answer = request("POST", &format!("http://{address}/api/v1/query"), &headers, format!("query={query}"))?;
        answer.json()["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok()
    };
    let queries = code_blocks("docs/metrics.md", "promql").remove(0);
    let queries: Vec<_> = queries.lines().filter(|line| !line.starts_with('#')).collect();
    let expected = [714.0..=714.0, 7140.0..=7140.0, 2.0..=2.0, -1.0..=120.0];
    assert_eq!(queries.len(), expected.len());
    for (query, range) in queries.into_iter().zip(expected) {
        eventually(query, || ask(query).filter(|value| range.contains(value)));
    }
}
