//! Where the database is, from a native or a JDBC URL.

mod container;
mod libpq;
mod options;
mod security;
mod server;
#[cfg(test)]
mod tests;
mod url;
mod values;

use std::fmt;
use std::path::PathBuf;

use gobblin_core::model::ids;
use gobblin_core::settings::{DatabaseSettings, Settings, is_loopback, parse_path};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::text;

use self::options::Options;
#[cfg(feature = "postgres")]
pub(crate) use self::server::ChannelBinding;
pub(crate) use self::server::Server;
#[cfg(feature = "_server")]
pub(crate) use self::server::{Host, Role, TlsMode};
use self::url::{Product, Url};

/// A history database.
#[derive(Clone, Debug)]
pub struct Address(pub(crate) Place);

#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// A file, and whether it is the default one, whose folder is ours to make.
    Sqlite(PathBuf, bool),
    Postgres(Server),
    Mysql(Server),
    /// The URL of a `gobblin serve`. It is no database, and must not pass for the default one.
    Remote(String),
}

/// Adds the passwords that libpq's variables and files hold for the database, and returns what is
/// to be said of its options.
pub(crate) fn inspect_database(database: &DatabaseSettings, secrets: &mut Secrets) -> Vec<String> {
    let Some(Place::Postgres(server) | Place::Mysql(server)) = named_place(database) else { return Vec::new() };
    for password in server.hosts.iter().filter_map(|host| host.password.as_ref()) {
        secrets.add(password.expose());
    }
    server.warnings
}

fn named_place(database: &DatabaseSettings) -> Option<Place> {
    parse(database.url.as_ref()?.expose(), Some(database), &Environment::of_process()).ok()
}

impl Address {
    /// The database that `settings` name, which have been checked.
    pub fn of(settings: &Settings) -> Self {
        if let Some(url) = settings.database.server_url() {
            return Self(Place::Remote(url.to_owned()));
        }
        Self(named_place(&settings.database).unwrap_or_else(|| Place::Sqlite(settings.default_database(), true)))
    }

    /// The database at `url`.
    pub fn parse(url: &str) -> Result<Self, String> {
        parse(url, None, &Environment::of_process()).map(Self)
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.0, Place::Sqlite(..))
    }

    /// What to say if this is the default database, and will be gone with the container that this process is in.
    pub fn warning_of_container(&self, settings: &Settings, environment: &Environment) -> Option<String> {
        let Place::Sqlite(path, true) = &self.0 else { return None };
        container::loses(path, settings.is_set("work.dir"), environment).then(|| {
            format!(
                "the history at {self} will not outlast this container, so the next run will start with no history and no \
                 resume points; set job.history.store.url to a `gobblin serve` or a database, or put work.dir on a volume"
            )
        })
    }

    /// The same, unless an earlier run has made the database, and so has said it.
    pub fn warning_for_first_run(&self, settings: &Settings, environment: &Environment) -> Option<String> {
        let is_first = matches!(&self.0, Place::Sqlite(path, _) if !path.exists());
        if is_first { self.warning_of_container(settings, environment) } else { None }
    }

    /// A number that two processes share only if they use the same database. It is never 0.
    pub fn fingerprint(&self) -> u64 {
        let is_local = match &self.0 {
            Place::Sqlite(..) => true,
            Place::Remote(_) => false,
            Place::Postgres(server) | Place::Mysql(server) => {
                server.hosts.iter().all(|host| host.is_socket() || is_loopback(&host.name))
            }
        };
        let host = if is_local { ids::host() } else { String::new() };
        text::fingerprint(&format!("{host} {self}")).max(1)
    }
}

/// It holds no secret, and tells one database from any other. Journals store it, so it must not change.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = match &self.0 {
            Place::Sqlite(path, _) => return write!(f, "sqlite:{}", path.display()),
            Place::Remote(url) => return f.write_str(url),
            Place::Postgres(server) => {
                f.write_str("postgres://")?;
                // In PostgreSQL, the user and the options choose the schema.
                if let Some(user) = &server.user {
                    write!(f, "{user}@")?;
                }
                server
            }
            Place::Mysql(server) => {
                f.write_str("mysql://")?;
                server
            }
        };
        let named: Vec<_> = server.hosts.iter().filter(|host| !host.is_fallback).map(ToString::to_string).collect();
        write!(f, "{}/{}", named.join(","), server.database)?;
        match &server.options {
            Some(options) if server.options_are_in_name => write!(f, " ({options})"),
            _ => Ok(()),
        }
    }
}

/// The user and password of `login` win over the URL, and the URL over the environment.
fn parse(text: &str, login: Option<&DatabaseSettings>, environment: &Environment) -> Result<Place, String> {
    let is_jdbc = text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
    let text = if is_jdbc { &text[5..] } else { text };
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    let missing = |feature| format!("its driver is not compiled in; turn on gobblin-otel's Cargo feature `{feature}`");
    let product = match scheme.to_ascii_lowercase().as_str() {
        "sqlite" => return sqlite(rest),
        "postgres" | "postgresql" if cfg!(feature = "postgres") => Product::Postgres,
        "postgres" | "postgresql" => return Err(missing("history-postgres")),
        "mysql" | "mariadb" if cfg!(feature = "mysql") => Product::Mysql,
        "mysql" | "mariadb" => return Err(missing("history-mysql")),
        "mysql+srv" => return Err("mysql+srv is not supported; list the hosts, as in mysql://a,b/database".into()),
        _ if ["host=", "dbname=", "service="].iter().any(|keyword| text.contains(keyword)) && !text.contains("://") => {
            return Err("libpq's keyword=value form is not supported; write postgres://?host=…&dbname=…".into());
        }
        _ => return Err("it names no known database; start it with sqlite:, postgres://, mysql:// or mariadb://, or their jdbc: forms, or give the https:// URL of a `gobblin serve`".into()),
    };
    let url = Url::parse(rest, product, is_jdbc)?;
    let mut options = Options::new(product);
    if product == Product::Postgres {
        libpq::apply_defaults(&mut options, &url, environment);
    }
    options.apply_url(&url)?;
    if let Some(login) = login {
        options.user = login.user.clone().or(options.user);
        options.password = login.password.clone().or(options.password);
    }
    if product == Product::Mysql {
        return options.into_server().map(Place::Mysql);
    }
    libpq::apply_default_certificates(&mut options, environment);
    let password_file = options.password_file.take();
    let mut server = options.into_server()?;
    libpq::look_up_passwords(&mut server, password_file, environment);
    Ok(Place::Postgres(server))
}

fn sqlite(rest: &str) -> Result<Place, String> {
    let path = rest.strip_prefix("//").unwrap_or(rest);
    if path.is_empty() || path.starts_with(":memory:") || path.starts_with("file:") || path.contains('?') {
        return Err("name a file, with no options, as in sqlite:/var/lib/etl/history.db".into());
    }
    Ok(Place::Sqlite(parse_path(path)?, false))
}
