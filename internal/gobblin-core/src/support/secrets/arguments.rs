//! Finds the secrets among a program's arguments, and in commands that a text quotes.

use std::ops::Range;

use super::keys::{is_secret_key, is_secret_pair};

/// How an option carries a password.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// The option's value is the password.
    Value,
    /// The same, but only with no space after the option: `mysql -p shop` asks for the password.
    Attached,
    /// The option's value is a user, this character, and the password.
    Login(char),
}

/// Options whose names do not say that they carry a password.
struct Program {
    /// A name that ends in `*` stands for all that start so.
    names: &'static [&'static str],
    options: &'static [(&'static str, Form)],
}

const PROGRAMS: &[Program] = &[
    Program { names: &["mysql*", "mariadb*", "7z*", "rar", "unrar"], options: &[("-p", Form::Attached)] },
    Program {
        names: &["sshpass", "mongo*", "beeline", "cqlsh", "cypher-shell", "mydumper", "myloader"],
        options: &[("-p", Form::Value)],
    },
    Program { names: &["sqlcmd", "bcp", "tsql", "zip", "unzip", "mosquitto_*"], options: &[("-P", Form::Value)] },
    Program { names: &["redis-cli", "valkey-cli"], options: &[("-a", Form::Value)] },
    Program { names: &["ldap*"], options: &[("-w", Form::Value)] },
    Program {
        names: &["curl"],
        options: &[
            ("-u", Form::Login(':')),
            ("-U", Form::Login(':')),
            ("--user", Form::Login(':')),
            ("--proxy-user", Form::Login(':')),
            ("-E", Form::Login(':')),
            ("--cert", Form::Login(':')),
            ("-b", Form::Value),
            ("--oauth2-bearer", Form::Value),
        ],
    },
    Program { names: &["http", "https", "xh"], options: &[("-a", Form::Login(':')), ("--auth", Form::Login(':'))] },
    Program { names: &["lftp"], options: &[("-u", Form::Login(','))] },
    Program { names: &["smbclient"], options: &[("-U", Form::Login('%')), ("--user", Form::Login('%'))] },
];

/// Oracle's programs, which take `user/password@database`.
const ORACLE_PROGRAMS: [&str; 5] = ["sqlplus", "sqlldr", "expdp", "impdp", "rman"];

/// Reads the words of one command in turn.
#[derive(Default)]
struct Scanner<'a> {
    /// The options of the last known program. It need not be the first word, as after `sudo` or `ssh`.
    options: &'static [(&'static str, Form)],
    is_oracle: bool,
    previous: &'a str,
}

impl<'a> Scanner<'a> {
    /// The part of `word` that is a secret.
    fn next(&mut self, word: &'a str) -> Option<Range<usize>> {
        // In `aws_secret_access_key = x` the secret is still to come.
        if matches!(word, "=" | ":" | "=>") && takes_secret(self.previous) {
            return None;
        }
        let secret = self.secret_in(word);
        // A word after one of a known program's options is its value, as in `mysql -h mongo1`.
        let is_value = !self.options.is_empty() && self.previous.starts_with('-') && self.previous.len() == 2;
        if secret.is_none() && !is_value {
            self.note_program(word.rsplit(['/', '\\']).next().unwrap_or(word));
        }
        self.previous = word;
        secret
    }

    fn note_program(&mut self, name: &str) {
        let name = name.strip_suffix(".exe").unwrap_or(name);
        let matches = |known: &&str| known.strip_suffix('*').map_or(name == *known, |start| name.starts_with(start));
        if name == "login" && ["docker", "podman", "registry", "az", "oc"].contains(&self.previous) {
            self.options = &[("-p", Form::Value)];
        } else if let Some(program) = PROGRAMS.iter().find(|program| program.names.iter().any(matches)) {
            self.options = program.options;
        }
        self.is_oracle |= ORACLE_PROGRAMS.contains(&name);
    }

    fn secret_in(&self, word: &str) -> Option<Range<usize>> {
        for &(option, form) in self.options {
            let value = if form != Form::Attached && ends_with_option(self.previous, option) {
                word
            } else if let Some(rest) = word.strip_prefix(option) {
                match rest.strip_prefix('=') {
                    Some(value) => value,
                    None if option.starts_with("--") => continue,
                    None => rest,
                }
            } else {
                continue;
            };
            let password = match form {
                Form::Login(separator) => value.split_once(separator)?.1,
                Form::Value | Form::Attached => value,
            };
            if !password.is_empty() {
                return Some(word.len() - password.len()..word.len());
            }
        }
        // OpenSSL's way to give a password.
        if self.previous.starts_with("-pass") && word.starts_with("pass:") {
            return Some("pass:".len()..word.len());
        }
        if takes_secret(self.previous) && !word.starts_with("--") {
            return Some(0..word.len());
        }
        if self.is_oracle
            && let Some((user, rest)) = word.split_once('/')
            && user.starts_with(char::is_alphabetic)
        {
            let start = user.len() + 1;
            return Some(start..start + rest.rfind('@').unwrap_or(rest.len()));
        }
        None
    }
}

