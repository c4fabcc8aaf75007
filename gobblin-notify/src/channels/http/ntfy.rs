//! ntfy, whose JSON goes to the server's root and names the topic.

use gobblin_core::support::secrets::Secret;
use http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::escape::{Syntax, fit, fit_all};
use super::service::{Service, SettingFault, bearer, with_path};
use crate::message::Message;

/// From 4,096 bytes a message counts as an attachment. The whole JSON must be under twice that, however many
/// quotes its texts have.
const MESSAGE_LIMIT: usize = 2800;
const TITLE_LIMIT: usize = 250;

pub(super) struct Ntfy {
    root: Uri,
    topic: String,
    token: Option<Secret>,
    login: HeaderMap,
}

impl Ntfy {
    pub fn new(url: &Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        let (root, topic) = url.path().trim_end_matches('/').rsplit_once('/').unwrap_or_default();
        let is_topic =
            (1..=64).contains(&topic.len()) && topic.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_topic {
            return Err(("url", "it does not end in a topic; write it like https://ntfy.sh/my-topic".into()));
        }
        let root = with_path(url, &format!("{root}/"), url.query())?;
        Ok(Self { root, topic: topic.to_owned(), token: secret.cloned(), login: bearer(secret)? })
    }
}

impl Service for Ntfy {
    fn url(&self) -> &Uri {
        &self.root
    }

    fn body(&self, message: &Message) -> Value {
        let title = fit(&message.title(), Syntax::Plain, TITLE_LIMIT);
        let paragraphs = fit_all(&message.paragraphs(), Syntax::Plain, MESSAGE_LIMIT);
        let mut body = json!({
            "topic": self.topic,
            "message": if paragraphs.is_empty() { title.clone() } else { paragraphs.join("\n\n") },
            "title": title,
            "priority": if message.notice.topic.is_trouble() { 4 } else { 3 },
            "tags": [if message.is_bad_news() { "rotating_light" } else { "white_check_mark" }],
        });
        if let Some(link) = message.link() {
            body["click"] = link.into();
        }
        body
    }

    fn headers(&self, _: &Message, _: &str) -> HeaderMap {
        self.login.clone()
    }

    fn secret(&self) -> Option<&str> {
        self.token.as_ref().map(Secret::expose)
    }
}
