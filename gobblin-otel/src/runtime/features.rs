//! What this build was compiled with, as the checks of settings need it.

use gobblin_core::settings::Features;
use tracing_subscriber::filter::Targets;

/// What this build can do.
pub fn features() -> Features {
    let features = Features {
        files: cfg!(feature = "files"),
        prometheus: cfg!(feature = "prometheus"),
        progress: cfg!(feature = "progress"),
        check_filter: |text| match text.parse::<Targets>() {
            Ok(_) => Ok(text.to_owned()),
            Err(error) => Err(format!("{error}; write it like `info` or `warn,my_crate=debug`")),
        },
        ..Features::default()
    };
    #[cfg(feature = "history")]
    let features = Features {
        history: true,
        check_database_url: gobblin_history::check_url,
        inspect_database: gobblin_history::inspect_database,
        ..features
    };
    #[cfg(feature = "notify")]
    let features = Features {
        mail: true,
        check_mailbox: gobblin_notify::check_mailbox,
        check_mailboxes: gobblin_notify::check_mailboxes,
        ..features
    };
    features
}
