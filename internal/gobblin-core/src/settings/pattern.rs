//! The names of sections, in which `*` stands for any text.

pub(super) fn is_pattern(section: &str) -> bool {
    section.contains('*')
}

/// Whether the section holds for the job `name`. If that is a pattern too, it then holds for all its jobs.
pub(super) fn matches(section: &str, name: &str) -> bool {
    let Some((first, rest)) = section.split_once('*') else { return section == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut remaining) = name.strip_prefix(first).and_then(|name| name.strip_suffix(last)) else { return false };
    for part in middle.split('*') {
        match remaining.split_once(part) {
            Some((_, after)) => remaining = after,
            None => return false,
        }
    }
    true
}

/// Sorts patterns, those that spell out most first.
pub(super) fn sort(patterns: &mut [impl AsRef<str>]) {
    patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.as_ref().bytes().filter(|&byte| byte != b'*').count()));
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for (section, name) in [("*", ""), ("load-*", "load-"), ("*-eu", "a-eu"), ("a*b*c", "abbc"), ("a*", "a-*")] {
            assert!(matches(section, name), "{section} {name}");
        }
        for (section, name) in [("a", "ab"), ("a*a", "a"), ("a*b*c", "acb"), ("a*b*b", "ab"), ("a-*", "a*")] {
            assert!(!matches(section, name), "{section} {name}");
        }
    }
}
