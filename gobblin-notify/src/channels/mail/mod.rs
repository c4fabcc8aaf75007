//! Mail: its form, and the talk with the server.

pub(crate) mod compose;
pub(crate) mod html;
pub(crate) mod smtp;
