//! The mail server, and each job's rules for mailing.

use std::net::IpAddr;
use std::path::PathBuf;

use super::features::Features;
use super::values::{self, Values, duration, one_of, whole};
use crate::model::{AlertRules, MAIL_CHANNEL, MailRules};
use crate::support::secrets::{Secret, Secrets};

/// How the link to the mail server is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MailTls {
    /// Not at all.
    None,
    /// It starts plain, and must be upgraded before anything is sent.
    StartTls,
    /// TLS from the first byte.
    Tls,
}

/// What mail logs in with.
#[derive(Clone, Debug)]
pub enum MailCredential {
    /// `email.password`.
    Password(Secret),
    /// `email.oauth.*`.
    OAuth(OAuth),
}

/// How to get an access token for XOAUTH2.
#[derive(Clone, Debug)]
pub struct OAuth {
    /// `email.oauth.token.url`.
    pub token_url: String,
    /// `email.oauth.client.id`.
    pub client_id: String,
    /// `email.oauth.client.secret`.
    pub client_secret: Option<Secret>,
    /// `email.oauth.refresh.token`. Without one, the grant is of client credentials.
    pub refresh_token: Option<Secret>,
    /// `email.oauth.scope`.
    pub scope: Option<String>,
}

impl MailCredential {
    /// Reads it, and adds its secrets to `secrets`.
    fn read(values: &mut Values, features: Features, secrets: &mut Secrets) -> Option<Self> {
        const URL: &str = "email.oauth.token.url";
        let password = values.password("email.password");
        let client_secret = values.password("email.oauth.client.secret");
        let refresh_token = values.password("email.oauth.refresh.token");
        for secret in [&password, &client_secret, &refresh_token].into_iter().flatten() {
            secrets.add(secret.expose());
        }
        let client_id = values.text("email.oauth.client.id");
        let has_secret = client_secret.is_some() || refresh_token.is_some();
        if values.entry(URL).is_none() && client_id.is_none() && !has_secret {
            return password.map(Self::Password);
        }
        if password.is_some() {
            values.fault(URL, "email.password is set too; keep one of the two logins");
        }
        if values.entry(URL).is_none() || client_id.is_none() || !has_secret {
            let needs = "email.oauth.token.url, email.oauth.client.id, and email.oauth.client.secret or email.oauth.refresh.token";
            values.fault(URL, format_args!("a login by OAuth needs {needs}; set each"));
            return None;
        }
        let token_url = values.get(URL, features.check_token_url)?;
        let scope = values.text("email.oauth.scope");
        Some(Self::OAuth(OAuth { token_url, client_id: client_id?, client_secret, refresh_token, scope }))
    }
}

/// The SMTP server.
#[derive(Clone, Debug)]
pub struct MailServer {
    /// `email.host`.
    pub host: String,
    /// `email.smtp.port`, or the mode's usual one.
    pub port: u16,
    /// `email.tls`, or the usual mode for the host and port.
    pub tls: MailTls,
    /// `email.user`, and what proves it.
    pub login: Option<(String, MailCredential)>,
    /// `email.ca.file`.
    pub ca_file: Option<PathBuf>,
}

impl MailServer {
    pub(super) fn read(values: &mut Values, features: Features, secrets: &mut Secrets) -> Self {
        let is_host_bad = values.is_bad("email.host", host);
        let host = values.get("email.host", host).unwrap_or_default();
        let is_loopback = values::is_loopback(&host);
        let port = values.get("email.smtp.port", whole::<u16>);
        let modes = [("starttls", MailTls::StartTls), ("tls", MailTls::Tls), ("none", MailTls::None)];
        let tls = values.get("email.tls", one_of(&modes)).unwrap_or(match port {
            Some(465) => MailTls::Tls,
            _ if is_loopback => MailTls::None,
            _ => MailTls::StartTls,
        });
        let port = port.unwrap_or(match tls {
            MailTls::None => 25,
            MailTls::StartTls => 587,
            MailTls::Tls => 465,
        });
        if (port == 465) != (tls == MailTls::Tls) && matches!(port, 25 | 465 | 587) {
            let usual = if port == 465 { "tls" } else { "starttls" };
            values
                .findings
                .warn(format!("mail port {port} does not usually go with this `email.tls`; write email.tls={usual}"));
        }
        let login = match (values.text("email.user"), MailCredential::read(values, features, secrets)) {
            (Some(_), None) => {
                values.fault(
                    "email.user",
                    "a login needs a password; set email.password or email.password.file, or email.oauth.*",
                );
                None
            }
            (None, Some(_)) => {
                values.fault("email.user", "a password is set, but no user; set this too");
                None
            }
            (Some(_), Some(_)) if tls == MailTls::None && !is_loopback => {
                values.fault(
                    "email.tls",
                    format_args!("the password would reach {host} unencrypted; write starttls or tls"),
                );
                None
            }
            // The password is not meant for the host that stands in for a bad one.
            _ if is_host_bad => None,
            (user, password) => user.zip(password),
        };
        Self { host, port, tls, login, ca_file: values.get("email.ca.file", values::path) }
    }
}

fn host(text: &str) -> Result<String, String> {
    let bare = text.trim_matches(['[', ']']);
    if bare.parse::<IpAddr>().is_err() && text.contains([':', '/', '@', ' ']) {
        return Err(format!("`{text}` is not a host name; give the host alone, and the port in email.smtp.port"));
    }
    Ok(bare.to_owned())
}

impl MailRules {
    pub(super) fn read(values: &mut Values, features: Features, alerts: &AlertRules) -> Option<Self> {
        let rules = Self {
            alerts: values.is_on("email.alert.enabled"),
            notifications: values.is_on("email.notification.enabled"),
            recovery: values.is_on("email.recovery.enabled"),
            from: values.get("email.from", features.check_mailbox).unwrap_or_default(),
            to: values.get("email.tos", features.check_mailboxes).unwrap_or_default(),
            repeat_interval: values.get("email.alert.repeat.interval", duration).unwrap_or_default(),
        };
        let switches = [
            ("email.alert.enabled", rules.alerts),
            ("email.notification.enabled", rules.notifications),
            ("email.recovery.enabled", rules.recovery),
        ];
        let (switch, _) = switches.into_iter().find(|(_, is_on)| *is_on)?;
        if !alerts.go_to(MAIL_CHANNEL) {
            return None;
        }
        if !features.mail {
            values.fault(switch, "mail is not compiled in; turn on gobblin-otel's Cargo feature `notify`");
        }
        for needed in ["email.from", "email.tos"] {
            if values.entry(needed).is_none() {
                values.fault(switch, format_args!("mail needs an address in {needed}; set it"));
            }
        }
        // Only a program that goes on past these faults gets here without the means to mail.
        if !features.mail || rules.from.is_empty() || rules.to.is_empty() {
            return None;
        }
        Some(rules)
    }
}
