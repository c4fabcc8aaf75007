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
    #[cfg(any(feature = "history", feature = "history-http"))]
    let features = Features {
        history: true,
        default_database: cfg!(feature = "history"),
        check_database_url: gobblin_history::check_url,
        inspect_database: gobblin_history::inspect_database,
        ..features
    };
    #[cfg(feature = "notify")]
    let features = Features {
        mail: true,
        check_mailbox: gobblin_notify::check_mailbox,
        check_mailboxes: gobblin_notify::check_mailboxes,
        check_token_url: gobblin_notify::check_token_url,
        ..features
    };
    #[cfg(feature = "notify-http")]
    let features = Features { channels: true, check_channel: gobblin_notify::check_channel, ..features };
    #[cfg(any(feature = "history", feature = "history-http", feature = "notify"))]
    let features = Features {
        check_cron: gobblin_alerts::schedule::check_cron,
        check_zone: gobblin_alerts::schedule::check_zone,
        check_condition: gobblin_alerts::condition::check,
        local_zone: gobblin_alerts::schedule::local_zone,
        ..features
    };
    features
}
