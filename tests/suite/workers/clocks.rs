//! The last cursor of a run whose hosts' clocks disagree. `faketime` sets the clocks.

use gobblin_otel::{Job, job};
use tracing_subscriber::prelude::*;

use crate::support::database::{Database, Kind};

/// The cursor of a run whose steps follow one another. Each is the owner, or a worker whose clock is that far off.
fn last_cursor(steps: &[&str]) -> String {
    let database = Database::new(Kind::Sqlite);
    // SQLite has only its writers' clocks, so a deadline must outlast their differences.
    let sandbox = database.sandbox.with_path().set("job.heartbeat.interval", "10h");
    drop(gobblin_otel::testing::capture());
    let builder = || {
        let builder = gobblin_otel::builder().set("work.dir", sandbox.path("work").display());
        builder.set("job.heartbeat.interval", "10h").set("shutdown.timeout", "60s")
    };
    let work = |job: &Job| {
        for (number, &step) in steps.iter().enumerate() {
            if step == "owner" {
                job.set_cursor(number);
                continue;
            }
            let workers = sandbox.env("GOBBLIN_RUN", job.handover().to_string());
            let arguments = ["-f", step, "pipeline", "role=inherited", "tasks=0", &format!("cursor={number}")];
            workers.launch(workers.command("faketime", &arguments)).finish().code(0);
        }
        anyhow::Ok(())
    };
    let history = builder().history().unwrap();
    let (layer, monitor) = builder().build().unwrap();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || job("orders").run(work)).unwrap();
    let at_once = history.job_cursor("orders").unwrap();
    monitor.shutdown().unwrap();
    assert_eq!(history.job_cursor("orders").unwrap(), at_once, "{steps:?}");
    at_once.unwrap()
}

#[test]
#[ignore = "needs faketime"]
fn the_cursor_of_the_last_step_wins_whatever_the_clocks_say() {
    let cases: [&[&str]; 7] = [
        &["+1h", "+0"],
        &["+0", "-1h", "-2h"],
        &["owner", "-1h"],
        &["owner", "+1h"],
        &["+1h", "owner"],
        &["+1h", "owner", "-1h"],
        &["owner", "-1h", "owner"],
    ];
    for steps in cases {
        assert_eq!(last_cursor(steps), (steps.len() - 1).to_string(), "{steps:?}");
    }
}
