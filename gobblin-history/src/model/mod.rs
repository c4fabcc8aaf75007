//! What a database and a server have in common for a pipeline. There is no SQL here.

pub(crate) mod backend;
pub(crate) mod candidates;
pub(crate) mod error;
pub(crate) mod filter;
pub(crate) mod news;
pub(crate) mod points;
pub(crate) mod reduce;
