//! Opens a link to the mail server: the greeting, TLS and the login.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Mutex;
use std::time::Duration;

use gobblin_core::model::ids;
use gobblin_core::settings::{MailCredential, MailServer, MailTls, Settings};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::{MASK, Secret};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_net::tls::{Check, TlsError, Verifier};
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS, Mechanism};
use lettre::transport::smtp::client::{CertificateStore, SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use rustls::CertificateError;

use super::address::ascii_domain;
use super::oauth::Tokens;
use crate::channels::channel::ChannelError;

/// The mail server, and the means to log in to it.
pub(crate) struct Server {
    pub settings: MailServer,
    pub tokens: Option<Mutex<Tokens>>,
}

impl Server {
    pub fn new(settings: &Settings, environment: &Environment) -> io::Result<Self> {
        let mut tokens = None;
        if let Some((_, MailCredential::OAuth(oauth))) = &settings.mail_server.login {
            tokens = Some(Mutex::new(Tokens::new(oauth, &settings.work_dir, environment)?));
        }
        Ok(Self { settings: settings.mail_server.clone(), tokens })
    }

    /// Connects and logs in.
    pub fn open(&self, timeout: Duration) -> Result<SmtpConnection, ChannelError> {
        let server = &self.settings;
        let (user, tokens) = match (&server.login, &self.tokens) {
            (Some((user, _)), Some(tokens)) => (user, &mut *lock(tokens)),
            _ => return open(server, timeout, |connection| log_in(connection, server)),
        };
        loop {
            let (token, is_new) = tokens.get()?;
            let fix = tokens.refusal_fix();
            match open(server, timeout, |connection| log_in_by_token(connection, user, &token, fix)) {
                // A token may be revoked before its time.
                Err(ChannelError::Refused(_)) if !is_new => tokens.forget(),
                outcome => return outcome.inspect_err(|_| tokens.forget()),
            }
        }
    }
}

/// Connects, secures the link and logs in, in that order, so that no failure exposes a password.
fn open(
    server: &MailServer,
    timeout: Duration,
    log_in: impl FnOnce(&mut SmtpConnection) -> Result<(), ChannelError>,
) -> Result<SmtpConnection, ChannelError> {
    let host = ascii_domain(&server.host);
    let tls = if server.tls == MailTls::None { None } else { Some(Tls::new(server, &host)?) };
    let addresses: Vec<_> = (&*host, server.port)
        .to_socket_addrs()
        .map_err(|error| ChannelError::Outage(format!("{error}; check email.host")))?
        .collect();
    let hello = client_id(&ids::host(), &addresses);
    let from_the_start = match (&tls, server.tls) {
        (Some(tls), MailTls::Tls) => Some(&tls.parameters),
        _ => None,
    };
    let mut connection = SmtpConnection::connect(&addresses[..], Some(timeout), &hello, from_the_start, None)
        .map_err(|error| opening_error(&error, server))?;
    let prepare = || {
        if let Some(tls) = &tls {
            tls.secure(&mut connection, server, &host, &hello)?;
        }
        log_in(&mut connection)
    };
    if let Err(error) = prepare() {
        close(&mut connection);
        return Err(error);
    }
    Ok(connection)
}

pub(super) fn close(connection: &mut SmtpConnection) {
    // A server that is slow to say goodbye must not hold up the next mail.
    let _ = connection.set_timeout(Some(Duration::from_millis(500)));
    connection.abort();
}

/// What to greet with: a fully qualified name, or else an address literal (RFC 5321, section 4.1.4).
fn client_id(own_name: &str, server: &[SocketAddr]) -> ClientId {
    let name = ascii_domain(own_name.trim_end_matches('.'));
    let is_label = |label: &str| {
        let has_valid_characters = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        has_valid_characters && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    let is_qualified = name.contains('.') && name.split('.').all(is_label) && name.parse::<IpAddr>().is_err();
    if is_qualified && !name.starts_with("localhost.") {
        return ClientId::Domain(name);
    }
    match server.iter().find_map(own_address_towards) {
        Some(IpAddr::V6(address)) => ClientId::Ipv6(address),
        Some(IpAddr::V4(address)) => ClientId::Ipv4(address),
        None => ClientId::Ipv4(Ipv4Addr::LOCALHOST),
    }
}

/// Connecting a UDP socket picks the route, and sends nothing.
fn own_address_towards(server: &SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(server).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// lettre takes no verifier of ours. So it checks only that the server holds the key of the certificate
/// that it shows, and [`Tls::secure`] checks the certificate before anything but the greeting is sent.
struct Tls {
    parameters: TlsParameters,
    verifier: Verifier,
}

impl Tls {
    fn new(server: &MailServer, host: &str) -> Result<Self, ChannelError> {
        let verifier = Verifier::new(server.ca_file.as_deref(), Check::Identity)
            .map_err(|error| ChannelError::Mismatch(format!("{}; check email.ca.file", text::with_causes(&error))))?;
        let parameters = TlsParameters::builder(host.to_owned())
            .certificate_store(CertificateStore::None)
            .dangerous_accept_invalid_certs(true)
            .dangerous_accept_invalid_hostnames(true)
            .build_rustls()
            .map_err(|error| ChannelError::Mismatch(text::with_causes(&error)))?;
        Ok(Self { parameters, verifier })
    }

    fn secure(
        &self,
        connection: &mut SmtpConnection,
        server: &MailServer,
        host: &str,
        hello: &ClientId,
    ) -> Result<(), ChannelError> {
        if server.tls == MailTls::StartTls {
            if !connection.can_starttls() {
                let fix = "use its port 587, or for a trusted relay with no login write email.tls=none";
                return Err(ChannelError::Mismatch(format!("the server does not offer STARTTLS; {fix}")));
            }
            connection.starttls(&self.parameters, hello).map_err(|error| opening_error(&error, server))?;
        }
        let chain = connection.certificate_chain().map_err(|error| opening_error(&error, server))?;
        self.verifier.verify_chain(&chain, host).map_err(|error| {
            ChannelError::Mismatch(format!("{}; {}", text::with_causes(&error), certificate_fix(&error, server)))
        })
    }
}

fn certificate_fix(error: &TlsError, server: &MailServer) -> &'static str {
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet, NotValidYetContext,
    };
    match error {
        TlsError::Untrusted(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "write email.host as the certificate names the server"
        }
        TlsError::Untrusted(rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        )) => "have the server's certificate renewed, or set this machine's clock right",
        _ if server.ca_file.is_some() => {
            "email.ca.file must hold the authority that signed the server's certificate, or that certificate itself"
        }
        _ => "put its authority in email.ca.file, or the certificate itself if it is self-signed",
    }
}

