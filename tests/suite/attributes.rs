//! The attributes, on each kind of function, with each outcome.

use std::error::Error;
use std::fmt::{self, Debug, Display};
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use gobblin_otel::testing::{Capture, capture};
use gobblin_otel::{Report, State, counter, job, stage, task};
use rayon::prelude::*;
use tempfile::TempDir;
use tokio::task::yield_now;
use tokio::time::timeout;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

use crate::support::assert_has;
use crate::support::in_process::builder;
use crate::support::telemetry::{Telemetry, attributes, error_of};

#[track_caller]
fn only_report(capture: &Capture) -> Report {
    assert_eq!(capture.warnings(), [""; 0]);
    let mut reports = capture.reports();
    assert_eq!(reports.len(), 1);
    reports.remove(0)
}

fn tasks_of(report: &Report) -> Vec<(&str, State)> {
    let mut tasks: Vec<_> = report.tasks().iter().map(|task| (task.name(), task.state())).collect();
    tasks.sort_by_key(|(name, _)| *name);
    tasks
}

#[job("orders")]
fn in_job(work: impl FnOnce()) {
    work();
}

#[job(name)]
async fn in_async_job(name: &str, work: impl Future<Output = ()>) {
    work.await;
}

#[task(format_args!("page-{number}"))]
async fn page(number: u32, work: impl Future<Output = ()>) {
    counter().add_records(1);
    work.await;
}

#[test]
fn names_attempts_and_fields_come_from_the_arguments() {
    struct Source {
        region: &'static str,
    }

    #[stage]
    fn load(source: &Source) {
        let _ = fetch(source, 1_usize).or_else(|_| fetch(source, 2));
    }

    #[task(
        source.region,
        attempt = attempt,
        fields(source.region, ?attempt, twice = %attempt * 2, "a b" = true, gobblin.high_watermark = 7, later = tracing::field::Empty),
    )]
    fn fetch(source: &Source, attempt: usize) -> Result<(), &'static str> {
        tracing::Span::current().record("later", "yes");
        if attempt == 1 { Err("timed out") } else { Ok(()) }
    }

    let capture = capture();
    in_job(|| load(&Source { region: "eu" }));
    let report = only_report(&capture);
    assert_eq!((report.job_name(), report.state(), report.is_confirmed()), ("orders", State::Committed, true));
    let [task] = report.tasks() else { panic!("{report:?}") };
    assert_eq!(
        (task.name(), task.stage_name(), task.attempt(), task.high_watermark()),
        ("eu", Some("load"), 2, Some(7))
    );
    assert_eq!(
        Vec::from_iter(task.properties()),
        [("a b", "true"), ("attempt", "2"), ("later", "yes"), ("source.region", "eu"), ("twice", "4")]
    );
}

#[derive(Debug)]
struct Refused(std::io::Error);

impl Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot load")
    }
}

impl Error for Refused {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

fn refused() -> Result<(), Refused> {
    Err(Refused(std::io::Error::other("disk full")))
}

#[tokio::test]
async fn an_error_keeps_its_causes_whatever_its_type() {
    #[job]
    fn typed() -> Result<(), Refused> {
        refused()
    }

    #[job]
    async fn boxed() -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(refused()?)
    }

    #[job]
    fn generic<E: Error>(result: Result<(), E>) -> Result<(), E> {
        result
    }

    #[job]
    async fn opaque() -> Result<impl Debug, impl Error> {
        refused()
    }

    #[job]
    fn with_context() -> anyhow::Result<()> {
        refused().context("at night")
    }

    #[job]
    fn text() -> Result<(), String> {
        Err("only text".to_owned())
    }

    let capture = capture();
    assert!(typed().is_err() && boxed().await.is_err() && generic(refused()).is_err() && opaque().await.is_err());
    assert!(with_context().is_err() && text().is_err());
    let reports = capture.reports();
    let chain = "cannot load: disk full";
    assert_eq!(
        Vec::from_iter(reports.iter().map(|report| (report.job_name(), report.error().unwrap()))),
        [
            ("typed", chain),
            ("boxed", chain),
            ("generic", chain),
            ("opaque", chain),
            ("with_context", "at night: cannot load: disk full"),
            ("text", "only text")
        ]
    );
}

