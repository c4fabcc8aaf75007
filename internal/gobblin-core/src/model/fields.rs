//! What the records of runs and of tasks share.

use std::collections::BTreeMap;

/// Masked keys and values.
pub type Properties = BTreeMap<String, String>;

/// Lets serde leave out a field that has its default value.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Roughly the bytes that these properties and so many named counters hold in memory.
pub(super) fn map_weight(properties: &Properties, counters: usize) -> usize {
    // A B-tree allocates whole nodes.
    let nodes = properties.len().div_ceil(8) * 550 + counters.div_ceil(8) * 300;
    nodes + properties.iter().map(|(key, value)| key.len() + value.len() + 32).sum::<usize>()
}
