//! The settings that name the history: a database, or a `gobblin serve`.

use std::path::PathBuf;

use super::values::{self, Values};
use crate::support::secrets::Secret;

pub(super) const URL: &str = "job.history.store.url";
const TOKEN: &str = "job.history.store.token";

/// Where the history is.
#[derive(Clone, Debug, Default)]
pub struct DatabaseSettings {
    /// `job.history.store.url`, which may hold a password.
    pub url: Option<Secret>,
    /// `job.history.store.user`.
    pub user: Option<String>,
    /// `job.history.store.password`.
    pub password: Option<Secret>,
    /// `job.history.store.token`, for a server.
    pub token: Option<Secret>,
    /// `job.history.store.ca.file`, for a server.
    pub ca_file: Option<PathBuf>,
}

impl DatabaseSettings {
    pub(super) fn read(values: &mut Values, check_url: fn(&str) -> Result<String, String>) -> Self {
        let settings = Self {
            url: values.get(URL, check_url).map(Secret::new),
            user: values.text("job.history.store.user"),
            password: values.password("job.history.store.password"),
            token: values.password(TOKEN).map(|token| Secret::new(token.expose().trim())),
            ca_file: values.get("job.history.store.ca.file", values::path),
        };
        if settings.server_url().is_some() && settings.token.is_none() {
            values.findings.warn(format!(
                "{URL} names a server, which takes nothing without a token; set {TOKEN} or {TOKEN}.file to its serve.ingest.token"
            ));
        }
        settings
    }

    /// Whether `url` is meant for a `gobblin serve`, and not for a database.
    pub fn names_server(url: &str) -> bool {
        url.split_once("://")
            .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|ours| ours.eq_ignore_ascii_case(scheme)))
    }

    /// The URL without a final slash, if it is a server's. Such a one holds no secret.
    pub fn server_url(&self) -> Option<&str> {
        let url = self.url.as_ref()?.expose();
        Self::names_server(url).then(|| url.trim_end_matches('/'))
    }
}
