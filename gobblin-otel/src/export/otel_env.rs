//! The standard `OTEL_*` variables that concern the SDK as a whole. A bad value is a warning, and counts as unset.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use gobblin_core::model::{Properties, RESOURCE_PROPERTIES, ids};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use opentelemetry::KeyValue;
use opentelemetry::propagation::{TextMapCompositePropagator, TextMapPropagator};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{Sampler, TracerProviderBuilder};
use percent_encoding::percent_decode_str;

/// What may follow `OTEL_EXPORTER_OTLP_`, with or without a signal's name between.
const EXPORTER_OPTIONS: [&str; 9] = [
    "CERTIFICATE",
    "CLIENT_CERTIFICATE",
    "CLIENT_KEY",
    "COMPRESSION",
    "ENDPOINT",
    "HEADERS",
    "INSECURE",
    "PROTOCOL",
    "TIMEOUT",
];
const METRICS_OPTIONS: [&str; 2] = ["METRICS_TEMPORALITY_PREFERENCE", "METRICS_DEFAULT_HISTOGRAM_AGGREGATION"];

#[derive(Clone, Copy)]
pub(crate) struct OtelEnv<'a> {
    pub environment: &'a Environment,
    pub diagnostics: &'a Diagnostics,
}

impl OtelEnv<'_> {
    pub fn ignore(&self, name: &str, reason: impl Display) {
        self.diagnostics.warn_once(name, format_args!("{name} is ignored: {reason}"));
    }

    pub fn number_in<T: FromStr + PartialOrd + Display>(&self, name: &str, range: RangeInclusive<T>) -> Option<T> {
        let text = self.environment.get(name)?;
        match text.parse() {
            Ok(number) if range.contains(&number) => Some(number),
            _ => {
                self.ignore(name, format_args!("`{text}` is not a number from {} to {}", range.start(), range.end()));
                None
            }
        }
    }

    /// A time above 0.
    pub fn milliseconds(&self, name: &str) -> Option<Duration> {
        self.number_in(name, 1..=u32::MAX).map(|number| Duration::from_millis(number.into()))
    }

    /// A time in milliseconds, where 0 means no limit.
    #[cfg(feature = "otlp")]
    pub fn timeout(&self, name: &str) -> Option<Duration> {
        let number = self.number_in(name, 0..=u32::MAX)?;
        Some(Duration::from_millis(if number == 0 { u32::MAX } else { number }.into()))
    }

    /// What `text`, which is all or part of the variable `name`, picks among `choices`.
    fn pick<T: Clone>(&self, name: &str, text: &str, choices: &[(&str, T)]) -> Option<T> {
        if let Some((_, value)) = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text)) {
            return Some(value.clone());
        }
        let choices = choices.iter().map(|(choice, _)| *choice).collect::<Vec<_>>().join(", ");
        let warning = format!("`{text}` in {name} is ignored; the supported values are {choices}");
        self.diagnostics.warn_once(&warning, &warning);
        None
    }

    pub fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        self.pick(name, self.environment.get(name)?, choices)
    }

    /// The supported entries of a list with commas.
    pub fn list<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Vec<T> {
        entries(self.environment.get(name)).filter_map(|entry| self.pick(name, entry, choices)).collect()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.flag(name).unwrap_or(false)
    }

    /// Warns of the standard variables that ask for what cannot be done, and of mistyped ones.
    pub fn warn_of_unsupported(&self) {
        #[cfg(not(feature = "otlp"))]
        self.list("OTEL_LOGS_EXPORTER", &[("none", ())]);
        self.choice("OTEL_METRICS_EXEMPLAR_FILTER", &[("always_off", ())]);
        for name in self.environment.names() {
            if self.environment.get(name).is_some()
                && let Some(reason) = why_unsupported(name)
            {
                self.ignore(name, reason);
            }
        }
    }

    /// The pairs of `OTEL_RESOURCE_ATTRIBUTES`, followed by `OTEL_SERVICE_NAME`. A later one wins.
    fn given_attributes(&self) -> Vec<(String, String)> {
        const NAME: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let parsed: Option<Vec<_>> = entries(self.environment.get(NAME)).map(parse_attribute).collect();
        let mut attributes = parsed.unwrap_or_else(|| {
            // The specification has one bad entry void them all, as it may be the rest of another's value.
            self.ignore(NAME, "write key=value,key=value in UTF-8, and a comma in a value as %2C");
            Vec::new()
        });
        if let Some(service) = self.environment.get("OTEL_SERVICE_NAME") {
            attributes.push(("service.name".into(), service.into()));
        }
        attributes.retain(|(key, value)| !(key.starts_with("service.") && value.is_empty()));
        attributes
    }

    /// The user's value for an attribute of the resource.
    #[cfg(feature = "otlp")]
    pub fn given_attribute(&self, key: &str) -> Option<String> {
        self.given_attributes().into_iter().rfind(|(given, _)| given == key).map(|(_, value)| value)
    }

    /// The attributes of the resource that each run has as properties.
    pub fn run_properties(&self) -> Properties {
        let is_wanted =
            |(key, value): &(String, String)| RESOURCE_PROPERTIES.contains(&key.as_str()) && !value.is_empty();
        let wanted = self.given_attributes().into_iter().filter(is_wanted);
        wanted.map(|(key, value)| self.diagnostics.secrets().property(&key, &value)).collect()
    }

    /// What this process is. The user's attributes win, and the service is otherwise the program's name.
    pub fn resource(&self, instance_id: Option<&str>) -> Resource {
        let mut attributes = vec![
            KeyValue::new("service.name", ids::program()),
            KeyValue::new("host.name", ids::host()),
            KeyValue::new("process.pid", i64::from(std::process::id())),
        ];
        if let Some(id) = instance_id {
            attributes.push(KeyValue::new("service.instance.id", id.to_owned()));
        }
        for (key, value) in self.given_attributes() {
            let (key, value) = self.diagnostics.secrets().property(&key, &value);
            attributes.push(KeyValue::new(key, value));
        }
        Resource::builder_empty().with_detector(Box::new(TelemetryResourceDetector)).with_attributes(attributes).build()
    }

    /// The SDK reads some of these too, but only in lower case, and with no warning that is seen.
    pub fn configure(&self, mut provider: TracerProviderBuilder) -> TracerProviderBuilder {
        let limit = |name| self.number_in(name, 0..=u32::MAX);
        let of_attributes = limit("OTEL_ATTRIBUTE_COUNT_LIMIT");
        if let Some(limit) = limit("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").or(of_attributes) {
            provider = provider.with_max_attributes_per_span(limit);
        }
        if let Some(limit) = limit("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT").or(of_attributes) {
            provider = provider.with_max_attributes_per_event(limit);
        }
        if let Some(limit) = limit("OTEL_LINK_ATTRIBUTE_COUNT_LIMIT").or(of_attributes) {
            provider = provider.with_max_attributes_per_link(limit);
        }
        if let Some(limit) = limit("OTEL_SPAN_EVENT_COUNT_LIMIT") {
            provider = provider.with_max_events_per_span(limit);
        }
        if let Some(limit) = limit("OTEL_SPAN_LINK_COUNT_LIMIT") {
            provider = provider.with_max_links_per_span(limit);
        }
        provider.with_sampler(self.sampler())
    }

    fn sampler(&self) -> Sampler {
        let ratio = self.number_in("OTEL_TRACES_SAMPLER_ARG", 0.0..=1.0);
        let by_ratio = Sampler::TraceIdRatioBased(ratio.unwrap_or(1.0));
        // Each is the sampler of a root span, and whether other spans follow their parents.
        let samplers = [
            ("always_on", (Sampler::AlwaysOn, false)),
            ("always_off", (Sampler::AlwaysOff, false)),
            ("traceidratio", (by_ratio.clone(), false)),
            ("parentbased_always_on", (Sampler::AlwaysOn, true)),
            ("parentbased_always_off", (Sampler::AlwaysOff, true)),
            ("parentbased_traceidratio", (by_ratio, true)),
        ];
        let (root, follows_parent) = self.choice("OTEL_TRACES_SAMPLER", &samplers).unwrap_or((Sampler::AlwaysOn, true));
        if ratio.is_some_and(|ratio| ratio < 1.0) && !matches!(root, Sampler::TraceIdRatioBased(_)) {
            self.ignore(
                "OTEL_TRACES_SAMPLER_ARG",
                "it needs OTEL_TRACES_SAMPLER=parentbased_traceidratio or traceidratio",
            );
        }
        if follows_parent { Sampler::ParentBased(Box::new(root)) } else { root }
    }

    pub fn attribute_length_limit(&self) -> usize {
        let limit = |name| self.number_in(name, 0..=usize::MAX);
        let general = limit("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT");
        limit("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT").or(general).unwrap_or(usize::MAX)
    }

    pub fn propagator(&self) -> TextMapCompositePropagator {
        let mut names = self.list("OTEL_PROPAGATORS", &["tracecontext", "baggage", "none"].map(|name| (name, name)));
        if names.is_empty() {
            names = vec!["tracecontext", "baggage"];
        }
        let mut propagators: Vec<Box<dyn TextMapPropagator + Send + Sync>> = Vec::new();
        if names.contains(&"tracecontext") {
            propagators.push(Box::new(TraceContextPropagator::new()));
        }
        if names.contains(&"baggage") {
            propagators.push(Box::new(BaggagePropagator::new()));
        }
        TextMapCompositePropagator::new(propagators)
    }
}

