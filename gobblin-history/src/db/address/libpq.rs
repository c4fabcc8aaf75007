//! What libpq reads beside a URL: its variables, service files, password file and default certificates.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secret;

use super::options::{DEFAULT_SOCKET_FOLDER, Options};
use super::server::{Host, Server, TlsMode};
use super::url::Url;

/// The variables that say where the database is, with their options. pgJDBC reads none of them.
const PLACE_VARIABLES: [(&str, &str); 10] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
];

/// The variables for the login and its safety, which count whatever the URL's form.
const SECURITY_VARIABLES: [(&str, &str); 18] = [
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
];

/// Applies the variables, and then the service, which wins over them.
pub(super) fn apply_defaults(options: &mut Options, url: &Url, environment: &Environment) {
    let place_variables = if url.is_jdbc { &[][..] } else { &PLACE_VARIABLES };
    for (variable, option) in place_variables.iter().chain(&SECURITY_VARIABLES) {
        // A password may start or end with a space.
        let value = if *option == "password" { environment.get_exactly(variable) } else { environment.get(variable) };
        if let Some(value) = value {
            options.apply_default(option, value, variable);
        }
    }
    let of_environment = if url.is_jdbc { None } else { environment.get("PGSERVICE") };
    if let Some(service) = url.get("service").or(of_environment)
        && let Err(fault) = apply_service(options, service, environment)
    {
        options.refusals.push(fault);
    }
}

/// One of the user's files, by its path within the home folder on Unix and its name on Windows.
fn users_file(environment: &Environment, on_unix: &str, on_windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        return Some(Path::new(environment.get("APPDATA")?).join("postgresql").join(on_windows));
    }
    let home = environment.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)?;
    Some(home.join(on_unix))
}

fn apply_service(options: &mut Options, service: &str, environment: &Environment) -> Result<(), String> {
    let named = environment.get("PGSERVICEFILE").map(PathBuf::from);
    let of_user = named.or_else(|| users_file(environment, ".pg_service.conf", ".pg_service.conf"));
    // libpq has this folder compiled in. These are Debian's and Red Hat's.
    let folders = environment.get("PGSYSCONFDIR").map_or(vec!["/etc/postgresql-common", "/etc"], |folder| vec![folder]);
    let of_system = folders.into_iter().map(|folder| Path::new(folder).join("pg_service.conf"));
    for file in of_user.into_iter().chain(of_system) {
        let text = match fs::read_to_string(&file) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => return Err(format!("the service file {} cannot be read: {error}", file.display())),
        };
        let heading = format!("[{service}]");
        let mut lines = text.lines().map(str::trim).zip(1..).skip_while(|(line, _)| *line != heading);
        if lines.next().is_none() {
            continue;
        }
        for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let Some((name, value)) = line.split_once('=') else {
                return Err(format!("line {number} of {} is not keyword=value", file.display()));
            };
            let name = name.trim();
            options.apply_default(name, value, &format!("`{name}` in {}", file.display()));
        }
        return Ok(());
    }
    Err(format!("the service `{service}` is in no service file; add it to ~/.pg_service.conf, or set PGSERVICEFILE"))
}

/// Takes the files of `~/.postgresql` for the certificates that no option names.
pub(super) fn apply_default_certificates(options: &mut Options, environment: &Environment) {
    let existing = |name| users_file(environment, &format!(".postgresql/{name}"), name).filter(|file| file.is_file());
    let security = &mut options.security;
    if security.mode >= Some(TlsMode::Required) && !security.uses_system_authorities {
        if security.ca_file.is_none() {
            security.ca_file = existing("root.crt");
        }
        if security.ca_file.is_some()
            && let Some(list) = existing("root.crl")
        {
            options.refusals.push(format!("{} is not supported; revocation lists are not read", list.display()));
        }
    }
    let certificate = security.certificate.clone().or_else(|| existing("postgresql.crt"));
    let key = security.key.clone().or_else(|| existing("postgresql.key"));
    if certificate.is_some() && key.is_some() {
        security.certificate = certificate;
        security.key = key;
    }
}

/// Gives each host that has no password the one that the password file holds for it.
pub(super) fn look_up_passwords(server: &mut Server, named: Option<PathBuf>, environment: &Environment) {
    if server.hosts.iter().all(|host| host.password.is_some()) {
        return;
    }
    let Some(file) = named.or_else(|| users_file(environment, ".pgpass", "pgpass.conf")) else { return };
    let text = match read_password_file(&file) {
        Ok(text) => text,
        Err(reason) => {
            return server.warnings.push(format!("the password file {} is ignored: {reason}", file.display()));
        }
    };
    let user = server.user.clone().or_else(system_user).unwrap_or_default();
    for host in &mut server.hosts {
        host.password = text.lines().find_map(|line| password_in(line, host, &server.database, &user));
    }
}

#[cfg(feature = "postgres")]
fn system_user() -> Option<String> {
    whoami::username().ok()
}

#[cfg(not(feature = "postgres"))]
fn system_user() -> Option<String> {
    None
}

/// A file that is not there, or is another user's, is empty.
fn read_password_file(file: &Path) -> Result<String, String> {
    let Ok(metadata) = fs::metadata(file) else { return Ok(String::new()) };
    if !metadata.is_file() {
        return Err("it is not a plain file".into());
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err("others have access to it; run chmod 600 on it".into());
    }
    let bytes = fs::read(file).map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A line is `host:port:database:user:password`. A `*` matches anything, and `\` escapes the next character.
fn password_in(line: &str, host: &Host, database: &str, user: &str) -> Option<Secret> {
    if line.starts_with('#') {
        return None;
    }
    let host_name = if host.name == DEFAULT_SOCKET_FOLDER { "localhost" } else { &host.name };
    let mut rest = line;
    for wanted in [host_name, &host.port.to_string(), database, user] {
        let is_wildcard = rest.starts_with("*:");
        let (field, after) = next_field(rest);
        if !is_wildcard && field != wanted {
            return None;
        }
        rest = after?;
    }
    Some(Secret::new(next_field(rest).0))
}

/// The text up to the first colon that is not escaped, and what follows that colon.
fn next_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    (field, None)
}
