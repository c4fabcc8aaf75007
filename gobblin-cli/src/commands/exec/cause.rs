//! Makes a readable cause from the end of a failed program's stderr.

use gobblin_core::support::text;

/// How many of the last lines are kept, besides those of the error itself.
const LAST_LINES: usize = 20;
const MOST_LINES: usize = 60;
/// How many lines are kept at each end of a long stack.
const FRAME_LINES: usize = 4;
const LINE_BYTES: usize = 1000;
const HEADLINE_BYTES: usize = 400;
/// The most lines that an exception's message is taken to have before its stack.
const MESSAGE_LINES: usize = 30;

/// How many later lines of plain output it takes to outweigh each kind of line.
const WEIGHT_OF_DIAGNOSIS: usize = 40;
const WEIGHT_OF_MENTION: usize = 10;

/// `output` as a terminal would show it: with no escape sequences, and only the last state of each progress bar.
pub fn as_displayed(output: &str) -> String {
    let mut shown = String::new();
    for line in output.split('\n') {
        let states = line.rsplit('\r').map(without_escapes);
        let mut states = states.filter(|state| !state.trim().is_empty());
        shown.push_str(states.next().unwrap_or_default().trim_end());
        shown.push('\n');
    }
    shown
}

fn without_escapes(line: &str) -> String {
    let mut kept = String::new();
    for (index, piece) in line.split('\x08').enumerate() {
        // A backspace takes back the character before it.
        if index > 0 {
            kept.pop();
        }
        kept.extend(anstream::adapter::strip_str(piece).flat_map(str::chars).filter(|&c| c == '\t' || !c.is_control()));
    }
    kept
}

/// A first line that names the error and how the program ended, and the detail below it.
///
/// `ending` is a phrase such as "sh exited with status 1". A program that `was_ended_from_outside`
/// has not said why, so then the ending alone is the first line.
pub fn describe(ending: &str, was_ended_from_outside: bool, output: &str) -> String {
    let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
    let error = if was_ended_from_outside { None } else { find_error(&lines) };
    let mut start = lines.len().saturating_sub(LAST_LINES);
    let mut cause = vec![ending.to_owned()];
    if let Some(error) = error {
        start = start.min(error.first_line);
        cause[0] = format!("{} ({ending})", text::clip(&error.headline, HEADLINE_BYTES));
        if lines == [error.headline.as_str()] && error.headline.len() <= HEADLINE_BYTES {
            start = lines.len();
        }
    }
    cause.extend(detail(&lines[start..]));
    cause.join("\n")
}

/// Lines that may tell why the program failed.
struct Candidate {
    headline: String,
    first_line: usize,
    last_line: usize,
    weight: usize,
}

/// The likeliest error. A later one beats an earlier, and a stack trace beats a mere mention.
fn find_error(lines: &[&str]) -> Option<Candidate> {
    let mut best = None;
    let mut best_score = 0;
    // Routine logging and indented detail do not put an error further in the past.
    let mut distance = 0;
    let mut at = 0;
    while at < lines.len() {
        let recognisers = [python_traceback, rust_panic, error_chain, stack_trace];
        let structured = recognisers.iter().find_map(|recognise| recognise(lines, at));
        let candidate = structured.unwrap_or_else(|| single_line(lines, at));
        at = candidate.last_line + 1;
        let is_routine = candidate.weight == 0;
        if !is_routine {
            distance += 1;
        }
        let score = if is_routine { 0 } else { distance + candidate.weight };
        if score >= best_score {
            best_score = score;
            best = Some(candidate);
        }
    }
    best
}

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

/// The index of the first line from `start` that does not meet `test`.
fn skip(lines: &[&str], start: usize, test: impl Fn(&str) -> bool) -> usize {
    start + lines.iter().skip(start).take_while(|line| test(line)).count()
}

