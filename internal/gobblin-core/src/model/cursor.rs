//! A place in a source that is not a number, such as a page token.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::fields::is_default;
use super::ids;
use crate::support::secrets::Secrets;
use crate::support::text::fingerprint;

/// The most bytes of a cursor.
pub const CURSOR_LIMIT: usize = 4096;

/// What is left is printable ASCII, which every database gives back unchanged.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const TOO_LONG: &str = "(too long to keep)";

/// A cursor as the pipeline gave it, and as outputs show it. It is one pointer wide, as few tasks have one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursor(Arc<Stored>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    /// Percent-encoded, or `None` if the text was over the limit.
    encoded: Option<String>,
    /// Set where masking has changed the text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    masked: Option<String>,
    /// When it was recorded, in epoch microseconds. Within a process, a later cursor has a greater time.
    recorded_us: u64,
    /// A time by another host's clock that it is known to follow, or 0.
    #[serde(default, skip_serializing_if = "is_default")]
    follows_us: u64,
    /// The fingerprint of the partition that a checkpoint was made for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition: Option<u64>,
}

impl Cursor {
    /// A cursor that is recorded now. One over the limit keeps no text, as a part of it would be wrong.
    pub fn new(text: &str, secrets: &Secrets) -> Self {
        let mut stored =
            Stored { encoded: None, masked: None, recorded_us: next_time_us(), follows_us: 0, partition: None };
        if text.len() <= CURSOR_LIMIT {
            stored.encoded = Some(utf8_percent_encode(text, ESCAPED).to_string());
            let masked = secrets.mask(text);
            if masked != text {
                stored.masked = Some(masked.into_owned());
            }
        }
        Self(Arc::new(stored))
    }

    /// The same cursor, held to the limit and masked anew, as its maker is not trusted to have done so.
    pub fn masked_again(&self, secrets: &Secrets) -> Self {
        let text = self.expose().filter(|text| text.len() <= CURSOR_LIMIT);
        let masked = text.as_ref().map(|text| secrets.clean(self.0.masked.as_ref().unwrap_or(text), 2 * CURSOR_LIMIT));
        let masked = masked.map(Cow::into_owned).filter(|masked| Some(masked) != text.as_ref());
        let encoded = text.map(|text| utf8_percent_encode(&text, ESCAPED).to_string());
        Self(Arc::new(Stored { encoded, masked, ..*self.0 }))
    }

    /// A cursor of which only what outputs show is known.
    pub(super) fn from_shown(text: String) -> Self {
        Self(Arc::new(Stored { encoded: None, masked: Some(text), recorded_us: 0, follows_us: 0, partition: None }))
    }

    /// The exact text, which may hold a secret, or `None` if it was too long to keep.
    pub fn expose(&self) -> Option<String> {
        Some(percent_decode_str(self.0.encoded.as_ref()?).decode_utf8().ok()?.into_owned())
    }

    /// The text for any output.
    pub fn shown(&self) -> String {
        self.0.masked.clone().or_else(|| self.expose()).unwrap_or_else(|| TOO_LONG.into())
    }

    /// The time of the last cursor that this process has recorded, or 0.
    pub fn last_time_us() -> u64 {
        LAST_TIME_US.load(Relaxed)
    }

    /// The same cursor, known to have been recorded after `time_us` whatever its own clock said.
    pub fn following(&self, time_us: u64) -> Self {
        if time_us < self.time_us() {
            return self.clone();
        }
        Self(Arc::new(Stored { follows_us: time_us, ..Stored::clone(&self.0) }))
    }

    /// The same checkpoint, as that of a run of `partition`.
    pub fn within(&self, partition: Option<&str>) -> Self {
        let Some(partition) = partition else { return self.clone() };
        Self(Arc::new(Stored { partition: Some(fingerprint(partition)), ..Stored::clone(&self.0) }))
    }

    /// Whether a run of `partition` may resume at this checkpoint. Page 9 of one date says nothing of another date.
    pub fn holds_for(&self, partition: Option<&str>) -> bool {
        self.0.partition.is_none_or(|own| partition.map(fingerprint) == Some(own))
    }

    /// The time by which it is ordered among the cursors of other processes.
    pub fn time_us(&self) -> u64 {
        self.0.recorded_us.max(self.0.follows_us.saturating_add(1))
    }

    /// Whether it was recorded before `other`.
    pub fn is_before(&self, other: &Self) -> bool {
        (self.time_us(), self.0.recorded_us) < (other.time_us(), other.0.recorded_us)
    }

    /// Puts `other` in the place of `kept` if it was recorded later.
    pub fn keep_later(kept: &mut Option<Self>, other: Option<&Self>) {
        let Some(other) = other else { return };
        if kept.as_ref().is_none_or(|kept| !other.is_before(kept)) {
            *kept = Some(other.clone());
        }
    }

    /// Roughly the bytes that a record's cursor holds, if it has one.
    pub(super) fn weight(cursor: Option<&Self>) -> usize {
        let Some(Self(stored)) = cursor else { return 0 };
        size_of::<Stored>() + stored.encoded.iter().chain(&stored.masked).map(String::len).sum::<usize>()
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cursor").field(&self.shown()).finish()
    }
}

static LAST_TIME_US: AtomicU64 = AtomicU64::new(0);

/// The time, made to rise even if the clock is set back.
fn next_time_us() -> u64 {
    LAST_TIME_US.fetch_max(ids::now_us(), Relaxed);
    LAST_TIME_US.fetch_add(1, Relaxed) + 1
}
