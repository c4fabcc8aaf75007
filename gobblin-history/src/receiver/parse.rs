//! Reads a request's body within limits, and says why one is not taken.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use gobblin_core::support::text;
use serde::de::DeserializeOwned;

use crate::remote::protocol::{MAX_BODY_BYTES, Reply, VERSION};

/// Events are a third as deep.
const MAX_DEPTH: usize = 32;
/// An empty object of two bytes may become a record of hundreds, so bytes alone would not bound the memory.
const MAX_CONTAINERS: usize = 100_000;
const MAX_VALUES: usize = 500_000;

/// Why a request is not taken.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    /// The HTTP status. A reporter sets events aside after 400, 413 and 422, and keeps them after any other.
    pub status: u16,
    pub cause: String,
}

impl Refusal {
    pub fn new(status: u16, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub(super) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(400, cause)
    }

    pub fn too_large() -> Self {
        Self::new(413, format!("a request may have {}, packed or not", text::size(MAX_BODY_BYTES as u64)))
    }

    /// The body of the reply.
    pub fn to_json(&self) -> Vec<u8> {
        let reply = Reply::<()> { protocol: Some(VERSION), answer: None, error: Some(self.cause.clone()) };
        // A number and a text cannot fail.
        serde_json::to_vec(&reply).unwrap_or_default()
    }
}

/// A request's body as it has come.
pub struct Body {
    pub bytes: Vec<u8>,
    pub is_gzipped: bool,
    /// When its head came, in epoch microseconds.
    pub received_us: u64,
}

impl Body {
    pub(super) fn parse<T: DeserializeOwned>(self) -> Result<T, Refusal> {
        let json = self.unpacked()?;
        check_shape(&json)?;
        serde_json::from_slice(&json).map_err(|error| {
            // The parser's own message may quote the body.
            let what =
                if error.is_data() { "the body lacks a field or has a wrong one" } else { "the body is not JSON" };
            Refusal::invalid(format!("{what}, at line {} and column {}", error.line(), error.column()))
        })
    }

    fn unpacked(&self) -> Result<Cow<'_, [u8]>, Refusal> {
        let mut json = Cow::Borrowed(&self.bytes[..]);
        if self.is_gzipped {
            let mut unpacked = Vec::new();
            let mut limited = MultiGzDecoder::new(&self.bytes[..]).take(MAX_BODY_BYTES as u64 + 1);
            limited
                .read_to_end(&mut unpacked)
                .map_err(|error| Refusal::invalid(format!("the body is not gzip: {error}")))?;
            json = unpacked.into();
        }
        if json.len() > MAX_BODY_BYTES { Err(Refusal::too_large()) } else { Ok(json) }
    }
}

/// Counts brackets and commas outside strings. Whether it is JSON at all is the parser's to say.
fn check_shape(json: &[u8]) -> Result<(), Refusal> {
    let (mut depth, mut containers, mut values) = (0_usize, 0, 0);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'{' | b'[' if depth == MAX_DEPTH => {
                return Err(Refusal::invalid(format!("the body is nested more than {MAX_DEPTH} deep")));
            }
            b'{' | b'[' => {
                depth += 1;
                containers += 1;
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
    }
    if containers > MAX_CONTAINERS || values > MAX_VALUES {
        let limits = format!("a request may have {MAX_VALUES} values, of which {MAX_CONTAINERS} are objects or lists");
        return Err(Refusal::new(413, limits));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_count_only_outside_strings() {
        let status = |json: String| check_shape(json.as_bytes()).err().map(|refusal| refusal.status);
        assert_eq!(status("[".repeat(MAX_DEPTH)), None);
        assert_eq!(status("[".repeat(MAX_DEPTH + 1)), Some(400));
        assert_eq!(status(format!(r#"["\"{}"]"#, "[".repeat(100))), None);
        assert_eq!(status(format!(r#"["\\",{}"#, "[".repeat(100))), Some(400));
        assert_eq!(status(format!("[{}]", "{},".repeat(MAX_CONTAINERS))), Some(413));
        assert_eq!(status(format!("[{}]", "0,".repeat(MAX_VALUES + 1))), Some(413));
    }
}
