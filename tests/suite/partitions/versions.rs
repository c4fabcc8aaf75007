//! Which release a run is of, and where it ran.

use gobblin_otel::testing;
use serde_json::json;

use crate::history::fields;
use crate::support::assert_has;
use crate::support::database::{Database, on_each_database};
use crate::support::http::get;
use crate::support::pipeline::Sandbox;
use crate::web::serve;

on_each_database!(two_environments_of_one_job_draw_a_warning);

#[gobblin_otel::job]
fn orders() -> anyhow::Result<()> {
    Ok(())
}

#[test]
fn the_version_is_the_packages_unless_another_is_given() {
    for (settings, version) in [(vec![], env!("CARGO_PKG_VERSION")), (vec![("service.version", "7")], "7")] {
        let capture = testing::capture_with(settings).unwrap();
        orders().unwrap();
        assert_eq!(json!(capture.reports())[0]["properties"], json!({ "service.version": version }));
    }
}

#[test]
fn three_attributes_of_the_resource_are_properties_with_no_exporter() {
    let resource = "service.version=1.4%2C0,deployment.environment.name=prod,vcs.ref.head.revision=9f2c,team=data";
    let sandbox = Sandbox::new().env("OTEL_RESOURCE_ATTRIBUTES", resource).env("OTEL_SDK_DISABLED", "true");
    let keys = ["service.version", "deployment.environment.name", "vcs.ref.head.revision", "team"];
    assert_eq!(fields(&sandbox.run(&[]).quiet().report()["properties"], &keys), "1.4,0|prod|9f2c|null");
}

fn two_environments_of_one_job_draw_a_warning(database: &Database) {
    let sandbox = &database.sandbox;
    let within = |name: &str| {
        sandbox.env("OTEL_RESOURCE_ATTRIBUTES", format!("deployment.environment.name={name},service.version=2.0"))
    };
    within("prod").run(&["runs=2"]).quiet();
    within("staging").set("job.labels", "environment=staging").run(&[]).quiet();
    assert!(!sandbox.gobblin(&["doctor"]).stderr.contains("job.labels"));

    let warning = "`orders` runs with deployment.environment.name `prod` and `staging`";
    assert_has(within("staging").run(&[]).code(0).stderr, warning);
    assert_has(sandbox.query(&["show", "orders"])["warnings"][0]["message"].as_str().unwrap(), "job.labels");
    assert_has(sandbox.gobblin(&["doctor"]).stderr, warning);
    let (_server, url) = serve(sandbox);
    assert_has(get(&format!("{url}/job?name=orders")).ok(), "tell them apart with job.labels");
    // A new name for the only environment is said once.
    within("staging").run(&[]).quiet();
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs WHERE version = '2.0'"), ["5"]);
}
