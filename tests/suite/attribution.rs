//! Counts and failures go where the span tree says, whatever the threads, levels and filters.

use std::collections::BTreeMap;

use gobblin_otel::testing::capture;
use gobblin_otel::{State, counter};
use rayon::prelude::*;
use tempfile::TempDir;
use tracing::{Span, debug_span, dispatcher, error, error_span, info, info_span, trace, trace_span, warn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, registry};

use crate::support::assert_has;
use crate::support::in_process::builder;
use crate::support::telemetry::Telemetry;

/// Runs `work` on another thread that has the current subscriber, and no current span.
fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let dispatch = dispatcher::get_default(Clone::clone);
    std::thread::scope(|scope| scope.spawn(|| dispatcher::with_default(&dispatch, work)).join().unwrap())
}

/// What a job or a task should come to.
#[derive(Clone, Debug, Default, PartialEq)]
struct Expected {
    records: u64,
    has_error: bool,
    /// The name of the job or task above it.
    parent: String,
}

/// Grows a random tree of spans, and notes what each job and task in it should come to.
struct Tree {
    rng: fastrand::Rng,
    expected: BTreeMap<String, Expected>,
}

impl Tree {
    /// Does some work in the current span, which lies in the job or task called `unit`.
    fn work(&mut self, unit: &str, depth: u32) {
        for _ in 0..self.rng.u8(1..4) {
            let records = self.rng.u64(1..100);
            let expected = self.expected.get_mut(unit).unwrap();
            match self.rng.u8(..if depth < 4 { 16 } else { 7 }) {
                0..=1 => counter().add_records(records),
                2..=3 => trace!(gobblin.records = records),
                4..=5 => {
                    let parent = Span::current();
                    on_another_thread(|| info!(parent: &parent, gobblin.records = records));
                }
                6 => {
                    trace!(gobblin.error = "failed");
                    expected.has_error = true;
                    continue;
                }
                _ => {
                    self.child(unit, depth);
                    continue;
                }
            }
            expected.records += records;
        }
    }

    /// Makes a span beneath the current one, here or on another thread, and works in it likewise.
    fn child(&mut self, unit: &str, depth: u32) {
        let kind = self.rng.u8(..7);
        let mut name = unit.to_owned();
        if kind >= 4 {
            name = format!("task-{}", self.expected.len());
            self.expected.insert(name.clone(), Expected { parent: unit.into(), ..Expected::default() });
        }
        let parent = Span::current();
        let span = match kind {
            0 => trace_span!("plain"),
            1 => info_span!("plain"),
            2 => error_span!(target: "other", "plain"),
            3 => on_another_thread(|| debug_span!(parent: &parent, "plain")),
            4 => trace_span!("task", gobblin.task = name),
            5 => info_span!("task", gobblin.task = name),
            _ => on_another_thread(|| info_span!(parent: &parent, "task", gobblin.task = name)),
        };
        if self.rng.bool() {
            span.in_scope(|| self.work(&name, depth + 1));
        } else {
            on_another_thread(|| span.in_scope(|| self.work(&name, depth + 1)));
        }
    }
}

#[test]
fn any_tree_of_spans_gives_the_same_reports_under_any_filter() {
    for seed in 0..24 {
        let mut tree = Tree { rng: fastrand::Rng::with_seed(seed), expected: BTreeMap::new() };
        let log_filter = ["off", "error", "info", "trace"][seed as usize % 4];
        let traces_filter = [None, Some("off"), Some("info")][seed as usize % 3];
        let dir = TempDir::new().unwrap();
        let (mut builder, reports) = builder(&dir);
        if let Some(filter) = traces_filter {
            builder = builder.set("metrics.log.dir", dir.path().join("logs").display()).set("traces.filter", filter);
        }
        let (layer, monitor) = builder.set("job.adopt.orphans", true).build().unwrap();
        let log = fmt::layer().with_writer(std::io::sink).with_filter(EnvFilter::new(log_filter));
        tracing::subscriber::with_default(registry().with(layer).with(log), || {
            // With several jobs open, nothing that loses its way can be adopted.
            let jobs = ["a", "b", "c", "d"].map(|name| (name, info_span!("job", gobblin.job = name)));
            for (name, span) in &jobs {
                tree.expected.insert(name.to_string(), Expected::default());
                span.in_scope(|| tree.work(name, 0));
            }
        });
        monitor.shutdown().unwrap();

        let mut found = BTreeMap::new();
        for report in reports.try_iter() {
            let mut own_records = report.records();
            for task in report.tasks() {
                own_records -= task.records();
                found.insert(task.name().to_owned(), (task.records(), task.state() == State::Failed));
            }
            let has_own_error = report.error() == Some("failed");
            let has_failed_task = report.tasks().iter().any(|task| task.state() == State::Failed);
            assert_eq!(report.state() == State::Failed, has_own_error || has_failed_task, "seed {seed}");
            found.insert(report.job_name().to_owned(), (own_records, has_own_error));
        }
        let expected = tree.expected.iter().map(|(name, unit)| (name.clone(), (unit.records, unit.has_error)));
        assert_eq!(found, expected.collect(), "seed {seed}");
        if traces_filter.is_some() {
            assert_trace_has_tree(&Telemetry::from_logs(&dir.path().join("logs")), &tree.expected);
        }
    }
}

