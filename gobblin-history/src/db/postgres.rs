//! Connects to PostgreSQL.

use tokio_postgres::config::{self, SslMode, SslNegotiation, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::address::{ChannelBinding, Host, Role, Server, TlsMode};
use crate::db::error::{Error, Result};
use crate::db::hosts;

/// Logs in. The connection runs as a task of the current runtime until the client is dropped.
pub(super) async fn connect(server: &Server) -> Result<Client> {
    hosts::first_of(server, async |host, role| connect_to(server, host, role).await).await
}

async fn connect_to(server: &Server, host: &Host, role: Role) -> Result<Client> {
    let config = config(server, host, role);
    if server.tls.mode == TlsMode::Disabled || host.is_socket() {
        return without_tls(config).await.map_err(Error::connect);
    }
    let mut tls = hosts::tls_client(server)?;
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    let mut secure = config.clone();
    secure.ssl_mode(if server.tls.mode == TlsMode::Preferred { SslMode::Prefer } else { SslMode::Require });
    if server.tls.is_direct {
        secure.ssl_negotiation(SslNegotiation::Direct);
    }
    match secure.connect(MakeRustlsConnect::new(tls)).await {
        Ok((client, connection)) => {
            tokio::spawn(connection);
            Ok(client)
        }
        // As libpq does, `prefer` goes on without TLS if the handshake fails or pg_hba.conf allows none.
        Err(error) if server.tls.mode == TlsMode::Preferred && may_work_without_tls(&error) => {
            without_tls(config).await.map_err(|_| Error::connect(error))
        }
        Err(error) => Err(Error::connect(error)),
    }
}

fn may_work_without_tls(error: &tokio_postgres::Error) -> bool {
    hosts::is_from_tls(error) || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

async fn without_tls(mut config: Config) -> std::result::Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.ssl_mode(SslMode::Disable).connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

fn config(server: &Server, host: &Host, role: Role) -> Config {
    let mut config = Config::new();
    config.host(&host.name).port(host.port).dbname(&server.database);
    config.application_name(server.application_name.as_deref().unwrap_or("gobblin-otel"));
    if let Some(address) = host.address {
        config.hostaddr(address);
    }
    if let Some(user) = &server.user {
        config.user(user);
    }
    if let Some(password) = &host.password {
        config.password(password.expose());
    }
    if let Some(options) = &server.options {
        config.options(options);
    }
    config.channel_binding(match server.tls.channel_binding {
        ChannelBinding::Disabled => config::ChannelBinding::Disable,
        ChannelBinding::Preferred => config::ChannelBinding::Prefer,
        ChannelBinding::Required => config::ChannelBinding::Require,
    });
    config.target_session_attrs(match role {
        Role::Any => TargetSessionAttrs::Any,
        Role::Writable => TargetSessionAttrs::ReadWrite,
        Role::ReadOnly => TargetSessionAttrs::ReadOnly,
    });
    config
}
