//! Metric logs and trace logs.

use crate::support::collector::Collector;
use crate::support::pipeline::Sandbox;
use crate::support::telemetry::{Telemetry, error_of};
use crate::support::{assert_has, contents_under, eventually, files_under};

fn logging() -> Sandbox {
    Sandbox::new().set("metrics.log.dir", "logs")
}

#[test]
fn each_run_has_its_own_files_with_every_tasks_final_values() {
    let sandbox = logging().set("metrics.reporting.file.suffix", "txt");
    let reports = sandbox.run(&["runs=2", "tasks=700"]).quiet().reports();
    let mut expected: Vec<_> = reports
        .iter()
        .flat_map(|report| {
            ["txt.metrics.log", "traces.log"]
                .map(|end| sandbox.path(&format!("logs/orders/{}.{end}", report["job id"].as_str().unwrap())))
        })
        .collect();
    expected.sort();
    assert_eq!(files_under(&sandbox.path("logs")), expected);
    let telemetry = Telemetry::from_logs(&sandbox.path("logs"));
    assert_eq!(
        (telemetry.series("gobblin.task.bytes").len(), telemetry.sum("gobblin.task.bytes"), telemetry.spans.len()),
        (1400, 70_000.0, 1402)
    );
}

#[test]
fn the_text_format_has_gobblins_names_and_reports_while_the_job_runs() {
    let sandbox = logging()
        .set("metrics.log.format", "Text")
        .set("traces.log.enabled", "false")
        .set("metrics.report.interval", "50");
    let running = sandbox.start(&["watermark=1"]);
    eventually("the open task", || contents_under(&sandbox.path("logs")).contains("_2.records 1\n").then_some(()));
    let report = running.finish().quiet().report();
    let (id, log) = (report["job id"].as_str().unwrap(), contents_under(&sandbox.path("logs")));
    let lines: Vec<Vec<_>> = log.lines().map(|line| line.split(' ').collect()).collect();
    assert!(
        lines.iter().all(|line| line.len() == 3 && line[0].ends_with('Z') && line[2].parse::<f64>().is_ok()),
        "{log}"
    );
    let names: Vec<_> =
        lines[lines.len() - 5..].iter().map(|line| line[1].strip_prefix(&format!("JOB.{id}.")).unwrap()).collect();
    assert_eq!(names, ["records", "recordsPerSecond", "bytes", "bytesPerSecond", "count.rejected"]);
    assert_has(&log, &format!(" JOB.{id}.bytes 110\n"));
    assert_has(&log, &format!(" TASK.{}.records 5\n", report["task states"][1]["task id"].as_str().unwrap()));
}

#[test]
fn files_can_be_switched_off() {
    for (key, left) in [("metrics.reporting.file.enabled", 0), ("metrics.enabled", 1)] {
        let sandbox = logging().set(key, "false");
        sandbox.run(&[]).quiet();
        assert_eq!(files_under(&sandbox.path("logs")).len(), left, "{key}");
    }
}

#[test]
fn odd_names_and_huge_errors_harm_nothing_and_stay_in_the_folder() {
    for name in ["../../escape", "/etc/passwd", "..", "", "a\r\nb\x1b[2J", "注文 🦀", &"x".repeat(1000)] {
        let collector = Collector::start();
        let sandbox = collector.sandbox().set("metrics.log.dir", "deep/er/logs");
        let finished = sandbox
            .run(&[
                &format!("job={name}"),
                &format!("task={name}"),
                "tasks=6",
                "fail=6",
                "error=漢🦀\\0",
                "error_repeat=131072",
            ])
            .quiet();
        assert!(!finished.stderr.contains('\x1b'));
        let report = finished.report();
        assert_eq!(report["job name"], name);
        let error = report["task states"][0]["exception"].as_str().unwrap();
        assert!(error.starts_with("head 漢🦀") && error.ends_with(" tail") && error.len() <= 16 << 10);
        let files = files_under(&sandbox.path(""));
        assert_eq!(files.len(), 2, "{files:?}");
        assert!(
            files.iter().all(|file| file.parent().unwrap().parent().unwrap() == sandbox.path("deep/er/logs")),
            "{files:?}"
        );
        for telemetry in [collector.telemetry(), Telemetry::from_logs(&sandbox.path("deep"))] {
            assert_eq!(
                (error_of(telemetry.span(&format!("{name}-0"))), telemetry.sum("gobblin.job.records")),
                (Some(error), 30.0)
            );
        }
    }
}

#[test]
fn a_folder_that_cannot_be_written_costs_a_warning() {
    let sandbox = logging();
    std::fs::write(sandbox.path("logs"), "a file is in the way").unwrap();
    let finished = sandbox.run(&[]).code(0);
    assert_eq!((&finished.report()["records"], finished.stderr.matches("cannot write").count()), (&10.into(), 1));
    assert_has(finished.stderr, "3 spans did not reach the trace log");
}

#[test]
fn a_full_log_still_takes_the_jobs_own_figures() {
    let sandbox = logging().set("metrics.log.max.size", "64KiB");
    assert_has(sandbox.run(&["tasks=20000", "sink=none"]).code(0).stderr, "metrics.log.max.size");
    let telemetry = Telemetry::from_logs(&sandbox.path("logs"));
    assert!(telemetry.spans.len() < 1000 && error_of(telemetry.span("orders")).is_none());
    assert_eq!(telemetry.sum("gobblin.job.records"), 100_000.0);
}
