//! The settings that name the history database.

use crate::support::secrets::Secret;

/// The history database.
#[derive(Clone, Debug)]
pub struct DatabaseSettings {
    /// `job.history.store.url`, which may hold a password.
    pub url: Option<Secret>,
    /// `job.history.store.user`.
    pub user: Option<String>,
    /// `job.history.store.password`.
    pub password: Option<Secret>,
}
