//! Java properties, as Gobblin's job files are written.

/// One `key=value`, and the line where it starts.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pair {
    pub key: String,
    pub value: String,
    pub line: usize,
}

pub(super) fn parse(text: &str) -> Vec<Pair> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let mut pairs = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = first.to_owned();
        let mut last = first;
        while last.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            logical.pop();
            last = lines.next().map_or("", |(next, _)| next);
            logical.push_str(last);
        }
        let (key, rest) = logical.split_at(key_length(&logical));
        let rest = rest.trim_start();
        let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim();
        pairs.push(Pair { key: unescape(key), value: unescape(value), line });
    }
    pairs
}

fn key_length(line: &str) -> usize {
    let mut escaped = false;
    line.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    })
    .unwrap_or(line.len())
}

fn unescape(text: &str) -> String {
    // Java escapes are UTF-16 units, which may pair up.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let hex = rest.strip_prefix('u').and_then(|rest| u16::from_str_radix(rest.get(..4)?, 16).ok());
        let meant = match (c, rest.chars().next(), hex) {
            ('\\', _, Some(unit)) => {
                units.push(unit);
                chars.nth(4);
                continue;
            }
            ('\\', Some('n'), _) => Some('\n'),
            ('\\', Some('r'), _) => Some('\r'),
            ('\\', Some('t'), _) => Some('\t'),
            ('\\', Some('f'), _) => Some('\x0c'),
            ('\\', Some(literal), _) if !literal.is_alphanumeric() => Some(literal),
            // Any other backslash stays, as it is most likely part of a Windows path.
            _ => None,
        };
        if meant.is_some() {
            chars.next();
        }
        units.extend_from_slice(meant.unwrap_or(c).encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_syntax_is_read() {
        let text =
            "# c\r\n! c\\\na=1\n b : x y \rc z\nd=one, \\\n   two\ne\\ f=\\u00e9\\ud83e\\udd80\\t\\\\\ng\nh=C:\\logs";
        let pairs = parse(text);
        let read: Vec<_> = pairs.iter().map(|pair| (pair.key.as_str(), pair.value.as_str(), pair.line)).collect();
        let expected = [
            ("a", "1", 3),
            ("b", "x y", 4),
            ("c", "z", 5),
            ("d", "one, two", 6),
            ("e f", "é🦀\t\\", 8),
            ("g", "", 9),
            ("h", "C:\\logs", 10),
        ];
        assert_eq!(read, expected);
    }
}
