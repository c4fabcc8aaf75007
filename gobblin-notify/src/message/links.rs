//! The links of a message.

use gobblin_alerts::Topic;
use gobblin_core::support::text;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Message;

/// Every service takes a link of this length beside its texts.
const MAX_LINK_LEN: usize = 1000;
/// What would end a link early in some chat.
const UNSAFE_IN_LINK: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'|').add(b'`').add(b'\\').add(b'@');
const UNSAFE_IN_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

impl Message {
    /// The page of the run or the job under `serve.url`.
    pub fn page_url(&self) -> Option<String> {
        let base = self.serve_url.as_ref()?;
        let is_of_delay = self.trouble().is_some_and(|alert| alert.kind.is_of_delay());
        Some(match self.notice.run.as_ref().map(|run| &run.id).or(self.notice.run_id.as_ref()) {
            _ if matches!(self.notice.topic, Topic::Test | Topic::Burst { .. }) => format!("{base}/"),
            Some(id) if !is_of_delay => format!("{base}/runs/{}", utf8_percent_encode(id, UNSAFE_IN_PART)),
            _ => {
                let encoded = |text| utf8_percent_encode(text, UNSAFE_IN_PART);
                let job = &self.notice.job;
                let labels =
                    job.labels.iter().map(|(key, value)| format!("&label={}%3D{}", encoded(key), encoded(value)));
                format!("{base}/job?name={}{}", encoded(&job.name), String::from_iter(labels))
            }
        })
    }

    pub fn tracking_url(&self) -> Option<String> {
        self.notice.run.as_ref()?.tracking_url()
    }

    pub fn link_label(&self) -> &'static str {
        if self.page_url().is_some_and(|url| url.contains("/runs/")) {
            "Open the run's page"
        } else if matches!(self.notice.topic, Topic::Burst { .. }) {
            "Open the list of jobs"
        } else {
            "Open the job's page"
        }
    }

    /// The one link of a short message.
    pub fn link(&self) -> Option<String> {
        let own = self.tracking_url().filter(|url| text::is_web_address(url));
        let links = self.page_url().into_iter().chain(own);
        links.map(|link| utf8_percent_encode(&link, UNSAFE_IN_LINK).to_string()).find(|link| link.len() <= MAX_LINK_LEN)
    }
}
