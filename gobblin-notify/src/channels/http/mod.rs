//! The channels that take a POST. Each service has a file that implements [`Service`].

mod alertmanager;
mod discord;
mod escape;
mod ntfy;
mod pagerduty;
mod service;
mod slack;
mod teams;
mod webhook;

use std::io;
use std::time::Duration;

use gobblin_alerts::{MailReceipt, Topic};
use gobblin_core::model::{ChannelKind, JobSettings, Subscriber};
use gobblin_core::settings::{ChannelSettings, ChannelType};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::MASK;
use gobblin_core::support::text;
use gobblin_net::http::{Response, status_line};

use self::service::{Service, SettingFault};
use super::channel::{Channel, ChannelError};
use super::endpoint::{self, Endpoint, PostError};
use crate::message::Message;

/// No server is waited for longer than this on its own word.
const MAX_WAIT: Duration = Duration::from_secs(3600);
const MAX_WORDS_BYTES: usize = 300;

fn service(settings: &ChannelSettings) -> Result<Box<dyn Service>, SettingFault> {
    let url = endpoint::parse_url(settings.url.expose()).map_err(|problem| ("url", problem))?;
    let secret = settings.secret.as_ref();
    Ok(match settings.service {
        ChannelType::Slack => Box::new(slack::Slack::new(url, secret)?),
        ChannelType::Teams => Box::new(teams::Teams::new(url, secret)?),
        ChannelType::Discord => Box::new(discord::Discord::new(&url, secret)?),
        ChannelType::PagerDuty => Box::new(pagerduty::PagerDuty::new(url, secret)?),
        ChannelType::Ntfy => Box::new(ntfy::Ntfy::new(&url, secret)?),
        ChannelType::Alertmanager => Box::new(alertmanager::Alertmanager::new(&url, secret)?),
        ChannelType::Webhook => Box::new(webhook::Webhook::new(url, secret)?),
    })
}

/// Checks a channel's URL and secret. The error names the one at fault, and repeats neither.
pub fn check_channel(settings: &ChannelSettings) -> Result<(), (&'static str, String)> {
    service(settings).map(drop)
}

impl From<PostError> for ChannelError {
    fn from(error: PostError) -> Self {
        match error {
            PostError::Outage(cause) => Self::Outage(cause),
            PostError::Unanswered(cause) => Self::Unanswered(cause),
            PostError::Mismatch(cause) => Self::Mismatch(cause),
        }
    }
}

pub struct HttpChannel {
    subscriber: Subscriber,
    service: Box<dyn Service>,
    endpoint: Endpoint,
    /// What the keys of its settings start with.
    prefix: String,
    /// The parts of its URL that may be its credential, the longest first.
    secret_parts: Vec<String>,
}

impl HttpChannel {
    pub fn new(settings: &ChannelSettings, environment: &Environment) -> io::Result<Self> {
        let service = service(settings).map_err(|(_, problem)| io::Error::other(problem))?;
        let prefix = format!("alert.channel.{}", settings.name);
        let fix = format!("name the host as its certificate does, and a private authority in {prefix}.ca.file");
        let endpoint = Endpoint::new(service.url().clone(), settings.ca_file.as_deref(), fix, environment);
        let after_host = settings.url.expose().splitn(4, '/').nth(3).unwrap_or_default();
        let parts = after_host.split(['/', '?', '&', '=']).filter(|part| part.len() >= 6);
        let mut secret_parts: Vec<_> = parts.map(String::from).collect();
        secret_parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
        Ok(Self { subscriber: settings.subscriber(), service, endpoint, prefix, secret_parts })
    }

    /// Sends a message that only shows that the channel works, and takes it back from a pager.
    pub fn test(&mut self, serve_url: Option<String>) -> Result<(), ChannelError> {
        let mut message = Message::test(serve_url);
        self.post(&message)?;
        if self.subscriber.kind == ChannelKind::Pager {
            message.notice.topic = Topic::Recovery(Vec::new());
            self.post(&message)?;
        }
        Ok(())
    }

    fn post(&mut self, message: &Message) -> Result<(), ChannelError> {
        let body = self.service.body(message).to_string();
        let headers = self.service.headers(message, &body);
        let response = self.endpoint.post("application/json", headers, body.as_bytes())?;
        if (200..300).contains(&response.status) { Ok(()) } else { Err(self.classify(&response)) }
    }

    /// Connects, and sends nothing.
    pub fn probe(&self) -> Result<(), ChannelError> {
        Ok(self.endpoint.probe()?)
    }

    fn classify(&self, response: &Response) -> ChannelError {
        let prefix = &self.prefix;
        let mut said = status_line(response.status);
        // Servers repeat the path that they were asked for.
        let words = String::from_utf8_lossy(&response.body).split_whitespace().collect::<Vec<_>>().join(" ");
        let words = self.secret_parts.iter().fold(words, |words, part| words.replace(part, MASK));
        if !words.is_empty() {
            said = format!(
                "{said}: {}",
                self.service.secret().map_or(words.clone(), |secret| words.replace(secret, MASK))
            );
            said = text::clip(&said, MAX_WORDS_BYTES).into_owned();
        }
        let fix = match (response.status, response.retry_after) {
            (429, _) | (500.., Some(_)) => {
                return ChannelError::Throttled(said, self.service.wait(response).min(MAX_WAIT));
            }
            (504, _) => return ChannelError::Unanswered(said),
            (408 | 500.., _) => return ChannelError::Failed(said),
            (407, _) => {
                return ChannelError::Mismatch(format!("{said}; give the user and the password in the proxy's URL"));
            }
            (300..=399, _) => format!("redirects are not followed, so put the final URL in {prefix}.url"),
            (401 | 403, _) => format!("check {prefix}.url and {prefix}.secret, and that they may still post"),
            (404 | 405 | 410, _) => format!("check {prefix}.url, which may have been withdrawn"),
            _ => format!("check {prefix}.type, .url and .secret"),
        };
        ChannelError::Refused(format!("{said}; {fix}"))
    }
}

impl Channel for HttpChannel {
    fn name(&self) -> &str {
        &self.subscriber.name
    }

    fn label(&self) -> String {
        format!("the channel `{}`", self.subscriber.name)
    }

    fn kind(&self) -> ChannelKind {
        self.subscriber.kind
    }

    fn subscriber(&self, _: &JobSettings) -> Option<Subscriber> {
        Some(self.subscriber.clone())
    }

    fn send(&mut self, message: &Message) -> Result<Option<MailReceipt>, ChannelError> {
        self.post(message).map(|()| None)
    }
}
