//! An event on its way to becoming an OTLP log record.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gobblin_core::model::{Level, RunRecord, ids};
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::text::ERROR_LIMIT;
use opentelemetry::logs::{LogRecord, Severity};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::logs::SdkLogRecord;

use crate::engine::Unit;
use crate::export::metrics::run_attributes;
use crate::export::otel_env::OtelEnv;
use crate::export::queue::{Item, QueueLimits};
use crate::export::traces::shorten;
use crate::instrument::logging::{FieldValue, LogEntry};
use crate::instrument::unit_span::UnitSpan;

/// The specification's.
const DEFAULT_ATTRIBUTE_COUNT: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct AttributeLimits {
    count: usize,
    value_length: usize,
}

impl AttributeLimits {
    pub fn of(env: OtelEnv<'_>) -> Self {
        let limit = |name| {
            let number = |prefix| env.number_in(&format!("{prefix}_ATTRIBUTE_{name}_LIMIT"), 0..=usize::MAX);
            number("OTEL_LOGRECORD").or_else(|| number("OTEL"))
        };
        Self {
            count: limit("COUNT").unwrap_or(DEFAULT_ATTRIBUTE_COUNT),
            value_length: limit("VALUE_LENGTH").unwrap_or(usize::MAX),
        }
    }
}

/// What the pipeline's thread has gathered. The rest of the work is the sender's.
pub(crate) struct WaitingRecord {
    pub time: SystemTime,
    level: Level,
    /// The name of its instrumentation scope.
    target: String,
    message: String,
    fields: Vec<(&'static str, FieldValue)>,
    run: Option<Arc<RunRecord>>,
    stage: Option<Arc<str>>,
    task: Option<(u64, Arc<str>)>,
    span: SpanContext,
}

impl WaitingRecord {
    pub fn new(unit: &Unit, LogEntry { level, target, message, fields }: LogEntry<'_>) -> Self {
        let mut span = Context::map_current(|context| context.span().span_context().clone());
        if !span.is_valid()
            && let Some(of_unit) = unit.work().and_then(UnitSpan::of)
        {
            span = of_unit.span_context();
        }
        Self {
            time: SystemTime::now(),
            level,
            target: target.unwrap_or("stderr").to_owned(),
            message,
            fields,
            run: unit.run().map(|run| run.info.start.clone()),
            stage: unit.stage_name().cloned(),
            task: unit.task().map(|task| (task.number, task.name.clone())),
            span,
        }
    }

    /// The attributes that say whose record it is. They are those of the job's and the task's spans.
    fn identity(&self) -> Vec<KeyValue> {
        let Some(run) = &self.run else { return Vec::new() };
        let parent = ids::parent_of(&run.id);
        let mut attributes = Vec::from_iter(run_attributes(run));
        attributes.push(KeyValue::new("gobblin.job.id", parent.unwrap_or(&run.id).to_owned()));
        attributes.extend(parent.map(|_| KeyValue::new("gobblin.worker.id", run.id.clone())));
        attributes.extend(self.stage.clone().map(|stage| KeyValue::new("gobblin.stage.name", stage)));
        if let Some((number, name)) = &self.task {
            attributes.push(KeyValue::new("gobblin.task.name", name.clone()));
            attributes.push(KeyValue::new("gobblin.task.id", ids::task_id(&run.id, *number)));
        }
        attributes
    }

    /// Fills in the empty `record`.
    pub(super) fn fill(self, mut record: SdkLogRecord, secrets: &Secrets, limits: AttributeLimits) -> SdkLogRecord {
        let mut attributes = self.identity();
        for (name, value) in self.fields {
            attributes.push(match value {
                FieldValue::Integer(number) => KeyValue::new(name, number),
                FieldValue::Text(text) => KeyValue::new(name, secrets.property(name, &text).1),
            });
        }
        for mut attribute in attributes.into_iter().take(limits.count) {
            shorten(&mut attribute, limits.value_length);
            match attribute.value {
                Value::I64(number) => record.add_attribute(attribute.key, number),
                Value::String(text) => record.add_attribute(attribute.key, text),
                other => record.add_attribute(attribute.key, other.to_string()),
            }
        }
        record.set_target(self.target);
        record.set_timestamp(self.time);
        record.set_observed_timestamp(self.time);
        record.set_severity_number(match self.level {
            Level::Trace => Severity::Trace,
            Level::Debug => Severity::Debug,
            Level::Info => Severity::Info,
            Level::Warn => Severity::Warn,
            Level::Error => Severity::Error,
        });
        record.set_severity_text(self.level.as_str());
        record.set_body(secrets.clean(&self.message, ERROR_LIMIT).into_owned().into());
        if self.span.is_valid() {
            record.set_trace_context(self.span.trace_id(), self.span.span_id(), Some(self.span.trace_flags()));
        }
        record
    }
}

impl Item for WaitingRecord {
    const DEFAULT_LIMITS: QueueLimits =
        QueueLimits { items: 65_536, weight: 32 << 20, batch: 2048, delay: Duration::from_secs(1) };
    const OVERFLOW_WARNING: &str = "events come faster than they can be exported as logs, and some are dropped";

    fn priority(&self) -> usize {
        usize::from(self.level >= Level::Warn)
    }

    fn weight(&self) -> usize {
        let of_field = |(name, value): &(&str, FieldValue)| match value {
            FieldValue::Integer(_) => name.len() + 40,
            FieldValue::Text(text) => name.len() + 40 + text.len(),
        };
        400 + self.message.len() + self.fields.iter().map(of_field).sum::<usize>()
    }
}
