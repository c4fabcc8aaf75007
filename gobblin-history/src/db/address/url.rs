//! Takes a server's URL apart, as libpq and the JDBC drivers do.
//!
//! A general parser will not do: these URLs may list several hosts, or have a user and no host.
//! No message quotes any part, as a password with an unescaped character may have run into it.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

pub(super) const FIX: &str = "write scheme://host:port/database, and give the password in job.history.store.password";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Product {
    Postgres,
    Mysql,
}

pub(super) struct Url {
    pub is_jdbc: bool,
    /// Its parts under libpq's keywords, and then its options. A later one wins.
    pub pairs: Vec<(String, String)>,
}

impl Url {
    /// `text` is what follows the scheme's colon.
    pub fn parse(text: &str, product: Product, is_jdbc: bool) -> Result<Self, String> {
        let mut url = Self { is_jdbc, pairs: Vec::new() };
        let rest = match text.strip_prefix("//") {
            Some(rest) => url.read_authority(rest)?,
            None => {
                if let Some((mode, _)) = text.split_once("://")
                    && mode.bytes().all(|byte| byte.is_ascii_alphabetic())
                {
                    return Err(format!(
                        "the mode `{mode}:` is not supported; leave it out, and list the hosts in order"
                    ));
                }
                // pgJDBC's shortest form is `jdbc:postgresql:database`.
                text
            }
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        if rest.contains('#') || path.contains('@') {
            return Err(format!("it has an unescaped `#` or `/` in its password; {FIX}"));
        }
        url.add_part("dbname", decoded(path.trim_matches('/')));
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let name = decoded(name);
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
                return Err(format!("one of its options has no usable name; {FIX}"));
            }
            // To JDBC a plus is a space, and to libpq a plus.
            let keeps_plus = product == Product::Postgres && !is_jdbc && name != "options";
            url.pairs.push((name, if keeps_plus { decoded(value) } else { decoded(&value.replace('+', " ")) }));
        }
        Ok(url)
    }

    /// Reads the login and the hosts, and returns what follows them.
    fn read_authority<'a>(&mut self, text: &'a str) -> Result<&'a str, String> {
        // libpq lets a password hold a `?`, which elsewhere starts the options.
        let mut authority = text.split('/').next().unwrap_or_default();
        if let Some((before, after)) = authority.split_once('?')
            && !after.split('=').next().is_some_and(|name| name.contains('@'))
        {
            authority = before;
        }
        let mut rest = text;
        if let Some((login, _)) = authority.rsplit_once('@') {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            self.add_part("user", decoded(user));
            self.add_part("password", decoded(password));
            rest = &text[login.len() + 1..];
        }

        let (list, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if list.contains('(') {
            return Err(format!("hosts in the form `address=(host=…)` or `(host=…)` are not supported; {FIX}"));
        }
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for entry in list.split(',') {
            let (host, port) =
                host_and_port(entry).ok_or_else(|| format!("it is not a URL (bad host or port); {FIX}"))?;
            hosts.push(host);
            ports.push(port);
        }
        self.add_part("host", hosts.join(","));
        self.add_part("port", ports.join(","));
        Ok(rest)
    }

    fn add_part(&mut self, keyword: &str, value: String) {
        if !value.is_empty() {
            self.pairs.push((keyword.to_owned(), value));
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.iter().rfind(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }
}

/// Either may be empty.
fn host_and_port(entry: &str) -> Option<(String, &str)> {
    let (host, port) = match entry.strip_prefix('[') {
        Some(bracketed) => {
            let (address, after) = bracketed.split_once(']')?;
            let port = if after.is_empty() { after } else { after.strip_prefix(':')? };
            (address.parse::<Ipv6Addr>().ok()?.to_string(), port)
        }
        None => {
            let (host, port) = entry.split_once(':').unwrap_or((entry, ""));
            (decoded(host), port)
        }
    };
    let is_valid = !entry.contains(['#', ' ']) && (port.is_empty() || port.parse::<u16>().is_ok());
    is_valid.then_some((host, port))
}

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}
