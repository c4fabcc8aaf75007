//! `gobblin serve`

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context as _;
use gobblin_core::model::State;
use gobblin_core::settings::{Settings, parse_address};
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_history::{Address, SilenceWatch, Store};

use super::Verdict;
use super::check::{self, Service};
use crate::context::{Context, Usage};
use crate::web::{self, Ingest};

const MIN_TOKEN_LEN: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen. Any address but loopback needs the setting serve.token
    #[arg(long, default_value = "127.0.0.1:8280", value_parser = parse_address)]
    address: SocketAddr,
    /// With the setting serve.ingest.token: how often to do the work of `gobblin check`
    #[arg(long, value_name = "INTERVAL", default_value = "15s", value_parser = check::interval)]
    check_every: Duration,
}

pub fn run(context: Context, &Options { address, check_every }: &Options) -> anyhow::Result<Verdict> {
    check_settings(&context.settings, address)?;
    end_on_signals()?;
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --address"))?;
    listener.set_nonblocking(true)?;
    let store = (!context.settings.ingest_tokens.is_empty()).then(|| prepare_tables(&context));
    let database = context.diagnostics.line(context.reader().address());
    let verb = if store.is_some() { "Taking reports for" } else { "Serving" };
    writeln!(std::io::stdout(), "{verb} {database} at http://{}/", listener.local_addr()?)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ingest = store.as_ref().map(|store| Arc::new(Ingest::new(&context, store)));
    if let (Some(store), Some(ingest)) = (store, &ingest) {
        let service = Service::start(&context, store, check_every)?;
        runtime.spawn(watch_silence(ingest.clone(), service));
    }
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        match web::serve(listener, web::router(context, address, ingest)).await? {}
    })
}

fn check_settings(settings: &Settings, address: SocketAddr) -> Result<(), Usage> {
    if let Some(url) = settings.database.server_url() {
        return Err(Usage(format!(
            "a server needs a database, and job.history.store.url names another server; see its pages at {url}/"
        )));
    }
    if settings.serve_token.is_none() && !address.ip().is_loopback() {
        return Err(Usage(format!(
            "{address} can be reached from other machines, so it needs a token; set GOBBLIN_SERVE_TOKEN or serve.token.file"
        )));
    }
    let of_pages = settings.serve_token.iter().map(|token| ("serve.token", token));
    for (key, token) in of_pages.chain(settings.ingest_tokens.iter().map(|token| ("serve.ingest.token", token))) {
        if token.expose().len() < MIN_TOKEN_LEN {
            return Err(Usage(format!(
                "{key} could be guessed; use {MIN_TOKEN_LEN} characters or more, such as those of `openssl rand -hex 16`"
            )));
        }
    }
    if settings.serve_token.as_ref().is_some_and(|token| settings.ingest_tokens.contains(token)) {
        return Err(Usage(
            "serve.token is an ingest token too, so every pipeline could read the pages; give each its own".into(),
        ));
    }
    if settings.disabled && !settings.ingest_tokens.is_empty() {
        return Err(Usage(
            "with `disabled` true, reports would be taken and no alert checked; unset it, or serve.ingest.token".into(),
        ));
    }
    Ok(())
}

/// The first process of a container gets no signal for which it has no handler.
fn end_on_signals() -> std::io::Result<()> {
    #[cfg(unix)]
    if std::process::id() == 1 {
        for signal in [libc::SIGTERM, libc::SIGINT] {
            signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, Arc::new(true.into()))?;
        }
    }
    Ok(())
}

/// Makes or upgrades the tables. The database may start later than the server, and its first use then does that.
fn prepare_tables(context: &Context) -> Store {
    let address = Address::of(&context.settings);
    if let Some(warning) = address.warning_of_container(&context.settings, &context.environment) {
        context.diagnostics.warn(warning);
    }
    if let Err(error) = Store::migrate(address.clone()) {
        context.diagnostics.warn(format_args!("reports cannot be taken yet: {}", text::with_causes(&error)));
    }
    Store::writer(address)
}

/// It waits for a connection as a heartbeat does, so whatever holds those up shows here as a gap.
async fn watch_silence(ingest: Arc<Ingest>, service: Service) {
    let watch = Arc::new(Mutex::new(SilenceWatch::default()));
    loop {
        tokio::time::sleep(SilenceWatch::INTERVAL).await;
        if ingest.take_turned_away() {
            continue;
        }
        let watch = watch.clone();
        // The rounds of the check report an outage.
        let Ok(Ok(ended)) = ingest.clone().with_store(move |_, store| lock(&watch).look(store)).await else { continue };
        // A run that has only waited for its workers is no finding if it commits.
        service.log("lost", ended.iter().filter(|run| run.state != State::Committed).map(|run| run.summary()));
    }
}