/// Each task's span lies beneath that of its job or task, with only plain spans between them.
fn assert_trace_has_tree(telemetry: &Telemetry, expected: &BTreeMap<String, Expected>) {
    for (name, unit) in expected.iter().filter(|(_, unit)| !unit.parent.is_empty()) {
        let mut span = telemetry.span(name);
        loop {
            span = telemetry.spans.iter().find(|parent| parent.span_id == span.parent_span_id).expect("its parent");
            if span.name != "plain" {
                break;
            }
        }
        assert_eq!(span.name, unit.parent, "above {name}");
    }
}

#[test]
fn a_failure_that_can_fail_nothing_is_said() {
    let capture = capture();
    error!(gobblin.error = "with no job");
    info_span!("task", gobblin.task = "orphan", gobblin.error = "of an orphan task");
    let (job_span, task_span) = gobblin_otel::job("orders")
        .run(|job| {
            let task_span = job.task("a").run(|task| anyhow::Ok(task.span().clone()))?;
            error!(parent: &task_span, gobblin.error = "after its task");
            anyhow::Ok((job.span().clone(), task_span))
        })
        .unwrap();
    error!(parent: &job_span, gobblin.error = "after its job");
    info_span!(parent: &task_span, "task", gobblin.task = "late").in_scope(|| error!(gobblin.error = "of a late task"));

    let warnings = capture.warnings().join("\n");
    for error in ["with no job", "of an orphan task", "after its task", "after its job", "of a late task"] {
        assert_has(&warnings, &format!(": {error}\n"));
    }
    assert_has(&warnings, "5 failures belonged to no running task or job");
    assert_eq!(capture.reports()[0].warnings().collect::<Vec<_>>(), [("after its task", 1)]);
}

#[test]
fn an_attempt_does_not_replace_a_task_of_its_name_beneath_another_task() {
    let eu = |step: &str, attempt: u32, fails: bool| {
        let _step = info_span!("step", gobblin.task = step).entered();
        let _eu = info_span!("eu", gobblin.task = "eu", gobblin.attempt = attempt).entered();
        info!(gobblin.records = 1);
        if fails {
            error!(gobblin.error = "timed out");
        }
    };
    let capture = capture();
    for retried_step in ["load", "extract"] {
        info_span!("job", gobblin.job = "orders").in_scope(|| {
            eu("extract", 1, true);
            eu(retried_step, 2, false);
        });
    }
    let outcomes: Vec<_> = capture.reports().iter().map(|report| (report.state(), report.records())).collect();
    assert_eq!(outcomes, [(State::Failed, 2), (State::Committed, 1)]);
}

#[test]
fn the_last_errors_are_kept_whatever_came_before() {
    let capture = capture();
    for level_is_error in [false, true] {
        info_span!("job", gobblin.job = "orders").in_scope(|| {
            for row in 0..100 {
                if level_is_error { error!(row, "skipped") } else { warn!(row, "skipped") }
            }
            error!("the disk is full");
            warn!("giving up");
        });
    }
    for report in capture.reports() {
        let warnings: Vec<_> = report.warnings().map(|(message, _)| message).collect();
        assert_eq!((warnings[0], warnings[19]), ("skipped row=0", "the disk is full"));
        assert_eq!(serde_json::to_value(&report).unwrap()["omitted warnings"], 82);
    }
}

/// The README's pipeline, with lines in the place of files.
#[tracing::instrument(skip_all, fields(gobblin.job = "orders"))]
fn ingest(lines: &[&str]) {
    lines
        .par_iter()
        .for_each(|line| info_span!("load", gobblin.task = line).in_scope(|| counter().add_record(line.len())));
}

#[test]
fn a_capture_says_what_to_do_about_a_thread_pool_and_that_works() {
    let capture = capture();
    ingest(&["one", "three"]);
    assert_has(capture.warnings().join("\n"), "Capture::on_thread_start");

    let on_thread_start = capture.on_thread_start();
    let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| on_thread_start()).build().unwrap();
    pool.install(|| ingest(&["one", "three"]));
    let report = &capture.reports()[1];
    assert_eq!((report.task_count(), report.records(), report.bytes()), (2, 2, 8));
}

#[test]
fn a_pooled_connections_span_does_not_keep_the_job_open() {
    let capture = capture();
    let _connection =
        info_span!("job", gobblin.job = "orders").in_scope(|| debug_span!(target: "h2::proto", "Connection"));
    assert_eq!(capture.reports()[0].state(), State::Committed);
}
