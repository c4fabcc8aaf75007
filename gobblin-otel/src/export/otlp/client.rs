//! Sends one signal's requests to the collector, and says what goes wrong.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_net::tls::TlsError;

use super::failure::{Failure, FailureKind, PartialSuccess, with_words};
#[cfg(feature = "grpc")]
use super::grpc::GrpcTransport;
use super::http::HttpTransport;
use super::request::Request;
use super::target::{Protocol, Target};

/// A failure that the next tries mend within moments is not worth a warning.
const SILENT_FAILURES: u32 = 2;
/// After so many warnings, a collector that keeps coming and going gets one in each [`WARNING_INTERVAL`].
const PROMPT_WARNINGS: u32 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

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
    pub health: Arc<Health>,
}

impl Client {
    pub fn new(target: Target, diagnostics: &Arc<Diagnostics>) -> Result<Self, TlsError> {
        let target = Arc::new(target);
        let transport = match target.protocol {
            #[cfg(feature = "grpc")]
            Protocol::Grpc => Transport::Grpc(Box::new(GrpcTransport::new(target.clone())?)),
            _ => Transport::Http(Box::new(HttpTransport::new(&target)?)),
        };
        let health = Health { target, diagnostics: diagnostics.clone(), record: Mutex::default() };
        Ok(Self { transport, too_large: usize::MAX, health: Arc::new(health) })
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

    /// Sends `requests` in order, in halves where one is too large, and tells `settle` of each that leaves.
    ///
    /// An error is one that may pass, and `requests` then holds what is yet to be sent.
    pub fn send_all<R: Request>(
        &mut self,
        requests: &mut VecDeque<R>,
        mut settle: impl FnMut(Settled),
    ) -> Result<(), Failure> {
        while let Some(request) = requests.pop_front() {
            let items = request.items();
            match self.send(&request) {
                Ok(partial) => {
                    self.health.note_answer(&partial);
                    settle(Settled { items, lost: u64::try_from(partial.rejected).unwrap_or(0).min(items) });
                }
                Err(failure) => match failure.kind {
                    FailureKind::TooLarge if items > 1 => {
                        let [first, second] = request.halves();
                        requests.push_front(second);
                        requests.push_front(first);
                    }
                    FailureKind::TooLarge | FailureKind::Refused => {
                        self.health.note(Problem::Refusal, &failure.reason);
                        settle(Settled { items, lost: items });
                    }
                    FailureKind::Unavailable { .. } | FailureKind::Handshake => {
                        self.health.note_outage(&failure);
                        requests.push_front(request);
                        return Err(failure);
                    }
                },
            }
        }
        Ok(())
    }

    /// Tries `request` once.
    pub fn send(&mut self, request: &impl Request) -> Result<PartialSuccess, Failure> {
        let body = encode(request, &self.health.target)
            .map_err(|error| Failure::new(FailureKind::Refused, format!("a request cannot be encoded: {error}")))?;
        if body.len() >= self.too_large && request.items() > 1 {
            return Err(Failure::new(FailureKind::TooLarge, "it has refused a smaller request"));
        }
        let answer = match &mut self.transport {
            Transport::Http(transport) => transport.send(&body),
            #[cfg(feature = "grpc")]
            Transport::Grpc(transport) => transport.send(&body),
        };
        match &answer {
            Err(failure) if failure.kind == FailureKind::TooLarge => self.too_large = self.too_large.min(body.len()),
            // Its limit has been raised.
            Ok(_) if body.len() >= self.too_large => self.too_large = usize::MAX,
            _ => {}
        }
        Ok(PartialSuccess::read(&answer?))
    }
}

fn encode(request: &impl Request, target: &Target) -> io::Result<Vec<u8>> {
    let plain = match target.protocol {
        Protocol::HttpJson => {
            let mut json = serde_json::to_value(request)?;
            remove_nulls(&mut json);
            serde_json::to_vec(&json)?
        }
        Protocol::HttpProtobuf | Protocol::Grpc => request.encode_to_vec(),
    };
    if !target.gzip {
        return Ok(plain);
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&plain)?;
    encoder.finish()
}

/// The Collector refuses a whole request in which an absent number, such as a histogram's `min`, is `null`.
fn remove_nulls(json: &mut serde_json::Value) {
    match json {
        serde_json::Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(remove_nulls);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Problem {
    Outage,
    Refusal,
    Rejection,
}

#[derive(Default)]
struct Record {
    /// The problem that has been said, and has lasted since.
    said: Option<Problem>,
    failures_in_a_row: u32,
    last_reason: Option<String>,
    /// What the collector last said of a request that it took whole.
    last_remark: String,
    warnings: u32,
    last_warning: Option<Instant>,
}

/// How exports have gone. Other threads can read it while a request is under way.
pub(super) struct Health {
    pub target: Arc<Target>,
    diagnostics: Arc<Diagnostics>,
    record: Mutex<Record>,
}

impl Health {
    fn note_answer(&self, partial: &PartialSuccess) {
        if partial.rejected > 0 {
            return self.note(Problem::Rejection, &with_words("it rejected part of a batch", &partial.message));
        }
        let mut record = lock(&self.record);
        record.said = None;
        record.failures_in_a_row = 0;
        if partial.message.is_empty() || partial.message == record.last_remark {
            return;
        }
        record.last_remark.clone_from(&partial.message);
        let headline =
            format!("the collector at {} took the {}, and warns", self.target.url, self.target.signal.name());
        self.warn(record, &with_words(&headline, &partial.message));
    }

    fn note_outage(&self, failure: &Failure) {
        let mut record = lock(&self.record);
        record.failures_in_a_row = record.failures_in_a_row.saturating_add(1);
        let may_be_brief = match failure.kind {
            FailureKind::Unavailable { retry_after } => retry_after.unwrap_or_default() <= Duration::from_secs(5),
            _ => false,
        };
        if may_be_brief && record.failures_in_a_row <= SILENT_FAILURES {
            record.last_reason = Some(failure.reason.clone());
            return;
        }
        drop(record);
        self.note(Problem::Outage, &failure.reason);
    }

    /// Warns of a problem when it begins.
    fn note(&self, problem: Problem, reason: &str) {
        let mut record = lock(&self.record);
        record.last_reason = Some(reason.to_owned());
        if record.said.replace(problem) != Some(problem) {
            self.warn(record, &self.cannot_export(reason));
        }
    }

    /// Takes the lock's guard so as to release it before writing, which may block.
    fn warn(&self, mut record: std::sync::MutexGuard<'_, Record>, warning: &str) {
        let is_too_soon = record.last_warning.is_some_and(|last| last.elapsed() < WARNING_INTERVAL);
        if record.warnings >= PROMPT_WARNINGS && is_too_soon {
            return;
        }
        record.warnings = record.warnings.saturating_add(1);
        record.last_warning = Some(Instant::now());
        drop(record);
        self.diagnostics.warn(warning);
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.record).last_reason.is_some()
    }

    /// Why something did not arrive.
    pub fn trouble(&self) -> String {
        self.cannot_export(&self.last_reason())
    }

    pub fn last_reason(&self) -> String {
        lock(&self.record).last_reason.clone().unwrap_or_else(|| "no answer within shutdown.timeout".into())
    }

    pub fn cannot_export(&self, reason: &str) -> String {
        format!("cannot export {} to {}: {reason}", self.target.signal.name(), self.target.url)
    }
}
