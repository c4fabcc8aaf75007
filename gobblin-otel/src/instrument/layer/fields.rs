//! Reads the fields of spans and events.

use std::error::Error;
use std::fmt::{self, Write};

use gobblin_core::support::secrets::{MASK, is_secret_key};
use gobblin_core::support::text::{self, ERROR_LIMIT};
use tracing::Metadata;
use tracing::field::{Field, Visit};

use super::filter::PREFIX;
use crate::engine::{Engine, Notes, RunOptions};
use crate::instrument::logging::FieldValue;
use crate::instrument::render::render;

const LABEL: &str = "label.";

enum Value<'a> {
    Integer(i128),
    Text(&'a str),
    Error(&'a (dyn Error + 'static)),
    Other(&'a dyn fmt::Debug),
}

impl Value<'_> {
    fn text(&self) -> String {
        match self {
            Self::Integer(number) => number.to_string(),
            Self::Text(text) => (*text).to_owned(),
            Self::Error(error) => text::with_causes(*error),
            Self::Other(value) => render(format_args!("{value:?}")),
        }
    }

    fn append_to(&self, line: &mut String) {
        // What a user's `Display` wrote before it failed is kept.
        let _ = match self {
            Self::Integer(number) => write!(line, "{number}"),
            Self::Text(text) => line.write_str(text),
            Self::Error(_) => line.write_str(&self.text()),
            Self::Other(value) => write!(line, "{value:?}"),
        };
    }

    /// The text with its causes. `%error` passes `{:#}` on to `Display`, where `anyhow` and `eyre`
    /// answer with the chain; for `?error` it would only add line breaks.
    fn error_text(&self) -> String {
        let plain = self.text();
        let Self::Other(value) = self else { return plain };
        let full = render(format_args!("{value:#?}"));
        if full.starts_with(&plain) { full } else { plain }
    }

    #[inline]
    fn integer<T: TryFrom<i128>>(&self) -> Option<T> {
        match self {
            Self::Integer(number) => (*number).try_into().ok(),
            other => other.text().trim_end_matches(".0").parse::<i128>().ok()?.try_into().ok(),
        }
    }
}

/// Hands each field to a closure, whatever its type.
struct Each<F>(F);

