//! A request as it waits to be sent.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::bytes::Bytes;

use super::request::Request;
use super::target::{Protocol, Signal, Target};

/// A request in protobuf.
#[derive(Default)]
pub(super) struct Payload {
    pub body: Bytes,
    pub is_gzipped: bool,
    /// How many spans, points or records it has.
    pub items: u64,
}

impl Payload {
    pub fn of(request: &impl Request) -> Self {
        Self { body: request.encode_to_vec().into(), is_gzipped: false, items: request.items() }
    }

    pub fn decode<R: Request>(&self) -> io::Result<R> {
        Ok(R::decode(self.plain()?)?)
    }

    fn plain(&self) -> io::Result<Bytes> {
        if !self.is_gzipped {
            return Ok(self.body.clone());
        }
        let mut plain = Vec::new();
        GzDecoder::new(&self.body[..]).read_to_end(&mut plain)?;
        Ok(plain.into())
    }

    pub fn halves(&self, signal: Signal) -> io::Result<[Self; 2]> {
        match signal {
            Signal::Traces => self.halves_of::<ExportTraceServiceRequest>(),
            Signal::Metrics => self.halves_of::<ExportMetricsServiceRequest>(),
            Signal::Logs => self.halves_of::<ExportLogsServiceRequest>(),
        }
    }

    fn halves_of<R: Request>(&self) -> io::Result<[Self; 2]> {
        Ok(self.decode::<R>()?.halves().each_ref().map(Self::of))
    }

    /// The body that `target` takes. Over `http/protobuf` that is the exporter's own.
    pub fn body_for(&self, target: &Target) -> io::Result<Bytes> {
        let plain = match target.protocol {
            Protocol::HttpProtobuf if self.is_gzipped == target.gzip => return Ok(self.body.clone()),
            // tonic compresses by itself.
            Protocol::Grpc => return self.plain(),
            Protocol::HttpProtobuf => self.plain()?,
            Protocol::HttpJson => self.json(target.signal)?.into(),
        };
        if !target.gzip {
            return Ok(plain);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&plain)?;
        Ok(encoder.finish()?.into())
    }

    fn json(&self, signal: Signal) -> io::Result<Vec<u8>> {
        let mut json = match signal {
            Signal::Traces => serde_json::to_value(self.decode::<ExportTraceServiceRequest>()?)?,
            Signal::Metrics => serde_json::to_value(self.decode::<ExportMetricsServiceRequest>()?)?,
            Signal::Logs => serde_json::to_value(self.decode::<ExportLogsServiceRequest>()?)?,
        };
        remove_nulls(&mut json);
        Ok(serde_json::to_vec(&json)?)
    }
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
