//! Keeps users' text from pinging anyone or formatting anything, and within a service's limits.

const ZERO_WIDTH_SPACE: char = '\u{200b}';
const CUT: &str = " … ";

/// How a service reads text.
#[derive(Clone, Copy)]
pub(super) enum Syntax {
    /// As it is.
    Plain,
    /// Slack's `plain_text`, which has entities.
    Slack,
    /// The `text` of a message to Slack, which Mattermost takes for Markdown.
    Mattermost,
    Discord,
}

/// Each character of `text` as it must be written.
fn pieces(text: &str, syntax: Syntax) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    let has_entities = matches!(syntax, Syntax::Slack | Syntax::Mattermost);
    let has_markdown = matches!(syntax, Syntax::Mattermost | Syntax::Discord);
    let mut pieces = Vec::new();
    // Whether the line has had only spaces and digits, after which a sign can start a list or a heading.
    let mut is_line_start = true;
    for (at, &character) in characters.iter().enumerate() {
        let is_word = |at: Option<usize>| at.and_then(|at| characters.get(at)).is_some_and(|c| c.is_alphanumeric());
        let precedes_word = is_word(Some(at + 1));
        let is_markup = match character {
            '_' => !precedes_word || !is_word(at.checked_sub(1)),
            '-' | '+' | '=' | '.' | ')' => is_line_start,
            _ => "\\`*~|[]#$<>".contains(character),
        };
        pieces.push(match character {
            '&' if has_entities => "&amp;".to_owned(),
            '<' if has_entities => "&lt;".to_owned(),
            '>' if has_entities => "&gt;".to_owned(),
            '@' if precedes_word && (has_entities || has_markdown) => format!("@{ZERO_WIDTH_SPACE}"),
            _ if has_markdown && is_markup => format!("\\{character}"),
            _ => character.to_string(),
        });
        is_line_start = character == '\n' || (is_line_start && (character == ' ' || character.is_ascii_digit()));
    }
    pieces
}

/// `text` written for `syntax`, in `limit` bytes. No service counts more characters than there are bytes.
///
/// The middle gives way, as an error has its subject at one end and its cause at the other.
pub(super) fn fit(text: &str, syntax: Syntax, limit: usize) -> String {
    let pieces = pieces(text, syntax);
    if pieces.iter().map(String::len).sum::<usize>() <= limit {
        return pieces.concat();
    }
    let fitting = |pieces: &mut dyn Iterator<Item = &String>| {
        let mut room = limit.saturating_sub(CUT.len()) / 2;
        pieces.take_while(|piece| room.checked_sub(piece.len()).map(|left| room = left).is_some()).count()
    };
    let head = fitting(&mut pieces.iter());
    let tail = pieces.len() - fitting(&mut pieces.iter().rev());
    // An underscore that was safe within a word would now be at its edge.
    let start = pieces[..head].concat();
    let end = pieces[tail..].concat();
    let start = if start.ends_with("\\_") { &start } else { start.trim_end_matches('_') };
    format!("{start}{CUT}{}", end.trim_start_matches('_'))
}

/// Each of `paragraphs` written for `syntax`, in `limit` bytes between them. Short ones leave their room to the others.
pub(super) fn fit_all(paragraphs: &[String], syntax: Syntax, limit: usize) -> Vec<String> {
    let mut shortest_first: Vec<_> = (0..paragraphs.len()).collect();
    shortest_first.sort_by_key(|&at| paragraphs[at].len());
    let mut fitted = vec![String::new(); paragraphs.len()];
    let mut room = limit;
    for (done, at) in shortest_first.into_iter().enumerate() {
        fitted[at] = fit(&paragraphs[at], syntax, room / (paragraphs.len() - done));
        room = room.saturating_sub(fitted[at].len());
    }
    fitted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_mentions_become_text() {
        let text = "<!channel> @here *a* _b_ daily_orders [x](y) a&b\n# c\n1. d - e";
        assert_eq!(fit(text, Syntax::Plain, 100), text);
        assert_eq!(
            fit(text, Syntax::Mattermost, 200),
            "&lt;!channel&gt; @\u{200b}here \\*a\\* \\_b\\_ daily_orders \\[x\\](y) a&amp;b\n\\# c\n1\\. d - e"
        );
        assert_eq!(fit("<@1> ||a||", Syntax::Discord, 100), "\\<@\u{200b}1\\> \\|\\|a\\|\\|");
    }

    #[test]
    fn a_cut_keeps_both_ends_and_splits_no_escape() {
        assert_eq!(fit(&format!("a{}z", "&".repeat(100)), Syntax::Slack, 30), "a&amp;&amp; … &amp;&amp;z");
        for limit in 5..40 {
            assert!(fit(&"é*🦀".repeat(20), Syntax::Discord, limit).len() <= limit);
        }
    }
}
