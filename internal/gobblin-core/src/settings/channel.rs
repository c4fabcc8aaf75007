//! The HTTP channels that alerts go to.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::values::{self, Values, one_of};
use crate::model::{ChannelKind, MAIL_CHANNEL, Subscriber};
use crate::support::secrets::{Secret, Secrets};

const PREFIX: &str = "alert.channel.";
const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";
/// Each has a thread in every pipeline.
const MAX_CHANNELS: usize = 50;
const MAX_NAME_LEN: usize = 40;

/// The service behind a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the name of a service")]
pub enum ChannelType {
    Slack,
    Teams,
    Discord,
    PagerDuty,
    Ntfy,
    Alertmanager,
    Webhook,
}

const TYPES: [(&str, ChannelType); 7] = [
    ("slack", ChannelType::Slack),
    ("teams", ChannelType::Teams),
    ("discord", ChannelType::Discord),
    ("pagerduty", ChannelType::PagerDuty),
    ("ntfy", ChannelType::Ntfy),
    ("alertmanager", ChannelType::Alertmanager),
    ("webhook", ChannelType::Webhook),
];

impl ChannelType {
    /// Its name in the settings.
    pub fn name(self) -> &'static str {
        TYPES.iter().find(|(_, listed)| *listed == self).map_or("", |(name, _)| name)
    }

    pub fn kind(self) -> ChannelKind {
        match self {
            Self::Slack | Self::Teams | Self::Discord | Self::Ntfy => ChannelKind::Chat,
            Self::PagerDuty => ChannelKind::Pager,
            Self::Alertmanager => ChannelKind::Alertmanager,
            Self::Webhook => ChannelKind::Webhook,
        }
    }
}

/// What a channel may be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscription {
    /// Trouble.
    Alert,
    /// The end of trouble.
    Recovery,
    /// Any other ending of a run.
    Notification,
}

/// One channel.
#[derive(Clone, Debug)]
pub struct ChannelSettings {
    /// Its name, by which histories and journals know it.
    pub name: String,
    /// `type`.
    pub service: ChannelType,
    /// `url`.
    pub url: Secret,
    /// `secret`.
    pub secret: Option<Secret>,
    /// `on`.
    pub on: Vec<Subscription>,
    /// `ca.file`.
    pub ca_file: Option<PathBuf>,
}

/// The names of the channels that have any key, whether they can be used or not.
pub(super) fn names<'a>(values: &Values<'a>) -> BTreeSet<&'a str> {
    let keys = values.index.keys_under(None, PREFIX).into_iter().filter(|key| values.entry(key).is_some());
    keys.filter_map(|key| key[PREFIX.len()..].split('.').next()).collect()
}

fn subscriber(name: &str, service: ChannelType, on: &[Subscription]) -> Subscriber {
    let kind = service.kind();
    Subscriber {
        name: name.to_owned(),
        kind,
        alerts: kind.is_pager() || on.contains(&Subscription::Alert),
        recoveries: kind.is_pager() || on.contains(&Subscription::Recovery),
        notifications: !kind.is_pager() && on.contains(&Subscription::Notification),
        mail: None,
    }
}

/// The channels that have a type. Their faults are found where they are read whole.
pub(super) fn subscribers(values: &Values) -> impl Iterator<Item = Subscriber> {
    names(values).into_iter().filter(|name| check_name(name).is_ok() && *name != MAIL_CHANNEL).filter_map(|name| {
        let text = |field: &str| values.entry(&format!("{PREFIX}{name}.{field}")).map(|entry| entry.value.as_str());
        let on = text("on").and_then(|on| subscriptions(on).ok());
        let on = on.unwrap_or_else(|| vec![Subscription::Alert, Subscription::Recovery]);
        Some(subscriber(name, one_of(&TYPES)(text("type")?).ok()?, &on))
    })
}

/// What is wrong with the name of a channel or a rule.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_LEN || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(format!("`{name}` cannot be a name; use up to {MAX_NAME_LEN} ASCII letters, digits, `_` or `-`"));
    }
    Ok(())
}

impl ChannelSettings {
    pub fn subscriber(&self) -> Subscriber {
        subscriber(&self.name, self.service, &self.on)
    }

    /// Reads every channel, and adds their credentials to `secrets`.
    pub(super) fn read_all(values: &mut Values, secrets: &mut Secrets) -> Vec<Self> {
        let mut channels = Vec::new();
        for name in names(values) {
            if channels.len() == MAX_CHANNELS {
                values.fault(&format!("{PREFIX}{name}.type"), format_args!("there are over {MAX_CHANNELS} channels"));
                break;
            }
            channels.extend(Self::read(values, name, secrets));
        }
        channels
    }

    fn read(values: &mut Values, name: &str, secrets: &mut Secrets) -> Option<Self> {
        let key = |field: &str| format!("{PREFIX}{name}.{field}");
        let trimmed = |secret: Secret| Secret::new(secret.expose().trim());
        let url = values.password(&key("url")).map(trimmed);
        let secret = values.password(&key("secret")).map(trimmed);
        for credential in url.iter().chain(&secret) {
            secrets.add(credential.expose());
            secrets.add_from_url(credential.expose());
        }
        if let Err(problem) = check_name(name) {
            values.fault(&key("type"), problem);
            return None;
        }
        if name == MAIL_CHANNEL {
            values.fault(&key("type"), "`email` is the name of mail; give this channel another");
            return None;
        }
        if values.entry(&key("type")).is_none() {
            let types = TYPES.map(|(name, _)| name).join(", ");
            values.fault(&key("type"), format_args!("the channel has no type; write one of {types}"));
        }
        let service = values.get(&key("type"), one_of(&TYPES))?;
        let is_given = |values: &Values, field: &str| {
            values.entry(&key(field)).or_else(|| values.entry(&key(&format!("{field}.file")))).is_some()
        };
        let url = match url {
            Some(url) => url,
            None if is_given(values, "url") => return None,
            None if service == ChannelType::PagerDuty => Secret::new(PAGERDUTY_URL),
            None => {
                values.fault(&key("type"), format_args!("the channel has no URL; set {0}.file or {0}", key("url")));
                return None;
            }
        };
        if secret.is_none() && is_given(values, "secret") {
            return None;
        }
        let mut on = values.get(&key("on"), subscriptions)?;
        if service.kind().is_pager() {
            if on.contains(&Subscription::Notification) || !on.contains(&Subscription::Alert) {
                values.fault(&key("on"), "a pager takes only alerts and their recoveries; remove this key");
            }
            on = vec![Subscription::Alert, Subscription::Recovery];
        }
        let ca_file = values.get(&key("ca.file"), values::path);
        Some(Self { name: name.to_owned(), service, url, secret, on, ca_file })
    }

    /// The key that holds its `field`, in a file or directly.
    pub(super) fn key_of(&self, values: &Values, field: &str) -> String {
        let direct = format!("{PREFIX}{}.{field}", self.name);
        let in_file = format!("{direct}.file");
        if values.entry(&in_file).is_some() { in_file } else { direct }
    }
}

fn subscriptions(text: &str) -> Result<Vec<Subscription>, String> {
    use Subscription::{Alert, Notification, Recovery};
    values::items(text)
        .map(one_of(&[("alert", Alert), ("recovery", Recovery), ("notification", Notification)]))
        .collect()
}
