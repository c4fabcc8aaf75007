//! The options that ask for security. None is passed over in silence.

use std::path::PathBuf;

use super::server::{ChannelBinding, Tls, TlsMode};
use super::url::Product;
use super::values::{Objection, file, flag, simplified};

/// An unknown option with one of these in its name is taken to ask for security.
const SECURITY_WORDS: [&str; 14] = [
    "ssl",
    "tls",
    "trust",
    "keystore",
    "verify",
    "auth",
    "gss",
    "cert",
    "cipher",
    "encrypt",
    "publickey",
    "credential",
    "socketfactory",
    "proxy",
];

pub(super) struct Security {
    product: Product,
    pub mode: Option<TlsMode>,
    /// What the switches that came before `sslmode` ask for.
    older_mode: Option<TlsMode>,
    /// Whether one of those says that the server is not to be checked.
    trusts_any_server: bool,
    pub ca_file: Option<PathBuf>,
    pub uses_system_authorities: bool,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    sends_certificate: bool,
    needs_version_1_3: bool,
    sends_host_name: bool,
    is_direct: bool,
    channel_binding: ChannelBinding,
}

/// What the environment and libpq's files have asked for, before the URL is read.
pub(super) struct Defaults {
    mode: Option<TlsMode>,
    ca_file: Option<PathBuf>,
}

impl Security {
    pub fn new(product: Product) -> Self {
        Self {
            product,
            mode: None,
            older_mode: None,
            trusts_any_server: false,
            ca_file: None,
            uses_system_authorities: false,
            certificate: None,
            key: None,
            sends_certificate: true,
            needs_version_1_3: false,
            sends_host_name: true,
            is_direct: false,
            channel_binding: ChannelBinding::Preferred,
        }
    }

    pub fn take_defaults(&mut self) -> Defaults {
        let older_mode = self.older_mode.take();
        Defaults { mode: self.mode.take().or(older_mode), ca_file: self.ca_file.take() }
    }

    /// Works out the mode once the URL has been read. Only a URL that names a mode can weaken the defaults.
    pub fn settle(&mut self, defaults: Defaults) {
        if self.trusts_any_server {
            self.older_mode = self.older_mode.map(|mode| mode.min(TlsMode::Required));
        }
        // Whoever names an authority in the URL means it to be checked.
        let implied = if self.ca_file.is_some() { Some(TlsMode::VerifyAuthority) } else { None };
        self.mode = match (self.mode, self.older_mode) {
            (Some(mode), _) | (None, Some(mode @ TlsMode::Disabled)) => Some(mode),
            (None, older) => older.max(implied).max(defaults.mode),
        };
        if self.ca_file.is_none() && !self.uses_system_authorities {
            self.ca_file = defaults.ca_file;
        }
    }