/// The entries of a list with commas that are not empty.
fn entries(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn parse_attribute(entry: &str) -> Option<(String, String)> {
    let (key, value) = entry.split_once('=')?;
    let key = percent_decode_str(key.trim()).decode_utf8().ok()?;
    let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
    if key.is_empty() { None } else { Some((key.into_owned(), value.into_owned())) }
}

/// Why the variable `name` has no effect. Variables that are other languages' own are left alone.
fn why_unsupported(name: &str) -> Option<&'static str> {
    match name {
        "OTEL_CONFIG_FILE" | "OTEL_EXPERIMENTAL_CONFIG_FILE" => {
            return Some("declarative configuration is not supported; use the other OTEL_* variables");
        }
        "OTEL_ENTITIES" => return Some("entities are not supported; use OTEL_RESOURCE_ATTRIBUTES"),
        "OTEL_LOG_LEVEL" => return Some("monitoring's own warnings always go to stderr"),
        _ => {}
    }
    let option = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
    let signals = ["TRACES_", "METRICS_", "LOGS_", "PROFILES_"];
    let without_signal = signals.iter().find_map(|signal| option.strip_prefix(signal)).unwrap_or(option);
    if EXPORTER_OPTIONS.contains(&without_signal) || METRICS_OPTIONS.contains(&option) {
        return None;
    }
    Some("the exporter has no such option; check its spelling")
}
