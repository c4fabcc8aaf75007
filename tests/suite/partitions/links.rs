//! A run keeps the id of the run that started it.

use gobblin_otel::testing;
use serde_json::json;

use crate::history::each;
use crate::support::assert_has;
use crate::support::database::{Database, on_each_database};

on_each_database!(jobs_beneath_exec_name_its_run);

#[gobblin_otel::job]
fn marked() -> anyhow::Result<()> {
    drop(tracing::info_span!("plain", gobblin.job = "plain"));
    Ok(())
}

#[test]
fn a_job_within_a_job_names_the_nearest() {
    let capture = testing::capture();
    let within_task = || gobblin_otel::job("handle").run(|_| marked());
    gobblin_otel::job("outer").run(|job| job.task("step").run(|_| within_task())).unwrap();

    let reports = capture.reports();
    let of = |name: &str| reports.iter().find(|report| report.job_name() == name).unwrap();
    assert_eq!(of("outer").parent_job_id(), None);
    for (child, parent) in [("handle", "outer"), ("marked", "handle"), ("plain", "marked")] {
        assert_eq!(of(child).parent_job_id(), Some(of(parent).job_id()), "{child}");
    }
}

fn jobs_beneath_exec_name_its_run(database: &Database) {
    let sandbox = database.sandbox.with_path();
    let script = "pipeline job=extract; gobblin exec --task t -- pipeline job=load; \
                  gobblin exec --job nightly -- gobblin exec --job nightly -- true";
    sandbox.gobblin(&["exec", "--job", "nightly", "--", "sh", "-c", script]).code(0);

    // A job that submits its next run makes a chain, in which each run names only the one before.
    let chain = sandbox.query(&["runs", "nightly"]);
    let ids = each(&chain, &["job id"]);
    assert_eq!(each(&chain, &["parent job id"]), [&ids[1], &ids[2], "null"]);
    let children = sandbox.query(&["runs", "--parent", &ids[2]]);
    assert_eq!(each(&children, &["job name"]), ["nightly", "load", "extract"]);
    assert_eq!(sandbox.query(&["runs", "--parent", "it's none"]), json!([]));
    assert_has(sandbox.gobblin(&["show", "load"]).code(0).stdout, &ids[2]);
    assert_has(sandbox.gobblin(&["show", &ids[2]]).code(0).stdout, &ids[1]);
    let in_sql = database.select(&["COUNT(*)"], &format!("FROM gobblin_otel_runs WHERE parent_id = '{}'", ids[2]));
    assert_eq!(in_sql, ["3"]);
}
