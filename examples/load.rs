//! Loads one day of one tenant's orders: `TENANT=acme load 2026-12-01`.

use anyhow::Context;

#[gobblin_otel::job("orders", labels(tenant), partition = day)]
fn load(tenant: &str, day: &str) -> anyhow::Result<()> {
    let path = format!("orders/{tenant}/{day}.csv");
    let orders = std::fs::read_to_string(&path).with_context(|| format!("reading {path}"))?;
    gobblin_otel::counter().add_records(orders.lines().count() as u64);
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let _monitor = gobblin_otel::init()?;
    let tenant = std::env::var("TENANT").context("set TENANT")?;
    let day = std::env::args().nth(1).context("give a date, such as 2026-12-01")?;
    load(&tenant, &day)
}
