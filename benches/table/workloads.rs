//! What runs in a process of its own, with a global subscriber as a pipeline has. Each prints its figures.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::metrics::{ManualReader, SdkMeterProvider};
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};
use tracing::info_span;
use tracing_subscriber::prelude::*;

use crate::measure::thread_clock;

/// The nanoseconds of this thread's CPU, and of the clock, that each call takes.
fn nanoseconds_each(calls: u64, call: impl Fn(u64)) -> [f64; 2] {
    let began = Instant::now();
    let cpu = thread_clock();
    (0..calls).for_each(call);
    [thread_clock() - cpu, began.elapsed().as_nanos() as f64].map(|total| total / calls as f64)
}

/// Prints [`nanoseconds_each`].
fn time_each(calls: u64, call: impl Fn(u64)) {
    let [cpu, clock] = nanoseconds_each(calls, call);
    print!("{cpu} {clock} ");
}

/// The least that the stock exporter needs: it runs outside any async runtime.
#[derive(Debug)]
struct PlainHttp;

#[async_trait::async_trait]
impl HttpClient for PlainHttp {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let mut server = TcpStream::connect(request.uri().authority().ok_or("no host")?.as_str())?;
        let head = format!("POST /v1/traces HTTP/1.1\r\ncontent-length: {}\r\n\r\n", request.body().len());
        server.write_all(&[head.as_bytes(), request.body()].concat())?;
        server.read_exact(&mut [0; 38])?;
        Ok(Response::new(Bytes::new()))
    }
}

fn task(number: u64) {
    info_span!("load", gobblin.task = %format_args!("part-{number}")).in_scope(|| black_box(()));
}

#[gobblin_otel::task(format_args!("part-{number}"))]
fn attribute_task(number: u64) {
    black_box(());
}

fn stage(number: u64) {
    info_span!("load", gobblin.stage = %format_args!("step-{}", number % 100)).in_scope(|| black_box(()));
}

/// One run whose tasks each leave a watermark and a cursor. Before it, prints the milliseconds that reading all the
/// earlier ones takes, and how many there were.
fn resume(partitions: u64) -> anyhow::Result<()> {
    let history = gobblin_otel::builder().history()?;
    let began = Instant::now();
    let points = history.resume_points("orders")?;
    print!("{} {} ", began.elapsed().as_secs_f64() * 1000.0, points.tasks().count());
    gobblin_otel::job("orders").run(|job| {
        for number in 0..partitions {
            job.task(number).run(|task| {
                task.set_high_watermark(points.high_watermark(&number.to_string())?.unwrap_or(0) + 1);
                task.set_cursor(format_args!("page-{number}"));
                anyhow::Ok(())
            })?;
        }
        Ok(())
    })
}

/// A stock span that is exported with the name and the attributes that [`task`] is.
fn stock_task(number: u64) {
    let name = format!("part-{number}");
    let span = info_span!(
        "load",
        otel.name = name,
        gobblin.job.name = "orders",
        gobblin.job.id = "job_orders_1798233901822652937",
        gobblin.task.name = name,
        gobblin.task.id = %format_args!("task_orders_1798233901822652937_{number}"),
        gobblin.attempt = 1,
        gobblin.state = "SUCCESSFUL",
        gobblin.records = 0,
        gobblin.bytes = 0,
    );
    span.in_scope(|| black_box(()));
}

/// Shares `calls` among so many threads, which are all in the current span. Prints what [`time_each`]
/// does, as the mean of the threads.
fn time_on_threads(threads: u64, calls: u64, call: fn(u64)) {
    let job = tracing::Span::current();
    let start = std::sync::Barrier::new(threads as usize);
    let share = calls / threads;
    let work = |thread: u64| {
        let _job = job.enter();
        start.wait();
        nanoseconds_each(share, |number| call(thread * share + number))
    };
    let times: Vec<[f64; 2]> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or([f64::NAN; 2])).collect()
    });
    for figure in 0..2 {
        print!("{} ", times.iter().map(|time| time[figure]).sum::<f64>() / threads as f64);
    }
}

fn threads_of(workload: &str) -> u64 {
    if workload.ends_with("-on-two") { 2 } else { 1 }
}

