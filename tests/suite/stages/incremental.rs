//! The example `incremental`, killed at random points.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::builder;
use crate::history::each;
use crate::support::database::{Database, Kind};
use crate::support::files_under;

const ROWS: u64 = 65_000;

fn is_bad(id: u64) -> bool {
    id.is_multiple_of(500)
}

fn line(id: u64) -> String {
    if is_bad(id) { format!("{id},n/a\n") } else { format!("{id},{}.25\n", id % 90) }
}

/// The ids in the folder, with any repeats.
fn loaded(database: &Database) -> Vec<u64> {
    let mut ids = Vec::new();
    for file in files_under(&database.sandbox.path("out")) {
        if file.extension().unwrap() == "csv" {
            let rows = std::fs::read_to_string(file).unwrap();
            ids.extend(rows.lines().map(|row| row.split(',').next().unwrap().parse::<u64>().unwrap()));
        }
    }
    ids
}

#[test]
fn it_loads_each_row_once_and_never_resumes_past_one_that_it_did_not_load() {
    let source: String = (0..ROWS).map(line).collect();
    let start = |database: &Database| {
        let sandbox = database.sandbox.with_path();
        std::fs::write(sandbox.path("orders.csv"), &source).unwrap();
        sandbox.launch(sandbox.command("incremental", &["orders.csv", "out"]))
    };
    let undisturbed = Database::new(Kind::Sqlite);
    let began = Instant::now();
    start(&undisturbed).finish().quiet();
    let whole_time = began.elapsed();
    let first_run = &undisturbed.sandbox.query(&["runs"])[6];
    assert_eq!(
        each(&first_run["stages"], &["stage name", "records", "counters", "retry count"]),
        ["extract|10000|{}|0", r#"transform|9980|{"rejected":20}|0"#, "load|9980|{}|1"]
    );
    assert_eq!(first_run["records"], 9980);

    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let database = Database::new(Kind::Sqlite);
        for _ in 0..6 {
            let running = start(&database);
            std::thread::sleep(Duration::from_millis(2) + whole_time.mul_f64(random.f64() / 3.0));
            running.kill();
            let cursor = builder(&database).history().unwrap().job_cursor("orders").unwrap();
            let rows_before = source[..cursor.map_or(0, |offset| offset.parse().unwrap())].lines().count() as u64;
            let loaded = BTreeSet::from_iter(loaded(&database));
            assert!((0..rows_before).all(|id| is_bad(id) || loaded.contains(&id)), "seed {seed}");
        }
        start(&database).finish().code(0);
        assert!(loaded(&database).into_iter().eq((0..ROWS).filter(|id| !is_bad(*id))), "seed {seed}");
    }
}
