//! The client for traces, at which the span queue and the journal take turns, so that both obey one `Retry-After`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_core::support::sync::lock;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;

use super::backoff::Backoff;
use super::client::{Client, Health, Settled};

pub(super) struct SharedClient {
    /// Held during a request, so no pipeline's thread takes it.
    client: Mutex<Client>,
    pub backoff: Backoff,
    pub health: Arc<Health>,
}

impl SharedClient {
    pub fn new(client: Client, shutdown_timeout: Duration) -> Self {
        Self { health: client.health.clone(), client: Mutex::new(client), backoff: Backoff::new(shutdown_timeout) }
    }

    /// As [`Client::send_all`], unless the collector has asked to be left alone. An error is the reason of an outage.
    pub fn try_now(
        &self,
        requests: &mut VecDeque<ExportTraceServiceRequest>,
        settle: impl FnMut(Settled),
    ) -> Result<(), String> {
        if requests.is_empty() {
            return Ok(());
        }
        let mut client = lock(&self.client);
        if self.backoff.is_asked_to_wait() {
            return Err(self.health.last_reason());
        }
        let outcome = client.send_all(requests, settle);
        self.backoff.note(&outcome);
        outcome.map_err(|failure| failure.reason)
    }
}
