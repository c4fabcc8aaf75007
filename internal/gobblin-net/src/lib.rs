//! TLS checks and the set-up of the HTTP client. This crate is an internal part of `gobblin-otel`.

#[cfg(feature = "http")]
pub mod http;
pub mod tls;
