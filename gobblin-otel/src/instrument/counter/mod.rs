//! Counting records and bytes.

mod counted;
#[cfg(feature = "futures")]
mod counted_async;
mod counters;

pub use self::counted::Counted;
pub use self::counters::{Counter, NamedCounter, counter};
