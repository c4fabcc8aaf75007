//! `gobblin import`

use std::io::Write;

use gobblin_core::support::text;
use gobblin_history::{Address, Imported};

use super::Verdict;
use crate::context::{Context, Usage};
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    /// Gobblin's database, which is only read [default: the history's own]
    // Not checked by clap, whose error would quote a password.
    #[arg(value_name = "URL")]
    from: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut store = context.editor();
    let from = match &options.from {
        Some(url) => Address::parse(url).map_err(|problem| Usage(format!("cannot import from that URL: {problem}")))?,
        None => store.address().clone(),
    };
    let spinner = display::spinner("importing");
    let Imported { found, runs, tasks, skipped } = store.import(&from, &context.settings.secrets, |so_far| {
        spinner.set_message(format!(
            "imported {} of {}",
            text::grouped(so_far.runs + so_far.skipped),
            text::counted(so_far.found, "run")
        ));
    })?;
    spinner.finish_and_clear();
    store.close();
    if options.json {
        display::print_json(&serde_json::json!({ "found": found, "runs": runs, "tasks": tasks, "skipped": skipped }))?;
    } else {
        let earlier = if skipped > 0 {
            format!(" {} had been imported before.", text::counted(skipped, "run"))
        } else {
            String::new()
        };
        writeln!(
            std::io::stdout(),
            "Imported {} with {}.{earlier}",
            text::counted(runs, "run"),
            text::counted(tasks, "task")
        )?;
    }
    Ok(Verdict::Fine)
}
