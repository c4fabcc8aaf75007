//! A history that is deleted or replaced while it is in use.

use super::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::get;
use crate::support::{assert_has, eventually};
use crate::web::serve;

on_each_database!(the_open_run_and_later_ones_outlive_the_history);

fn wait_for_tasks(database: &Database, count: usize) {
    let shown = || database.sandbox.gobblin(&["show", "orders", "--json"]).stdout;
    eventually("the tasks", || (shown().matches("\"task name\"").count() >= count).then_some(()));
}

fn the_open_run_and_later_ones_outlive_the_history(database: &Database) {
    let (_server, url) = serve(&database.sandbox);
    let served = || each(&get(&format!("{url}/api/runs")).json(), &["job name", "job state", "records"]);
    database.sandbox.run(&["job=earlier"]).quiet();
    let running = database.sandbox.start(&["runs=2", "sink=none"]);
    wait_for_tasks(database, 3);
    assert_eq!(served().len(), 2);

    database.delete();
    assert_has(running.finish().code(0).stderr, "was deleted or replaced; job_orders_");
    assert_eq!(served(), ["orders|COMMITTED|11"; 2]);
    let runs = database.sandbox.query(&["runs"]);
    let interrupted = database.sandbox.query(&["show", &fields(&runs[1], &["job id"])]);
    assert_has(interrupted["warnings"].to_string(), "deleted or replaced during this run");
}

#[test]
#[cfg(unix)]
fn a_file_that_is_moved_into_place_is_used_from_then_on() {
    let backup = Database::new(Kind::Sqlite);
    backup.sandbox.run(&["job=restored"]).quiet();
    let database = Database::new(Kind::Sqlite);
    let file = database.sandbox.path("work/history.db");
    let (_server, url) = serve(&database.sandbox);
    let served = || each(&get(&format!("{url}/api/runs")).json(), &["job name"]);
    let running = database.sandbox.start(&["sink=none"]);
    wait_for_tasks(&database, 3);
    assert_eq!(served(), ["orders"]);

    // The old file's log stays where it is, and must not be applied to the new one.
    std::fs::rename(backup.sandbox.path("work/history.db"), file).unwrap();
    assert_has(running.finish().code(0).stderr, "was deleted or replaced");
    assert_eq!(served(), ["orders", "restored"]);
    assert_eq!(database.select(&["integrity_check"], "FROM pragma_integrity_check"), ["ok"]);
}
