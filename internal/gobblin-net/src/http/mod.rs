//! The set-up of reqwest, for the collector, channels, OAuth and reports to a server.
//!
//! reqwest is used and not ureq, which writes all that it sends, credentials too, to the program's `log` at the
//! level `trace`.

mod client;
mod error;
pub mod proxy;
mod response;
mod runtime;
pub mod url;

pub use self::client::{Client, Link};
pub use self::error::{HttpError, causes};
pub use self::response::{MAX_RESPONSE_BYTES, Response, status_line};
pub use self::runtime::{Runtime, untraced};