#[tokio::test]
async fn a_panic_fails_the_work_and_goes_on() {
    let capture = capture();
    std::panic::catch_unwind(|| in_job(|| panic!("index out of range"))).unwrap_err();
    let crash = in_async_job("orders", page(0, async { panic!("index out of range") }));
    std::panic::AssertUnwindSafe(crash).catch_unwind().await.unwrap_err();
    let reports = capture.reports();
    for error in [reports[0].error(), reports[1].error(), reports[1].tasks()[0].error()] {
        assert_has(error.unwrap(), "index out of range");
    }
}

#[tokio::test]
async fn a_dropped_future_is_cancelled_even_before_its_first_poll() {
    let capture = capture();
    let pages = async {
        page(0, async {}).await;
        drop(page(1, async {}));
        let spawned = tokio::spawn(page(2, async {}));
        spawned.abort();
        spawned.await.unwrap_err();
        page(3, pending()).await;
    };
    timeout(Duration::from_millis(20), in_async_job("orders", pages)).await.unwrap_err();
    let report = only_report(&capture);
    assert_eq!((report.state(), report.records()), (State::Cancelled, 2));
    let states = Vec::from_iter(tasks_of(&report).into_iter().map(|(_, state)| state));
    assert_eq!(states, [State::Successful, State::Cancelled, State::Cancelled, State::Cancelled]);
}

