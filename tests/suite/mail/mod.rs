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
