//! A small blocking client for HTTP/1.1, with proxies and TLS.
//!
//! No client library is used. reqwest is a third of the default build. ureq takes a certificate
//! verifier only through its unstable API, and asks a proxy for a tunnel even to a plain endpoint,
//! which most proxies refuse.

mod answer;
mod client;
pub mod proxy;
pub mod socket;

pub use self::answer::{Answer, MAX_ANSWER_BYTES, NotHttp, status_line};
pub use self::client::Client;
