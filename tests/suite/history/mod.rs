//! History, on each real database.

mod certificates;
#[cfg(unix)]
pub mod clocks;
mod connecting;
mod deleted;
mod distance;
mod gobblin_tables;
mod lists;
mod outages;
mod psql;
mod queries;
#[cfg(unix)]
mod resume;
mod setups;
pub mod size;
mod storing;
mod upgrades;

use serde_json::Value;

/// The values under `keys`, with `|` between them.
pub fn fields(object: &Value, keys: &[&str]) -> String {
    keys.iter()
        .map(|key| object[key].as_str().map_or_else(|| object[key].to_string(), str::to_owned))
        .collect::<Vec<_>>()
        .join("|")
}

/// [`fields`] of each object in an array.
pub fn each(array: &Value, keys: &[&str]) -> Vec<String> {
    array.as_array().unwrap().iter().map(|object| fields(object, keys)).collect()
}
