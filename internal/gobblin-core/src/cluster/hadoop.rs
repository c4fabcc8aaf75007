//! Hadoop Streaming's counter protocol: `reporter:counter:<group>,<name>,<increment>` on stderr.

use crate::model::ids;
use crate::support::text::fingerprint;

/// How a counter's line starts.
pub const PREFIX: &str = "reporter:counter:";

/// Hadoop cuts a name at 63 characters, which would leave records and bytes one counter.
const MAX_STEM_LEN: usize = 63 - "TASK.".len() - ".records".len();

/// `<group>.<name>`, with no comma, and short enough for `.records` to follow.
pub fn stem(group: &str, name: &str) -> String {
    match ids::slug(name) {
        slug if slug.len() <= MAX_STEM_LEN => format!("{group}.{slug}"),
        slug => format!("{group}.{}-{:08x}", &slug[..MAX_STEM_LEN - 9], fingerprint(name) as u32),
    }
}

/// The group, the name and the increment of a counter's line.
pub fn parse(line: &str) -> Option<(&str, &str, i64)> {
    let mut fields = line.strip_prefix(PREFIX)?.split(',').map(str::trim);
    let counter = (fields.next()?, fields.next()?, fields.next()?.parse().ok()?);
    fields.next().is_none().then_some(counter)
}
