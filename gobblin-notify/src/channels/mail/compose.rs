//! Turns a message into the bytes of a mail that fits.

use std::sync::Arc;

use gobblin_alerts::Envelope;
use gobblin_core::model::{RunRecord, TRACKING_URL, report};
use gobblin_core::support::text;
use lettre::message::MultiPart;
use lettre::message::header::{HeaderName, HeaderValue, To};

use super::smtp::Outgoing;
use super::{address, html};
use crate::channels::channel::ChannelError;
use crate::message::Message;

/// Servers add headers of their own, and the whole must stay under 500 kB.
const MAX_BYTES: usize = 490_000;
const CAUSE_BYTES: usize = 2000;

/// The summary has no blank line, so that the first one marks the start of the report.
fn summary(message: &Message) -> String {
    let mut lines = vec![message.first_sentence()];
    let cause = message.cause().unwrap_or_default();
    lines.extend(
        text::clip(&cause, CAUSE_BYTES).lines().filter(|line| !line.trim().is_empty()).map(|line| format!("  {line}")),
    );
    lines.extend(message.gathered());
    lines.extend(message.failures());
    if let Some((heading, log)) = message.log() {
        lines.push(format!("{heading}:"));
        lines.extend(log.iter().map(|line| format!("  {line}")));
    }
    lines.extend(message.figures());
    lines.extend(message.page_url().map(|url| format!("Link: {url}")));
    lines.extend(message.tracking_url().map(|url| format!("Page: {url}")));
    lines.extend(message.footnotes());
    lines.iter().map(|line| format!("{}\n", text::printable(line))).collect()
}

/// The mail for `message`. Each try has the same `Message-ID`, by which a repeat is known.
pub(crate) fn compose(message: &Message) -> Result<Outgoing, ChannelError> {
    let Some(Envelope { from, to, id, composed }) = &message.notice.envelope else {
        return Err(ChannelError::Refused("the message has no recipients".into()));
    };
    let from = address::mailbox(from).map_err(ChannelError::unusable)?;
    let to = address::mailboxes(to).map_err(ChannelError::unusable)?;
    let mut recipients = Vec::new();
    for recipient in to.iter().map(|mailbox| mailbox.email.to_string()) {
        if !recipients.contains(&recipient) {
            recipients.push(recipient);
        }
    }
    if let Some(mail) = composed {
        return Ok(Outgoing { from: from.email.to_string(), to: recipients, content: mail.content.clone() });
    }
    let domain = from.email.domain();
    let headers = lettre::Message::builder()
        .message_id(Some(format!("<{}@{domain}>", id.replace("..", "._"))))
        .from(from.clone())
        .mailbox(To::from(to))
        .subject(message.subject())
        // Keeps out-of-office replies away.
        .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
    let summary = summary(message);
    let html = html::render(message);
    let mut run = message.notice.run.clone();
    let mut listed = message.tasks.len();
    loop {
        let mut plain = summary.clone();
        if let Some(run) = &run {
            let report = report::with_tasks(run.clone(), message.tasks[..listed].iter().cloned());
            plain = format!("{plain}\n{}\n", serde_json::to_string_pretty(&report).map_err(ChannelError::unusable)?);
        }
        let mail = headers
            .clone()
            .multipart(MultiPart::alternative_plain_html(plain, html.clone()))
            .map_err(ChannelError::unusable)?;
        let content = mail.formatted();
        let size = content.len();
        match &mut run {
            Some(run) if size > MAX_BYTES && is_bulky(run) => Arc::make_mut(run).shorten(PROPERTIES_KEPT, VALUE_KEPT),
            _ if size > MAX_BYTES && listed > 0 => listed = listed * (MAX_BYTES / 1000) / (size / 1000 + 1) * 9 / 10,
            _ => {
                let content = String::from_utf8(content).map_err(ChannelError::unusable)?;
                return Ok(Outgoing { from: from.email.to_string(), to: recipients, content });
            }
        }
    }
}

const PROPERTIES_KEPT: usize = 50;
const VALUE_KEPT: usize = 300;

/// Failed tasks say more than hundreds of properties do, so those give way first.
fn is_bulky(run: &RunRecord) -> bool {
    // The link and the count of the others are kept beside them.
    let properties = run.properties.iter().filter(|(key, _)| *key != TRACKING_URL).map(|(_, value)| value);
    let mut texts = properties.chain(run.warnings.iter().map(|logged| &logged.message));
    run.properties.len() > PROPERTIES_KEPT + 2 || texts.any(|text| text.len() > VALUE_KEPT)
}
