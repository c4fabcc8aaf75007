//! Reads mail addresses. International domains become ASCII, which every server takes (RFC 5890).

use lettre::address::AddressError;
use lettre::message::{Mailbox, Mailboxes};

/// Checks `email.from`.
pub fn check_mailbox(text: &str) -> Result<String, String> {
    match mailbox(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => {
            Err(format!("`{text}` is not one mail address; write it like etl@example.com or ETL <etl@example.com>"))
        }
    }
}

/// Checks `email.tos`.
pub fn check_mailboxes(text: &str) -> Result<String, String> {
    let list = text.trim_matches([',', ' ']);
    match mailboxes(list) {
        Ok(mailboxes) if mailboxes.iter().next().is_some() => Ok(list.to_owned()),
        _ => Err(format!(
            "`{text}` is not a list of mail addresses; put commas between them, as in a@example.com, b@example.com"
        )),
    }
}

pub(super) fn mailbox(text: &str) -> Result<Mailbox, AddressError> {
    with_ascii_domains(text).parse()
}

pub(super) fn mailboxes(text: &str) -> Result<Mailboxes, AddressError> {
    with_ascii_domains(text).parse()
}

/// `name` as the DNS has it. A name that cannot be converted is left for its user to refuse.
pub(super) fn ascii_domain(name: &str) -> String {
    if name.is_ascii() {
        return name.to_owned();
    }
    idna::domain_to_ascii(name).unwrap_or_else(|_| name.to_owned())
}

fn with_ascii_domains(text: &str) -> String {
    let mut converted = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('@') {
        let length = after.find(|c: char| c.is_whitespace() || "<>,;\"()@".contains(c)).unwrap_or(after.len());
        converted.push_str(before);
        converted.push('@');
        converted.push_str(&ascii_domain(&after[..length]));
        rest = &after[length..];
    }
    converted + rest
}
