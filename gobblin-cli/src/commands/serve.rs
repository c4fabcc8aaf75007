//! `gobblin serve`

use std::io::Write;
use std::net::SocketAddr;

use anyhow::Context as _;
use gobblin_core::settings::parse_address;

use super::Verdict;
use crate::context::{Context, Usage};
use crate::web;

const MIN_TOKEN_LEN: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen. Any address but loopback needs the setting serve.token
    #[arg(long, default_value = "127.0.0.1:8280", value_parser = parse_address)]
    address: SocketAddr,
}

pub fn run(context: Context, &Options { address }: &Options) -> anyhow::Result<Verdict> {
    match &context.settings.serve_token {
        None if !address.ip().is_loopback() => {
            return Err(Usage(format!("{address} can be reached from other machines, so it needs a token; set GOBBLIN_SERVE_TOKEN or serve.token.file")).into());
        }
        Some(token) if token.expose().len() < MIN_TOKEN_LEN => {
            return Err(Usage(format!("serve.token could be guessed; use {MIN_TOKEN_LEN} characters or more, such as those of `openssl rand -hex 16`")).into());
        }
        _ => {}
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another with --address"))?;
        let database = context.diagnostics.line(context.reader().address());
        writeln!(std::io::stdout(), "Serving {database} at http://{}/", listener.local_addr()?)?;
        axum::serve(listener, web::router(context, address)).await?;
        Ok(Verdict::Fine)
    })
}
