//! What a program was compiled with, which decides the settings that it can honour.

use super::channel::ChannelSettings;
use super::database::DatabaseSettings;
use crate::support::secrets::Secrets;

/// Checks a value whose syntax belongs to another crate: gives it back, or says how to mend it.
pub type Check = fn(&str) -> Result<String, String>;

/// What the program was compiled with.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Metric and trace logs.
    pub files: bool,
    /// History.
    pub history: bool,
    /// SQLite, without which history needs a URL.
    pub default_database: bool,
    /// Mail.
    pub mail: bool,
    /// The HTTP channels.
    pub channels: bool,
    /// The `/metrics` endpoint.
    pub prometheus: bool,
    /// The progress display.
    pub progress: bool,
    /// Checks `job.history.store.url`.
    pub check_database_url: Check,
    /// Adds the database's passwords that are outside the settings, and gives warnings about its options.
    pub inspect_database: fn(&DatabaseSettings, &mut Secrets) -> Vec<String>,
    /// Checks `email.tos`.
    pub check_mailboxes: Check,
    /// Checks `email.from`.
    pub check_mailbox: Check,
    /// Checks `traces.filter`.
    pub check_filter: Check,
    /// Checks `alert.expected.cron`.
    pub check_cron: Check,
    /// Checks `alert.expected.zone`.
    pub check_zone: Check,
    /// Checks an `alert.when` rule, and says whether it needs earlier runs.
    pub check_condition: fn(&str) -> Result<bool, String>,
    /// Checks `email.oauth.token.url`.
    pub check_token_url: Check,
    /// Checks the URL and the secret of a channel of this type. The error names the one at fault, and repeats neither.
    pub check_channel: fn(&ChannelSettings) -> Result<(), (&'static str, String)>,
    /// This process's time zone, as a name or a POSIX rule.
    pub local_zone: fn() -> Option<String>,
}

impl Default for Features {
    fn default() -> Self {
        let accept: Check = |text| Ok(text.to_owned());
        Self {
            files: false,
            history: false,
            default_database: true,
            mail: false,
            channels: false,
            prometheus: false,
            progress: false,
            check_database_url: accept,
            inspect_database: |_, _| Vec::new(),
            check_mailboxes: accept,
            check_mailbox: accept,
            check_filter: accept,
            check_cron: accept,
            check_zone: accept,
            check_condition: |_| Ok(false),
            check_token_url: accept,
            check_channel: |_| Ok(()),
            local_zone: || None,
        }
    }
}
