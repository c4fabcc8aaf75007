//! `gobblin partitions`, and its route.

use serde_json::json;

use super::load;
use crate::history::each;
use crate::support::assert_has;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::get;
use crate::web::serve;

on_each_database!(gaps_follow_the_stored_schedule_and_slips_make_none);

fn gaps_follow_the_stored_schedule_and_slips_make_none(database: &Database) {
    let sandbox = &database.sandbox;
    let missing = || sandbox.gobblin(&["partitions", "orders", "--missing"]).code(0);
    // 4 December is a Friday.
    for (day, program) in [("08", "true"), ("03", "false"), ("02", "true"), ("02", "false")] {
        load(sandbox, &format!("2026-12-{day}"), program);
    }
    assert_eq!(missing().quiet().stdout, "2026-12-03\n2026-12-04\n2026-12-05\n2026-12-06\n2026-12-07\n");

    load(&sandbox.set("job.partitions.cron", "30 2 * * 1-5"), "2026-12-08", "true").quiet();
    for slip in ["9999-12-01", "0026-12-01"] {
        load(sandbox, slip, "true").quiet();
    }
    let listed = sandbox.gobblin(&["partitions", "orders", "--json"]).code(0);
    assert_eq!(listed.stderr.lines().count(), 1, "{}", listed.stderr);
    assert_has(&listed.stderr, "`0026-12-01`, `9999-12-01` are no dates like the job's other partitions");
    let listed: serde_json::Value = serde_json::from_str(&listed.stdout).unwrap();
    let dates =
        ["02|FAILED", "03|FAILED", "04|MISSING", "07|MISSING", "08|COMMITTED"].map(|day| format!("2026-12-{day}"));
    let slips = ["0026-12-01|COMMITTED", "9999-12-01|COMMITTED"].map(String::from);
    assert_eq!(each(&listed, &["partition", "state"]), [&dates[..], &slips[..]].concat());
    let of_second = each(&sandbox.query(&["runs", "--partition", "2026-12-02"]), &["job id"]);
    assert_eq!(each(&listed, &["job id", "committed job id"])[0], of_second.join("|"));
    assert_eq!(listed[2]["job id"], json!(null));
    assert_has(sandbox.gobblin(&["partitions", "orders"]).stdout, "FAILED, but committed before");

    let (_server, url) = serve(sandbox);
    assert_eq!(get(&format!("{url}/api/partitions?job=orders")).json(), listed);
    let uncommitted = get(&format!("{url}/api/partitions?job=orders&missing=true")).json();
    assert_eq!(each(&uncommitted, &["partition"]), ["2026-12-03", "2026-12-04", "2026-12-07"]);
    assert_eq!(each(&get(&format!("{url}/api/runs?partition=2026-12-03")).json(), &["job state"]), ["FAILED"]);
    let page = get(&format!("{url}/job?name=orders&partition=2026-12-02")).ok();
    for part in ["2026-12-04: missing", "2026-12-02: committed, but not", "are no dates"] {
        assert_has(&page, part);
    }
    assert_eq!(page.matches("<tr id=\"run-").count(), 2);

    for slip in ["9999-12-01", "0026-12-01"] {
        sandbox.gobblin(&["partitions", "orders", "--forget", slip]).code(0);
    }
    assert_has(sandbox.gobblin(&["partitions", "orders", "--forget", "x"]).code(1).stderr, "has had the partition `x`");
    load(&sandbox.set("job.partitions.cron", ""), "2026-12-08", "true").quiet();
    assert_eq!(missing().quiet().stdout.lines().count(), 5);
}

#[test]
fn months_and_hours_have_gaps_too_and_each_copy_has_its_own() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let forms = [
        ("a", ["2025-11", "2026-02"], "2025-12\n2026-01\n"),
        ("b", ["2024-02-29T22", "2024-03-01T01"], "2024-02-29T23\n2024-03-01T00\n"),
    ];
    for (tenant, partitions, gaps) in forms {
        let label = format!("tenant={tenant}");
        for partition in partitions {
            load(&sandbox.set("job.labels", &label), partition, "true").quiet();
        }
        assert_eq!(sandbox.gobblin(&["partitions", "orders", "--label", &label, "--missing"]).quiet().stdout, gaps);
    }
    assert_has(sandbox.gobblin(&["partitions", "orders"]).code(2).stderr, "pick one with --label");
    sandbox.run(&["job=plain"]).quiet();
    assert_has(sandbox.gobblin(&["partitions", "plain", "--missing"]).code(0).stderr, "has had a partition");

    let (_server, url) = serve(&sandbox);
    let status = |query: &str| get(&format!("{url}/api/partitions?{query}")).status;
    assert_eq!(["job=orders&label=tenant%3Da", "job=orders", "job=none", ""].map(status), [200, 400, 404, 400]);
}

#[test]
fn xargs_gets_each_name_exactly_or_not_at_all() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let names = [r#"a "b" c's \d"#, "zürich $HOME"];
    for name in names.into_iter().chain(["-rf", "two\nlines", &"x".repeat(300)]) {
        load(&sandbox, name, "false").code(1);
    }
    let listed = sandbox.gobblin(&["partitions", "orders", "--missing"]).code(1);
    assert_eq!(listed.stderr.matches("is left out").count(), 3, "{}", listed.stderr);
    for xargs in [r"xargs -I @ printf '%s\n' @", r"xargs -n 1 printf '%s\n'"] {
        let script = format!("gobblin partitions orders --missing | {xargs}");
        let printed = sandbox.launch(sandbox.command("sh", &["-c", &script])).finish().code(0).stdout;
        assert_eq!(Vec::from_iter(printed.lines()), names);
    }
    assert_eq!(sandbox.query(&["partitions", "orders", "--missing"]).as_array().unwrap().len(), 5);
}
