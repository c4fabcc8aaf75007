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
use crate::measure::{median, thread_clock};

const ROUNDS: usize = 9;
const POOL_THREADS: usize = 16;
const POOL_RECORDS: u64 = 10_000_000;
/// How many times the cost of an unshared load and store a count may take.
const MAX_COST: f64 = 1.5;
/// How many times faster than any shared counter a count must be when two threads contend.
const MIN_CONTENDED_SPEEDUP: f64 = 10.0;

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

/// For each thread of a pool, the median cost of `ours` and of `limit`, in nanoseconds of its CPU.
///
/// All the threads stay alive and have counted, as in a real pool. They are timed one after another,
/// so that the figures do not depend on the number of cores.
fn on_each_pool_thread(ours: &Contender<'_>, limit: &Contender<'_>) -> Vec<[f64; 2]> {
    let all = Barrier::new(POOL_THREADS);
    let turn = std::sync::Mutex::new(());
    let measure = || {
        (ours.count)(1);
        all.wait();
        let own_turn = turn.lock();
        let once = |contender: &Contender<'_>| {
            let began = thread_clock();
            (contender.count)(POOL_RECORDS);
            (thread_clock() - began) / POOL_RECORDS as f64
        };
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [once(ours), once(limit)]).collect();
        drop(own_turn);
        all.wait();
        [0, 1].map(|side| median(rounds.iter().map(|round| round[side])))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..POOL_THREADS).map(|_| scope.spawn(measure)).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

/// The nanoseconds that counting a record takes on one thread.
pub fn cost_of_a_record() -> anyhow::Result<f64> {
    let _capture = gobblin_otel::testing::capture();
    gobblin_otel::job("bench").run(|job| {
        let counter = job.counter();
        let ours = contender("ours", POOL_RECORDS, move |bytes| counter.add_record(bytes));
        Ok(medians(&[ours], 1)[0])
    })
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
    let (names, columns, pool) = gobblin_otel::job("bench").run(|job| {
        let counter = job.counter();
        let mut contenders = vec![contender("ours", OURS, move |bytes| counter.add_record(bytes)), unshared];
        contenders.extend(shared_counters(&provider)?);
        anyhow::Ok((
            contenders.iter().map(|contender| contender.name).collect::<Vec<_>>(),
            [1, 2].map(|threads| medians(&contenders, threads)),
            on_each_pool_thread(&contenders[0], &contenders[1]),
        ))
    })?;
    let counted = OURS * 3 * ROUNDS as u64 + POOL_THREADS as u64 * (1 + POOL_RECORDS * ROUNDS as u64);
    anyhow::ensure!(capture.reports()[0].records() == counted, "the count is not exact");

    let mut beside_limit = |work: &str, [ours, limit]: [f64; 2]| {
        let result = format!("{:.1}x the cost ({MAX_COST}x)", ours / limit);
        table.row(
            work,
            format!("{ours:.1} ns"),
            format!("{} {limit:.1} ns", names[1]),
            result,
            ours / limit <= MAX_COST,
        );
    };
    beside_limit("Count a record, 1 thread", [columns[0][0], columns[0][1]]);
    beside_limit("Count a record, 2 threads at once", [columns[1][0], columns[1][1]]);
    let slowest = pool.into_iter().max_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    beside_limit(
        &format!("Count a record, the slowest of {POOL_THREADS} live threads"),
        slowest.unwrap_or([f64::NAN; 2]),
    );

    // On one thread the ratio says more about the processor's atomics than about us, so it has no target.
    let comparisons = [("1 thread", None), ("2 threads at once", Some(MIN_CONTENDED_SPEEDUP))];
    for (column, (threads, target)) in columns.iter().zip(comparisons) {
        let peers: Vec<_> =
            names.iter().zip(column).skip(2).map(|(name, time)| format!("{name} {time:.0} ns")).collect();
        let speedup = column[2..].iter().copied().fold(f64::MAX, f64::min) / column[0];
        let shown_target = target.map(|target| format!(" ({target}x)")).unwrap_or_default();
        table.row(
            &format!("The same beside shared counters, {threads}"),
            format!("{:.1} ns", column[0]),
            peers.join("; "),
            format!("{speedup:.1}x faster{shown_target}"),
            target.is_none_or(|target| speedup >= target),
        );
    }
    Ok(())
}