fn diagnosis(headline: String, first_line: usize, last_line: usize) -> Option<Candidate> {
    Some(Candidate { headline, first_line, last_line, weight: WEIGHT_OF_DIAGNOSIS })
}

/// Python names the exception after its frames.
fn python_traceback(lines: &[&str], at: usize) -> Option<Candidate> {
    if lines[at].ends_with("Exception Group Traceback (most recent call last):") {
        // A group is drawn in a box, and its members say more than its own message does.
        let end = skip(lines, at + 1, is_indented);
        let mut inside = lines[at..end].iter().map(|line| line.trim_start_matches([' ', '|']));
        return diagnosis(inside.rfind(|line| names_exception(line))?.to_owned(), at, end - 1);
    }
    if !lines[at].ends_with("Traceback (most recent call last):") {
        return None;
    }
    let end = skip(lines, at + 1, is_indented);
    diagnosis((*lines.get(end)?).to_owned(), at, end)
}

/// Rust gives the place of a panic, and its message on the next line.
fn rust_panic(lines: &[&str], at: usize) -> Option<Candidate> {
    /// What a thread says when it only passes on another's panic.
    const ECHOES: [&str; 5] =
        ["Any { .. }", "PoisonError", "JoinError::Panic", "a scoped thread panicked", "cannot unwind"];
    let (_, place) = lines[at].strip_prefix("thread '")?.split_once(" panicked at ")?;
    let mut last_line = at;
    let mut headline = format!("panicked at {place}");
    if let Some(place) = place.strip_suffix(':')
        && let Some(message) = lines.get(at + 1)
    {
        last_line = at + 1;
        headline = format!("panicked at {place}: {message}");
    }
    let is_echo = ECHOES.iter().any(|echo| headline.contains(echo));
    let weight = if is_echo { WEIGHT_OF_MENTION } else { WEIGHT_OF_DIAGNOSIS };
    Some(Candidate { headline, first_line: at, last_line, weight })
}

/// `anyhow` and Cargo list an error's causes beneath it, and the last is the root.
fn error_chain(lines: &[&str], at: usize) -> Option<Candidate> {
    if lines.get(at + 1) != Some(&"Caused by:") {
        return None;
    }
    let end = skip(lines, at + 1, |line| is_indented(line) || line == "Caused by:");
    let root = lines[end - 1].trim_start();
    let root = root.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(": ").unwrap_or(root);
    diagnosis(format!("{}: {root}", lines[at]), at, end - 1)
}

/// Java and Node name the exception before its frames, and its causes after them.
fn stack_trace(lines: &[&str], at: usize) -> Option<Candidate> {
    let is_frame = |line: &str| is_indented(line) && line.trim_start().starts_with("at ");
    let header = lines[at].trim_start();
    let header = match header.strip_prefix("Exception in thread \"") {
        Some(rest) => rest.split_once("\" ")?.1,
        None if names_exception(header) => header,
        None => return None,
    };
    // The frames may follow a message of several lines.
    let frames_after = |header: usize| {
        let mut following = lines.iter().skip(header + 1).take(MESSAGE_LINES).take_while(|line| !starts_trace(line));
        following.position(|line| is_frame(line)).map(|offset| header + 1 + offset)
    };
    let mut end = skip(lines, frames_after(at)?, is_indented);
    let mut root = lines[at..end].iter().rev().find_map(|line| line.trim_start().strip_prefix("[cause]: "));
    while let Some(cause) = lines.get(end).and_then(|line| line.strip_prefix("Caused by: ")) {
        root = Some(cause);
        end = skip(lines, frames_after(end).unwrap_or(end + 1), is_indented);
    }
    match root {
        Some(root) if !header.contains(root) => diagnosis(format!("{header}; caused by {root}"), at, end - 1),
        _ => diagnosis(header.to_owned(), at, end - 1),
    }
}

fn starts_trace(line: &str) -> bool {
    line.starts_with("Exception in thread \"") || line.starts_with("Caused by: ") || names_exception(line)
}

