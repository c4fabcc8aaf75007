//! Where the database is, from a native or a JDBC URL.

use std::fmt;
use std::path::PathBuf;

use gobblin_core::settings::{Settings, is_loopback};
use gobblin_core::support::secrets::Secret;
use percent_encoding::percent_decode_str;

/// A history database.
#[derive(Clone, Debug)]
pub struct Address(pub(crate) Place);

#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// A file, and whether it is the default one, whose folder is ours to make.
    Sqlite(PathBuf, bool),
    Postgres(Server),
    Mysql(Server),
}

/// How far TLS is wanted, and the server checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyAuthority,
    VerifyIdentity,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code))]
pub(crate) struct Server {
    /// A name, an address, or the path of a Unix socket.
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// PostgreSQL's command-line options, such as a search path.
    pub options: Option<String>,
    pub tls: TlsMode,
    pub ca_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// Checks `job.history.store.url`. No message quotes the URL, which may hold a password.
pub fn check_url(url: &str) -> Result<String, String> {
    parse(url).map(|_| url.to_owned())
}

impl Address {
    /// The database that `settings` name, which were checked with [`check_url`].
    pub fn of(settings: &Settings) -> Self {
        let database = &settings.database;
        let named = database.url.as_ref().and_then(|url| parse(url.expose()).ok());
        let mut place = named.unwrap_or_else(|| Place::Sqlite(settings.default_database(), true));
        if let Place::Postgres(server) | Place::Mysql(server) = &mut place {
            server.user = database.user.clone().or(server.user.take());
            server.password = database.password.clone().or(server.password.take());
        }
        Self(place)
    }

    /// A number that two processes share only if they use the same database. It is never 0.
    pub fn fingerprint(&self) -> u64 {
        let is_local = match &self.0 {
            Place::Sqlite(..) => true,
            Place::Postgres(server) | Place::Mysql(server) => server.host.starts_with('/') || is_loopback(&server.host),
        };
        let host = if is_local { gobblin_core::model::ids::host() } else { String::new() };
        gobblin_core::support::text::fingerprint(&format!("{host} {self}")).max(1)
    }

    /// The database at `url`.
    pub fn parse(url: &str) -> Result<Self, String> {
        parse(url).map(Self)
    }
}

/// It holds no secret, and tells one database from any other.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, server) = match &self.0 {
            Place::Sqlite(path, _) => return write!(f, "sqlite:{}", path.display()),
            Place::Postgres(server) => ("postgres", server),
            Place::Mysql(server) => ("mysql", server),
        };
        // In PostgreSQL, the user and the options choose the schema.
        let user =
            server.user.as_ref().filter(|_| scheme == "postgres").map(|user| format!("{user}@")).unwrap_or_default();
        write!(f, "{scheme}://{user}{}:{}/{}", server.host, server.port, server.database)?;
        server.options.iter().try_for_each(|options| write!(f, " ({options})"))
    }
}

fn parse(text: &str) -> Result<Place, String> {
    let text = text.get(..5).filter(|start| start.eq_ignore_ascii_case("jdbc:")).map_or(text, |_| &text[5..]);
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    let needs = |is_on: bool, feature: &str| {
        is_on
            .then_some(())
            .ok_or_else(|| format!("its driver is not compiled in; turn on gobblin-otel's Cargo feature `{feature}`"))
    };
    match scheme.to_ascii_lowercase().as_str() {
        "sqlite" => sqlite(rest),
        "postgres" | "postgresql" => needs(cfg!(feature = "postgres"), "history-postgres").and_then(|()| server(text, 5432)).map(Place::Postgres),
        "mysql" | "mariadb" => needs(cfg!(feature = "mysql"), "history-mysql").and_then(|()| server(text, 3306)).map(Place::Mysql),
        _ => Err("it names no known database; start it with sqlite:, postgres://, mysql:// or mariadb://, or their jdbc: forms".into()),
    }
}

fn sqlite(rest: &str) -> Result<Place, String> {
    let path = rest.strip_prefix("//").unwrap_or(rest);
    if path.is_empty() || path.starts_with(":memory:") || path.starts_with("file:") || path.contains('?') {
        return Err("name a file, with no options, as in sqlite:/var/lib/etl/history.db".into());
    }
    Ok(Place::Sqlite(gobblin_core::settings::parse_path(path)?, false))
}

