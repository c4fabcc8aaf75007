//! `job.tracking.url`, the link from a run to a page elsewhere.
//!
//! A run stores the setting as it is, since `{end}` moves until the run has ended, and may again if it was lost.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::run::{RunRecord, TRACKING_URL};

/// What is left means the same in a path, a query and a fragment.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The end of the year 9999, after which RFC 3339 has no form.
const LATEST_MS: i64 = 253_402_300_799_999;

impl RunRecord {
    /// `job.tracking.url`, with its placeholders filled in. A link to a trace is left out if the run has none.
    pub fn tracking_url(&self) -> Option<String> {
        let mut url = self.properties.get(TRACKING_URL)?.clone();
        let values = [
            ("{run_id}", Some(self.id.to_string())),
            ("{trace_id}", self.trace_id.clone()),
            ("{start}", Some(rfc_3339(self.start_ms))),
            ("{end}", Some(rfc_3339(self.last_ms()))),
            ("{start_ms}", Some(self.start_ms.to_string())),
            ("{end_ms}", Some(self.last_ms().to_string())),
        ];
        for (placeholder, value) in values {
            if url.contains(placeholder) {
                url = url.replace(placeholder, &utf8_percent_encode(&value?, ESCAPED).to_string());
            }
        }
        Some(url)
    }

    /// The run as it is shown, with [`Self::tracking_url`] among its properties.
    pub fn with_link(mut self: Arc<Self>) -> Arc<Self> {
        let link = self.tracking_url();
        if link.as_ref() != self.properties.get(TRACKING_URL) {
            let properties = &mut Arc::make_mut(&mut self).properties;
            properties.remove(TRACKING_URL);
            properties.extend(link.map(|link| (TRACKING_URL.into(), link)));
        }
        self
    }
}

fn rfc_3339(epoch_ms: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(epoch_ms.clamp(0, LATEST_MS).unsigned_abs());
    humantime::format_rfc3339_millis(time).to_string()
}
