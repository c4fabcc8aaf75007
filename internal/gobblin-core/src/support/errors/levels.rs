//! Reads the level and the message of a line that another program has logged.

use serde_json::Value;

use super::traces::{self, TRACEBACK, is_indented};
use crate::support::level::Level;

/// A level with nothing to mark it as one must be among so many first words.
const WORDS_BEFORE_BARE_LEVEL: usize = 5;
/// One that is a field of its own may follow the names of a host, a process, a thread and a logger.
const WORDS_BEFORE_FIELD: usize = 10;
const LEVEL_KEYS: [&str; 7] = ["level", "levelname", "severity", "lvl", "loglevel", "log.level", "log_level"];
const MESSAGE_KEYS: [&str; 3] = ["message", "msg", "event"];
const ERROR_KEYS: [&str; 5] = ["error", "err", "exception", "exc_info", "error.message"];

/// How the C library and shells say what went wrong.
const SYSTEM_ERRORS: &[&str] = &[
    "file too large",
    "input/output error",
    "is a directory",
    "not a directory",
    "operation not permitted",
    "too many open files",
    "cannot allocate memory",
    "connection reset",
    "connection timed out",
    "no route to host",
    "no such file",
    "permission denied",
    "no space left",
    "connection refused",
    "quota exceeded",
    "read-only file system",
    "command not found",
    "unbound variable",
    "parameter not set",
    "syntax error",
    "segmentation fault",
    "out of memory",
];

/// Whether a line in lower case has the words of the C library or a shell for an error.
pub(super) fn has_system_error(lower: &str) -> bool {
    SYSTEM_ERRORS.iter().any(|error| lower.contains(error))
}

/// Gives a level to each line of one stream in turn.
#[derive(Clone, Default)]
pub struct LevelReader {
    last: Option<Level>,
    /// Whether a traceback or a panic has begun, and its message is yet to come.
    awaits_message: bool,
}

impl LevelReader {
    /// The level that `line` names, else `ERROR` if it reads as an error, else `INFO`.
    pub fn read(&mut self, line: &str) -> Level {
        // The frames of a stack belong to the line above them.
        if let Some(last) = self.last.filter(|_| is_indented(line)) {
            let own = if self.awaits_message { None } else { named_level(line) };
            return own.unwrap_or(last);
        }
        let opens_trace = line.ends_with(TRACEBACK) || (traces::starts_panic(line) && line.ends_with(':'));
        let is_message = std::mem::replace(&mut self.awaits_message, opens_trace);
        let reads_as_error = || {
            let is_of_trace = opens_trace || traces::starts_panic(line) || traces::starts_trace(line);
            is_message || is_of_trace || has_system_error(&line.to_ascii_lowercase())
        };
        let level = named_level(line).unwrap_or_else(|| if reads_as_error() { Level::Error } else { Level::Info });
        self.last = Some(level);
        level
    }
}

/// The level that `line` names, as JSON, as `level=error`, or among its first words.
pub(super) fn named_level(line: &str) -> Option<Level> {
    if let Some(record) = json_object(line) {
        return json_level(&record);
    }
    level_as_letter(line).or_else(|| level_in_pairs(line)).or_else(|| level_in_header(line))
}

fn level_called(name: &str) -> Option<Level> {
    const OTHERS: [(Level, &[&str]); 4] = [
        (Level::Error, &["err", "crit", "panic", "alert", "emerg", "ftl"]),
        (Level::Warn, &["wrn"]),
        (Level::Info, &["inf", "information", "notice", "success"]),
        (Level::Debug, &["dbg", "fine"]),
    ];
    let is_among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    Level::parse(name).or_else(|| OTHERS.iter().find(|(_, names)| is_among(names)).map(|(level, _)| *level))
}

