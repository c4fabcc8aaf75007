//! Makes a readable cause from the end of a failed program's output.

use gobblin_core::support::errors::{find_error, is_indented};
use gobblin_core::support::text;

/// How many of the last lines are kept, besides those of the error itself.
const LAST_LINES: usize = 20;
const MAX_LINES: usize = 60;
/// How many lines are kept at each end of a long stack.
const FRAME_LINES: usize = 4;
const LINE_BYTES: usize = 1000;
const HEADLINE_BYTES: usize = 400;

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

/// The one of the two streams that has the surer error, or else stderr. Their order in time is not known.
pub fn more_telling<'a>(stderr: &'a str, stdout: &'a str) -> &'a str {
    let weight = |output: &str| find_error(&lines_of(output)).map(|error| error.weight);
    if weight(stdout) > weight(stderr) { stdout } else { stderr }
}

fn lines_of(output: &str) -> Vec<&str> {
    output.lines().filter(|line| !line.is_empty()).collect()
}

/// A first line that names the error and how the program ended, and the detail below it.
///
/// `ending` is a phrase such as "sh exited with status 1". A program that `was_ended_from_outside`
/// has not said why, so then the ending alone is the first line.
pub fn describe(ending: &str, was_ended_from_outside: bool, output: &str) -> String {
    let lines = lines_of(output);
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

/// `lines` without the middle of each long stack, and without their own middle if they are still too many.
fn detail(lines: &[&str]) -> Vec<String> {
    let mut kept = Vec::new();
    for block in lines.chunk_by(|a, b| is_indented(a) == is_indented(b)) {
        let clipped = block.iter().map(|line| text::clip(line, LINE_BYTES).into_owned()).collect();
        kept.extend(if is_indented(block[0]) { without_middle(clipped, FRAME_LINES) } else { clipped });
    }
    without_middle(kept, MAX_LINES / 2)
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
    fn the_first_line_has_the_reason_that_a_real_program_gave() {
        let samples: Vec<_> = include_str!("../../../tests/failed-programs.txt").split("\n#### ").skip(1).collect();
        assert!(samples.len() > 80);
        for sample in samples {
            let (heading, output) = sample.split_once('\n').unwrap();
            let (name, reason) = heading.split_once(": ").unwrap();
            let cause = describe("it exited with status 1", false, &as_displayed(output));
            let first = cause.lines().next().unwrap();
            assert!(first.contains(reason), "{name}: {first}");
            assert_eq!(gobblin_core::support::errors::headline(&cause), first, "{name}");
        }
    }

    #[test]
    fn the_stream_with_the_surer_error_gives_the_cause() {
        assert_eq!(more_telling("a.py:3: UserWarning: old\n", "ERROR no table\n"), "ERROR no table\n");
        assert_eq!(more_telling("error: disk full\n", "ERROR a bad row\nrow 2\n"), "error: disk full\n");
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
            "goroutine 1 [a]:",
            "04:00:02 ",
            "failed",
            "{",
            "}",
        ];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let output: String = (0..random.usize(..40)).filter_map(|_| random.choice(pieces)).collect();
            let cause = cause(&output);
            assert!(cause.contains("it exited") && !cause.contains(['\r', '\x1b']), "{output:?}");
        }
    }
}
