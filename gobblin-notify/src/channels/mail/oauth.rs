//! Gets the access tokens of a login by XOAUTH2.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use gobblin_core::settings::{OAuth, is_loopback};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::{MASK, Secret};
use gobblin_core::support::text::{self, fingerprint};
use gobblin_journal::files::replace_private_file;
use gobblin_net::http::{Response, status_line, url};
use http::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::channels::channel::ChannelError;
use crate::channels::endpoint::{self, Endpoint, PostError};

/// Microsoft 365 is the one large service that grants mail to client credentials, and it needs this scope.
const MICROSOFT_SCOPE: &str = "https://outlook.office365.com/.default";
/// A token is not used in its last minutes, as a mail may take that long.
const MARGIN: Duration = Duration::from_secs(180);
/// Refresh tokens lapse when they are idle for months, and alert mail may be as rare.
const MAX_IDLE: Duration = Duration::from_secs(7 * 86_400);

/// Checks `email.oauth.token.url`.
pub fn check_token_url(text: &str) -> Result<String, String> {
    let url = endpoint::parse_url(text)?;
    if !url::is_https(&url) && !is_loopback(url::host(&url)) {
        return Err("the secrets would be sent unencrypted; start it with https://".into());
    }
    Ok(text.to_owned())
}

/// The answer of a token endpoint (RFC 6749, section 5).
#[derive(Default, Deserialize)]
#[serde(default)]
struct Grant {
    access_token: Option<String>,
    /// A number, or at Microsoft's older endpoints a text.
    expires_in: serde_json::Value,
    refresh_token: Option<String>,
    error: String,
    error_description: String,
}

pub(crate) struct Tokens {
    settings: OAuth,
    endpoint: Endpoint,
    /// Holds the refresh token that has replaced the one in the settings, or nothing. Its time is the last use.
    file: PathBuf,
    /// The access token, and when to stop using it.
    current: Option<(Secret, Instant)>,
}

impl Tokens {
    pub fn new(settings: &OAuth, work_dir: &Path, environment: &Environment) -> io::Result<Self> {
        let url = endpoint::parse_url(&settings.token_url).map_err(io::Error::other)?;
        let fix = "check email.oauth.token.url, and that this system trusts its certificate".to_owned();
        let first_token = settings.refresh_token.as_ref().map_or("", Secret::expose);
        Ok(Self {
            endpoint: Endpoint::new(url, None, fix, environment).needing_bodies(),
            file: work_dir.join("oauth").join(format!("{:016x}", fingerprint(first_token))),
            settings: settings.clone(),
            current: None,
        })
    }

    /// A token that is believed to be good, and whether it is new.
    pub fn get(&mut self) -> Result<(Secret, bool), ChannelError> {
        match &self.current {
            Some((token, until)) if Instant::now() < *until => Ok((token.clone(), false)),
            _ => Ok((self.fetch()?, true)),
        }
    }

    pub fn forget(&mut self) {
        self.current = None;
    }

    /// Uses a refresh token that has been idle for a week, which keeps it alive or shows that it is not.
    pub fn keep_alive(&mut self) -> Result<(), ChannelError> {
        let idle = fs::metadata(&self.file).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if self.settings.refresh_token.is_some() && idle.is_none_or(|idle| idle > MAX_IDLE) {
            self.fetch()?;
        }
        Ok(())
    }

    /// The fix for a server that does not take a new token.
    pub fn refusal_fix(&self) -> &'static str {
        if self.settings.refresh_token.is_some() {
            "the server refused a new access token; check that email.user granted it, with the scope \
             https://mail.google.com/ or https://outlook.office.com/SMTP.Send, and may use SMTP"
        } else {
            "the server refused a new access token; check email.oauth.scope, and that an administrator has granted the \
             application SMTP.SendAsApp and the mailbox of email.user"
        }
    }

    fn fetch(&mut self) -> Result<Secret, ChannelError> {
        let replacement = fs::read_to_string(&self.file).ok().filter(|token| !token.is_empty());
        let first = self.settings.refresh_token.as_ref().map(|token| token.expose().to_owned());
        let refresh_token = first.as_ref().map(|first| replacement.as_ref().unwrap_or(first));
        let asked = Instant::now();
        let response = self.ask(refresh_token.map(String::as_str))?;
        let grant: Grant = serde_json::from_slice(&response.body).unwrap_or_default();
        let Some(token) = grant.access_token.clone().filter(|_| response.status < 300).map(Secret::new) else {
            return Err(self.failure(&response, &grant, replacement.as_deref()));
        };
        if first.is_some() {
            let next = grant.refresh_token.filter(|next| Some(next) != first.as_ref()).or(replacement);
            // Most services go on taking the token in the settings, so the mail is worth a try without this file.
            let _ = replace_private_file(&self.file, next.unwrap_or_default().as_bytes());
        }
        let seconds = grant.expires_in.as_u64().or_else(|| grant.expires_in.as_str()?.parse().ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or(0).min(86_400));
        self.current = Some((token.clone(), asked + lifetime.saturating_sub(MARGIN)));
        Ok(token)
    }

    fn ask(&mut self, refresh_token: Option<&str>) -> Result<Response, ChannelError> {
        let OAuth { client_id, client_secret, scope, .. } = &self.settings;
        let fields = [
            ("grant_type", Some(if refresh_token.is_some() { "refresh_token" } else { "client_credentials" })),
            ("client_id", Some(client_id.as_str())),
            ("client_secret", client_secret.as_ref().map(Secret::expose)),
            ("refresh_token", refresh_token),
            ("scope", scope.as_deref().or(refresh_token.is_none().then_some(MICROSOFT_SCOPE))),
        ];
        let pair = |(name, value): (&str, Option<&str>)| {
            Some(format!("{name}={}", utf8_percent_encode(value?, const { &NON_ALPHANUMERIC.remove(b'_') })))
        };
        let form = fields.into_iter().filter_map(pair).collect::<Vec<_>>().join("&");
        self.endpoint.post("application/x-www-form-urlencoded", HeaderMap::new(), form.as_bytes()).map_err(|error| {
            match error {
                PostError::Outage(cause) | PostError::Unanswered(cause) => {
                    ChannelError::Outage(format!("email.oauth.token.url gave no token: {cause}"))
                }
                PostError::Mismatch(cause) => ChannelError::Mismatch(format!("no token can be had: {cause}")),
            }
        })
    }

    /// The mail is kept in either case, as it can go once the settings are mended.
    fn failure(&self, response: &Response, grant: &Grant, replacement: Option<&str>) -> ChannelError {
        let words = grant.error_description.lines().next().unwrap_or_default();
        let words = replacement.map_or(words.to_owned(), |token| words.replace(token, MASK));
        let said =
            format!("{} {} {}", status_line(response.status), text::clip(&grant.error, 100), text::clip(&words, 400));
        let said = format!("email.oauth.token.url gave no token: {}", said.trim_end());
        let fix = match grant.error.as_str() {
            _ if response.status == 429 || response.status >= 500 => return ChannelError::Outage(said),
            "invalid_grant" if self.settings.refresh_token.is_some() => {
                "the refresh token has expired or was revoked; authorise the application again, and put the new one \
                 in email.oauth.refresh.token"
            }
            "invalid_client" | "unauthorized_client" => {
                "check email.oauth.client.id, and put a new secret in email.oauth.client.secret if that has expired"
            }
            "invalid_scope" => "check email.oauth.scope",
            _ => "check email.oauth.token.url and the other email.oauth settings",
        };
        ChannelError::Mismatch(format!("{said}; {fix}"))
    }
}