/// Whether `line` starts with the name of an exception, such as `TypeError` or `java.io.IOException`.
fn names_exception(line: &str) -> bool {
    let (name, rest) = line.split_at(line.find([':', ' ']).unwrap_or(line.len()));
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "._$".contains(c));
    let is_alone = rest.is_empty() || rest.starts_with(':') || rest.starts_with(" [");
    is_name && is_alone && ["Error", "Exception", "Throwable"].iter().any(|ending| name.ends_with(ending))
}

fn single_line(lines: &[&str], at: usize) -> Candidate {
    /// How shells, the C library and common tools say what went wrong.
    const DIAGNOSES: [&str; 14] = [
        "error:",
        "fatal:",
        "panic:",
        "not found",
        "no such file",
        "permission denied",
        "no space left",
        "connection refused",
        "access denied",
        "unbound variable",
        "parameter not set",
        "syntax error",
        "segmentation fault",
        "out of memory",
    ];
    const MENTIONS: [&str; 10] =
        ["error", "fatal", "fail", "cannot", "can't", "could not", "unable to", "exception", "killed", "timed out"];
    let line = lines[at];
    let lower = line.to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let mut first_words = lower.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() > 1).take(2);
    let is_routine =
        first_words.any(|word| ["info", "debug", "trace", "warn", "warning", "note", "hint"].contains(&word));
    let is_footer = line.starts_with("Node.js v") || line.starts_with("(Use `node ");
    // `set -x` marks each command that it echoes with a plus.
    let weight = if is_routine || is_footer || is_indented(line) || line.starts_with('+') {
        0
    } else if has_any(&DIAGNOSES) || names_exception(line) {
        WEIGHT_OF_DIAGNOSIS
    } else if has_any(&MENTIONS) {
        WEIGHT_OF_MENTION
    } else {
        1
    };
    Candidate { headline: line.trim_start().to_owned(), first_line: at, last_line: at, weight }
}

/// `lines` without the middle of each long stack, and without their own middle if they are still too many.
fn detail(lines: &[&str]) -> Vec<String> {
    let mut kept = Vec::new();
    for block in lines.chunk_by(|a, b| is_indented(a) == is_indented(b)) {
        let clipped = block.iter().map(|line| text::clip(line, LINE_BYTES).into_owned()).collect();
        kept.extend(if is_indented(block[0]) { without_middle(clipped, FRAME_LINES) } else { clipped });
    }
    without_middle(kept, MOST_LINES / 2)
}

