//! The cost of counting one record and its bytes, beside the peers, in one run.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::time::Instant;

use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::{ManualReader, SdkMeterProvider};

use crate::Table;
use crate::measure::median;

const ROUNDS: usize = 9;

/// Counts this many records on the calling thread.
type Count<'a> = Box<dyn Fn(u64) + Sync + 'a>;

struct Contender<'a> {
    name: &'static str,
    records: u64,
    count: Count<'a>,
}

/// `record` is inlined into the loop, as it is in a pipeline's.
fn contender<'a>(name: &'static str, records: u64, record: impl Fn(usize) + Sync + 'a) -> Contender<'a> {
    Contender { name, records, count: Box::new(move |records| (0..records).for_each(|_| record(black_box(100)))) }
}

/// Nanoseconds a record, on each of `threads` threads that count at once.
fn time(contender: &Contender<'_>, threads: usize) -> f64 {
    let start = Barrier::new(threads);
    std::thread::scope(|scope| {
        let count = || {
            start.wait();
            let began = Instant::now();
            (contender.count)(contender.records);
            began.elapsed().as_nanos() as f64 / contender.records as f64
        };
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(count)).collect();
        workers.into_iter().filter_map(|worker| worker.join().ok()).sum::<f64>() / threads as f64
    })
}

/// Contenders take turns, so that a noisy moment hits them all.
fn medians(contenders: &[Contender<'_>], threads: usize) -> Vec<f64> {
    let rounds: Vec<Vec<f64>> =
        (0..ROUNDS).map(|_| contenders.iter().map(|contender| time(contender, threads)).collect()).collect();
    (0..contenders.len()).map(|index| median(rounds.iter().map(|round| round[index]))).collect()
}

fn shared_counters(provider: &SdkMeterProvider) -> anyhow::Result<Vec<Contender<'static>>> {
    // Its Prometheus recorder hands out this same handle.
    let cached = [(); 2].map(|()| metrics::Counter::from_arc(Arc::new(AtomicU64::new(0))));
    let registered = [prometheus::IntCounter::new("records", "-")?, prometheus::IntCounter::new("bytes", "-")?];
    let unbound = ["records", "bytes"].map(|name| provider.meter("bench").u64_counter(name).build());
    let attributes = [KeyValue::new("job", "orders"), KeyValue::new("task", "part-0")];
    let bound = unbound.each_ref().map(|counter| counter.bind(&attributes));
    Ok(vec![
        contender("`metrics`", 4_000_000, move |bytes| {
            cached[0].increment(1);
            cached[1].increment(bytes as u64);
        }),
        contender("`prometheus`", 4_000_000, move |bytes| {
            registered[0].inc();
            registered[1].inc_by(bytes as u64);
        }),
        contender("OpenTelemetry bound", 4_000_000, move |bytes| {
            bound[0].add(1);
            bound[1].add(bytes as u64);
        }),
        contender("unbound", 400_000, move |bytes| {
            unbound[0].add(1, &attributes);
            unbound[1].add(bytes as u64, &attributes);
        }),
    ])
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    let capture = gobblin_otel::testing::capture();
    let provider = SdkMeterProvider::builder().with_reader(ManualReader::builder().build()).build();
    let unshared = Contender {
        name: "an unshared load and store",
        records: 40_000_000,
        count: Box::new(|records| {
            let cell = [AtomicU64::new(0), AtomicU64::new(0)];
            let cell = black_box(&cell);
            for _ in 0..records {
                cell[0].store(cell[0].load(Relaxed) + 1, Relaxed);
                cell[1].store(cell[1].load(Relaxed) + black_box(100), Relaxed);
            }
        }),
    };
    const OURS: u64 = 40_000_000;
    let (names, columns) = gobblin_otel::job("bench").run(|job| {
        let counter = job.counter();
        let mut contenders = vec![contender("ours", OURS, move |bytes| counter.add_record(bytes)), unshared];
        contenders.extend(shared_counters(&provider)?);
        anyhow::Ok((
            contenders.iter().map(|contender| contender.name).collect::<Vec<_>>(),
            [1, 2].map(|threads| medians(&contenders, threads)),
        ))
    })?;
    anyhow::ensure!(capture.reports()[0].records() == OURS * 3 * ROUNDS as u64, "the count is not exact");

    for (column, (threads, target)) in columns.iter().zip([("1 thread", 5.0), ("2 threads", 15.0)]) {
        let (ours, unshared) = (column[0], column[1]);
        let peers: Vec<_> =
            names.iter().zip(column).skip(2).map(|(name, time)| format!("{name} {time:.0} ns")).collect();
        let speedup = column[2..].iter().copied().fold(f64::MAX, f64::min) / ours;
        table.row(
            &format!("Count a record, {threads}"),
            format!("{ours:.1} ns"),
            peers.join("; "),
            format!("{speedup:.1}x faster ({target}x)"),
            speedup >= target,
        );
        table.row(
            "",
            String::new(),
            format!("{} {unshared:.1} ns", names[1]),
            format!("{:.1}x the cost (3x)", ours / unshared),
            ours / unshared <= 3.0,
        );
    }
    Ok(())
}
