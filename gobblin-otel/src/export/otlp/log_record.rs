//! An event on its way to becoming an OTLP log record.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use gobblin_core::model::{Level, RunRecord, ids};
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::text::ERROR_LIMIT;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, SeverityNumber};

use crate::engine::Unit;
use crate::instrument::logging::{FieldValue, LogEntry};
use crate::instrument::unit_span::UnitSpan;

/// What the pipeline's thread has gathered. The rest of the work is the sender's.
pub(super) struct WaitingRecord {
    time: SystemTime,
    pub level: Level,
    /// The name of its instrumentation scope.
    pub target: String,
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

    /// Roughly the bytes that it takes, in memory or in a request.
    pub fn weight(&self) -> usize {
        let of_field = |(name, value): &(&str, FieldValue)| match value {
            FieldValue::Integer(_) => name.len() + 40,
            FieldValue::Text(text) => name.len() + 40 + text.len(),
        };
        400 + self.message.len() + self.fields.iter().map(of_field).sum::<usize>()
    }

    /// The attributes that say whose record it is. They are those of the job's and the task's spans.
    fn identity(&self) -> Vec<KeyValue> {
        let Some(run) = &self.run else { return Vec::new() };
        let parent = ids::parent_of(&run.id);
        let mut attributes = vec![
            KeyValue::new("gobblin.job.name", run.name.clone()),
            KeyValue::new("gobblin.job.id", parent.unwrap_or(&run.id).to_owned()),
        ];
        attributes.extend(parent.map(|_| KeyValue::new("gobblin.worker.id", run.id.clone())));
        attributes.extend(self.stage.clone().map(|stage| KeyValue::new("gobblin.stage.name", stage)));
        if let Some((number, name)) = &self.task {
            attributes.push(KeyValue::new("gobblin.task.name", name.clone()));
            attributes.push(KeyValue::new("gobblin.task.id", ids::task_id(&run.id, *number)));
        }
        attributes
    }

    pub fn into_record(self, secrets: &Secrets) -> LogRecord {
        let mut attributes = self.identity();
        for (name, value) in self.fields {
            attributes.push(match value {
                FieldValue::Integer(number) => KeyValue::new(name, number),
                FieldValue::Text(text) => KeyValue::new(name, secrets.property(name, &text).1),
            });
        }
        let severity = match self.level {
            Level::Trace => SeverityNumber::Trace,
            Level::Debug => SeverityNumber::Debug,
            Level::Info => SeverityNumber::Info,
            Level::Warn => SeverityNumber::Warn,
            Level::Error => SeverityNumber::Error,
        };
        let nanoseconds = self.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let mut record = LogRecord {
            time_unix_nano: nanoseconds,
            observed_time_unix_nano: nanoseconds,
            severity_number: severity.into(),
            severity_text: self.level.as_str().into(),
            body: Some(Value::from(secrets.clean(&self.message, ERROR_LIMIT).into_owned()).into()),
            attributes: opentelemetry_proto::transform::common::tonic::Attributes::from(attributes).0,
            ..LogRecord::default()
        };
        if self.span.is_valid() {
            record.trace_id = self.span.trace_id().to_bytes().into();
            record.span_id = self.span.span_id().to_bytes().into();
            record.flags = self.span.trace_flags().to_u8().into();
        }
        record
    }
}
