//! The `process.*` conventions, and our own metrics for what they lack.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::support::sync::lock;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

use super::{Details, allocator, platform};

/// One collection's callbacks share a reading.
const FRESH_FOR: Duration = Duration::from_millis(10);
/// Utilization is taken over this long at least, however many readers ask.
const MIN_WINDOW: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Readings {
    latest: Option<(Instant, Arc<Details>)>,
    /// The start of the utilization window, and its successor.
    marks: [Option<Arc<Details>>; 2],
}

impl Readings {
    fn read(&mut self) -> (Arc<Details>, Option<Arc<Details>>) {
        let now = match self.latest.take().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            Some(latest) => latest,
            None => (Instant::now(), Arc::new(platform::details().unwrap_or_default())),
        };
        let details = self.latest.insert(now).1.clone();
        let age = |mark: &Arc<Details>| details.uptime.unwrap_or(0.0) - mark.uptime.unwrap_or(0.0);
        if self.marks[1].as_ref().is_none_or(|mark| age(mark) >= MIN_WINDOW.as_secs_f64()) {
            self.marks = [self.marks[1].take(), Some(details.clone())];
        }
        (details, self.marks[0].clone())
    }
}

type Points<T> = Vec<(Option<(&'static str, &'static str)>, T)>;

fn plain<T>(value: Option<T>) -> Points<T> {
    value.into_iter().map(|value| (None, value)).collect()
}

fn signed(value: Option<u64>) -> Points<i64> {
    plain(value.map(crate::export::metrics::signed))
}

fn by_mode(cpu: impl Iterator<Item = (Option<&'static str>, f64)>) -> Points<f64> {
    cpu.map(|(mode, value)| (mode.map(|mode| ("cpu.mode", mode)), value)).collect()
}

/// The share of the usable CPUs since `earlier`, or since the process started.
fn utilization(now: &Details, earlier: Option<&Details>) -> Points<f64> {
    let cpus = std::thread::available_parallelism().map_or(1.0, |cpus| cpus.get() as f64);
    let elapsed = now.uptime.unwrap_or(0.0) - earlier.and_then(|earlier| earlier.uptime).unwrap_or(0.0);
    if elapsed <= 0.0 {
        return by_mode(std::iter::empty());
    }
    let before = |index: usize| earlier.and_then(|earlier| earlier.cpu.get(index)).map_or(0.0, |(_, seconds)| *seconds);
    let shares = now
        .cpu
        .iter()
        .enumerate()
        .map(|(index, (mode, seconds))| (*mode, ((seconds - before(index)) / elapsed / cpus).min(1.0)));
    by_mode(shares)
}

pub(crate) fn register(meter: &Meter) {
    let readings = Arc::<Mutex<Readings>>::default();
    macro_rules! instrument {
        ($kind:ident, $name:expr, $unit:expr, $description:expr, $points:expr) => {
            meter
                .$kind($name)
                .with_unit($unit)
                .with_description($description)
                .with_callback(callback(&readings, $points))
                .build()
        };
    }
    instrument!(f64_observable_counter, "process.cpu.time", "s", "CPU time", |now, _| by_mode(now.cpu.iter().copied()));
    instrument!(f64_observable_gauge, "process.cpu.utilization", "1", "Recent share of the usable CPUs", utilization);
    instrument!(f64_observable_gauge, "process.uptime", "s", "Time since the process started", |now, _| plain(
        now.uptime
    ));
    instrument!(i64_observable_up_down_counter, "process.memory.usage", "By", "Physical memory in use", |now, _| {
        signed(now.memory)
    });
    instrument!(i64_observable_up_down_counter, "process.memory.virtual", "By", "Virtual memory", |now, _| signed(
        now.virtual_memory
    ));
    instrument!(i64_observable_up_down_counter, "process.thread.count", "{thread}", "Threads", |now, _| {
        signed(now.threads.iter().map(|(_, count)| *count).reduce(|a, b| a + b))
    });
    instrument!(i64_observable_up_down_counter, "gobblin.process.threads", "{thread}", "Threads by state", |now, _| {
        now.threads.iter().map(|&(state, count)| (Some(("gobblin.thread.state", state)), count as i64)).collect()
    });
    let (name, unit) = if cfg!(windows) {
        ("process.windows.handle.count", "{handle}")
    } else {
        ("process.unix.file_descriptor.count", "{file_descriptor}")
    };
    instrument!(i64_observable_up_down_counter, name, unit, "Open descriptors", |now, _| signed(now.descriptors));
    instrument!(
        f64_observable_gauge,
        "gobblin.process.file_descriptor.utilization",
        "1",
        "Share of the allowed descriptors in use",
        |now, _| {
            plain(now.descriptors.zip(now.descriptor_limit).map(|(open, limit)| open as f64 / limit.max(1) as f64))
        }
    );
    instrument!(u64_observable_counter, "process.disk.io", "By", "Bytes moved to and from storage", |now, _| {
        let directions = ["read", "write"].map(|direction| Some(("disk.io.direction", direction)));
        directions.into_iter().zip(now.disk.into_iter().flatten()).collect()
    });
    instrument!(i64_observable_up_down_counter, "gobblin.process.heap.usage", "By", "Heap memory in use", |_, _| {
        plain(allocator::totals().map(|(bytes, _)| bytes))
    });
    instrument!(
        u64_observable_counter,
        "gobblin.process.heap.allocations",
        "{allocation}",
        "Heap allocations",
        |_, _| { plain(allocator::totals().map(|(_, allocations)| allocations)) }
    );
}

fn callback<T>(
    readings: &Arc<Mutex<Readings>>,
    points: fn(&Details, Option<&Details>) -> Points<T>,
) -> impl Fn(&dyn AsyncInstrument<T>) + use<T> {
    let readings = readings.clone();
    move |observer| {
        let (now, earlier) = lock(&readings).read();
        for (attribute, value) in points(&now, earlier.as_deref()) {
            observer.observe(value, attribute.map(|(key, value)| KeyValue::new(key, value)).as_slice());
        }
    }
}
