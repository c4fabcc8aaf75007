//! Finds private keys in PEM and OpenPGP armour.

use std::ops::Range;

use super::assignments::range_in;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
/// A shorter word at the end of a line of several is no part of a key.
const MIN_LEN_AFTER_PREFIX: usize = 16;

/// What follows the first line that begins a private key in `text`.
fn after_beginning(text: &str) -> Option<&str> {
    text.match_indices(BEGIN).find_map(|(at, _)| {
        let (label, rest) = text[at + BEGIN.len()..].split_once("-----")?;
        label.contains("PRIVATE KEY").then_some(rest)
    })
}

/// Whether a private key begins in `line`, and goes on in the next.
pub(super) fn is_left_open(line: &str) -> bool {
    after_beginning(line).is_some_and(|rest| !rest.contains(END))
}

/// The base64 in a line of a key, which is empty in a header or a blank line. `None` means that it is no such line.
pub(super) fn in_line(line: &str) -> Option<&str> {
    let line = line.trim();
    if ["Proc-Type:", "DEK-Info:", "Version:", "Comment:"].iter().any(|header| line.contains(header)) {
        return Some(&line[..0]);
    }
    // A logger may put a prefix before each line.
    let word = line.rsplit(char::is_whitespace).next().unwrap_or(line);
    let is_base64 = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    let is_likely = word.len() == line.len() || word.len() >= MIN_LEN_AFTER_PREFIX || word.ends_with('=');
    (is_base64 && is_likely).then_some(word)
}

/// The body of each private key. One that is cut short ends with its last line of base64.
pub(super) fn in_text(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut rest = text;
    while let Some(opened) = after_beginning(rest) {
        let block = opened.split(BEGIN).next().unwrap_or(opened);
        match block.split_once(END) {
            Some((body, _)) => found.push(range_in(text, body.trim())),
            None => found.extend(block.lines().map_while(in_line).map(|word| range_in(text, word))),
        }
        rest = &opened[block.len()..];
    }
    found
}
