//! Connects to PostgreSQL.

use gobblin_core::support::tls::{self, Check, Verifier};
use rustls::ClientConfig;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::address::{Server, TlsMode};
use crate::db::error::{Error, Result};

/// Logs in. The connection runs as a task of the current runtime until the client is dropped.
pub(super) async fn connect(server: &Server) -> Result<tokio_postgres::Client> {
    let mut config = tokio_postgres::Config::new();
    config.host(&server.host).port(server.port).dbname(&server.database).application_name("gobblin-otel");
    config.ssl_mode(match server.tls {
        TlsMode::Disabled => SslMode::Disable,
        _ if server.host.starts_with('/') => SslMode::Disable,
        TlsMode::Preferred => SslMode::Prefer,
        _ => SslMode::Require,
    });
    server.user.as_ref().map(|user| config.user(user));
    server.password.as_ref().map(|password| config.password(password.expose()));
    server.options.as_ref().map(|options| config.options(options));
    let tls = MakeRustlsConnect::new(client(server)?);
    let (client, connection) = config.connect(tls).await.map_err(Error::connect)?;
    tokio::spawn(connection);
    Ok(client)
}

fn client(server: &Server) -> Result<ClientConfig> {
    let check = match server.tls {
        TlsMode::VerifyIdentity => Check::Identity,
        TlsMode::VerifyAuthority => Check::Authority,
        _ => Check::Nothing,
    };
    let verifier = Verifier::new(server.ca_file.as_deref(), check).map_err(Error::connect)?;
    tls::client(verifier, server.certificate.as_deref().zip(server.key.as_deref())).map_err(Error::connect)
}
