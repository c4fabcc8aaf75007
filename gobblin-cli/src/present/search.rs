//! Finds names as people type them.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// A search for text. It ignores letter case, accents, Unicode form and repeated spaces.
pub struct Search(String);

impl Search {
    /// `None` if `text` has nothing to search for.
    pub fn new(text: &str) -> Option<Self> {
        Some(Self(fold(text))).filter(|search| !search.0.is_empty())
    }

    pub fn finds(&self, text: &str) -> bool {
        fold(text).contains(&self.0)
    }
}

fn fold(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for letter in text.nfkd().flat_map(char::to_lowercase).filter(|c| !is_combining_mark(*c)) {
        // Unicode does not decompose these.
        match letter {
            'ß' => folded += "ss",
            'æ' => folded += "ae",
            'œ' => folded += "oe",
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            _ => folded.push(letter),
        }
    }
    folded.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_accents_form_and_spaces_make_no_difference() {
        for (typed, name) in [
            ("zurich  nord ", "Zürich Nord"),
            ("caf\u{e9} au", "CAFE\u{301}\u{a0} AU lait"),
            ("strasse", "Straße"),
            ("lodz", "Łódź"),
            ("istanbul", "İSTANBUL"),
            ("ｅｔｌ", "etl"),
        ] {
            assert!(Search::new(typed).unwrap().finds(name), "{typed}");
        }
        assert!(!Search::new("zurich sud").unwrap().finds("Zürich Nord"));
        assert!(Search::new(" \t").is_none());
    }
}