fn in_job(work: impl FnOnce()) {
    info_span!("ingest", gobblin.job = "orders").in_scope(work);
}

fn stock(name: &str, size: u64) -> anyhow::Result<()> {
    if name == "stock-events" {
        let provider = SdkMeterProvider::builder().with_reader(ManualReader::builder().build()).build();
        tracing_subscriber::registry().with(tracing_opentelemetry::MetricsLayer::new(provider)).init();
        // The names are attributes here, as ours come from the spans.
        time_each(size, |_| {
            tracing::info!(
                monotonic_counter.records = 1_u64,
                monotonic_counter.bytes = black_box(100_u64),
                job = "orders",
                task = "part-0"
            )
        });
        return Ok(());
    }
    let exporter =
        SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_http_client(PlainHttp).build()?;
    // By default it would drop most of these spans, which costs less than exporting them.
    let roomy = BatchConfigBuilder::default().with_max_queue_size(size as usize + 1).build();
    let provider = SdkTracerProvider::builder()
        .with_span_processor(BatchSpanProcessor::builder(exporter).with_batch_config(roomy).build())
        .build();
    // Ours exports none of the attributes that these would add.
    let layer = tracing_opentelemetry::layer().with_tracked_inactivity(false).with_threads(false).with_target(false);
    tracing_subscriber::registry().with(layer.with_tracer(provider.tracer("bench"))).init();
    in_job(|| time_on_threads(threads_of(name), size, stock_task));
    Ok(provider.shutdown()?)
}

/// Ends by printing the seconds from start to shutdown, and the peak memory in MiB.
pub fn run(name: &str, size: u64) -> anyhow::Result<()> {
    if name.starts_with("stock-") {
        return stock(name, size);
    }
    let began = Instant::now();
    // Like the peers, these have no log beside them.
    let kind = name.trim_end_matches("-on-two");
    let monitor = if matches!(kind, "events" | "attributes" | "tasks" | "stages" | "spans" | "log" | "debug") {
        let (layer, monitor) = gobblin_otel::builder().build()?;
        tracing_subscriber::registry().with(layer).init();
        monitor
    } else {
        gobblin_otel::init()?
    };
    match kind {
        "events" => in_job(|| {
            info_span!("load", gobblin.task = "part-0").in_scope(|| {
                time_each(size, |_| tracing::info!(gobblin.records = 1_u64, gobblin.bytes = black_box(100_u64)))
            })
        }),
        "attributes" => in_job(|| time_on_threads(threads_of(name), size, attribute_task)),
        "tasks" => in_job(|| time_on_threads(threads_of(name), size, task)),
        "stages" => in_job(|| time_on_threads(1, size, stage)),
        "resume" => resume(size)?,
        "spans" => in_job(|| time_each(size, |_| tracing::trace_span!("detail").in_scope(|| black_box(())))),
        "log" | "debug" => in_job(|| {
            info_span!("load", gobblin.task = "part-0").in_scope(|| match name {
                "log" => time_each(size, |row| tracing::info!(row, "skipped a row with no customer")),
                _ => time_each(size, |row| tracing::debug!(row, "skipped a row with no customer")),
            })
        }),
        // It holds its run open until its input ends, with a task each second.
        "steady" => in_job(|| {
            let input = std::thread::spawn(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
            let mut tasks = 0;
            while !input.is_finished() {
                task(tasks);
                tasks += 1;
                std::thread::sleep(Duration::from_secs(1));
            }
            print!("{tasks} ");
        }),
        "run" => in_job(|| (0..size).for_each(task)),
        // The pause keeps the queues short, so that the peak shows what stays behind.
        _ => (0..size).for_each(|_| {
            in_job(|| (0..10).for_each(task));
            std::thread::sleep(Duration::from_millis(2));
        }),
    }
    // A million tasks that take no time outrun any collector. Nothing else may be lost.
    match monitor.shutdown() {
        Err(loss)
            if size == 1_000_000
                && loss.to_string().lines().skip(1).all(|line| line.contains("spans did not reach")) => {}
        outcome => outcome?,
    }
    let seconds = began.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next())
        .context("no peak memory")?;
    println!("{seconds} {}", peak.parse::<f64>()? / 1024.0);
    Ok(())
}
