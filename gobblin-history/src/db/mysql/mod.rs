//! Connects to MySQL or MariaDB.

#[cfg(unix)]
mod relay;

#[cfg(unix)]
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gobblin_net::tls;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, Row, SslOpts};

use crate::db::address::{Host, Role, Server, TlsMode};
use crate::db::error::{Error, Result};
use crate::db::hosts;

/// The default of MySQL 8, and far more than any row of ours.
pub(super) const MAX_PACKET_BYTES: usize = 64 << 20;

/// Whether the driver's own TLS has failed where ours worked. A server logs each failed handshake.
#[cfg(unix)]
static NEEDS_RELAY: AtomicBool = AtomicBool::new(false);

/// Logs in, and sets up nothing of the session.
pub(super) async fn connect(server: &Server) -> Result<Conn> {
    hosts::first_of(server, async |host, role| {
        let mut connection = connect_to(server, host).await?;
        if role != Role::Any
            && let Err(error) = hosts::check_role(role, role_of(&mut connection).await?)
        {
            let _ = connection.disconnect().await;
            return Err(error);
        }
        Ok(connection)
    })
    .await
}

/// Aurora's readers show only `innodb_read_only`. Unlike `SELECT @@name`, this bears a server that lacks one of them.
async fn role_of(connection: &mut Conn) -> Result<Role> {
    let query = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('read_only', 'innodb_read_only') \
                 AND Value NOT IN ('OFF', '0')";
    let switched_on: Option<Row> = connection.query_first(query).await.map_err(Error::connect)?;
    Ok(if switched_on.is_some() { Role::ReadOnly } else { Role::Writable })
}

async fn connect_to(server: &Server, host: &Host) -> Result<Conn> {
    let plain = OptsBuilder::default()
        .ip_or_hostname(&host.name)
        .resolved_ips(host.address.map(|address| vec![address]))
        .tcp_port(host.port)
        .prefer_socket(false)
        .db_name(Some(&server.database))
        .user(server.user.as_ref())
        .pass(host.password.as_ref().map(|password| password.expose()))
        // Left to itself, the driver asks the server for these two, and then takes packets of any size that it names.
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        .wait_timeout(Some(0))
        // We keep our own statements, and count the rows that match, changed or not.
        .stmt_cache_size(0)
        .client_found_rows(true);
    if host.is_socket() {
        return Conn::new(plain.socket(Some(&host.name))).await.map_err(Error::connect);
    }
    if server.tls.mode == TlsMode::Disabled {
        return Conn::new(plain).await.map_err(Error::connect);
    }
    #[cfg(unix)]
    if server.tls.needs_version_1_3 || NEEDS_RELAY.load(Relaxed) {
        return relay::connect(server, host, plain).await;
    }
    if server.tls.needs_version_1_3 {
        return Err(Error::connect("`tlsVersions=TLSv1.3` is not supported on this system; allow TLSv1.2 too"));
    }
    match Conn::new(plain.clone().ssl_opts(drivers_tls(server)?)).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
            if server.tls.mode == TlsMode::Preferred =>
        {
            Conn::new(plain).await.map_err(Error::connect)
        }
        #[cfg(unix)]
        Err(error) if is_from_tls(&error) => {
            let connection = relay::connect(server, host, plain).await?;
            NEEDS_RELAY.store(true, Relaxed);
            Ok(connection)
        }
        outcome => outcome.map_err(Error::connect),
    }
}

#[cfg(unix)]
fn is_from_tls(error: &mysql_async::Error) -> bool {
    match error {
        mysql_async::Error::Io(mysql_async::IoError::Io(cause)) => hosts::is_from_tls(cause),
        mysql_async::Error::Io(mysql_async::IoError::Tls(_)) => true,
        _ => false,
    }
}

fn drivers_tls(server: &Server) -> Result<SslOpts> {
    // The driver uses the process's provider, and panics if it has to choose between two.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let wanted = &server.tls;
    let identity =
        wanted.identity.clone().map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into()));
    let options = SslOpts::default().with_client_identity(identity);
    if wanted.mode < TlsMode::VerifyAuthority {
        return Ok(options.with_danger_accept_invalid_certs(true));
    }
    let authorities = tls::authorities(wanted.ca_file.as_deref()).map_err(Error::connect)?;
    Ok(options
        .with_danger_skip_domain_validation(wanted.mode < TlsMode::VerifyIdentity)
        .with_disable_built_in_roots(true)
        .with_root_certs(authorities.into_iter().map(|authority| authority.to_vec().into()).collect()))
}
