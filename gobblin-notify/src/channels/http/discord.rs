//! Discord's webhooks.

use std::time::Duration;

use gobblin_core::support::secrets::Secret;
use gobblin_net::http::Response;
use http::Uri;
use serde_json::{Value, json};

use super::escape::{Syntax, fit, fit_all};
use super::service::{Service, SettingFault, refuse_secret, with_path};
use crate::message::Message;

const TITLE_LIMIT: usize = 256;
/// A description holds 4,096 characters, with the breaks between its paragraphs.
const DESCRIPTION_LIMIT: usize = 4000;
const RED: u32 = 0xb3_26_1e;
const GREEN: u32 = 0x1a_7f_37;

pub(super) struct Discord(Uri);

impl Discord {
    pub fn new(url: &Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        refuse_secret(secret)?;
        // Without `wait`, a message that was not saved still reads as a success.
        let others =
            url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("wait="));
        let query: Vec<_> = others.chain(["wait=true"]).collect();
        // With no version in the path, Discord takes an old one, which gives its waits in milliseconds.
        let path = url.path().replacen("/api/webhooks/", "/api/v10/webhooks/", 1);
        Ok(Self(with_path(url, &path, Some(&query.join("&")))?))
    }
}

impl Service for Discord {
    fn url(&self) -> &Uri {
        &self.0
    }

    fn body(&self, message: &Message) -> Value {
        // Discord refuses a whole message whose link has a host with no dot, so such a link is only text.
        let has_full_host =
            |link: &String| link.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(|host| host.contains('.')));
        let (link, bare_link): (Vec<_>, Vec<_>) = message.link().into_iter().partition(has_full_host);
        let paragraphs = fit_all(&[message.paragraphs(), bare_link].concat(), Syntax::Discord, DESCRIPTION_LIMIT);
        let mut embed = json!({
            "title": fit(&message.title(), Syntax::Discord, TITLE_LIMIT),
            "color": if message.is_bad_news() { RED } else { GREEN },
        });
        if !paragraphs.is_empty() {
            embed["description"] = paragraphs.join("\n\n").into();
        }
        if let Some(link) = link.into_iter().next() {
            embed["url"] = link.into();
        }
        json!({ "embeds": [embed], "allowed_mentions": { "parse": [] } })
    }

    fn wait(&self, response: &Response) -> Duration {
        let exact = serde_json::from_slice::<Value>(&response.body).ok().and_then(|body| body["retry_after"].as_f64());
        let exact = exact.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        exact.max(response.retry_after).unwrap_or(Duration::from_secs(5))
    }
}
