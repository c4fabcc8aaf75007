//! The options of libpq, pgJDBC and Connector/J, and what each comes to here.
//!
//! An option is followed, or has no bearing on this client, or is named in a message. One that asks
//! for security and cannot be followed keeps any connection from being made.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use gobblin_core::support::secrets::Secret;

use super::security::Security;
use super::server::{Host, Role, Server, TlsMode};
use super::url::{FIX, Product, Url};
use super::values::{Objection, file, simplified};

/// Where Debian's and Red Hat's libpq look when no host is named.
pub(super) const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";

/// Options that tune another driver's caches, types, retries and logs, or that only GSSAPI reads.
const WITHOUT_BEARING: &str = "allowmultiqueries assumeminserverversion autoreconnect autosave binarytransfer \
    cacheprepstmts cacheresultsetmetadata cacheserverconfiguration characterencoding charactersetresults charset \
    clientencoding connectiontimezone defaultfetchsize defaultrowfetchsize elidesetautocommits failoverreadonly \
    gssdelegation gsslib keepalives keepalivescount keepalivesidle keepalivesinterval kerberosservername krbsrvname \
    loggerlevel logintimeout maintaintimestats maxreconnects parsetime preferquerymode preparethreshold \
    prepstmtcachesize prepstmtcachesqllimit rewritebatchedinserts rewritebatchedstatements servertimezone \
    sockettimeout sslcompression stringtype tcpkeepalive tcpnodelay tcpusertimeout tinyint1isbit usecursorfetch \
    usejdbccomplianttimezoneshift uselegacydatetimecode uselocalsessionstate useserverprepstmts useunicode \
    zerodatetimebehavior";

/// Options as they are gathered from several sources, the weakest first.
pub(super) struct Options {
    product: Product,
    hosts: String,
    addresses: String,
    ports: String,
    database: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    command_line: Option<String>,
    command_line_is_in_name: bool,
    application_name: Option<String>,
    host_timeout: Option<Duration>,
    roles: Option<&'static [Role]>,

    pub security: Security,
    /// What cannot be done, by option, until a stronger source gives that option another value.
    unmet: Vec<(String, String)>,
    pub refusals: Vec<String>,
    warnings: Vec<String>,
}

