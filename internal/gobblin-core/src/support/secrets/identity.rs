//! Keeps names apart that masking has made alike, as runs, attempts and resume points are all found by name.

use siphasher::sip::SipHasher24;

const DIGITS: usize = 16;

/// `masked` with a tag that stands for `identity`. Stored names have these tags, so the hash must never change.
pub(super) fn tagged(masked: &str, identity: &str) -> String {
    format!("{masked} #{:0DIGITS$x}", hash(identity))
}

/// Unlike `fingerprint`, this cannot be worked backwards to a part of its text.
pub(super) fn hash(text: &str) -> u64 {
    SipHasher24::new().hash(text.as_bytes())
}

/// `name` without its tag, if it has one.
pub(super) fn untagged(name: &str) -> Option<&str> {
    let (masked, tag) = name.rsplit_once(" #")?;
    (tag.len() == DIGITS && tag.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(masked)
}
