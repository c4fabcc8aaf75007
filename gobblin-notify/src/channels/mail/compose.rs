//! Turns a letter into the bytes of a mail that fits.

use std::sync::Arc;

use gobblin_core::model::{RunRecord, report};
use gobblin_core::support::text;
use lettre::Message;
use lettre::message::header::{HeaderName, HeaderValue, To};
use lettre::message::{Mailbox, Mailboxes, MultiPart};

use crate::channels::mail::html;
use crate::channels::mail::smtp::MailError;
use crate::message::Letter;

/// Servers add headers of their own, and the whole must stay under 500 kB.
const MOST_BYTES: usize = 490_000;
const CAUSE_BYTES: usize = 2000;

/// Checks `email.from`.
pub fn check_mailbox(text: &str) -> Result<String, String> {
    let fix = |_| format!("`{text}` is not one mail address; write it like etl@example.com or ETL <etl@example.com>");
    text.parse::<Mailbox>().map(|_| text.to_owned()).map_err(fix)
}

/// Checks `email.tos`.
pub fn check_mailboxes(text: &str) -> Result<String, String> {
    let list = text.trim_matches([',', ' ']);
    let is_list = list.parse::<Mailboxes>().is_ok_and(|mailboxes| mailboxes.iter().next().is_some());
    is_list.then(|| list.to_owned()).ok_or_else(|| {
        format!("`{text}` is not a list of mail addresses; put commas between them, as in a@example.com, b@example.com")
    })
}

/// The summary has no blank line, so that the first one marks the start of the report.
fn summary(letter: &Letter) -> String {
    let mut lines = vec![format!("Job {} {}.", letter.job, letter.headline())];
    let cause = letter.cause().unwrap_or_default();
    lines.extend(
        text::clip(&cause, CAUSE_BYTES).lines().filter(|line| !line.trim().is_empty()).map(|line| format!("  {line}")),
    );
    for fact in letter.facts() {
        let usual = fact.usual.map(|usual| format!(" (usually {usual})")).unwrap_or_default();
        lines.push(format!("{}: {}{usual}", fact.label, fact.value));
    }
    lines.extend(letter.tracking_url().map(|url| format!("Page: {url}")));
    lines.extend(letter.footnotes());
    lines.iter().map(|line| format!("{}\n", text::printable(line))).collect()
}

/// The mail for `letter`. The same `id` gives the same `Message-ID`, by which a repeat is known.
pub(crate) fn compose(letter: &Letter, id: &str) -> Result<Message, MailError> {
    let from: Mailbox = letter.rules.from.parse().map_err(MailError::unusable)?;
    let to: Mailboxes = letter.rules.to.parse().map_err(MailError::unusable)?;
    let domain = Some(from.email.domain()).filter(|domain| domain.is_ascii()).unwrap_or("gobblin-otel.invalid");
    let headers = Message::builder()
        .message_id(Some(format!("<{}@{domain}>", id.replace("..", "._"))))
        .from(from.clone())
        .mailbox(To::from(to))
        .subject(letter.subject())
        // Keeps out-of-office replies away.
        .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
    let (summary, html) = (summary(letter), html::render(letter));
    let (mut run, mut listed) = (letter.run.clone(), letter.tasks.len());
    loop {
        let mut plain = summary.clone();
        if let Some(run) = &run {
            let report = report::with_tasks(run.clone(), letter.tasks[..listed].iter().cloned());
            plain = format!("{plain}\n{}\n", serde_json::to_string_pretty(&report).map_err(MailError::unusable)?);
        }
        let message = headers
            .clone()
            .multipart(MultiPart::alternative_plain_html(plain, html.clone()))
            .map_err(MailError::unusable)?;
        let size = message.formatted().len();
        match &mut run {
            _ if size <= MOST_BYTES => return Ok(message),
            Some(run) if is_bulky(run) => slim(Arc::make_mut(run)),
            _ if listed > 0 => listed = listed * (MOST_BYTES / 1000) / (size / 1000 + 1) * 9 / 10,
            _ => return Ok(message),
        }
    }
}

const PROPERTIES_KEPT: usize = 50;
const VALUE_KEPT: usize = 300;

/// Failed tasks say more than hundreds of properties do, so those give way first.
fn is_bulky(run: &RunRecord) -> bool {
    let mut texts = run.properties.values().chain(run.warnings.iter().map(|logged| &logged.message));
    run.properties.len() > PROPERTIES_KEPT + 1 || texts.any(|text| text.len() > VALUE_KEPT)
}

fn slim(run: &mut RunRecord) {
    let omitted = run.properties.len().saturating_sub(PROPERTIES_KEPT);
    run.properties = std::mem::take(&mut run.properties).into_iter().take(PROPERTIES_KEPT).collect();
    run.properties.extend((omitted > 0).then(|| ("omitted properties".into(), omitted.to_string())));
    for text in run.properties.values_mut().chain(run.warnings.iter_mut().map(|logged| &mut logged.message)) {
        *text = text::clip(text, VALUE_KEPT).into_owned();
    }
}
