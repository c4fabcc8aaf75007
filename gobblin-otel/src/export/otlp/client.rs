//! Sends one signal's requests to the collector, in halves if need be, and counts what is not taken.

use std::collections::VecDeque;
use std::sync::Arc;

use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::text;
use gobblin_net::tls::TlsError;

use super::failure::{Failure, FailureKind, PartialSuccess};
#[cfg(feature = "grpc")]
use super::grpc::GrpcTransport;
use super::health::Health;
use super::http::HttpTransport;
use super::payload::Payload;
use super::target::Target;

/// A smaller request fits in a socket's buffer, so its refusal is always heard.
const MIN_CUT_OFF_BYTES: usize = 16 << 10;

enum Transport {
    Http(Box<HttpTransport>),
    #[cfg(feature = "grpc")]
    Grpc(Box<GrpcTransport>),
}

/// What became of a request that is not to be sent again.
#[derive(Clone, Copy)]
pub(super) struct Settled {
    pub items: u64,
    /// How many of them the collector refused or rejected.
    pub lost: u64,
}

pub(super) struct Client {
    transport: Transport,
    /// The size of the smallest body that the collector has found too large.
    too_large: usize,
    /// The same for a body whose connection broke, until what waits has gone. A server that refuses a body without
    /// reading it resets the connection, and hyper may then report the failed write and not the 413.
    cut_off: usize,
    pub health: Arc<Health>,
}

impl Client {
    pub fn new(target: Target, diagnostics: &Arc<Diagnostics>) -> Result<Self, TlsError> {
        let target = Arc::new(target);
        let transport = match target.protocol {
            #[cfg(feature = "grpc")]
            super::target::Protocol::Grpc => Transport::Grpc(Box::new(GrpcTransport::new(target.clone())?)),
            _ => Transport::Http(Box::new(HttpTransport::new(&target)?)),
        };
        let health = Health::new(target, diagnostics.clone());
        Ok(Self { transport, too_large: usize::MAX, cut_off: usize::MAX, health: Arc::new(health) })
    }

    /// As [`Self::new`]. The set-up comes from `OTEL_*` variables, so its faults are warnings.
    pub fn or_warn(target: Target, diagnostics: &Arc<Diagnostics>) -> Option<Self> {
        let signal = target.signal.name();
        match Self::new(target, diagnostics) {
            Ok(client) => Some(client),
            Err(error) => {
                diagnostics.warn_once(signal, format_args!("{signal} are not exported: {}", text::with_causes(&error)));
                None
            }
        }
    }

    /// Sends `payloads` in order, in halves where one is too large, and tells `settle` of each that leaves.
    ///
    /// An error is one that may pass, and `payloads` then holds what is yet to be sent.
    pub fn send_all(
        &mut self,
        payloads: &mut VecDeque<Payload>,
        mut settle: impl FnMut(Settled),
    ) -> Result<(), Failure> {
        while let Some(payload) = payloads.pop_front() {
            let items = payload.items;
            match self.send(&payload) {
                Ok(partial) => {
                    self.health.note_response(&partial);
                    if payloads.is_empty() {
                        self.cut_off = usize::MAX;
                    }
                    settle(Settled { items, lost: u64::try_from(partial.rejected).unwrap_or(0).min(items) });
                }
                Err(failure) if matches!(failure.kind, FailureKind::TooLarge | FailureKind::Refused) => {
                    if failure.kind == FailureKind::TooLarge
                        && items > 1
                        && let Ok([first, second]) = payload.halves(self.health.target.signal)
                    {
                        payloads.push_front(second);
                        payloads.push_front(first);
                    } else {
                        self.health.note_refusal(&failure.reason);
                        settle(Settled { items, lost: items });
                    }
                }
                Err(failure) => {
                    self.health.note_outage(&failure);
                    payloads.push_front(payload);
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// Tries `payload` once.
    pub fn send(&mut self, payload: &Payload) -> Result<PartialSuccess, Failure> {
        let body = payload
            .body_for(&self.health.target)
            .map_err(|error| Failure::new(FailureKind::Refused, format!("a request cannot be encoded: {error}")))?;
        if body.len() >= self.too_large.min(self.cut_off) && payload.items > 1 {
            return Err(Failure::new(FailureKind::TooLarge, "it has refused a smaller request"));
        }
        let response = match &mut self.transport {
            Transport::Http(transport) => transport.send(body.clone()),
            #[cfg(feature = "grpc")]
            Transport::Grpc(transport) => transport.send(body.clone()),
        };
        match &response {
            Err(failure) if failure.kind == FailureKind::TooLarge => self.too_large = self.too_large.min(body.len()),
            Err(failure) if failure.kind == FailureKind::Broken && body.len() >= MIN_CUT_OFF_BYTES => {
                self.cut_off = body.len();
            }
            // Its limit has been raised.
            Ok(_) if body.len() >= self.too_large => self.too_large = usize::MAX,
            _ => {}
        }
        Ok(PartialSuccess::read(&response?))
    }
}
