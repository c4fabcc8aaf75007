//! Finds known values in a text, in time that hardly grows with their number.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

/// A set of values to search for.
#[derive(Clone, Default)]
pub(super) struct KnownValues {
    values: BTreeSet<Box<[u8]>>,
    /// A bit for each byte that some value starts with.
    first_bytes: [u64; 4],
}

impl KnownValues {
    pub fn insert(&mut self, value: &str) {
        if let Some(first) = value.bytes().next() {
            self.first_bytes[usize::from(first / 64)] |= 1 << (first % 64);
            self.values.insert(value.as_bytes().into());
        }
    }

    /// Where the values are in `text`. The ranges may overlap.
    pub fn find_in(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if self.values.is_empty() {
            return found;
        }
        for (at, byte) in text.bytes().enumerate() {
            if self.first_bytes[usize::from(byte / 64)] & (1 << (byte % 64)) != 0
                && let Some(length) = self.longest_at_start(&text.as_bytes()[at..])
            {
                found.push(at..at + length);
            }
        }
        found
    }

    /// The length of the longest value that `text` starts with.
    fn longest_at_start(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            // A value that `text` starts with sorts before it. If the nearest such value does not
            // match, only the start that the two share can still be one.
            let nearest = self.values.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = nearest.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == nearest.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut word = |most| (0..random.usize(1..most)).filter_map(|_| random.choice(['a', 'b', 'é'])).collect();
        for _ in 0..2000 {
            let values: [String; 4] = std::array::from_fn(|_| word(5));
            let text: String = word(20);
            let mut known = KnownValues::default();
            for value in &values {
                known.insert(value);
            }
            let longest_at = |(at, _)| {
                let matching = values.iter().filter(|value| text[at..].starts_with(*value));
                matching.map(String::len).max().map(|length| at..at + length)
            };
            assert_eq!(known.find_in(&text), text.char_indices().filter_map(longest_at).collect::<Vec<_>>());
        }
    }
}