/// Whether `word` is `option`, or short options that end in it, as `-sSu` ends in `-u`.
fn ends_with_option(word: &str, option: &str) -> bool {
    let is_cluster = option.len() == 2
        && word.strip_prefix('-').is_some_and(|letters| letters.bytes().all(|byte| byte.is_ascii_alphabetic()));
    word == option || (is_cluster && word.len() <= 6 && word.ends_with(&option[1..]))
}

/// Whether the word after `word` is a secret for any program, as after `--password`.
fn takes_secret(word: &str) -> bool {
    let is_switch = ["--no-", "--ask-", "--prompt-", "--skip-"].iter().any(|start| word.starts_with(start));
    let is_name = word.starts_with('-') || word.starts_with("aws_");
    is_name && !is_switch && !word.contains(['=', ':']) && is_secret_key(word)
}

/// For each of a command's words, the part that is a secret because of its place in the command.
pub(super) fn in_words(words: &[String]) -> Vec<Option<Range<usize>>> {
    let mut scanner = Scanner::default();
    let mut secret_in = |word| scanner.next(word).or_else(|| assigned(word)).filter(|range| !range.is_empty());
    words.iter().map(|word| secret_in(word)).collect()
}

/// The value of a word such as `--password=a b`, all of which is the secret, spaces and all.
fn assigned(word: &str) -> Option<Range<usize>> {
    let (key, value) = word.split_once('=')?;
    let is_key = key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    // `password=x user=y` is a connection string, in which the search of text finds the end.
    let has_more_pairs = value.split([' ', ';', '&']).skip(1).any(|rest| rest.contains('='));
    (is_key && is_secret_pair(key, value) && !has_more_pairs).then_some(key.len() + 1..word.len())
}

/// The secrets of commands within `text`, as a script, `set -x`, Rust's `Command` or Python's lists write them.
pub(super) fn in_text(text: &str) -> Vec<Range<usize>> {
    const OPENERS: [char; 7] = ['"', '\'', '`', '\\', '[', '(', '$'];
    const CLOSERS: [char; 8] = ['"', '\'', '`', '\\', ']', ')', ',', ';'];
    let mut found = Vec::new();
    let mut scanner = Scanner::default();
    let mut at = 0;
    // The end of the last secret, whose own words are no arguments.
    let mut done = 0;
    for piece in text.split_inclusive(char::is_whitespace) {
        let piece_start = at;
        at += piece.len();
        let token = piece.trim_end();
        if piece_start >= done && !token.is_empty() {
            let opened = token.trim_start_matches(OPENERS);
            let word = opened.trim_end_matches(CLOSERS);
            let start = piece_start + token.len() - opened.len();
            let is_variable = text[..start].ends_with('$');
            if let Some(secret) = scanner.next(word)
                && !is_variable
            {
                let secret = start + secret.start..start + secret.end;
                let secret =
                    if secret.end == start + word.len() { to_closing_quote(text, start, secret) } else { secret };
                done = secret.end;
                found.push(secret);
            }
        }
        let ends_line = piece.ends_with('\n') && !token.ends_with('\\');
        if ends_line || token.ends_with(';') || matches!(token, "|" | "||" | "&&") {
            scanner = Scanner::default();
        }
    }
    found
}

/// Extends a `secret` that ends its word to the closing quote, if it or the word is quoted.
fn to_closing_quote(text: &str, word_start: usize, secret: Range<usize>) -> Range<usize> {
    /// Bounds the search, so that a text full of open quotes takes linear time.
    const MAX_QUOTE_LEN: usize = 1024;
    const QUOTES: [char; 2] = ['"', '\''];
    let (quote_at, start) = if text[secret.start..].starts_with(QUOTES) {
        (secret.start, secret.start + 1)
    } else if text[..word_start].ends_with(QUOTES) {
        (word_start - 1, secret.start)
    } else {
        return secret;
    };
    let bytes = text.as_bytes();
    let mut line = bytes[start..].iter().take(MAX_QUOTE_LEN).take_while(|&&byte| byte != b'\n');
    match line.position(|&byte| byte == bytes[quote_at]) {
        Some(length) => start..secret.end.max(start + length),
        None => secret,
    }
}