fn server(text: &str, usual_port: u16) -> Result<Server, String> {
    const FIX: &str = "write scheme://host:port/database, and give the password in job.history.store.password";
    let url = url::Url::parse(text).map_err(|error| format!("it is not a URL ({error}); {FIX}"))?;
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(format!("it has an unescaped `#` or `/` in its password; {FIX}"));
    }
    let decoded =
        |part: &str| Some(percent_decode_str(part).decode_utf8_lossy().into_owned()).filter(|part| !part.is_empty());
    let mut server = Server {
        host: url
            .host_str()
            .and_then(|host| decoded(host.trim_matches(['[', ']'])))
            .unwrap_or_else(|| "localhost".into()),
        port: url.port().unwrap_or(usual_port),
        database: decoded(url.path().trim_matches('/')).ok_or_else(|| format!("it names no database; {FIX}"))?,
        user: decoded(url.username()),
        password: url.password().and_then(decoded).map(Secret::new),
        options: None,
        tls: TlsMode::Preferred,
        ca_file: None,
        certificate: None,
        key: None,
    };
    let (mut mode, mut older_modes) = (None, Vec::new());
    for (name, value) in url.query_pairs() {
        let is_true = value.is_empty() || value.eq_ignore_ascii_case("true") || value == "1";
        let file = || gobblin_core::settings::parse_path(&value).map(Some);
        match simplified(&name).as_str() {
            "user" => server.user = Some(value.into()),
            "password" => server.password = Some(Secret::new(value)),
            "host" | "socket" | "localsocket" => server.host = value.into(),
            "port" => server.port = value.parse().map_err(|_| "its option `port` is not a port number")?,
            "options" => server.options = Some(value.into()),
            "currentschema" => server.options = Some(format!("-c search_path={value}")),
            "sslmode" => mode = Some(tls_mode(&value)?),
            "sslrootcert" if value == "system" => older_modes.push(TlsMode::VerifyIdentity),
            "sslrootcert" | "sslca" | "serversslcert" => server.ca_file = file()?,
            "sslcert" => server.certificate = file()?,
            "sslkey" => server.key = file()?,
            "ssl" if is_true => older_modes.push(TlsMode::VerifyIdentity),
            "usessl" | "requiressl" if is_true => older_modes.push(TlsMode::Required),
            "verifyservercertificate" if is_true => older_modes.push(TlsMode::VerifyAuthority),
            "ssl" | "usessl" => older_modes.push(TlsMode::Disabled),
            "requiressl" | "verifyservercertificate" => {}
            // Passing over one of these could leave a link weaker than was meant.
            other if ["ssl", "tls", "trust", "keystore", "verify"].iter().any(|word| other.contains(word)) => {
                return Err(format!(
                    "its option `{name}` is not supported; use sslmode, sslrootcert, sslcert and sslkey, with PEM files"
                ));
            }
            // The rest tune other drivers.
            _ => {}
        }
    }
    if server.certificate.is_some() != server.key.is_some() {
        return Err("a client's certificate and key go together; give both sslcert and sslkey".into());
    }
    server.tls = match mode.or(older_modes.into_iter().max()) {
        // Whoever names an authority means it to be checked.
        None | Some(TlsMode::Required) if server.ca_file.is_some() => TlsMode::VerifyAuthority,
        mode => mode.unwrap_or(TlsMode::Preferred),
    };
    Ok(server)
}

fn simplified(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_'], "")
}

fn tls_mode(name: &str) -> Result<TlsMode, String> {
    Ok(match simplified(name).as_str() {
        "disable" | "disabled" => TlsMode::Disabled,
        "allow" | "prefer" | "preferred" => TlsMode::Preferred,
        "require" | "required" | "trust" => TlsMode::Required,
        "verifyca" => TlsMode::VerifyAuthority,
        "verifyfull" | "verifyidentity" => TlsMode::VerifyIdentity,
        _ => return Err(format!("`{name}` is no TLS mode; write disable, prefer, require, verify-ca or verify-full")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_drivers_spelling_of_tls_is_understood() {
        for (options, mode) in [
            ("serverTimezone=UTC", TlsMode::Preferred),
            ("useSSL=false", TlsMode::Disabled),
            ("useSSL=true&verifyServerCertificate=false", TlsMode::Required),
            ("requireSSL=true&verifyServerCertificate=true", TlsMode::VerifyAuthority),
            ("sslmode=require&sslrootcert=ca.pem", TlsMode::VerifyAuthority),
            ("ssl=true", TlsMode::VerifyIdentity),
            ("useSSL=false&ssl-mode=VERIFY_IDENTITY", TlsMode::VerifyIdentity),
        ] {
            assert_eq!(server(&format!("mysql://h/d?{options}"), 1).unwrap().tls, mode, "{options}");
        }
        assert!(server("mysql://h/d?trustCertificateKeyStoreUrl=x", 1).unwrap_err().contains("not supported"));
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let parsed = server("postgres://etl:p%40ss@[::1]/my%20db", 5432).unwrap();
        assert_eq!(parsed.password.as_ref().unwrap().expose(), "p@ss");
        assert_eq!(Address(Place::Postgres(parsed)).to_string(), "postgres://etl@::1:5432/my db");
        for url in ["mysql://etl:hunt/er2@h/d", "mysql://etl:12/hunt@h/d", "mysql://etl:12#hunt@h/d"] {
            assert!(!server(url, 1).unwrap_err().contains("hunt"), "{url}");
        }
    }
}
