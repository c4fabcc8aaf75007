//! The parts of a URL, and blocking connections to it that keep to a deadline.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

/// `None` unless `text` is an `http` or `https` URL with a host, and with a valid port if it has one.
pub fn parse_url(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let after_host = host_and_port(&url).strip_prefix(url.host()?)?;
    let has_valid_port = after_host.is_empty() || url.port_u16().is_some();
    let is_valid = matches!(url.scheme_str(), Some("http" | "https")) && !host(&url).is_empty() && has_valid_port;
    is_valid.then_some(url)
}

/// Whether the scheme is `https`.
pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// The host, without the brackets of an IPv6 address.
pub fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// The port, or else the usual one of the scheme.
pub fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 })
}

/// The host and port as written, without a user and password.
pub fn host_and_port(url: &Uri) -> &str {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    authority.rsplit_once('@').map_or(authority, |(_, rest)| rest)
}

/// The value of an authorization header for the user and password in `url`, if it has them.
pub fn basic_login(url: &Uri) -> Option<String> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let mut decoded: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        decoded.push(b':');
    }
    Some(format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}

/// The name that the certificate of the host must have.
pub fn server_name(url: &Uri) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host(url).to_owned()).map_err(io::Error::other)
}

/// A socket's timeout shows as `WouldBlock` on Unix.
pub fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
}

/// Tries each address of the host in turn.
pub fn connect(url: &Uri, deadline: Instant) -> io::Result<TcpStream> {
    let addresses: Vec<_> = (host(url), port(url)).to_socket_addrs()?.collect();
    let mut last_error = io::Error::other("its host has no address");
    for (index, address) in addresses.iter().enumerate() {
        // An address that never answers must leave time for the next.
        let is_last = index + 1 == addresses.len();
        let timeout = if is_last { time_left(deadline)? } else { time_left(deadline)? / 2 };
        match TcpStream::connect_timeout(address, timeout) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// A connection whose reads and writes fail once a deadline has passed.
pub(super) enum Socket {
    Plain {
        stream: TcpStream,
        deadline: Instant,
    },
    /// TLS runs over another socket, which is itself TLS where the proxy wants that.
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
}

impl Socket {
    pub fn connect(url: &Uri, deadline: Instant) -> io::Result<Self> {
        Ok(Self::Plain { stream: connect(url, deadline)?, deadline })
    }

    /// Starts TLS with the host of `url`.
    pub fn secure(mut self, url: &Uri, tls: &Arc<ClientConfig>) -> io::Result<Self> {
        let mut session = ClientConnection::new(tls.clone(), server_name(url)?).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut self)?;
        }
        Ok(Self::Tls(Box::new(StreamOwned::new(session, self))))
    }

    pub fn set_deadline(&mut self, new: Instant) {
        match self {
            Self::Plain { deadline, .. } => *deadline = new,
            Self::Tls(tls) => tls.sock.set_deadline(new),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain { stream, deadline } => loop {
                stream.set_read_timeout(Some(time_left(*deadline)?))?;
                match stream.read(buffer) {
                    // A signal ends a read that has a timeout, even under `SA_RESTART`.
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    outcome => return outcome,
                }
            },
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain { stream, deadline } => {
                stream.set_write_timeout(Some(time_left(*deadline)?))?;
                stream.write(bytes)
            }
            Self::Tls(tls) => tls.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain { .. } => Ok(()),
            Self::Tls(tls) => tls.flush(),
        }
    }
}