#[tokio::test]
async fn a_job_ends_with_its_function_whoever_holds_its_span() {
    let capture = capture();
    let mut background = None;
    let start_pool = async { background = Some(tokio::spawn(pending::<()>().instrument(info_span!("connection")))) };
    in_async_job("orders", start_pool).await;
    assert_eq!(only_report(&capture).state(), State::Committed);
    assert!(!background.unwrap().is_finished());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn spawned_tasks_find_their_own_jobs_on_threads_that_have_no_subscriber() {
    let capture = capture();
    let spawn_pages = |first| async move {
        let pages = Vec::from_iter((first..first + 2).map(|number| tokio::spawn(page(number, yield_now()))));
        futures_util::future::try_join_all(pages).await.unwrap();
    };
    tokio::join!(in_async_job("a", spawn_pages(0)), in_async_job("b", spawn_pages(2)));
    let mut reports = capture.reports();
    reports.sort_by_key(|report| report.job_name().to_owned());
    assert_eq!(tasks_of(&reports[0]), [("page-0", State::Committed), ("page-1", State::Committed)]);
    assert_eq!(tasks_of(&reports[1]), [("page-2", State::Committed), ("page-3", State::Committed)]);
    assert_eq!((reports[0].records(), reports[1].records()), (2, 2));
}

#[tokio::test]
async fn a_future_belongs_to_the_stage_that_polls_it() {
    #[stage]
    async fn load(work: impl Future<Output = ()>) {
        work.await;
    }

    let capture = capture();
    in_async_job("orders", async { load(page(0, async {})).await }).await;
    assert_eq!(only_report(&capture).tasks()[0].stage_name(), Some("load"));
}

#[test]
fn tasks_in_a_thread_pool_join_the_job() {
    #[task(number)]
    fn part(number: u32) {
        counter().add_records(10);
    }

    let capture = capture();
    let on_thread_start = capture.on_thread_start();
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(4).start_handler(move |_| on_thread_start()).build().unwrap();
    in_job(|| pool.install(|| (0..100).into_par_iter().for_each(part)));
    let report = only_report(&capture);
    assert_eq!((report.task_count(), report.records()), (100, 1000));
}

struct Table {
    name: String,
    rows: Vec<u32>,
}

impl Table {
    #[task(self.name)]
    fn first_row(&mut self) -> Result<&mut u32, &str> {
        self.rows.first_mut().ok_or("no row")
    }

    #[task(fields(rows = self.rows.len()))]
    async fn evens(&self, (least, _): (u32, u32)) -> anyhow::Result<impl Iterator<Item = &u32>> {
        Ok(self.rows.iter().filter(move |row| **row >= least && row.is_multiple_of(2)))
    }

    #[task]
    async fn into_debug(mut self, [extra]: [u32; 1]) -> anyhow::Result<Box<dyn Debug + Send>> {
        if extra == 0 {
            return Ok(Box::new(self.name));
        }
        self.rows.push(extra);
        Ok(Box::new(self.rows))
    }

    #[task("by hand")]
    #[allow(clippy::manual_async_fn, reason = "this form is under test")]
    fn by_hand(&self) -> impl Future<Output = Result<(), Refused>> + Send {
        async { refused() }
    }
}

#[async_trait::async_trait]
trait Source {
    async fn fetch(&self, region: &str) -> anyhow::Result<usize>;
}

#[async_trait::async_trait]
impl Source for Table {
    #[task(format!("{}/{region}", self.name), fields(%region))]
    async fn fetch(&self, region: &str) -> anyhow::Result<usize> {
        yield_now().await;
        anyhow::ensure!(region == "eu", "no such region");
        Ok(self.rows.len())
    }
}

trait Sink {
    #[task]
    async fn flush(&self) {}

    async fn write(&self, row: &u32) -> anyhow::Result<()>;
}

impl Sink for Table {
    #[task]
    async fn write(&self, row: &u32) -> anyhow::Result<()> {
        anyhow::bail!("cannot write {row}")
    }
}

#[tokio::test]
async fn methods_borrow_and_return_as_they_would_without_the_attribute_and_stay_send() {
    let capture = capture();
    let work = async {
        let mut table = Table { name: "users".to_owned(), rows: vec![1, 2, 4] };
        *table.first_row().unwrap() = 6;
        assert_eq!(table.evens((3, 0)).await.unwrap().sum::<u32>(), 10);
        assert_eq!(table.fetch("eu").await.unwrap(), 3);
        assert!(table.fetch("us").await.is_err() && table.by_hand().await.is_err() && table.write(&1).await.is_err());
        table.flush().await;
        assert_eq!(format!("{:?}", table.into_debug([8]).await.unwrap()), "[6, 2, 4, 8]");
    };
    tokio::spawn(in_async_job("orders", work)).await.unwrap();
    let (good, bad) = (State::Successful, State::Failed);
    assert_eq!(
        tasks_of(&only_report(&capture)),
        [
            ("by hand", bad),
            ("evens", good),
            ("flush", good),
            ("into_debug", good),
            ("users", good),
            ("users/eu", good),
            ("users/us", bad),
            ("write", bad)
        ]
    );
}

#[tokio::test]
async fn unused_arguments_live_until_the_end_and_no_monitor_is_needed() {
    struct Guard(&'static str, Arc<Mutex<Vec<&'static str>>>);

    impl Drop for Guard {
        fn drop(&mut self) {
            self.1.lock().unwrap().push(self.0);
        }
    }

    #[task]
    async fn guarded(_first: Guard, _: Guard, order: &Mutex<Vec<&'static str>>) {
        order.lock().unwrap().push("body");
    }

    let order = Arc::default();
    guarded(Guard("first", Arc::clone(&order)), Guard("second", Arc::clone(&order)), &order).await;
    assert_eq!(*order.lock().unwrap(), ["body", "second", "first"]);
}

#[job("orders")]
#[tokio::main(flavor = "current_thread")]
async fn above_another_macro() -> anyhow::Result<()> {
    page(0, yield_now()).await;
    anyhow::bail!("the source is gone")
}

#[test]
fn the_span_is_exported_with_its_place_and_its_outcome_under_a_global_filter() {
    let dir = TempDir::new().unwrap();
    let logs = dir.path().join("logs");
    let (builder, _reports) = builder(&dir);
    let (layer, monitor) = builder.set("metrics.log.dir", logs.display()).build().unwrap();
    let subscriber = tracing_subscriber::registry().with(layer).with(tracing::level_filters::LevelFilter::OFF);
    tracing::subscriber::with_default(subscriber, || above_another_macro().unwrap_err());
    monitor.shutdown().unwrap();
    let telemetry = Telemetry::from_logs(&logs);
    let (job, task) = (telemetry.span("orders"), telemetry.span("page-0"));
    assert_eq!((error_of(job), &task.parent_span_id), (Some("the source is gone"), &job.span_id));
    let of_task = attributes(&task.attributes);
    assert_eq!((&of_task["code.file.path"], &of_task["gobblin.records"]), (&file!().into(), &1.into()));
}

#[tokio::test]
async fn an_argument_that_panics_when_it_is_dropped_fails_the_work() {
    struct Writer;

    impl Drop for Writer {
        fn drop(&mut self) {
            panic!("the last flush failed");
        }
    }

    #[job]
    fn partly_used(sink: (u64, Writer)) {
        counter().add_records(sink.0);
    }

    #[job]
    async fn unused(_: Writer) {}

    let capture = capture();
    std::panic::catch_unwind(|| partly_used((1, Writer))).unwrap_err();
    std::panic::AssertUnwindSafe(unused(Writer)).catch_unwind().await.unwrap_err();
    assert_eq!(Vec::from_iter(capture.reports().iter().map(Report::state)), [State::Failed; 2]);
}

#[tokio::test]
async fn a_job_that_ends_before_its_futures_are_polled_has_not_succeeded() {
    let capture = capture();
    let abandon = async {
        let mut pages = tokio::task::JoinSet::new();
        pages.spawn(page(0, async {}));
        pages.spawn(page(1, async {}));
    };
    in_async_job("orders", abandon).await;
    yield_now().await;
    let report = only_report(&capture);
    assert_eq!(report.state(), State::Failed);
    assert_eq!(tasks_of(&report), [("page-0", State::Cancelled), ("page-1", State::Cancelled)]);
}

#[tokio::test]
async fn a_returned_future_has_the_output_that_its_function_names() {
    #[task]
    fn pinned() -> std::pin::Pin<Box<dyn Future<Output = Result<(), String>> + Send>> {
        Box::pin(async { Ok(()) })
    }

    #[task]
    fn boxed(text: &str) -> futures_util::future::BoxFuture<'_, anyhow::Result<u8>> {
        async move { Ok(text.parse()?) }.boxed()
    }

    let capture = capture();
    let both = async {
        pinned().await.unwrap();
        boxed("many").await.unwrap_err();
    };
    in_async_job("orders", both).await;
    assert_eq!(tasks_of(&only_report(&capture)), [("boxed", State::Failed), ("pinned", State::Successful)]);
}

