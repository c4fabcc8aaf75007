//! Connects to MySQL or MariaDB.

use diesel_async::AsyncMysqlConnection;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};

use super::Result;
use super::server::Link;
use crate::db::address::{Server, TlsMode};
use crate::db::error::Error;

pub(super) fn open(server: &Server, writes: bool) -> Result<Link<AsyncMysqlConnection>> {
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
    let mut link = Link::open(async {
        let connection = match Conn::new(plain.clone().ssl_opts(tls)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if server.tls == TlsMode::Preferred =>
            {
                Conn::new(plain).await
            }
            outcome => outcome,
        };
        AsyncMysqlConnection::try_from(connection.map_err(Error::connect)?).await.map_err(Error::connect)
    })?;
    // The default level locks gaps, on which writers of different runs would deadlock.
    link.batch(&format!(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, {}",
        if writes { "READ WRITE" } else { "READ ONLY" }
    ))?;
    // Whatever the server's own mode, text is never cut in silence, and `||` joins it.
    link.batch("SET SESSION sql_mode = 'STRICT_ALL_TABLES,PIPES_AS_CONCAT', autocommit = 1")?;
    Ok(link)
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
