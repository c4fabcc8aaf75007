//! Connects to PostgreSQL.

mod socket;

use tokio_postgres::config::{self, SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) use self::socket::ReadLimit;
use self::socket::Socket;
use crate::db::address::{ChannelBinding, Host, Role, Server, TlsMode};
use crate::db::error::{Error, Result};
use crate::db::hosts;

/// A login takes a few kilobytes, certificates included.
const MAX_LOGIN_BYTES: usize = 1 << 20;

/// Logs in. The connection runs as a task of the current runtime until the client is dropped.
pub(super) async fn connect(server: &Server) -> Result<(Client, ReadLimit)> {
    hosts::first_of(server, async |host, role| {
        let (client, limit) = connect_to(server, host).await?;
        if role != Role::Any {
            hosts::check_role(role, role_of(&client).await?)?;
        }
        Ok((client, limit))
    })
    .await
}

async fn role_of(client: &Client) -> Result<Role> {
    let messages = client.simple_query("SHOW transaction_read_only").await.map_err(Error::connect)?;
    let is_on =
        |message: &_| matches!(message, SimpleQueryMessage::Row(row) if matches!(row.try_get(0), Ok(Some("on"))));
    Ok(if messages.iter().any(is_on) { Role::ReadOnly } else { Role::Writable })
}

async fn connect_to(server: &Server, host: &Host) -> Result<(Client, ReadLimit)> {
    let config = config(server, host);
    if server.tls.mode == TlsMode::Disabled || host.is_socket() {
        return without_tls(config, host).await;
    }
    let mut tls = hosts::tls_client(server)?;
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    let mut secure = config.clone();
    secure.ssl_mode(if server.tls.mode == TlsMode::Preferred { SslMode::Prefer } else { SslMode::Require });
    if server.tls.is_direct {
        secure.ssl_negotiation(SslNegotiation::Direct);
    }
    let tls = MakeTlsConnect::<Socket>::make_tls_connect(&mut MakeRustlsConnect::new(tls), &host.name);
    match log_in(&secure, host, tls.map_err(Error::connect)?).await {
        // As libpq does, `prefer` goes on without TLS if the handshake fails or pg_hba.conf allows none.
        Err(error) if server.tls.mode == TlsMode::Preferred && may_work_without_tls(&error) => {
            without_tls(config, host).await.map_err(|_| error)
        }
        outcome => outcome,
    }
}

fn may_work_without_tls(error: &Error) -> bool {
    let Error::Connect(cause) = error else { return false };
    let code = cause.downcast_ref().and_then(tokio_postgres::Error::code);
    hosts::is_from_tls(&**cause) || code == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

async fn without_tls(mut config: Config, host: &Host) -> Result<(Client, ReadLimit)> {
    log_in(config.ssl_mode(SslMode::Disable), host, NoTls).await
}

async fn log_in<T>(config: &Config, host: &Host, tls: T) -> Result<(Client, ReadLimit)>
where
    T: TlsConnect<Socket, Stream: Send + 'static>,
{
    let limit = ReadLimit::default();
    limit.set(MAX_LOGIN_BYTES);
    let socket = Socket::connect(host, limit.clone()).await.map_err(Error::connect)?;
    match config.connect_raw(socket, tls).await {
        Ok((client, connection)) => {
            tokio::spawn(connection);
            Ok((client, limit))
        }
        Err(_) if limit.is_reached() => Err(Error::LongReply(MAX_LOGIN_BYTES)),
        Err(error) => Err(Error::connect(error)),
    }
}

fn config(server: &Server, host: &Host) -> Config {
    let mut config = Config::new();
    config.dbname(&server.database);
    config.application_name(server.application_name.as_deref().unwrap_or("gobblin-otel"));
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
    config
}