/// A level in capitals, or one that is marked, as in `error:`, `[error]` and `- error -`.
fn level_in_header(line: &str) -> Option<Level> {
    // A logger's name is one word, however many parts it has.
    let is_in_word = |c: char| c.is_alphanumeric() || "._-/".contains(c);
    let mut end = 0;
    let mut words = 0;
    for piece in line.split_inclusive(|c| !is_in_word(c)) {
        let start = end;
        end += piece.len();
        let whole = piece.trim_end_matches(|c| !is_in_word(c));
        // Some formats join their fields with a dot or a dash alone.
        let capitals = whole.split(['.', '-']).find(|part| part.len() > 2 && is_in_capitals(part));
        let word = capitals.filter(|_| !whole.contains('/') && !whole.starts_with(char::is_uppercase)).unwrap_or(whole);
        if word.bytes().filter(u8::is_ascii_alphabetic).count() < 3 {
            continue;
        }
        words += 1;
        if words > WORDS_BEFORE_FIELD {
            break;
        }
        let Some(level) = level_called(word) else { continue };
        let (before, after) = (line[..start].trim_end(), &line[start + whole.len()..]);
        let is_field = (before.is_empty() || before.ends_with(['[', '<', '(', '|', '-', ':', ']']))
            && (after.trim_start().starts_with([']', '>', ')', '|']) || after.starts_with(" - "));
        let is_early = words <= WORDS_BEFORE_BARE_LEVEL;
        let is_marked = after.starts_with([':', '[']);
        // `ERROR=0` is a tally.
        let is_named = if is_in_capitals(word) {
            !after.starts_with('=') && (is_early || is_marked || before.ends_with([']', ':', '|', '-']))
        } else {
            is_early && is_marked
        };
        if is_field || is_named {
            return Some(level);
        }
    }
    None
}

fn is_in_capitals(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_uppercase())
}

fn level_in_pairs(line: &str) -> Option<Level> {
    // In any other line, such a pair belongs to the message.
    if !line.split(' ').next()?.contains('=') {
        return None;
    }
    let mut pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
    let (_, name) = pairs.find(|(key, _)| LEVEL_KEYS.contains(key))?;
    level_called(name.trim_matches(['"', '\'']))
}

/// Google's loggers start with a letter, the month and the day, as in `E0102 15:04:05`.
fn level_as_letter(line: &str) -> Option<Level> {
    let [letter, date @ .., b' ', _, _, b':'] = line.as_bytes().get(..9)? else { return None };
    let level = match letter {
        b'I' => Level::Info,
        b'W' => Level::Warn,
        b'E' | b'F' => Level::Error,
        _ => return None,
    };
    date.iter().all(u8::is_ascii_digit).then_some(level)
}

fn json_object(line: &str) -> Option<Value> {
    let is_object = line.starts_with('{') && line.ends_with('}');
    if is_object { serde_json::from_str(line).ok() } else { None }
}

/// The value of one of `keys` in `record`, or else in an object that it holds.
fn field<'a>(record: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    let own = |object: &'a Value| {
        let entries = object.as_object()?;
        let named =
            |key: &&str| entries.iter().find(|(name, _)| name.trim_start_matches('@').eq_ignore_ascii_case(key));
        keys.iter().find_map(named).map(|(_, value)| value)
    };
    own(record).or_else(|| record.as_object()?.values().find_map(own))
}

fn json_level(record: &Value) -> Option<Level> {
    match field(record, &LEVEL_KEYS)? {
        Value::String(name) => level_called(name),
        // Pino's and Bunyan's numbers.
        Value::Number(number) => match number.as_u64()? {
            10 => Some(Level::Trace),
            20 => Some(Level::Debug),
            30 => Some(Level::Info),
            40 => Some(Level::Warn),
            50 | 60 => Some(Level::Error),
            _ => None,
        },
        other => level_called(other.get("name")?.as_str()?),
    }
}

/// What `line` says: the message and the error of a JSON record, or else the text without its time.
pub(super) fn message(line: &str) -> String {
    let Some(record) = json_object(line) else { return without_time(line.trim_start()).to_owned() };
    let text = |keys: &[&str]| {
        let value = field(&record, keys)?;
        let text = value.as_str().or_else(|| value.get("message")?.as_str())?;
        // Python names the exception on the last line of its traceback.
        if text.starts_with(TRACEBACK) { text.lines().next_back() } else { text.lines().next() }
    };
    match (text(&MESSAGE_KEYS), text(&ERROR_KEYS)) {
        (Some(message), Some(error)) if !message.contains(error) => format!("{message}: {error}"),
        (Some(text), _) | (None, Some(text)) => text.to_owned(),
        (None, None) => line.to_owned(),
    }
}

