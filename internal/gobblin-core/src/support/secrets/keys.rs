//! Tells from a name whether its value is a secret.

/// Whether a value under `key` is a secret: `db.password` and `apiKey` are, `tokens` is not.
pub fn is_secret_key(key: &str) -> bool {
    const ENDINGS: [&str; 16] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "credential",
        "credentials",
        "authorization",
        "signature",
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "accountkey",
        "encryptionkey",
        "sshpass",
    ];
    const LAST_WORDS: [&str; 4] = ["pwd", "pass", "sig", "cookie"];
    // Each field of each logged event comes here, so the key's last letters are gathered only once.
    let mut last_letters = [0; 16];
    for (slot, letter) in last_letters.iter_mut().rev().zip(key.bytes().rev().filter(u8::is_ascii_alphabetic)) {
        *slot = letter.to_ascii_lowercase();
    }
    let last_word = key.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(key);
    ENDINGS.iter().any(|ending| last_letters.ends_with(ending.as_bytes()))
        || LAST_WORDS.iter().any(|word| last_word.eq_ignore_ascii_case(word))
}

/// As [`is_secret_key`], but a number under the bare word `pass` is a count, as in dbt's `PASS=14`.
pub(super) fn is_secret_pair(key: &str, value: &str) -> bool {
    let is_count = || value.trim_end_matches([',', '.', ')', ']']).parse::<u32>().is_ok_and(|count| count < 100_000);
    is_secret_key(key) && !(key.eq_ignore_ascii_case("pass") && is_count())
}

/// Whether `value` only says whether there is a secret.
pub(super) fn is_switch(value: &str) -> bool {
    const SWITCHES: [&str; 8] = ["true", "false", "none", "null", "enabled", "disabled", "required", "optional"];
    SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch))
}

/// Whether the environment variable `name` holds a secret. It errs towards yes more than [`is_secret_key`]
/// does, as names such as `STRIPE_KEY` and `DB_PASSWORD_PROD` are usual there.
pub(super) fn is_secret_variable(name: &str) -> bool {
    const SECRET_WORDS: [&str; 6] = ["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN", "APIKEY"];
    /// A variable that ends so tells of a secret, and does not hold it.
    const DESCRIPTIONS: [&str; 14] = [
        "FILE", "PATH", "DIR", "URL", "URI", "ENDPOINT", "NAME", "ID", "ARN", "TYPE", "TTL", "COMMAND", "HOST", "PORT",
    ];
    /// The words before `KEY` that make it a column or an object's name.
    const OTHER_KEYS: [&str; 9] = ["PUBLIC", "PRIMARY", "PARTITION", "SORT", "CACHE", "ROUTING", "OBJECT", "S3", "GPG"];
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split('_').collect();
    match words[..] {
        ["PWD"] => false,
        [.., last] if DESCRIPTIONS.contains(&last) => false,
        [.., before, "KEY"] => !OTHER_KEYS.contains(&before),
        [_, .., "PAT" | "AUTH" | "PW"] => true,
        _ => is_secret_key(&name) || words.iter().any(|word| SECRET_WORDS.contains(word)),
    }
}
