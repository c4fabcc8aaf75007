//! All that is needed to log in to a database server.
#![cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code))]

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use gobblin_core::support::secrets::Secret;

/// How far TLS is wanted, and the server checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyAuthority,
    VerifyIdentity,
}

/// Whether PostgreSQL's login must prove that TLS ends at the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChannelBinding {
    Disabled,
    Preferred,
    Required,
}

/// The kind of server that is wanted among several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Any,
    Writable,
    ReadOnly,
}

/// One place where the database may be.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    /// A name, an address, or the path of a Unix socket. For PostgreSQL, that is the socket's folder.
    pub name: String,
    /// What to connect to, in the place of looking `name` up.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// A password file may give each host its own.
    pub password: Option<Secret>,
    /// Whether it is another way to the host before it, which nobody has named.
    pub is_fallback: bool,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/') && self.address.is_none()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tls {
    pub mode: TlsMode,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub needs_version_1_3: bool,
    pub sends_host_name: bool,
    /// Whether TLS starts at once, as PostgreSQL allows from version 17.
    pub is_direct: bool,
    pub channel_binding: ChannelBinding,
}

#[derive(Clone, Debug)]
pub(crate) struct Server {
    /// There is at least one. They are tried in order.
    pub hosts: Vec<Host>,
    /// The hosts are searched for a server in each of these roles in turn.
    pub roles: &'static [Role],
    pub host_timeout: Option<Duration>,
    pub database: String,
    pub user: Option<String>,
    /// PostgreSQL's command-line options, such as a search path.
    pub options: Option<String>,
    /// Whether those set this history apart from others in the same database.
    pub options_are_in_name: bool,
    pub application_name: Option<String>,
    pub tls: Tls,
    /// What was asked for and cannot be done. With any of these, no connection is made.
    pub refusals: Vec<String>,
    /// What was asked for and is safe to pass over.
    pub warnings: Vec<String>,
}
