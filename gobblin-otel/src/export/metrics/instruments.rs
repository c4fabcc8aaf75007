//! The instruments' names, and their callbacks.

use std::sync::Arc;

use gobblin_core::model::Counts;
use gobblin_core::model::ids::epoch_ms;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Histogram, Meter};

use super::names::{COUNTER_NAME, QUANTITIES, Quantity, signed};
use super::series::{JobSeries, Phase, Series};
use super::store::SeriesStore;

pub(super) fn duration(meter: &Meter, level: &str, description: &'static str) -> Histogram<f64> {
    let bounds = [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 14_400.0, 28_800.0, 86_400.0];
    meter
        .f64_histogram(format!("gobblin.{level}.duration"))
        .with_unit("s")
        .with_description(description)
        .with_boundaries(bounds.into())
        .build()
}

/// A callback that visits each job.
fn each_job<T, F>(store: &Arc<SeriesStore>, observe: F) -> impl Fn(&dyn AsyncInstrument<T>) + use<T, F>
where
    F: Fn(&dyn AsyncInstrument<T>, &mut JobSeries),
{
    let store = store.clone();
    move |observer| {
        for job in store.read().iter_mut() {
            observe(observer, job);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Job,
    Stage,
    Task,
}

/// The job's series at one level, each with its total.
fn totals(job: &JobSeries, level: Level) -> Vec<(&Series, Counts)> {
    let parts = match level {
        Level::Job => return vec![(&job.own, job.total())],
        Level::Stage => &job.stages,
        Level::Task => &job.tasks,
    };
    parts.iter().map(|series| (series, series.total())).collect()
}

/// A total as a counter shows it: 0 until the job has been exported as that.
fn shown(job: &JobSeries, count: u64) -> u64 {
    if job.phase == Phase::Counting { signed(count) as u64 } else { 0 }
}

pub(super) fn register(meter: &Meter, store: &Arc<SeriesStore>, diagnostics: &Arc<Diagnostics>) {
    let hold = store.hold;
    for (level, at) in [("job", Level::Job), ("stage", Level::Stage), ("task", Level::Task)] {
        for (index, Quantity { name, unit, of }) in QUANTITIES.into_iter().enumerate() {
            meter
                .u64_observable_counter(format!("gobblin.{level}.{name}"))
                .with_unit(unit)
                .with_description(format!("All {name} that the {level} has counted, in every attempt"))
                .with_callback(each_job(store, move |observer, job| {
                    // The first instrument decides, so that no job misses its 0 by arriving midway.
                    if job.phase == Phase::New && at == Level::Job && index == 0 {
                        job.phase = Phase::CollectedAsZero;
                    }
                    for (series, total) in totals(job, at) {
                        observer.observe(shown(job, of(&total)), &series.attributes);
                    }
                }))
                .build();
            meter
                .f64_observable_gauge(format!("gobblin.{level}.{name}_per_second"))
                .with_unit(format!("{unit}/s"))
                .with_description(format!(
                    "The {level}'s {name} a second over the last ten seconds, or their mean once it has ended"
                ))
                .with_callback(each_job(store, move |observer, job| {
                    for (series, total) in totals(job, at) {
                        observer.observe(series.rates(&total, hold)[index], &series.attributes);
                    }
                }))
                .build();
        }
    }
    meter
        .u64_observable_counter("gobblin.job.named_counts")
        .with_description("The job's named counters")
        .with_callback(each_job(store, |observer, job| {
            for (name, count) in job.total().named {
                observer.observe(
                    shown(job, count),
                    &[&job.own.attributes[..], &[KeyValue::new(COUNTER_NAME, name)]].concat(),
                );
            }
        }))
        .build();
    meter
        .i64_observable_up_down_counter("gobblin.job.active")
        .with_unit("{run}")
        .with_description("Runs in progress")
        .with_callback(each_job(store, |observer, job| {
            observer.observe((job.own.running() - job.workers) as i64, &job.own.attributes)
        }))
        .build();
    meter
        .f64_observable_gauge("gobblin.job.last_success.timestamp")
        .with_unit("s")
        .with_description("When a run last committed, in seconds since the epoch")
        .with_callback(each_job(store, |observer, job| {
            if let Some(time) = job.last_success {
                observer.observe(epoch_ms(time) as f64 / 1000.0, &job.own.attributes);
            }
        }))
        .build();
    let diagnostics = diagnostics.clone();
    meter
        .u64_observable_counter("gobblin.monitor.losses")
        .with_description("What monitoring dropped, or could not add to any run")
        .with_callback(move |observer| {
            for loss in Loss::ALL {
                observer.observe(
                    signed(diagnostics.lost(loss)) as u64,
                    &[KeyValue::new("gobblin.loss.kind", loss.label())],
                );
            }
        })
        .build();
}
