//! Makes what the stock layer copied from users' fields fit to be exported.

use std::borrow::Cow;

use gobblin_core::support::secrets::{MASK, Secrets, is_secret_key};
use gobblin_core::support::text::{ERROR_LIMIT, VALUE_LIMIT};
use opentelemetry::trace::Status;
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

/// Roughly the span's size when encoded.
pub(super) fn weigh(data: &SpanData) -> usize {
    let of_attribute = |attribute: &KeyValue| match &attribute.value {
        Value::String(text) => 48 + text.as_str().len(),
        Value::Array(array) => 48 + array.to_string().len(),
        _ => 48,
    };
    let events = data
        .events
        .iter()
        .map(|event| 48 + event.name.len() + event.attributes.iter().map(of_attribute).sum::<usize>());
    let status = if let Status::Error { description } = &data.status { description.len() } else { 0 };
    100 + data.name.len() + status + events.sum::<usize>() + data.attributes.iter().map(of_attribute).sum::<usize>()
}

/// Masks secrets and cuts long texts in what the stock layer copied from the user's fields.
pub(super) fn scrub(data: &mut SpanData, secrets: &Secrets, value_limit: usize) {
    let clean = |text: &mut Cow<'static, str>, limit| {
        if let Cow::Owned(cleaned) = secrets.clean(text, limit) {
            *text = cleaned.into();
        }
    };
    clean(&mut data.name, VALUE_LIMIT);
    if let Status::Error { description } = &mut data.status {
        clean(description, ERROR_LIMIT);
    }
    data.events.events.iter_mut().for_each(|event| clean(&mut event.name, VALUE_LIMIT));
    let of_events = data.events.events.iter_mut().flat_map(|event| &mut event.attributes);
    let of_links = data.links.links.iter_mut().flat_map(|link| &mut link.attributes);
    for attribute in data.attributes.iter_mut().chain(of_events).chain(of_links) {
        let replacement = match &attribute.value {
            _ if matches!(attribute.key.as_str(), "code.file.path" | "code.module.name" | "code.line.number") => None,
            _ if is_secret_key(attribute.key.as_str()) => Some(MASK.to_owned()),
            // OTLP's JSON has no number for these.
            Value::F64(number) if !number.is_finite() => Some(number.to_string()),
            value @ (Value::String(_) | Value::Array(_)) => match secrets.clean(&value.as_str(), VALUE_LIMIT) {
                Cow::Owned(cleaned) => Some(cleaned),
                Cow::Borrowed(_) => None,
            },
            _ => None,
        };
        if let Some(text) = replacement {
            attribute.value = text.into();
        }
        if let Cow::Owned(key) = secrets.key(attribute.key.as_str()) {
            attribute.key = key.into();
        }
        shorten(attribute, value_limit);
    }
}

/// Cuts a text to so many characters, as `OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT` asks.
pub(crate) fn shorten(attribute: &mut KeyValue, characters: usize) {
    if let Value::String(text) = &attribute.value
        && text.as_str().len() > characters
    {
        attribute.value = text.as_str().chars().take(characters).collect::<String>().into();
    }
}
