//! Mail: its form, and the talk with the server.

pub(crate) mod address;
pub(crate) mod compose;
pub(crate) mod connect;
pub(crate) mod error;
mod html;
pub(crate) mod oauth;
pub(crate) mod smtp;
