//! One talk with the mail server.

use std::time::Duration;

use gobblin_core::model::ids;
use gobblin_core::settings::{MailServer, MailTls};
use gobblin_core::support::{text, tls};
use lettre::Message;
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{Certificate, CertificateStore, SmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, Extension, MailParameter};

/// Some servers hold their greeting back for seconds, to catch spammers.
const REPLY_WITHIN: Duration = Duration::from_secs(20);
/// A server may scan a mail before it answers, and giving up early would send it twice.
const ACCEPT_WITHIN: Duration = Duration::from_secs(120);

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a mail did not go, and the fix where one is known.
#[derive(Debug, thiserror::Error)]
pub enum MailError {
    /// The server is down or busy. Trying again may help.
    #[error("{0}")]
    Outage(String),
    /// Another process has claimed this mail, and may yet fail.
    #[error("another process is sending this mail")]
    Held,
    /// The settings do not suit the server. The mail can go once they are mended.
    #[error("{0}")]
    Mismatch(String),
    /// The server will never take this mail, or not for everyone.
    #[error("{0}")]
    Refused(String),
}

impl MailError {
    pub(crate) fn unusable(cause: impl Into<Cause>) -> Self {
        Self::Refused(format!("the mail cannot be made: {}", text::with_causes(&*cause.into())))
    }

    fn of(error: &SmtpError, fix: &str) -> Self {
        let said = format!("{}{fix}", text::with_causes(error));
        if error.is_permanent() { Self::Refused(said) } else { Self::Outage(said) }
    }

    /// As [`Self::of`], for the steps in which a wrong mode or certificate shows.
    fn of_opening(error: &SmtpError, server: &MailServer) -> Self {
        let said = text::with_causes(error);
        if said.contains("certificate") {
            Self::Mismatch(format!(
                "{said}; give email.host as the certificate has it, and a private authority in email.ca.file"
            ))
        } else if said.contains("corrupt message") {
            Self::Mismatch(format!(
                "{said}; port {} does not start with TLS, so write email.tls=starttls, or use port 465",
                server.port
            ))
        } else if server.tls != MailTls::Tls && is_silence(error) {
            Self::Outage(format!("no greeting came; if port {} starts with TLS, write email.tls=tls", server.port))
        } else if error.status().is_none() {
            Self::of(error, "; check email.host and email.smtp.port")
        } else {
            Self::of(error, "")
        }
    }
}

/// Whether a connection was made and nothing came. A read that times out is `WouldBlock` on Unix.
fn is_silence(error: &SmtpError) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    error.is_response() || cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::WouldBlock)
}

fn tls_parameters(server: &MailServer) -> Result<TlsParameters, Cause> {
    let mut parameters = TlsParameters::builder(server.host.clone()).certificate_store(CertificateStore::None);
    for authority in tls::authorities(server.ca_file.as_deref())? {
        parameters = parameters.add_root_certificate(Certificate::from_der(authority.to_vec())?);
    }
    Ok(parameters.build_rustls()?)
}

/// Connects, secures the link and logs in, in that order, so that no failure exposes a password.
fn open(server: &MailServer, patience: Duration) -> Result<SmtpConnection, MailError> {
    let tls = (server.tls != MailTls::None).then(|| tls_parameters(server)).transpose();
    let tls =
        tls.map_err(|error| MailError::Mismatch(format!("{}; check email.ca.file", text::with_causes(&*error))))?;
    let is_domain =
        |host: &String| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let hello = Some(ids::host()).filter(is_domain).map_or_else(ClientId::default, ClientId::Domain);
    let from_the_start = tls.as_ref().filter(|_| server.tls == MailTls::Tls);
    let mut connection =
        SmtpConnection::connect((&*server.host, server.port), Some(patience), &hello, from_the_start, None)
            .map_err(|error| MailError::of_opening(&error, server))?;
    if let Some(tls) = tls.as_ref().filter(|_| server.tls == MailTls::StartTls) {
        if !connection.can_starttls() {
            connection.abort();
            return Err(MailError::Mismatch("the server does not offer STARTTLS; use its port 587, or for a trusted relay with no login write email.tls=none".into()));
        }
        connection.starttls(tls, &hello).map_err(|error| MailError::of_opening(&error, server))?;
    }
    if let Some((user, password)) = &server.login {
        if connection.server_info().get_auth_mechanism(DEFAULT_MECHANISMS).is_none() {
            connection.abort();
            return Err(MailError::Mismatch("the server offers no login by PLAIN or LOGIN on this link; write email.tls=starttls, or leave out email.user".into()));
        }
        let credentials = Credentials::new(user.clone(), password.expose().into());
        connection
            .auth(DEFAULT_MECHANISMS, &credentials)
            .map_err(|error| MailError::of(&error, "; check email.user and email.password"))?;
    }
    Ok(connection)
}

/// Goes as far as the login, and sends nothing.
pub fn probe(server: &MailServer, patience: Duration) -> Result<(), MailError> {
    open(server, patience).map(|mut connection| connection.abort())
}

pub(crate) fn send(server: &MailServer, message: &Message) -> Result<(), MailError> {
    let mut connection = open(server, REPLY_WITHIN)?;
    let outcome = transfer(&mut connection, message);
    // A server that dawdles over the goodbye must not hold up the next mail.
    let _ = connection.set_timeout(Some(Duration::from_millis(500)));
    connection.abort();
    outcome
}

/// lettre's own `send` stops at the first unknown recipient, which would keep an alert from the rest.
fn transfer(connection: &mut SmtpConnection, message: &Message) -> Result<(), MailError> {
    let failed = |error: SmtpError| {
        let wants_more = error.status().is_some_and(|code| u16::from(code) == 530);
        MailError::of(
            &error,
            if wants_more { "; the server wants email.tls=starttls, or email.user and email.password" } else { "" },
        )
    };
    let envelope = message.envelope();
    let is_ascii =
        envelope.from().into_iter().chain(envelope.to()).all(|address| AsRef::<str>::as_ref(address).is_ascii());
    let needs_utf8 = !is_ascii && connection.server_info().supports_feature(Extension::SmtpUtfEight);
    connection
        .command(Mail::new(envelope.from().cloned(), Vec::from_iter(needs_utf8.then_some(MailParameter::SmtpUtfEight))))
        .map_err(failed)?;
    let mut refusals = Vec::new();
    for recipient in envelope.to() {
        match connection.command(Rcpt::new(recipient.clone(), Vec::new())) {
            Err(error) if error.is_permanent() => refusals.push(format!("{recipient}: {}", text::with_causes(&error))),
            outcome => drop(outcome.map_err(failed)?),
        }
    }
    let reaches_someone = refusals.len() < envelope.to().len();
    if reaches_someone {
        connection.command(Data).map_err(failed)?;
        let _ = connection.set_timeout(Some(ACCEPT_WITHIN));
        connection.message(&message.formatted()).map_err(failed)?;
    }
    let others = if reaches_someone { "; the other recipients have the mail" } else { "" };
    if refusals.is_empty() {
        Ok(())
    } else {
        Err(MailError::Refused(format!("{}{others}; check email.tos", refusals.join("; "))))
    }
}
