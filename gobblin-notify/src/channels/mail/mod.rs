//! Mail: its form, and the talk with the server.

pub(crate) mod address;
pub(crate) mod compose;
pub(crate) mod connect;
mod html;
pub(crate) mod mailer;
pub(crate) mod oauth;
pub(crate) mod smtp;
