//! Workflows of Microsoft Teams, which take an Adaptive Card.

use gobblin_core::support::secrets::Secret;
use http::Uri;
use serde_json::{Value, json};

use super::escape::{Syntax, fit_all};
use super::service::{Service, SettingFault, refuse_secret};
use crate::message::Message;

/// JSON may double each text, and a flow fails above 28 kB after it has answered 202.
const TEXT_LIMIT: usize = 6000;
const MAX_LINES: usize = 24;

pub(super) struct Teams(Uri);

impl Teams {
    pub fn new(url: Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        refuse_secret(secret)?;
        Ok(Self(url))
    }
}

/// A `TextRun` is the one element that shows no Markdown.
fn block(run: Value, spacing: &str) -> Value {
    json!({ "type": "RichTextBlock", "spacing": spacing, "inlines": [run] })
}

impl Service for Teams {
    fn url(&self) -> &Uri {
        &self.0
    }

    fn body(&self, message: &Message) -> Value {
        let colour = if message.is_bad_news() { "Attention" } else { "Good" };
        let title = json!({ "type": "TextRun", "text": message.title(), "weight": "Bolder", "size": "Medium", "color": colour });
        let mut body = vec![block(title, "None")];
        for paragraph in fit_all(&message.paragraphs(), Syntax::Plain, TEXT_LIMIT) {
            // Not every client breaks lines within a run.
            for (index, line) in paragraph.splitn(MAX_LINES, '\n').enumerate() {
                body.push(block(
                    json!({ "type": "TextRun", "text": line }),
                    if index == 0 { "Medium" } else { "None" },
                ));
            }
        }
        let open = |link| json!({ "type": "Action.OpenUrl", "title": message.link_label(), "url": link });
        let card = json!({
            "type": "AdaptiveCard",
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "version": "1.2",
            "body": body,
            "actions": Vec::from_iter(message.link().map(open)),
        });
        json!({ "type": "message", "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }] })
    }
}
