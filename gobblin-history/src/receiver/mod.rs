//! The server's side of reporting over HTTP. It trusts nothing in a request.

pub(crate) mod answers;
mod channels;
mod checks;
mod claims;
pub(crate) mod parse;
pub(crate) mod silence;