#[test]
fn a_task_whose_job_or_stage_is_unknown_is_said_and_holds_the_jobs_points_back() {
    #[task]
    fn part() {}

    let capture = capture();
    let in_a_pool = || {
        let on_thread_start = capture.on_thread_start();
        let work = move || {
            on_thread_start();
            part();
        };
        std::thread::spawn(work).join().unwrap();
        anyhow::Ok(())
    };
    let beside_another = |first: &gobblin_otel::Job| {
        first.set_high_watermark(9);
        job("b").run(|_| in_a_pool())
    };
    job("a").run(beside_another).unwrap();
    assert_eq!(capture.reports()[1].high_watermark(), None);
    assert_has(capture.warnings().concat(), "`a` moves no cursor or watermark of its own");

    job("c").run(|job| job.stage("x").run(|_| job.stage("y").run(|_| in_a_pool()))).unwrap();
    assert_has(capture.warnings().concat(), "stages of `c` run side by side");
}

#[test]
fn a_task_that_a_filter_around_the_layer_hides_does_not_end_its_job() {
    #[task]
    fn hidden() {}

    let dir = TempDir::new().unwrap();
    let (builder, reports) = builder(&dir);
    let (layer, monitor) = builder.build().unwrap();
    let filter = tracing_subscriber::filter::filter_fn(|metadata| metadata.name() != "hidden");
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer.with_filter(filter)), || {
        in_job(|| {
            hidden();
            counter().add_records(3);
        });
    });
    monitor.shutdown().unwrap();
    assert_eq!(reports.recv().unwrap().records(), 3);
}
