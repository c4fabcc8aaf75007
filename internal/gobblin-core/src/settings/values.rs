//! Turns the winning entry of each key into a typed value, or into a fault that names the fix.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::entry::Entry;
use super::findings::Findings;
use super::index::{Index, Section};
use super::keys;
use crate::support::secrets::Secret;

/// Longer durations overflow clocks, and nobody means them.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The settings as one job sees them, or as a job with none of its own does.
pub(super) struct Values<'a> {
    pub index: &'a Index<'a>,
    pub job: Option<&'a str>,
    /// That job's own entries.
    pub section: Option<&'a Section<'a>>,
    pub findings: &'a mut Findings,
}

impl<'a> Values<'a> {
    /// The entry that wins for `key`. An empty value stands for the default.
    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.index.strongest(self.section, key).filter(|entry| !entry.value.is_empty())
    }

    pub fn fault(&mut self, key: &str, problem: impl std::fmt::Display) {
        match self.entry(key) {
            Some(entry) => self.findings.fault(entry.job.as_deref().or(self.job), format!("{entry}: {problem}")),
            None => self.findings.fault(self.job, format!("`{key}`: {problem}")),
        }
    }

    /// The value or the default of `key`. A bad value is a fault, and the one beneath it stands in.
    pub fn get<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        if let Some(entry) = self.entry(key) {
            match checked(entry, &parse) {
                Ok(value) => return Some(value),
                Err(problem) => self.fault(key, problem),
            }
            if let Some(beneath) = self.index.beneath(entry)
                && !beneath.value.is_empty()
                && let Ok(value) = checked(beneath, &parse)
            {
                return Some(value);
            }
        }
        let default = keys::find(key)?.default;
        if default.is_empty() { None } else { parse(default).ok() }
    }

    /// Whether `key` has a value that cannot be used.
    pub fn is_bad<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> bool {
        self.entry(key).is_some_and(|entry| checked(entry, &parse).is_err())
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.get(key, |text| Ok(text.to_owned()))
    }

    pub fn is_on(&mut self, key: &str) -> bool {
        self.get(key, flag).unwrap_or(false)
    }

    /// A password, given directly or in the file that `<key>.file` names.
    pub fn password(&mut self, key: &str) -> Option<Secret> {
        let file_key = format!("{key}.file");
        let from_file = self.get(&file_key, |file| match std::fs::read_to_string(path(file)?) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
            Err(error) => Err(format!("{file} cannot be read: {error}")),
        });
        let direct = self.text(key);
        if direct.is_some() && from_file.is_some() {
            self.fault(&file_key, format_args!("`{key}` is set too; keep one of the two"));
        }
        from_file.or(direct).map(Secret::new)
    }
}

fn checked<T>(entry: &Entry, parse: &impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
    match entry.flaw() {
        Some(problem) => Err(problem),
        None => parse(&entry.value),
    }
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("`{text}` is not a switch; write true or false")),
    }
}

pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        found.map(|(_, value)| *value).ok_or_else(|| format!("`{text}` is unknown; write one of {}", names()))
    }
}

/// The items of a list, which TOML gives as an array and other sources with commas.
pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The address of web pages, without a final slash.
pub(super) fn web_address(text: &str) -> Result<String, String> {
    let is_plain = !text.contains(|c: char| c.is_whitespace() || "?#@<>|\"".contains(c));
    let address = text.trim_end_matches('/');
    if !is_plain || !crate::support::text::is_web_address(address) {
        return Err(format!("`{text}` is not the address of the pages; write it like https://jobs.example.com"));
    }
    Ok(address.to_owned())
}

pub(super) fn whole<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let number = text.parse::<u64>().ok().filter(|&number| number > 0).and_then(|number| number.try_into().ok());
    number
        .ok_or_else(|| format!("`{text}` is out of range or not a number; write a whole number from 1, in digits only"))
}

/// A duration with its unit, such as `90s` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // To `humantime`, `5M` is five months.
    if text.ends_with('M') {
        return Err(format!("`{text}` could mean minutes or months; write min or months"));
    }
    let parsed =
        humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|&duration| duration <= MAX_DURATION);
    parsed.ok_or_else(|| {
        format!("`{text}` is not a duration; write a number and its unit, such as 500ms, 30s, 10m, 2h or 7d")
    })
}

pub(super) fn interval(text: &str) -> Result<Duration, String> {
    let interval = duration(text)?;
    if interval < Duration::from_millis(10) {
        return Err(format!("`{text}` is too short; write 10ms or more"));
    }
    Ok(interval)
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|&bytes| bytes >= 64 << 10);
    bytes.ok_or_else(|| format!("`{text}` is not a size of 64KiB or more; write it like 500MB or 1GiB"))
}

/// Whether `host`, a name or an address without brackets, is this machine's loopback.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// An address to listen on. A port alone means loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.map_err(|_| {
        format!(
            "`{text}` is not an address to listen on; write it like 127.0.0.1:9464, or 0.0.0.0:9464 for every interface"
        )
    })
}

/// An absolute path, so that a later change of directory moves nothing.
pub fn path(text: &str) -> Result<PathBuf, String> {
    let local = text.strip_prefix("file://").unwrap_or(text);
    if local.contains("://") {
        return Err(format!("`{text}` is not on the local file system; name a local path"));
    }
    let expanded = match local.strip_prefix("~/") {
        Some(rest) => std::env::home_dir().ok_or("there is no home folder for `~`; write the path out")?.join(rest),
        None => local.into(),
    };
    let absolute = std::path::absolute(expanded).map_err(|error| format!("`{text}` is not a usable path: {error}"))?;
    absolute
        .to_str()
        .map(PathBuf::from)
        .ok_or_else(|| format!("`{text}` lies in a folder whose name is not UTF-8; name another"))
}
