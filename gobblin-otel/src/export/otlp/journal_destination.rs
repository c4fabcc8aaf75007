//! The collector as a destination of the journal, for the spans of jobs and failed tasks.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::model::Event;
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::text;
use gobblin_journal::delivery::{Destination, EventFilter, Origin, Route, SinkError};
use gobblin_net::http::url;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use prost::Message;

use super::client::Client;
use super::journal_source::decode;
use super::payload::Payload;
use super::retry::Patience;
use super::shared_client::SharedClient;
use super::target::{Signal, Target, add_secrets};
use crate::export::otel_env::OtelEnv;
use crate::export::queue::MAX_BATCH_WEIGHT;

/// Backends refuse spans that are much older.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_SPANS_AT_ONCE: usize = 512;

/// The route to the collector that `environment` names for traces, if any, for `gobblin check`.
pub(crate) fn collector_route(environment: &Environment, settings: &Settings) -> Option<Arc<Route>> {
    let mut secrets = settings.secrets.clone();
    add_secrets(environment, &mut secrets);
    let diagnostics = Arc::new(Diagnostics::new(secrets));
    let env = OtelEnv { environment, diagnostics: &diagnostics };
    if env.is_true("OTEL_SDK_DISABLED") {
        return None;
    }
    let client = Client::or_warn(Target::of(Signal::Traces, env)?, &diagnostics)?;
    let patience = Patience { shutdown_timeout: settings.shutdown_timeout, has_journal: true };
    let client = Arc::new(SharedClient::new(client, patience));
    Some(route(client, env.attribute_length_limit(), diagnostics.clone()))
}

pub(super) fn route(client: Arc<SharedClient>, value_limit: usize, diagnostics: Arc<Diagnostics>) -> Arc<Route> {
    let name = name(&client.health.target);
    Route::new(name, SpanDestination { client, value_limit, sent: HashSet::new(), diagnostics }, |_| 0)
}

/// Headers and a URL's query often choose a tenant, and one program's spans must not go to another's.
/// They hold credentials too, so the name has only a few bits of their hash.
fn name(target: &Target) -> String {
    let url = &target.url;
    let place = format!("the collector at {}{}", url::origin(url), url.path());
    let headers = target.headers.iter().filter(|(name, _)| *name != http::header::USER_AGENT);
    let mut login: Vec<_> =
        headers.map(|(name, value)| format!("{name}={}", value.as_bytes().escape_ascii())).collect();
    login.sort();
    login.extend(url.query().map(str::to_owned));
    if login.is_empty() {
        return place;
    }
    format!("{place} (login {:04x})", text::fingerprint(&login.join("\n")) as u16)
}

struct SpanDestination {
    client: Arc<SharedClient>,
    value_limit: usize,
    /// The spans that have gone out of a batch that then failed, and so will be offered again.
    sent: HashSet<u64>,
    diagnostics: Arc<Diagnostics>,
}

fn identity(event: &Event) -> u64 {
    event.ended_span().map_or(0, |span| text::fingerprint(&span.0))
}

impl Destination for SpanDestination {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        let mut identities = VecDeque::new();
        let mut spans = Vec::new();
        let mut damaged = 0;
        for event in events.iter().filter(|event| !self.sent.contains(&identity(event))) {
            match decode(event, self.value_limit) {
                Some(span) => {
                    identities.push_back(identity(event));
                    spans.push(span);
                }
                None => damaged += 1,
            }
        }
        // A span that is refused is counted like any other. It is not set aside, as nobody could send it again.
        let outcome = self.client.try_now(&mut requests(spans), |part| {
            self.diagnostics.lose(Loss::Spans, part.lost);
            self.sent.extend(identities.drain(..identities.len().min(part.items as usize)));
        });
        outcome.map_err(|reason| SinkError::retry(self.diagnostics.line(reason)))?;
        self.diagnostics.lose(Loss::Spans, damaged);
        for event in events {
            self.sent.remove(&identity(event));
        }
        Ok(())
    }

    fn is_worth_waiting_for(&self) -> bool {
        self.client.retry.is_worth_waiting_for()
    }

    fn batch_limit(&self) -> usize {
        MAX_SPANS_AT_ONCE
    }

    fn filter(&self) -> EventFilter {
        Box::new(|event| event.ended_span().is_some())
    }

    fn expires_after(&self) -> Option<Duration> {
        Some(LIFETIME)
    }
}

/// Packs single spans into requests, in their order. Neighbours from one process share their resource.
fn requests(spans: Vec<ResourceSpans>) -> VecDeque<Payload> {
    let mut requests = VecDeque::new();
    let mut request = ExportTraceServiceRequest::default();
    let mut bytes = 0;
    for mut span in spans {
        if bytes >= MAX_BATCH_WEIGHT {
            requests.push_back(Payload::of(&std::mem::take(&mut request)));
            bytes = 0;
        }
        bytes += span.encoded_len();
        match request.resource_spans.last_mut() {
            Some(last) if last.resource == span.resource => last.scope_spans.append(&mut span.scope_spans),
            _ => request.resource_spans.push(span),
        }
    }
    if bytes > 0 {
        requests.push_back(Payload::of(&request));
    }
    requests
}
