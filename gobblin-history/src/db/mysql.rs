//! Connects to MySQL or MariaDB.

use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};

use crate::db::address::{Server, TlsMode};
use crate::db::error::{Error, Result};

/// Logs in, and sets up nothing of the session.
pub(super) async fn connect(server: &Server) -> Result<Conn> {
    let socket = server.host.starts_with('/').then_some(&server.host);
    let plain = OptsBuilder::default()
        .ip_or_hostname(&server.host)
        .tcp_port(server.port)
        .socket(socket)
        .prefer_socket(false)
        .db_name(Some(&server.database))
        .user(server.user.as_ref())
        .pass(server.password.as_ref().map(|password| password.expose()))
        // Diesel keeps its own statements, and counts the rows that match, changed or not.
        .stmt_cache_size(0)
        .client_found_rows(true);
    let tls = (server.tls != TlsMode::Disabled && socket.is_none()).then(|| tls(server)).transpose()?;
    let connection = match Conn::new(plain.clone().ssl_opts(tls)).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if server.tls == TlsMode::Preferred => {
            Conn::new(plain).await
        }
        outcome => outcome,
    };
    connection.map_err(Error::connect)
}

fn tls(server: &Server) -> Result<SslOpts> {
    // The driver uses the process's provider, and panics if it has to choose between two.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tls = SslOpts::default()
        .with_danger_accept_invalid_certs(server.tls < TlsMode::VerifyAuthority)
        .with_danger_skip_domain_validation(server.tls < TlsMode::VerifyIdentity)
        .with_client_identity(
            server
                .certificate
                .clone()
                .zip(server.key.clone())
                .map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())),
        );
    if server.tls >= TlsMode::VerifyAuthority {
        let authorities = gobblin_core::support::tls::authorities(server.ca_file.as_deref()).map_err(Error::connect)?;
        tls = tls
            .with_disable_built_in_roots(true)
            .with_root_certs(authorities.into_iter().map(|authority| authority.to_vec().into()).collect());
    }
    Ok(tls)
}