fn without_middle(mut lines: Vec<String>, at_each_end: usize) -> Vec<String> {
    let omitted = lines.len().saturating_sub(2 * at_each_end);
    if omitted > 1 {
        let mark = format!("    … {} left out", text::counted(omitted as u64, "line"));
        lines.splice(at_each_end..at_each_end + omitted, [mark]);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(output: &str) -> String {
        describe("it exited", false, &as_displayed(output))
    }

    #[test]
    fn the_first_line_names_the_error_of_each_language() {
        let cases = [
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'id'\n\nDuring handling of \
                 the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"a.py\", \
                 line 3\nshop.BadRow: row 7\nERROR the load failed, cleaning up\nbye\n",
                "shop.BadRow: row 7",
            ),
            (
                "  File \"a.py\", line 1\n    x = (\n        ^\nSyntaxError: '(' was never closed\n",
                "SyntaxError: '(' was never closed",
            ),
            (
                "  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\"\n  | ExceptionGroup: 1 task\n  \
                 +-+--- 1 ---\n    | ValueError: bad row\n    +------\n",
                "ValueError: bad row",
            ),
            (
                "Exception in thread \"main\" a.BadState: cannot load\nmore of it\n\tat a.B.c(B.java:1)\nCaused by: \
                 a.SqlException: x\n\tat a.B.d(B.java:2)\nCaused by: java.io.IOException: disk full\n\t... 2 more\n\
                 26/01/02 INFO Hook: error: none\n",
                "a.BadState: cannot load; caused by java.io.IOException: disk full",
            ),
            (
                "/a.js:1\nthrow new TypeError('x')\n^\n\nTypeError: x\n    at f (/a.js:1:7) {\n  [cause]: Error: connect \
                 ECONNREFUSED\n      at g (node:net:1)\n}\n\nNode.js v20.1.0\n",
                "TypeError: x; caused by Error: connect ECONNREFUSED",
            ),
            (
                "\nthread '<unnamed>' (7) panicked at src/a.rs:2:5:\nno rows\nstack backtrace:\n   0: a\n      at ./a.rs:1\n\
                 note: run with `RUST_BACKTRACE=1`\n\nthread 'main' panicked at src/a.rs:9:1:\nan `Err` value: Any { .. }\n",
                "panicked at src/a.rs:2:5: no rows",
            ),
            (
                "Error: cannot load\n\nCaused by:\n    0: cannot read\n    1: disk full\n",
                "Error: cannot load: disk full",
            ),
            (
                "+ psq shop\nload.sh: line 3: psq: command not found\n+ rm -f error.log\nremoved\n",
                "load.sh: line 3: psq: command not found",
            ),
            ("throw 'no rows'\n^\nno rows\n(Use `node --trace-uncaught ...` to show it)\nNode.js v20\n", "no rows"),
            ("loading\nthe disk is full\n", "the disk is full"),
        ];
        for (output, headline) in cases {
            assert_eq!(cause(output).lines().next().unwrap(), format!("{headline} (it exited)"));
        }
    }

    #[test]
    fn an_error_that_was_survived_gives_way_to_a_later_one() {
        let survived = "Traceback (most recent call last):\n  File \"a.py\"\nTimeoutError: once\n";
        assert!(cause(&format!("{survived}cp: x: Permission denied\n")).starts_with("cp: x: Permission denied"));
        assert!(cause(&format!("{survived}{}no rows came\n", "next part\n".repeat(50))).starts_with("no rows came"));
    }

    #[test]
    fn colours_and_overwritten_progress_are_left_out() {
        let output = "\rloading 1%\rloading 2%\r\x1b[K\n|\x08/\x08\x1b[1;31merror\x1b[0m: \x1b]8;;x\x07full\r\n";
        assert_eq!(cause(output), "error: full (it exited)\nloading 2%\nerror: full");
    }

    #[test]
    fn a_long_stack_keeps_its_ends_and_its_causes() {
        let frames = "\tat a.B.c(B.java:1)\n".repeat(500);
        let cause = cause(&format!("a.TopException: one\n{frames}Caused by: a.RootException: two\n{frames}"));
        assert_eq!(cause.lines().count(), 1 + 2 * (2 * FRAME_LINES + 2), "{cause}");
        assert!(cause.contains("\nCaused by: a.RootException: two\n") && cause.contains("492 lines left out"));
    }

    #[test]
    fn a_program_that_was_killed_or_said_nothing_has_its_ending_first() {
        assert_eq!(describe("it was killed", true, "error: a row\n"), "it was killed\nerror: a row");
        assert_eq!(cause("\n"), "it exited");
    }

    #[test]
    fn any_output_gives_a_bounded_cause() {
        let pieces = [
            "\n",
            "\n",
            "\r",
            "\tat x",
            "Caused by:",
            "Caused by: ",
            "Error",
            ": ",
            "é",
            "\x1b[",
            "thread '",
            " panicked at ",
            "Traceback (most recent call last):",
            "Exception Group ",
            "Exception in thread \"",
            "\" ",
            " ",
            "\x08",
        ];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let output: String = (0..random.usize(..40)).filter_map(|_| random.choice(pieces)).collect();
            let cause = cause(&output);
            assert!(cause.contains("it exited") && !cause.contains(['\r', '\x1b']), "{output:?}");
        }
    }
}