impl Options {
    pub fn new(product: Product) -> Self {
        Self {
            product,
            hosts: String::new(),
            addresses: String::new(),
            ports: String::new(),
            database: None,
            user: None,
            password: None,
            password_file: None,
            command_line: None,
            command_line_is_in_name: true,
            application_name: None,
            host_timeout: None,
            roles: None,
            security: Security::new(product),
            unmet: Vec::new(),
            refusals: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Takes an option from the environment or a file, which `source` names. Those are shared with
    /// other programs, so a fault in them stops history and not the pipeline.
    pub fn apply_default(&mut self, name: &str, value: &str, source: &str) {
        if let Err(fault) = self.apply(name, value, source) {
            self.unmet.push((simplified(name), fault));
        }
        if name == "options" {
            // A timeout in `PGOPTIONS` does not make it another history.
            self.command_line_is_in_name = value.contains("search_path") || value.contains("role");
        }
    }

    pub fn apply_url(&mut self, url: &Url) -> Result<(), String> {
        let defaults = self.security.take_defaults();
        for (name, value) in &url.pairs {
            self.apply(name, value, &format!("the database option `{name}`"))?;
        }
        self.security.settle(defaults);
        Ok(())
    }

    fn apply(&mut self, name: &str, value: &str, source: &str) -> Result<(), String> {
        let name = simplified(name);
        self.unmet.retain(|(option, _)| *option != name);
        match self.set(&name, value) {
            Ok(()) => {}
            Err(Objection::BadValue(allowed)) => return Err(format!("{source} has a bad value; write {allowed}")),
            Err(Objection::Unsupported(fix)) => self.unmet.push((name, format!("{source} is not supported; {fix}"))),
            Err(Objection::Ignored(reason)) => self.warnings.push(format!("{source} is ignored: {reason}")),
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Objection> {
        let text = if value.is_empty() { None } else { Some(value.to_owned()) };
        match name {
            "host" | "socket" | "localsocket" | "unixsocket" => self.hosts = value.into(),
            "hostaddr" if value.split(',').all(|entry| entry.is_empty() || entry.parse::<IpAddr>().is_ok()) => {
                self.addresses = value.into();
            }
            "hostaddr" => return Err(Objection::BadValue("IP addresses")),
            "port" if value.split(',').all(|entry| entry.is_empty() || entry.parse::<u16>().is_ok()) => {
                self.ports = value.into();
            }
            "port" => return Err(Objection::BadValue("a port number")),
            "dbname" => self.database = text,
            "user" => self.user = text,
            "password" => self.password = text.map(Secret::new),
            "passfile" => self.password_file = file(value)?,
            "options" => self.set_command_line(text),
            "currentschema" => self.set_command_line(Some(format!("-c search_path={}", value.replace(' ', "\\ ")))),
            "applicationname" | "fallbackapplicationname" => self.application_name = text,
            "connecttimeout" => {
                let number: u32 = value.parse().map_err(|_| Objection::BadValue("a whole number"))?;
                let unit =
                    if self.product == Product::Mysql { Duration::from_millis(1) } else { Duration::from_secs(1) };
                self.host_timeout = if number == 0 { None } else { Some(unit * number) };
            }
            "targetsessionattrs" | "targetservertype" => self.roles = roles(value)?,
            "loadbalancehosts" if matches!(value, "disable" | "false") => {}
            "loadbalancehosts" => return Err(Objection::Ignored("hosts are tried in order")),
            // The service has been read before anything else.
            "service" if self.product == Product::Postgres => {}
            _ if WITHOUT_BEARING.split_whitespace().any(|known| known == name) => {}
            _ => return self.security.set(name, value),
        }
        Ok(())
    }

    fn set_command_line(&mut self, options: Option<String>) {
        if self.command_line.is_some() && self.command_line_is_in_name && self.command_line != options {
            self.warnings.push(
                "of the database's `options`, PGOPTIONS and `currentSchema`, only the last one given counts".into(),
            );
        }
        self.command_line = options;
        self.command_line_is_in_name = true;
    }

    pub fn into_server(mut self) -> Result<Server, String> {
        let tls = self.security.finish(&mut self.refusals);
        let hosts = self.hosts(tls.mode).unwrap_or_else(|fault| {
            self.refusals.push(fault);
            vec![self.host("localhost", "", "")]
        });
        self.refusals.extend(self.unmet.into_iter().map(|(_, fault)| fault));
        let mut database = self.database;
        if self.product == Product::Postgres {
            database = database.or(self.user.clone());
        }
        // The name may be in a service that could not be read, which is then the fault to show.
        if database.is_none() && self.refusals.is_empty() {
            return Err(format!("it names no database; {FIX}"));
        }
        // History is written, so among several servers the one that takes writes is best.
        let has_several = hosts.iter().filter(|host| !host.is_fallback).count() > 1;
        let usual_roles: &[Role] = if has_several { &[Role::Writable, Role::Any] } else { &[Role::Any] };
        Ok(Server {
            hosts,
            roles: self.roles.unwrap_or(usual_roles),
            host_timeout: self.host_timeout,
            database: database.unwrap_or_default(),
            user: self.user,
            options: self.command_line,
            options_are_in_name: self.command_line_is_in_name,
            application_name: self.application_name,
            tls,
            refusals: self.refusals,
            warnings: self.warnings,
        })
    }

    /// Pairs the lists of hosts, addresses and ports. One port may stand for all.
    fn hosts(&self, tls: TlsMode) -> Result<Vec<Host>, String> {
        let [names, addresses, ports] =
            [&self.hosts, &self.addresses, &self.ports].map(|list| list.split(',').collect::<Vec<_>>());
        let count = names.len().max(addresses.len());
        let lists_differ = !self.hosts.is_empty() && !self.addresses.is_empty() && names.len() != addresses.len();
        if lists_differ || (ports.len() != 1 && ports.len() != count) {
            return Err("the lists of `host`, `hostaddr` and `port` differ in length".into());
        }
        let mut hosts = Vec::new();
        for index in 0..count {
            let address = addresses.get(index).copied().unwrap_or_default();
            let name = names.get(index).copied().unwrap_or_default();
            let name = [name, address].into_iter().find(|name| !name.is_empty()).unwrap_or("localhost");
            if name.starts_with('@') {
                return Err("a `host` that is an abstract socket is not supported; name a socket's folder".into());
            }
            hosts.push(self.host(name, address, ports.get(index).unwrap_or(&ports[0])));
        }
        // With no host, libpq means the local socket, and JDBC means localhost.
        let names_none = self.hosts.is_empty() && self.addresses.is_empty();
        if cfg!(unix) && self.product == Product::Postgres && names_none && tls <= TlsMode::Preferred {
            hosts.push(Host { is_fallback: true, ..self.host(DEFAULT_SOCKET_FOLDER, "", ports[0]) });
        }
        Ok(hosts)
    }

    fn host(&self, name: &str, address: &str, port: &str) -> Host {
        let usual_port = if self.product == Product::Postgres { 5432 } else { 3306 };
        Host {
            name: name.to_owned(),
            address: address.parse().ok(),
            port: port.parse().unwrap_or(usual_port),
            password: self.password.clone(),
            is_fallback: false,
        }
    }
}

fn roles(value: &str) -> Result<Option<&'static [Role]>, Objection> {
    match simplified(value).as_str() {
        "any" => Ok(None),
        "readwrite" | "primary" | "master" => Ok(Some(&[Role::Writable])),
        "preferprimary" => Ok(Some(&[Role::Writable, Role::Any])),
        "readonly" | "standby" | "secondary" | "slave" => Ok(Some(&[Role::ReadOnly])),
        "preferstandby" | "prefersecondary" | "preferslave" => Ok(Some(&[Role::ReadOnly, Role::Any])),
        _ => Err(Objection::BadValue("any, read-write, read-only, primary, standby or prefer-standby")),
    }
}