    /// Takes any option that no other part knows. `name` is simplified.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Objection> {
        let word = simplified(value);
        match (name, word.as_str()) {
            ("sslmode", _) => self.mode = Some(tls_mode(&word)?),
            ("sslrootcert", "system") => {
                self.uses_system_authorities = true;
                self.ca_file = None;
                self.ask_for(TlsMode::VerifyIdentity);
            }
            ("sslrootcert" | "sslca" | "serversslcert", _) => {
                self.ca_file = file(value)?;
                self.uses_system_authorities = false;
            }
            ("sslcert", _) => self.certificate = file(value)?,
            ("sslkey", _) => self.key = file(value)?,
            ("ssl", _) => self.ask_for(if flag(&word)? { TlsMode::VerifyIdentity } else { TlsMode::Disabled }),
            ("usessl", _) => self.ask_for(if flag(&word)? { TlsMode::Required } else { TlsMode::Disabled }),
            ("requiressl", _) if flag(&word)? => self.ask_for(TlsMode::Required),
            ("verifyservercertificate", _) if flag(&word)? => self.ask_for(TlsMode::VerifyAuthority),
            ("requiressl" | "verifyservercertificate", _) => {}
            ("trustservercertificate", _) => self.trusts_any_server = flag(&word)?,
            ("sslfactory", "org.postgresql.ssl.nonvalidatingfactory") => self.trusts_any_server = true,
            ("sslfactory", "org.postgresql.ssl.defaultjavasslfactory") => self.uses_system_authorities = true,
            ("sslfactory", "org.postgresql.ssl.libpqfactory") => {}
            ("sslcertmode", "allow" | "disable") => self.sends_certificate = word == "allow",
            ("sslsni", _) => self.sends_host_name = flag(&word)?,
            ("sslnegotiation", "postgres" | "direct") => self.is_direct = word == "direct",
            ("sslminprotocolversion", "" | "tlsv1" | "tlsv1.1" | "tlsv1.2" | "tlsv1.3") => {
                self.needs_version_1_3 = word == "tlsv1.3";
            }
            ("sslmaxprotocolversion", "" | "tlsv1.3") => {}
            ("sslmaxprotocolversion", _) => return Err(Objection::Ignored("TLS is of version 1.2 or 1.3")),
            ("tlsversions" | "enabledtlsprotocols" | "enabledsslprotocolsuites", _) => {
                self.needs_version_1_3 = word == "tlsv1.3";
            }
            ("channelbinding", _) if self.product == Product::Postgres => {
                self.channel_binding = match word.as_str() {
                    "disable" => ChannelBinding::Disabled,
                    "prefer" => ChannelBinding::Preferred,
                    "require" => ChannelBinding::Required,
                    _ => return Err(Objection::BadValue("disable, prefer or require")),
                };
            }
            ("gssencmode", "disable" | "allow" | "prefer") => {}
            ("allowpublickeyretrieval", _) if flag(&word)? => {}
            ("allowpublickeyretrieval", _) => {
                return Err(Objection::Ignored("without TLS the server's key is fetched; write sslMode=REQUIRED"));
            }
            ("requireauth" | "requirepeer" | "sslcrl" | "sslcrldir" | "sslpassword", "") => {}
            ("gssencmode", _) => return Err(Objection::Unsupported("there is no GSSAPI, so use sslmode=verify-full")),
            ("requireauth", _) => {
                return Err(Objection::Unsupported("channel_binding=require allows no login but SCRAM"));
            }
            ("requirepeer" | "channelbinding", _) => return Err(Objection::Unsupported("use sslmode=verify-full")),
            ("sslcrl" | "sslcrldir", _) => return Err(Objection::Unsupported("revocation lists are not read")),
            ("sslpassword", _) => return Err(Objection::Unsupported("give a key that is not encrypted")),
            _ if SECURITY_WORDS.iter().any(|word| name.contains(word)) => {
                return Err(Objection::Unsupported("use sslmode, sslrootcert, sslcert and sslkey, with PEM files"));
            }
            _ => return Err(Objection::Ignored("it is not supported")),
        }
        Ok(())
    }

    fn ask_for(&mut self, mode: TlsMode) {
        self.older_mode = self.older_mode.max(Some(mode));
    }

    pub fn finish(&mut self, refusals: &mut Vec<String>) -> Tls {
        let mut mode = match self.mode {
            Some(TlsMode::Required) if self.ca_file.is_some() => TlsMode::VerifyAuthority,
            mode => mode.unwrap_or(TlsMode::Preferred),
        };
        if self.uses_system_authorities && self.older_mode > Some(mode) {
            refusals.push("sslrootcert=system needs sslmode=verify-full".into());
        }
        // Anyone can have a certificate from the system's authorities, so only its name proves anything.
        if mode == TlsMode::VerifyAuthority && self.ca_file.is_none() {
            if self.product == Product::Postgres && !self.uses_system_authorities {
                refusals.push("sslmode=verify-ca needs the server's authority; name its file in sslrootcert, or use sslmode=verify-full".into());
            }
            mode = TlsMode::VerifyIdentity;
        }
        let identity = match (self.certificate.take(), self.key.take()) {
            _ if !self.sends_certificate => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                refusals.push("a client's certificate and key go together; give both sslcert and sslkey".into());
                None
            }
        };
        Tls {
            mode,
            ca_file: self.ca_file.take(),
            identity,
            needs_version_1_3: self.needs_version_1_3,
            sends_host_name: self.sends_host_name,
            is_direct: self.is_direct,
            channel_binding: self.channel_binding,
        }
    }
}

fn tls_mode(word: &str) -> Result<TlsMode, Objection> {
    match word {
        "disable" | "disabled" => Ok(TlsMode::Disabled),
        "allow" | "prefer" | "preferred" => Ok(TlsMode::Preferred),
        "require" | "required" | "trust" => Ok(TlsMode::Required),
        "verifyca" => Ok(TlsMode::VerifyAuthority),
        "verifyfull" | "verifyidentity" => Ok(TlsMode::VerifyIdentity),
        _ => Err(Objection::BadValue("disable, prefer, require, verify-ca or verify-full")),
    }
}
