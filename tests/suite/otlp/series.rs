//! What a backend needs to work out an increase: series that are distinct, repeat, and start at 0.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::collector::Collector;
use crate::support::pipeline::Sandbox;
use crate::support::telemetry::Point;

/// The values of `service.instance.id` under which the processes that `run` starts send metrics.
fn instances(sandbox: &Sandbox, run: impl Fn(&Sandbox)) -> BTreeSet<String> {
    let collector = Collector::start();
    run(&sandbox.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url));
    let points = collector.telemetry().points;
    points.into_iter().map(|point| point.instance.unwrap().as_str().unwrap().to_owned()).collect()
}

fn run_one(sandbox: &Sandbox) {
    sandbox.run(&[]).code(0);
}

#[test]
fn processes_that_run_at_once_have_distinct_ids_which_the_next_ones_take_again() {
    let three_at_once = |sandbox: &Sandbox| {
        for running in [(); 3].map(|()| sandbox.start(&[])) {
            running.finish().code(0);
        }
    };
    let sandbox = Sandbox::new();
    let first = instances(&sandbox, three_at_once);
    assert_eq!(first.len(), 3);
    let elsewhere = Collector::start();
    sandbox.env("OTEL_EXPORTER_OTLP_ENDPOINT", &elsewhere.url).start(&["sink=none"]).kill();
    assert_eq!(instances(&sandbox, three_at_once), first);
    assert!(first.is_disjoint(&instances(&Sandbox::new(), run_one)), "another folder's locks cannot be seen");
}

#[test]
fn a_runs_workers_have_distinct_ids_even_if_one_soon_follows_another() {
    let run = |sandbox: &Sandbox| {
        let owner = sandbox.start(&["handover=handover"]);
        let worker = sandbox.env("GOBBLIN_RUN", std::fs::read_to_string(sandbox.path("handover")).unwrap());
        for _ in 0..2 {
            worker.run(&["role=inherited"]).code(0);
        }
        owner.finish().code(0);
    };
    let sandbox = Sandbox::new();
    let first = instances(&sandbox, run);
    assert_eq!((first.len(), instances(&sandbox, run)), (3, first));
}

#[test]
fn an_arrays_element_keeps_its_id_from_one_job_to_the_next() {
    let sandbox = Sandbox::new();
    let element =
        |job, element| instances(&sandbox.env("SLURM_ARRAY_JOB_ID", job).env("SLURM_ARRAY_TASK_ID", element), run_one);
    assert_ne!(element("100", "3"), element("100", "4"));
    assert_eq!(element("100", "4"), element("200", "4"));
}

#[test]
fn the_users_id_wins_and_a_folder_that_cannot_be_made_still_gives_one() {
    let sandbox = Sandbox::new();
    let given = sandbox.env("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=mine");
    assert_eq!(instances(&given, run_one), ["mine".to_owned()].into());
    std::fs::write(sandbox.path("file"), "").unwrap();
    let homeless = sandbox.set("work.dir", sandbox.path("file/work"));
    assert_ne!(instances(&homeless, run_one), instances(&homeless, run_one));
}

#[test]
fn every_counter_and_histogram_starts_at_zero_and_never_falls() {
    for interval in ["20", "60000"] {
        let collector = Collector::start();
        let sandbox = collector.sandbox().set("metrics.report.interval", interval);
        sandbox.run(&["runs=2", "watermark=1", "sleep_ms=50"]).quiet();
        let mut series: BTreeMap<String, Vec<Point>> = BTreeMap::new();
        for point in collector.telemetry().points.into_iter().filter(|point| point.only_grows) {
            series.entry(format!("{} {:?}", point.name, point.attributes)).or_default().push(point);
        }
        for name in ["gobblin.job.duration", "gobblin.task.records", "gobblin.job.named_counts", "process.cpu.time"] {
            assert!(series.keys().any(|key| key.starts_with(name)), "{name}");
        }
        for (key, points) in series {
            assert_eq!(points[0].value, 0.0, "{key}");
            for pair in points.windows(2) {
                assert!(pair[0].value <= pair[1].value && pair[0].time_ns < pair[1].time_ns, "{key}");
            }
        }
    }
}
