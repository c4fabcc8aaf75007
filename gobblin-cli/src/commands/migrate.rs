//! `gobblin migrate`

use std::io::Write;

use gobblin_core::support::text;
use gobblin_history::{Address, Store};

use super::Verdict;
use crate::context::Context;
use crate::present::display;

pub fn run(context: &Context) -> anyhow::Result<Verdict> {
    let address = Address::of(&context.settings);
    let spinner = display::spinner("upgrading the tables");
    let (before, after) = Store::migrate(address.clone())?;
    spinner.finish_and_clear();
    let mut store = context.editor();
    if let Err(error) = store.create_views() {
        let cause = text::with_causes(&error);
        context.diagnostics.warn(format_args!("the views named as Gobblin's tables could not be made: {cause}"));
    }
    store.close();
    let mut out = display::stdout();
    match before {
        0 => writeln!(out, "Made the tables of the history at {address}, in version {after}.")?,
        _ if before == after => writeln!(out, "The history at {address} has version {after} already.")?,
        _ => writeln!(out, "Upgraded the history at {address} from version {before} to {after}.")?,
    }
    out.flush()?;
    Ok(Verdict::Fine)
}
