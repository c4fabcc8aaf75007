//! The subscriber that `init()` installs: our layer, and a log on stderr.

use std::io::IsTerminal;

use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::{MASK, Secrets, is_secret_key};
use gobblin_core::support::text;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::SetGlobalDefaultError;
use tracing_log::AsLog;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt};

use crate::instrument::layer::only_counts;
use crate::instrument::logging::DEFAULT_DIRECTIVES;
use crate::instrument::render::render;

/// The layer writes each event in one piece.
struct Stderr;

impl std::io::Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> std::io::Result<usize> {
        gobblin_core::support::stderr::write(lines);
        Ok(lines.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Records of the `log` crate are passed on down to `kept_level` at least, for the logs that runs keep.
pub(crate) fn install(
    ours: impl Layer<Registry> + Send + Sync,
    kept_level: LevelFilter,
    environment: &Environment,
    secrets: Secrets,
) -> Result<(), SetGlobalDefaultError> {
    let filter = EnvFilter::builder().parse_lossy(environment.get("RUST_LOG").unwrap_or(DEFAULT_DIRECTIVES));
    let log_level = filter.max_level_hint().unwrap_or(LevelFilter::TRACE).max(kept_level);
    let fields = fmt::format::debug_fn(move |writer, field, value| {
        let value = if is_secret_key(field.name()) { MASK.to_owned() } else { render(format_args!("{value:?}")) };
        let value = secrets.clean(&value, text::ERROR_LIMIT);
        match field.name() {
            name if name.starts_with("log.") => Ok(()),
            "message" => writer.write_str(&text::printable(&value)),
            name => write!(writer, "{name}={}", text::printable(&value)),
        }
    });
    let log = fmt::layer()
        .with_writer(|| Stderr)
        .with_ansi(std::io::stderr().is_terminal() && environment.get("NO_COLOR").is_none())
        // Its way to report a failure is `eprintln!`, which panics on a closed pipe.
        .log_internal_errors(false)
        .fmt_fields(fields.delimited(" "))
        .with_filter(filter_fn(|metadata| !only_counts(metadata)).and(filter));
    tracing::subscriber::set_global_default(Registry::default().with(ours).with(log))?;
    // A program that has chosen another `log` backend keeps it.
    let _ = tracing_log::LogTracer::builder().with_max_level(log_level.as_log()).init();
    Ok(())
}
