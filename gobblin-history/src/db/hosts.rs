//! What connecting to PostgreSQL and to MySQL share: the search among hosts, and TLS.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use gobblin_core::support::text;
use gobblin_net::tls::{self, Check, Verifier};
use rustls::ClientConfig;

use crate::db::address::{Host, Role, Server, TlsMode};
use crate::db::error::{Error, Result};

/// The time that several hosts share. It is just short of the time that a connection gets.
const SEARCH_TIME: Duration = Duration::from_secs(9);

/// The most that is kept of the replies of one round trip, so that a server that never stops cannot use up the memory.
/// It has room for a page of 10,000 tasks, each with the longest error and earlier attempts.
pub(super) const MAX_REPLY_BYTES: usize = 512 << 20;

/// The first connection that `connect` makes, to a host in the best role that any has.
pub(super) async fn first_of<C>(server: &Server, connect: impl AsyncFn(&Host, Role) -> Result<C>) -> Result<C> {
    if !server.refusals.is_empty() {
        return Err(Error::connect(server.refusals.join("; ")));
    }
    // A host that never answers must leave time for the rest.
    let named = server.hosts.iter().filter(|host| !host.is_fallback).count() as u32;
    let share = if named > 1 { SEARCH_TIME / named } else { Duration::MAX };
    let limit = server.host_timeout.map_or(share, |given| given.min(share));

    let mut failures: Vec<Option<Error>> = server.hosts.iter().map(|_| None).collect();
    for &role in server.roles {
        for (host, failure) in server.hosts.iter().zip(&mut failures) {
            if matches!(failure, Some(Error::Timeout(_))) {
                continue;
            }
            match tokio::time::timeout(limit, connect(host, role)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => *failure = Some(error),
                Err(_) => *failure = Some(Error::Timeout(limit)),
            }
        }
    }
    let tried = server.hosts.iter().zip(failures).filter(|(host, _)| !host.is_fallback);
    let mut failures: Vec<_> = tried.filter_map(|(host, failure)| Some((host, failure?))).collect();
    let Some((last_host, last)) = failures.pop() else { return Err(Error::connect("it names no host")) };
    if failures.is_empty() {
        return Err(last);
    }
    let mut summary = String::new();
    for (host, failure) in failures {
        summary.push_str(&format!("{host}: {}; ", text::with_causes(&*cause_of(failure))));
    }
    Err(Error::connect(NoHost { summary: format!("{summary}{last_host}"), last: cause_of(last) }))
}

pub(super) fn check_role(wanted: Role, found: Role) -> Result<()> {
    match found {
        _ if found == wanted => Ok(()),
        Role::ReadOnly => Err(Error::connect("it is read only")),
        _ => Err(Error::connect("it is not read only")),
    }
}

/// Why each of several hosts failed. The last failure is kept whole, so that a caller can tell its kind.
#[derive(Debug, thiserror::Error)]
#[error("{summary}")]
struct NoHost {
    summary: String,
    #[source]
    last: Box<dyn StdError + Send + Sync>,
}

fn cause_of(failure: Error) -> Box<dyn StdError + Send + Sync> {
    match failure {
        Error::Connect(cause) => cause,
        other => other.into(),
    }
}

/// A TLS client that checks as much as `sslmode` asks for.
pub(super) fn tls_client(server: &Server) -> Result<ClientConfig> {
    let wanted = &server.tls;
    let check = match wanted.mode {
        TlsMode::VerifyIdentity => Check::Identity,
        TlsMode::VerifyAuthority => Check::Authority,
        TlsMode::Disabled | TlsMode::Preferred | TlsMode::Required => Check::Nothing,
    };
    let verifier = Verifier::new(wanted.ca_file.as_deref(), check).map_err(Error::connect)?;
    let identity = wanted.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path()));
    let versions = if wanted.needs_version_1_3 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
    let mut client = tls::client_of_versions(versions, verifier, identity).map_err(Error::connect)?;
    client.enable_sni = wanted.sends_host_name;
    Ok(client)
}

/// Whether rustls is the cause of `error`.
pub(super) fn is_from_tls(error: &(dyn StdError + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source()).any(|error| {
        // An I/O error leaves what it wraps out of the chain of sources.
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        error.is::<rustls::Error>() || wrapped.is_some_and(|wrapped| wrapped.is::<rustls::Error>())
    })
}
