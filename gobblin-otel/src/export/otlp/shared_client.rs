//! A client at which a queue and the journal take turns, so that both obey one `Retry-After`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use gobblin_core::support::sync::lock;

use super::client::{Client, Settled};
use super::health::Health;
use super::payload::Payload;
use super::retry::{Patience, Retry};

pub(super) struct SharedClient {
    /// Held during a request, so no pipeline's thread takes it.
    client: Mutex<Client>,
    pub retry: Retry,
    pub health: Arc<Health>,
}

impl SharedClient {
    pub fn new(client: Client, patience: Patience) -> Self {
        Self { health: client.health.clone(), client: Mutex::new(client), retry: Retry::new(patience) }
    }

    /// As [`Client::send_all`], unless the collector has asked to be left alone. An error is the reason of an outage.
    pub fn try_now(&self, payloads: &mut VecDeque<Payload>, settle: impl FnMut(Settled)) -> Result<(), String> {
        if payloads.is_empty() {
            return Ok(());
        }
        let mut client = lock(&self.client);
        if self.retry.is_asked_to_wait() {
            return Err(self.health.last_reason());
        }
        let outcome = client.send_all(payloads, settle);
        self.retry.note(&outcome);
        outcome.map_err(|failure| failure.reason)
    }
}
