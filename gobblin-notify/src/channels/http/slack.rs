//! Incoming webhooks of Slack, and of Mattermost, which reads only `text`.

use gobblin_core::support::secrets::Secret;
use http::Uri;
use serde_json::{Value, json};

use super::escape::{Syntax, fit};
use super::service::{Service, SettingFault, refuse_secret};
use crate::message::Message;

const HEADER_LIMIT: usize = 150;
const SECTION_LIMIT: usize = 3000;

pub(super) struct Slack(Uri);

impl Slack {
    pub fn new(url: Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        refuse_secret(secret)?;
        Ok(Self(url))
    }
}

fn plain_text(text: &str, limit: usize) -> Value {
    json!({ "type": "plain_text", "text": fit(text, Syntax::Slack, limit), "emoji": false })
}

impl Service for Slack {
    fn url(&self) -> &Uri {
        &self.0
    }

    fn body(&self, message: &Message) -> Value {
        let title = message.title();
        let mut blocks = vec![json!({ "type": "header", "text": plain_text(&title, HEADER_LIMIT) })];
        let mut texts = vec![fit(&title, Syntax::Mattermost, SECTION_LIMIT)];
        for paragraph in message.paragraphs() {
            blocks.push(json!({ "type": "section", "text": plain_text(&paragraph, SECTION_LIMIT) }));
            texts.push(fit(&paragraph, Syntax::Mattermost, SECTION_LIMIT));
        }
        if let Some(link) = message.link() {
            let link = fit(&link, Syntax::Slack, usize::MAX);
            let text =
                json!({ "type": "mrkdwn", "verbatim": true, "text": format!("<{link}|{}>", message.link_label()) });
            blocks.push(json!({ "type": "section", "text": text }));
            texts.push(format!("<{link}>"));
        }
        json!({ "text": texts.join("\n\n"), "mrkdwn": false, "unfurl_links": false, "blocks": blocks })
    }
}
