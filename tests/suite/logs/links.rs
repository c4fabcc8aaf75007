//! What leads from a run to its logs elsewhere: `job.tracking.url`, and the run's id on a user's own lines.

use std::time::{Duration, UNIX_EPOCH};

use tracing_subscriber::prelude::*;

use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::support::receiver::Receiver;
use crate::web::serve;

#[test]
fn the_link_is_filled_in_wherever_it_shows() {
    let receiver = Receiver::start();
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let template = "https://logs.example/{trace_id}?q={run_id}&from={start}&to={end}&ms={start_ms}-{end_ms}&x={other}";
    let sandbox = receiver.channel(&sandbox, "webhook").set("job.tracking.url", template);
    let traced = sandbox.set("metrics.log.dir", sandbox.path("logs"));
    traced.run(&[]).quiet();
    let report = traced.run(&["fail=1"]).quiet().report();

    let [id, trace] = ["job id", "trace id"].map(|key| report[key].as_str().unwrap());
    let [start, end] = ["start time", "end time"].map(|key| report[key].as_u64().unwrap());
    let time =
        |ms| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms)).to_string().replace(':', "%3A");
    let link = format!(
        "https://logs.example/{trace}?q={id}&from={}&to={}&ms={start}-{end}&x={{other}}",
        time(start),
        time(end)
    );
    assert_eq!(report["properties"]["job.tracking.url"], link);
    assert_eq!(sandbox.query(&["show", "orders"])["properties"]["job.tracking.url"], link);
    assert_has(sandbox.gobblin(&["show", "orders"]).stdout, &link);
    assert_has(receiver.only().json()["data"]["url"].as_str().unwrap(), link.strip_suffix("{other}").unwrap());
    assert!(!sandbox.gobblin(&["diff", "orders"]).code(0).stdout.contains("logs.example"));
    let (_server, url) = serve(&sandbox);
    let page = get(&format!("{url}/runs/{id}")).ok();
    assert_has(&page, &format!("href=\"{}\"", link.replace('&', "&amp;")));
    assert!(!page.contains("{run_id}"));

    assert!(sandbox.run(&[]).report()["properties"].get("job.tracking.url").is_none(), "it has no trace");
}

#[test]
fn a_subscriber_prints_the_runs_id_on_each_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let dir = tempfile::TempDir::new().unwrap();
    let (builder, reports) = crate::support::in_process::builder(&dir);
    let (layer, monitor) = builder.build().unwrap();
    let log = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(file.reopen().unwrap());

    #[gobblin_otel::job("by attribute", fields(day = 3))]
    fn by_attribute() -> anyhow::Result<Option<String>> {
        tracing::info!("reading");
        Ok(gobblin_otel::run_id())
    }
    let by_handle = |task: &gobblin_otel::Task| {
        tracing::info!("reading");
        anyhow::Ok(task.run_id())
    };
    let ids = tracing::subscriber::with_default(tracing_subscriber::registry().with(layer).with(log), || {
        assert_eq!(gobblin_otel::run_id(), None);
        [by_attribute(), gobblin_otel::job("by handle").run(|job| job.task("eu").run(by_handle))]
    });
    monitor.shutdown().unwrap();

    let printed = std::fs::read_to_string(file.path()).unwrap();
    let reports = Vec::from_iter(reports.try_iter());
    assert_eq!((printed.lines().count(), reports.len()), (2, 2));
    for ((line, id), report) in printed.lines().zip(ids).zip(reports) {
        assert_eq!(id.unwrap().as_deref(), Some(report.job_id()));
        assert_has(line, &format!("gobblin.job.id={}}}", report.job_id()));
    }
}
