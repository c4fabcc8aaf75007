//! The standard `OTEL_*` variables that concern the SDK as a whole. A bad value is a warning.

use std::str::FromStr;
use std::time::Duration;

use gobblin_core::model::ids;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::environment::Environment;
use opentelemetry::propagation::{TextMapCompositePropagator, TextMapPropagator};
use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use opentelemetry_sdk::trace::{Sampler, TracerProviderBuilder};

#[derive(Clone, Copy)]
pub(crate) struct OtelEnv<'a> {
    pub environment: &'a Environment,
    pub diagnostics: &'a Diagnostics,
}

impl OtelEnv<'_> {
    pub fn ignore(&self, name: &str, reason: impl std::fmt::Display) {
        self.diagnostics.warn_once(name, format_args!("{name} is ignored: {reason}"));
    }

    pub fn number<T: FromStr + PartialOrd + Default>(&self, name: &str) -> Option<T> {
        let text = self.environment.get(name)?;
        let number = text.parse().ok().filter(|number| *number >= T::default());
        number.or_else(|| {
            self.ignore(name, format_args!("`{text}` is not a number in range"));
            None
        })
    }

    pub fn milliseconds(&self, name: &str) -> Option<Duration> {
        self.number::<u32>(name).filter(|&number| number > 0).map(|number| Duration::from_millis(number.into()))
    }

    /// What `text`, which is all or part of the variable `name`, picks among `choices`.
    pub fn pick<T: Clone>(&self, name: &str, text: &str, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text.trim()));
        if found.is_none() {
            let choices = choices.iter().map(|(choice, _)| *choice).collect::<Vec<_>>().join(", ");
            self.diagnostics
                .warn_once(name, format_args!("`{text}` in {name} is ignored; the supported values are {choices}"));
        }
        found.map(|(_, value)| value.clone())
    }

    pub fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        self.pick(name, self.environment.get(name)?, choices)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.choice(name, &[("true", true), ("false", false)]).unwrap_or(false)
    }

    pub fn warn_of_unsupported(&self) {
        self.choice("OTEL_LOGS_EXPORTER", &[("none", ())]);
        for name in ["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"] {
            if self.environment.get(name).is_some() {
                self.ignore(name, "declarative configuration is not supported; use the other OTEL_* variables");
            }
        }
    }

    /// The SDK's resource, with the program's name as the service unless one is given.
    pub fn resource(&self) -> Resource {
        let detected = Resource::builder().build();
        let is_unnamed = |key: &Key, value: &str| {
            key.as_str() == "service.name" && (value.is_empty() || value.starts_with("unknown_service"))
        };
        let given = detected.iter().filter(|(key, value)| !is_unnamed(key, &value.as_str()));
        let masked = given.map(|(key, value)| {
            KeyValue::new(key.clone(), self.diagnostics.secrets().property(key.as_str(), &value.as_str()).1)
        });
        let ours = [
            KeyValue::new("service.name", ids::program()),
            KeyValue::new("host.name", ids::host()),
            KeyValue::new("process.pid", i64::from(std::process::id())),
        ];
        Resource::builder_empty().with_attributes(ours).with_attributes(masked).build()
    }

    /// The SDK reads some of these too, but only in lower case, and with no warning that is seen.
    pub fn configure(&self, mut provider: TracerProviderBuilder) -> TracerProviderBuilder {
        let ratio = self.number::<f64>("OTEL_TRACES_SAMPLER_ARG").unwrap_or(1.0);
        let parent_based = |root| Sampler::ParentBased(Box::new(root));
        let samplers = [
            ("always_on", Sampler::AlwaysOn),
            ("always_off", Sampler::AlwaysOff),
            ("traceidratio", Sampler::TraceIdRatioBased(ratio)),
            ("parentbased_always_on", parent_based(Sampler::AlwaysOn)),
            ("parentbased_always_off", parent_based(Sampler::AlwaysOff)),
            ("parentbased_traceidratio", parent_based(Sampler::TraceIdRatioBased(ratio))),
        ];
        if let Some(limit) =
            self.number("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").or_else(|| self.number("OTEL_ATTRIBUTE_COUNT_LIMIT"))
        {
            provider = provider.with_max_attributes_per_span(limit);
        }
        provider.with_sampler(
            self.choice("OTEL_TRACES_SAMPLER", &samplers).unwrap_or_else(|| parent_based(Sampler::AlwaysOn)),
        )
    }

    pub fn attribute_length_limit(&self) -> usize {
        let limit = self
            .number("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
            .or_else(|| self.number("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"));
        limit.unwrap_or(usize::MAX)
    }

    pub fn propagator(&self) -> TextMapCompositePropagator {
        type Make = fn() -> Option<Box<dyn TextMapPropagator + Send + Sync>>;
        const NAME: &str = "OTEL_PROPAGATORS";
        let choices: [(&str, Make); 3] = [
            ("tracecontext", || Some(Box::new(TraceContextPropagator::new()))),
            ("baggage", || Some(Box::new(BaggagePropagator::new()))),
            ("none", || None),
        ];
        let names = self.environment.get(NAME).unwrap_or("tracecontext,baggage").split(',');
        TextMapCompositePropagator::new(names.filter_map(|name| self.pick(NAME, name, &choices)?()).collect())
    }
}