impl<F: FnMut(&'static str, Value<'_>)> Visit for Each<F> {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0(field.name(), Value::Integer(value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0(field.name(), Value::Integer(value.into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0(field.name(), Value::Text(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.0(field.name(), Value::Error(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0(field.name(), Value::Other(value));
    }
}

fn each<F: FnMut(&'static str, Value<'_>)>(visit: F) -> Each<F> {
    Each(visit)
}

/// What carries the fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    /// A job's, a stage's or a task's span, whose other fields are properties.
    UnitSpan,
    OtherSpan,
    Event,
}

impl Carrier {
    pub fn of_span(metadata: &Metadata<'_>) -> Self {
        let is_unit = metadata
            .fields()
            .iter()
            .any(|field| matches!(field.name(), "gobblin.job" | "gobblin.stage" | "gobblin.task"));
        if is_unit { Self::UnitSpan } else { Self::OtherSpan }
    }
}

/// What some `gobblin.*` fields say.
#[derive(Default)]
pub(super) struct Fields {
    pub job: Option<String>,
    pub stage: Option<String>,
    pub task: Option<String>,
    pub attempt: Option<u32>,
    pub joins_inherited: bool,
    /// A job's labels and partition.
    pub options: Option<Box<RunOptions>>,
    pub records_and_bytes: [u64; 2],
    pub named: Vec<(&'static str, u64)>,
    pub notes: Option<Notes>,
}

impl Fields {
    /// Whether the fields make their span a job, a stage or a task.
    pub fn names_unit(&self) -> bool {
        self.job.is_some() || self.stage.is_some() || self.task.is_some()
    }

    pub fn read(engine: &Engine, carrier: Carrier, record: impl FnOnce(&mut dyn Visit)) -> Self {
        let mut fields = Self::default();
        record(&mut each(|name, value| {
            if let Err(problem) = fields.take(engine, carrier, name, &value) {
                engine.diagnostics().warn_once(name, format_args!("the field `{name}` is ignored: {problem}"));
            }
        }));
        fields
    }

    #[inline]
    fn take(
        &mut self,
        engine: &Engine,
        carrier: Carrier,
        name: &'static str,
        value: &Value<'_>,
    ) -> Result<(), &'static str> {
        let count = || value.integer::<u64>().ok_or("it must be a whole number, 0 or more");
        let watermark = || value.integer::<i64>().map(Some).ok_or("it must be an i64");
        let is_event = carrier == Carrier::Event;
        let Some(ours) = name.strip_prefix(PREFIX) else {
            if carrier == Carrier::UnitSpan && !name.starts_with("otel.") {
                self.notes().properties.extend([engine.secrets().property(name, &value.text())]);
            }
            return Ok(());
        };
        match ours {
            "records" if is_event => self.records_and_bytes[0] = count()?,
            "bytes" if is_event => self.records_and_bytes[1] = count()?,
            "job" if !is_event => self.job = Some(value.text()),
            "stage" if !is_event => self.stage = Some(value.text()),
            "task" if !is_event => self.task = Some(value.text()),
            "attempt" if !is_event => match value.integer() {
                Some(attempt @ 1..) => self.attempt = Some(attempt),
                _ => return Err("attempts are numbered from 1"),
            },
            "join_inherited" if !is_event => self.joins_inherited = true,
            "partition" if !is_event => self.options.get_or_insert_default().partition = Some(value.text()),
            "expected_records" => self.notes().expected.records = Some(count()?),
            "expected_bytes" => self.notes().expected.bytes = Some(count()?),
            "expected_tasks" => self.notes().expected.tasks = Some(count()?),
            "low_watermark" => self.notes().watermarks.low = watermark()?,
            "high_watermark" => self.notes().watermarks.high = watermark()?,
            "cursor" => self.notes().cursor = Some(engine.cursor(&value.text())),
            "checkpoint" => self.notes().checkpoint = Some(engine.cursor(&value.text())),
            "error" => self.notes().error = Some(engine.secrets().clean(&value.error_text(), ERROR_LIMIT).into_owned()),
            "job" | "stage" | "task" | "attempt" | "partition" => return Err("it belongs on a span, not on an event"),
            _ if ours.starts_with(LABEL) && is_event => return Err("it belongs on a job's span, not on an event"),
            _ if ours.starts_with(LABEL) => {
                self.options.get_or_insert_default().labels.push((ours[LABEL.len()..].to_owned(), value.text()));
            }
            _ => match ours.strip_prefix("count.") {
                Some(counter) if is_event => self.named.push((counter, count()?)),
                None if !matches!(ours, "records" | "bytes") => {
                    return Err("`gobblin.*` is reserved, and has no such field");
                }
                _ => return Err("it belongs on an event, not on a span"),
            },
        }
        Ok(())
    }

    fn notes(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }
}

/// What a field of an event is in a log.
enum Part {
    Message,
    /// An error that has no message beside it.
    BareError,
    Field,
    Nothing,
}

fn part_of(name: &str, event: &tracing::Event<'_>) -> Part {
    let fields = event.metadata().fields();
    match name {
        "message" => Part::Message,
        "error" if fields.len() == 1 => Part::BareError,
        "gobblin.error" if fields.field("message").is_none() => Part::BareError,
        "gobblin.error" => Part::Field,
        _ if name.starts_with("log.") || name.starts_with(PREFIX) => Part::Nothing,
        _ => Part::Field,
    }
}

/// An event as one line: its message, then its fields.
pub(super) fn logged_text(event: &tracing::Event<'_>) -> String {
    let mut line = String::with_capacity(96);
    event.record(&mut each(|name, value| match part_of(name, event) {
        Part::Message if line.is_empty() => value.append_to(&mut line),
        Part::Message => line.insert_str(0, &value.text()),
        Part::BareError => line.insert_str(0, &value.error_text()),
        Part::Field => {
            line.extend([" ", name, "="]);
            if is_secret_key(name) { line.push_str(MASK) } else { value.append_to(&mut line) }
        }
        Part::Nothing => {}
    }));
    let has_message = event.metadata().fields().field("message").is_some();
    if !has_message && line.starts_with(' ') {
        line.remove(0);
    }
    line
}

/// The error in the event of `#[instrument(ret)]`, if the function has returned one. Without `err`, that event has the
/// whole `Result` in the form of `Debug`.
pub(super) fn returned_error(event: &tracing::Event<'_>) -> Option<String> {
    /// Takes text only while that may be an error, as any other value may be huge.
    struct ErrorText(String);

    impl Write for ErrorText {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.starts_with("Err(") || "Err(".starts_with(&self.0) { Ok(()) } else { Err(fmt::Error) }
        }
    }

    let mut text = ErrorText(String::new());
    event.record(&mut each(|_, value| {
        if let Value::Other(value) = value {
            let _ = write!(text, "{value:?}");
        }
    }));
    Some(text.0.strip_prefix("Err(")?.strip_suffix(')')?.to_owned())
}

/// An event's message, and its fields apart from it.
pub(super) fn message_and_fields(event: &tracing::Event<'_>) -> (String, Vec<(&'static str, FieldValue)>) {
    let mut message = String::new();
    let mut fields = Vec::new();
    event.record(&mut each(|name, value| match (part_of(name, event), &value) {
        (Part::Message, _) => message = value.text(),
        (Part::BareError, _) => message = value.error_text(),
        (Part::Field, Value::Integer(_)) if !is_secret_key(name) => {
            fields.push((name, value.integer().map_or_else(|| FieldValue::Text(value.text()), FieldValue::Integer)));
        }
        (Part::Field, _) => fields.push((name, FieldValue::Text(value.text()))),
        (Part::Nothing, _) => {}
    }));
    (message, fields)
}
