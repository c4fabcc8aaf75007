//! Reads the values of options.

use std::path::PathBuf;

use gobblin_core::settings::parse_path;

/// Why an option is not followed.
pub(super) enum Objection {
    /// Its value is not one of these.
    BadValue(&'static str),
    /// It asks for security that cannot be given. This is what to do instead.
    Unsupported(&'static str),
    /// It is safe to pass over.
    Ignored(&'static str),
}

/// The drivers spell one option as `ssl-mode`, `sslMode` and `ssl_mode`.
pub(super) fn simplified(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_'], "")
}

pub(super) fn file(value: &str) -> Result<Option<PathBuf>, Objection> {
    if value.is_empty() {
        return Ok(None);
    }
    parse_path(value).map(Some).map_err(|_| Objection::BadValue("the path of a local file"))
}

/// A switch with no value is on.
pub(super) fn flag(word: &str) -> Result<bool, Objection> {
    match word {
        "" | "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Objection::BadValue("true or false")),
    }
}
