//! The queue of log records, and the thread that sends them to the collector.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use gobblin_core::model::Level;
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::sync::{lock, spawn, wait_while};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::{ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource as EncodedResource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_sdk::Resource;

use super::backoff::Backoff;
use super::client::{Client, Health};
use super::log_record::WaitingRecord;
use super::target::{Signal, Target};
use crate::engine::Unit;
use crate::export::drain::Drain;
use crate::export::otel_env::OtelEnv;
use crate::instrument::logging::{LogEntry, LogExporter};

const MAX_WEIGHT: usize = 32 << 20;
/// Well under the 4 MiB that gRPC servers accept by default.
const MAX_BATCH_WEIGHT: usize = 2 << 20;

#[derive(Default)]
struct Queue {
    records: VecDeque<WaitingRecord>,
    weight: usize,
    in_flight: u64,
    is_closed: bool,
}

pub(crate) struct LogExport {
    queue: Mutex<Queue>,
    changed: Condvar,
    most_records: usize,
    batch_size: usize,
    delay: Duration,
    backoff: Backoff,
    health: Arc<Health>,
    diagnostics: Arc<Diagnostics>,
}

impl LogExport {
    /// `None` if logs are not to be sent.
    pub fn start(
        env: OtelEnv<'_>,
        resource: &Resource,
        settings: &Settings,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Option<Arc<Self>>> {
        let Some(target) = Target::of(Signal::Logs, env) else { return Ok(None) };
        let Some(client) = Client::or_warn(target, diagnostics) else { return Ok(None) };
        let most_records = env.number_in("OTEL_BLRP_MAX_QUEUE_SIZE", 1..=usize::MAX).unwrap_or(65_536);
        let batch_size = env.number_in("OTEL_BLRP_MAX_EXPORT_BATCH_SIZE", 1..=most_records);
        let export = Arc::new(Self {
            queue: Mutex::default(),
            changed: Condvar::new(),
            most_records,
            batch_size: batch_size.unwrap_or(most_records.min(2048)),
            delay: env.milliseconds("OTEL_BLRP_SCHEDULE_DELAY").unwrap_or(Duration::from_secs(1)),
            backoff: Backoff::new(settings.shutdown_timeout),
            health: client.health.clone(),
            diagnostics: diagnostics.clone(),
        });
        let attributes = ResourceAttributesWithSchema::from(resource).attributes.0;
        let sender = export.clone();
        spawn("otlp-logs", move || sender.send_all(client, &EncodedResource { attributes, ..Default::default() }))?;
        Ok(Some(export))
    }

    /// Waits for the next batch. `None` once there will be no more.
    fn take(&self) -> Option<Vec<WaitingRecord>> {
        loop {
            let is_idle = |queue: &mut Queue| !queue.is_closed && queue.records.len() < self.batch_size;
            let mut queue = wait_while(&self.changed, lock(&self.queue), self.delay, is_idle);
            let mut batch = Vec::new();
            let mut weight = 0;
            while batch.len() < self.batch_size && weight < MAX_BATCH_WEIGHT {
                let Some(record) = queue.records.pop_front() else { break };
                weight += record.weight();
                batch.push(record);
            }
            queue.weight -= weight;
            queue.in_flight = batch.len() as u64;
            if !batch.is_empty() {
                return Some(batch);
            }
            if queue.is_closed {
                return None;
            }
        }
    }

    fn request(&self, batch: Vec<WaitingRecord>, resource: &EncodedResource) -> ExportLogsServiceRequest {
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        for mut record in batch {
            let target = std::mem::take(&mut record.target);
            by_target.entry(target).or_default().push(record.into_record(self.diagnostics.secrets()));
        }
        let scope = |(name, log_records)| ScopeLogs {
            scope: Some(InstrumentationScope { name, ..Default::default() }),
            log_records,
            ..Default::default()
        };
        let scope_logs = by_target.into_iter().map(scope).collect();
        let logs = ResourceLogs { resource: Some(resource.clone()), scope_logs, ..Default::default() };
        ExportLogsServiceRequest { resource_logs: vec![logs] }
    }

    fn send_all(&self, mut client: Client, resource: &EncodedResource) {
        while let Some(batch) = self.take() {
            let mut requests = VecDeque::from([self.request(batch, resource)]);
            while !requests.is_empty() {
                if !self.backoff.wait() {
                    self.give_up();
                    return;
                }
                let outcome = client.send_all(&mut requests, |part| {
                    let mut queue = lock(&self.queue);
                    let count = part.items.min(queue.in_flight);
                    queue.in_flight -= count;
                    self.diagnostics.lose(Loss::LogRecords, part.lost.min(count));
                    if part.lost < count {
                        self.diagnostics.acknowledge();
                    }
                });
                self.backoff.note(&outcome);
            }
        }
    }

    /// Counts whatever is left as lost. Returns whether there was any.
    fn give_up(&self) -> bool {
        let stopped = Queue { is_closed: true, ..Queue::default() };
        let left = std::mem::replace(&mut *lock(&self.queue), stopped);
        let count = left.records.len() as u64 + left.in_flight;
        self.diagnostics.lose(Loss::LogRecords, count);
        count > 0
    }
}

impl LogExporter for LogExport {
    fn export(&self, unit: &Unit, entry: LogEntry<'_>) {
        if unit.run().is_some_and(|run| run.info.start.settings.disabled) {
            return;
        }
        let record = WaitingRecord::new(unit, entry);
        let mut queue = lock(&self.queue);
        if queue.is_closed {
            return;
        }
        // The last eighth of the queue is for warnings and errors.
        let room = |most: usize| if record.level >= Level::Warn { most } else { most - most / 8 };
        if queue.records.len() >= room(self.most_records) || queue.weight >= room(MAX_WEIGHT) {
            drop(queue);
            self.diagnostics.lose(Loss::LogRecords, 1);
            let warning = "events come faster than they can be exported as logs, and some are dropped";
            return self.diagnostics.warn_once("log queue", warning);
        }
        queue.weight += record.weight();
        queue.records.push_back(record);
        if queue.records.len() == self.batch_size {
            self.changed.notify_all();
        }
    }
}

impl Drain for Arc<LogExport> {
    fn close(&self) {
        self.backoff.close();
        lock(&self.queue).is_closed = true;
        self.changed.notify_all();
    }

    fn is_done(&self) -> bool {
        let queue = lock(&self.queue);
        queue.records.is_empty() && queue.in_flight == 0
    }

    fn stop(&self) -> Vec<String> {
        let was_cut_short = self.give_up();
        self.backoff.stop();
        let has_failed = self.health.has_failed() && self.diagnostics.lost(Loss::LogRecords) > 0;
        if was_cut_short || has_failed { vec![self.health.trouble()] } else { Vec::new() }
    }
}
