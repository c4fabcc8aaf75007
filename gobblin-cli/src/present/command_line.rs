//! Writes a command so that a shell would read the same words from it.

use gobblin_core::support::secrets::MASK;

pub fn quoted(words: &[String]) -> String {
    let mut quoted: Vec<_> = words.iter().map(|word| quote(word)).collect();
    // A shell takes a bare first word with `=` for a variable.
    if let Some(first) = quoted.first_mut()
        && first.contains('=')
        && !first.starts_with(['\'', '"'])
    {
        *first = format!("'{first}'");
    }
    quoted.join(" ")
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=:,./@%".contains(c);
    // The mask stands for something that the reader has to fill in, and needs no quotes of its own.
    if !word.is_empty() && word.split(MASK).all(|part| part.chars().all(is_plain)) {
        word.to_owned()
    } else if word.contains('\'') && !word.contains(['"', '$', '`', '\\', '!']) {
        format!("\"{word}\"")
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
