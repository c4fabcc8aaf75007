//! The overview of a history that has no runs.

use gobblin_core::settings::Settings;
use gobblin_core::support::secrets::MASK;
use gobblin_history::Store;
use maud::{Markup, html};

use crate::present::command_line;

const URL_KEY: &str = "job.history.store.url";
const LOGIN_KEYS: [&str; 3] =
    ["job.history.store.user", "job.history.store.password", "job.history.store.password.file"];

/// A command that reaches this history from a shell that has none of the server's settings.
fn first_command(settings: &Settings, address: &str) -> String {
    let general = |key: &str| settings.effective.iter().find(|setting| setting.job.is_none() && setting.key == key);
    let mut values = vec![(URL_KEY, address)];
    // A file's address has its whole path. A server's lacks its options.
    if !address.starts_with("sqlite:") {
        let keys = [URL_KEY].into_iter().chain(LOGIN_KEYS);
        values = keys.filter_map(|key| Some((key, general(key)?.value.as_str()))).collect();
    }
    let mut command = String::new();
    for (key, value) in values.into_iter().filter(|(_, value)| !value.is_empty()) {
        let variable = key.to_uppercase().replace('.', "_");
        command += &format!("GOBBLIN_{variable}={} \\\n  ", command_line::quoted(&[value.to_owned()]));
    }
    command + "gobblin exec --job hello -- sleep 5"
}

pub fn render(settings: &Settings, store: &Store) -> Markup {
    let address = store.address().to_string();
    let command = first_command(settings, &address);
    html! {
        section.notice {
            h1 { "No runs yet" }
            p { "This page shows " code { (address) } ", and fills in by itself. Run a pipeline that has the Cargo feature " code { "history" } ", or any command:" }
            pre #first-command { (command) }
            @if command.contains(MASK) { p { "Put the password in the place of " code { (MASK) } "." } }
        }
    }
}