fn log_in(connection: &mut SmtpConnection, server: &MailServer) -> Result<(), ChannelError> {
    let Some((user, MailCredential::Password(password))) = &server.login else { return Ok(()) };
    if connection.server_info().get_auth_mechanism(DEFAULT_MECHANISMS).is_none() {
        let fix = if connection.can_starttls() { "write email.tls=starttls" } else { "leave out email.user" };
        return Err(ChannelError::Mismatch(format!(
            "the server offers no login by PLAIN or LOGIN on this link; {fix}"
        )));
    }
    let credentials = Credentials::new(user.clone(), password.expose().into());
    let Err(error) = connection.auth(DEFAULT_MECHANISMS, &credentials) else { return Ok(()) };
    let fix = match error.status().map(u16::from) {
        Some(530 | 538) if !connection.is_encrypted() => "; write email.tls=starttls",
        Some(534) => "; the account needs an app password in email.password",
        _ if error.is_permanent() && error.to_string().contains("5.7.139") => {
            "; Microsoft 365 has turned passwords off here, so log in with email.oauth.*"
        }
        _ if error.is_permanent() => "; check email.user and email.password",
        _ => "",
    };
    Err(classify(&error, fix))
}

fn log_in_by_token(connection: &mut SmtpConnection, user: &str, token: &Secret, fix: &str) -> Result<(), ChannelError> {
    if !connection.server_info().supports_auth_mechanism(Mechanism::Xoauth2) {
        let fix = if connection.can_starttls() { "write email.tls=starttls" } else { "log in with email.password" };
        return Err(ChannelError::Mismatch(format!("the server offers no login by XOAUTH2 on this link; {fix}")));
    }
    let credentials = Credentials::new(user.into(), token.expose().into());
    let Err(error) = connection.auth(&[Mechanism::Xoauth2], &credentials) else { return Ok(()) };
    let said = text::with_causes(&error).replace(token.expose(), MASK);
    // Gmail refuses with a challenge, which lettre takes for an error of its own.
    if error.is_client() {
        return Err(ChannelError::Refused(fix.to_owned()));
    }
    Err(if error.is_permanent() { ChannelError::Refused(format!("{said}; {fix}")) } else { ChannelError::Outage(said) })
}

fn classify(error: &SmtpError, fix: &str) -> ChannelError {
    let said = format!("{}{fix}", text::with_causes(error));
    if error.is_permanent() { ChannelError::Refused(said) } else { ChannelError::Outage(said) }
}

/// For the steps in which a wrong port or mode shows.
fn opening_error(error: &SmtpError, server: &MailServer) -> ChannelError {
    let said = text::with_causes(error);
    let port = server.port;
    if error.status().is_some() {
        classify(error, "")
    } else if said.contains("corrupt message") {
        ChannelError::Mismatch(format!(
            "{said}; port {port} does not start with TLS, so write email.tls=starttls, or use port 465"
        ))
    } else if said.contains("certificate") {
        ChannelError::Mismatch(format!("{said}; the server needs a new X.509 version 3 certificate"))
    } else if server.tls != MailTls::Tls && is_silence(error) && !said.contains("too large") {
        ChannelError::Outage(format!("no greeting came; if port {port} starts with TLS, write email.tls=tls"))
    } else {
        classify(error, "; check email.host and email.smtp.port")
    }
}

/// Whether a connection was made and nothing came. A read that times out is `WouldBlock` on Unix.
fn is_silence(error: &SmtpError) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    error.is_response() || cause.is_some_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greeting_is_a_qualified_name_or_an_address_literal() {
        let greeting = |name| client_id(name, &[(Ipv4Addr::LOCALHOST, 25).into()]).to_string();
        assert_eq!(greeting("etl-1.example.com."), "etl-1.example.com");
        for name in ["etl1", "", "a_b.example.com", "a..b", "10.0.0.7", "localhost.localdomain"] {
            assert_eq!(greeting(name), "[127.0.0.1]", "{name}");
        }
    }
}
