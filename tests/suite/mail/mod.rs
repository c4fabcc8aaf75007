//! Mail, through a real SMTP server.

#[cfg(unix)]
mod clocks;
mod message;
mod oauth;
mod replies;
mod rules;
mod transport;

pub const ALERT: &str = "Gobblin alert: job orders has failed 1 time consecutively in the past";
pub const NONE: [&str; 0] = [];

/// The subject of the alert on so many failures in a row.
pub fn alert_after(failures: usize) -> String {
    if failures == 1 { ALERT.to_owned() } else { ALERT.replace("1 time", &format!("{failures} times")) }
}
