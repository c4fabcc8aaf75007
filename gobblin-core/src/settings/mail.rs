//! The mail server, and each job's rules for mailing.

use std::net::IpAddr;
use std::path::PathBuf;

use super::features::Features;
use super::values::{self, Values, duration, interval, one_of, whole};
use crate::model::MailRules;
use crate::support::secrets::Secret;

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

/// The SMTP server.
#[derive(Clone, Debug)]
pub struct MailServer {
    /// `email.host`.
    pub host: String,
    /// `email.smtp.port`, or the mode's usual one.
    pub port: u16,
    /// `email.tls`, or the usual mode for the host and port.
    pub tls: MailTls,
    /// `email.user` and `email.password`.
    pub login: Option<(String, Secret)>,
    /// `email.ca.file`.
    pub ca_file: Option<PathBuf>,
}

impl MailServer {
    pub(super) fn read(values: &mut Values) -> Self {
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
        let login = match (values.text("email.user"), values.password("email.password")) {
            (Some(_), None) => {
                values.fault("email.user", "a login needs a password; set email.password or email.password.file");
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
    pub(super) fn read(values: &mut Values, features: Features, history: bool) -> Option<Self> {
        let rules = Self {
            alerts: values.is_on("email.alert.enabled"),
            notifications: values.is_on("email.notification.enabled"),
            recovery: values.is_on("email.recovery.enabled"),
            from: values.get("email.from", features.check_mailbox).unwrap_or_default(),
            to: values.get("email.tos", features.check_mailboxes).unwrap_or_default(),
            max_failures: values.get("job.max.failures", whole).unwrap_or(1),
            repeat_interval: values.get("email.alert.repeat.interval", duration).unwrap_or_default(),
            min_records: values.get("alert.min.records", whole),
            volume_drop: values.get("alert.volume.drop", fraction),
            max_duration: values.get("alert.max.duration", interval),
            stall_after: values.get("alert.stall.after", interval),
            expected_every: values.get("alert.expected.every", interval),
        };
        let switches = [
            ("email.alert.enabled", rules.alerts),
            ("email.notification.enabled", rules.notifications),
            ("email.recovery.enabled", rules.recovery),
        ];
        rules.check_alerts(values, history);
        let (switch, _) = switches.into_iter().find(|(_, is_on)| *is_on)?;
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

    fn check_alerts(&self, values: &mut Values, history: bool) {
        // Each rule: its key, whether it is in use, and whether it needs earlier runs.
        let rules = [
            ("email.recovery.enabled", self.recovery, true),
            ("job.max.failures", self.max_failures > 1 && self.alerts, true),
            ("email.alert.repeat.interval", !self.repeat_interval.is_zero() && self.alerts, true),
            ("alert.volume.drop", self.volume_drop.is_some(), true),
            ("alert.expected.every", self.expected_every.is_some(), true),
            ("alert.min.records", self.min_records.is_some(), false),
            ("alert.max.duration", self.max_duration.is_some(), false),
            ("alert.stall.after", self.stall_after.is_some(), false),
        ];
        for (key, _, needs_history) in rules.into_iter().filter(|(_, in_use, _)| *in_use) {
            if needs_history && !history {
                values.fault(key, "this rule needs earlier runs, but history is off; turn on the Cargo feature `history` and job.history.store.enabled");
            } else if let (None, Some(entry)) = (values.entry("email.alert.enabled"), values.entry(key)) {
                values.findings.warn(format!("{entry} does nothing until email.alert.enabled=true"));
            }
        }
    }
}

fn fraction(text: &str) -> Result<f64, String> {
    let fraction = text.parse().ok().filter(|&fraction: &f64| fraction > 0.0 && fraction < 1.0);
    fraction.ok_or_else(|| format!("`{text}` is not a fraction between 0 and 1; write 0.5 for a drop by half"))
}