/// How many spaces stand between the time that `line` starts with and its text.
pub(super) fn indent_after_time(line: &str) -> Option<usize> {
    let text = after_time(line)?;
    Some(text.len() - text.trim_start().len())
}

fn without_time(line: &str) -> &str {
    let text = after_time(line).map(|text| text.trim_start_matches([' ', '-', '|']));
    text.filter(|text| !text.is_empty()).unwrap_or(line)
}

fn after_time(line: &str) -> Option<&str> {
    let is_in_time = |c: char| c.is_ascii_digit() || "-:.,/+TZ[]".contains(c);
    let mut rest = line;
    let mut has_clock = false;
    // A date, a time and a zone.
    for _ in 0..3 {
        let Some((word, after)) = rest.split_once(' ') else { break };
        let is_zone = word.starts_with(['+', '-']);
        if word.len() < 5 || !word.chars().all(is_in_time) || (has_clock && !is_zone) {
            break;
        }
        has_clock |= word.matches(':').count() >= 2;
        rest = after;
    }
    has_clock.then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_read_wherever_a_logger_puts_it() {
        let cases = r#"
            ERROR {"time": "2026-03-01T02:30:00Z", "logger": "shop", "event": "info: locked", "level": "error"}
            INFO {"message": "ERROR rows: 0", "error": null, "levelname": "INFO"}
            WARN {"text": "slow", "record": {"level": {"name": "WARNING", "no": 30}}}
            ERROR {"level":50,"msg":"locked"}
            ERROR {"@timestamp": "2026", "log": {"level": "error"}}
            INFO {"rows": 7, "error": "none"}
            ERROR 2026-03-01 02:30:00,001 - shop.etl.load.orders - ERROR - locked
            WARN 2026-03-01 02:30:00,001 - etl-2 - MainProcess - MainThread - shop.error - load - WARNING - slow
            ERROR 2026-03-01 02:30:00,001-shop-ERROR-locked
            ERROR [2026-03-01, 02:30:00 UTC] {taskinstance.py:1824} ERROR - locked
            ERROR Mar  1 02:30:00 etl-2 loader[17]: shop.load CRITICAL locked
            ERROR 02:30:00.001 [Executor task launch worker for task 7] ERROR a.b.Executor - locked
            ERROR 2026-03-01 02:30:00 [error    ] locked
            ERROR 2026-03-01 02:30:00.001 | ERROR    | shop:load:3 - locked
            ERROR CRITICAL:root:locked
            INFO INFO:root:an ERROR was retried: no such file
            ERROR ts=2026-03-01T02:30:00Z caller=load.go:3 job=orders msg="it is locked" level=error
            INFO time=2026-03-01T02:30:00Z level=info msg="error: none"
            ERROR E0301 02:30:00.000001 17 load.go:3] locked
            ERROR error[E0308]: mismatched types
            ERROR a.c:2:10: error: no rows
            ERROR cp: cannot stat 'a': No such file or directory
            INFO Done. PASS=14 WARN=0 ERROR=0
            INFO writing error.log and logs/ERROR.txt
            INFO the load has ended with no error
        "#;
        for case in cases.trim().lines() {
            let (level, line) = case.trim().split_once(' ').unwrap();
            assert_eq!(LevelReader::default().read(line).as_str(), level, "{line}");
        }
    }

    #[test]
    fn a_trace_is_an_error_up_to_its_message() {
        for trace in [
            "Traceback (most recent call last):\n  File \"a.py\"\n    log(INFO)\nshop.Busy: locked\nbye",
            "thread 'main' panicked at a.rs:1:1:\nlocked\nbye",
        ] {
            let mut reader = LevelReader::default();
            let mut levels: Vec<_> = trace.lines().map(|line| reader.read(line)).collect();
            assert_eq!(levels.pop(), Some(Level::Info));
            assert!(levels.iter().all(|level| *level == Level::Error), "{levels:?}");
        }
    }
}
