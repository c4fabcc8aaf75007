//! Recognises the stack traces of Python, Rust, Java, Node and Go.

pub(super) const TRACEBACK: &str = "Traceback (most recent call last):";
/// The most lines that an exception's message is taken to have before its stack.
const MESSAGE_LINES: usize = 30;

pub(super) struct Trace {
    /// The exception and its root cause, on one line. It is empty if there are only frames.
    pub headline: String,
    pub last_line: usize,
}

/// The stack trace that starts at the line `at`.
pub(super) fn starting_at(lines: &[&str], at: usize) -> Option<Trace> {
    let recognisers = [python_traceback, rust_panic, error_chain, stack_trace, goroutine];
    recognisers.iter().find_map(|recognise| recognise(lines, at))
}

/// Whether `line` starts with a space or a tab, as the frames of a stack do.
pub fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

/// The index of the first line from `start` that does not meet `test`.
pub(super) fn skip(lines: &[&str], start: usize, test: impl Fn(&str) -> bool) -> usize {
    start + lines.iter().skip(start).take_while(|line| test(line)).count()
}

fn trace(headline: String, last_line: usize) -> Option<Trace> {
    Some(Trace { headline, last_line })
}

/// Python names the exception after its frames.
fn python_traceback(lines: &[&str], at: usize) -> Option<Trace> {
    if lines[at].ends_with("Exception Group Traceback (most recent call last):") {
        // A group is drawn in a box, and its members say more than its own message does.
        let end = skip(lines, at + 1, is_indented);
        let mut inside = lines[at..end].iter().map(|line| line.trim_start_matches([' ', '|']));
        return trace(inside.rfind(|line| names_exception(line))?.to_owned(), end - 1);
    }
    if !lines[at].ends_with(TRACEBACK) {
        return None;
    }
    // Some loggers point at the frame that caught it.
    let end = skip(lines, at + 1, |line| is_indented(line) || line.starts_with("> File "));
    trace((*lines.get(end)?).to_owned(), end)
}

/// Rust gives the place of a panic, and its message on the next line.
fn rust_panic(lines: &[&str], at: usize) -> Option<Trace> {
    let (_, place) = lines[at].strip_prefix("thread '")?.split_once(" panicked at ")?;
    let Some((place, message)) = place.strip_suffix(':').zip(lines.get(at + 1)) else {
        return trace(format!("panicked at {place}"), at);
    };
    let has_frames = lines.get(at + 2) == Some(&"stack backtrace:");
    let end = if has_frames { skip(lines, at + 3, is_indented) } else { at + 2 };
    trace(format!("panicked at {place}: {message}"), end - 1)
}

/// `anyhow` and Cargo list an error's causes beneath it, and the last is the root.
fn error_chain(lines: &[&str], at: usize) -> Option<Trace> {
    if lines.get(at + 1) != Some(&"Caused by:") {
        return None;
    }
    let end = skip(lines, at + 1, |line| is_indented(line) || line == "Caused by:");
    let root = lines[end - 1].trim_start();
    let root = root.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(": ").unwrap_or(root);
    trace(format!("{}: {root}", lines[at]), end - 1)
}

/// Java and Node name the exception before its frames, and its causes after them.
fn stack_trace(lines: &[&str], at: usize) -> Option<Trace> {
    // A program in another language may quote the trace after its own message and a colon.
    let header = lines[at].trim_start_matches([' ', '\t', ':']);
    let header = header.strip_prefix("Caused by: ").unwrap_or(header);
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
        Some(root) if !header.contains(root) => {
            trace(format!("{}; caused by {root}", header.trim_end_matches(':')), end - 1)
        }
        _ => trace(header.to_owned(), end - 1),
    }
}

/// Go gives each frame two lines, and indents only the second.
fn goroutine(lines: &[&str], at: usize) -> Option<Trace> {
    if !lines[at].starts_with("goroutine ") || !lines[at].ends_with("]:") {
        return None;
    }
    let frames = lines[at + 1..].chunks_exact(2).take_while(|pair| is_indented(pair[1])).count();
    trace(String::new(), at + 2 * frames)
}

pub(super) fn is_frame(line: &str) -> bool {
    let ends_as_place = line.ends_with(|c: char| c.is_ascii_digit() || ")]{>".contains(c));
    is_indented(line) && line.trim_start().starts_with("at ") && ends_as_place
}

pub(super) fn starts_panic(line: &str) -> bool {
    line.starts_with("thread '") && line.contains(" panicked at ")
}

pub(super) fn starts_trace(line: &str) -> bool {
    line.starts_with("Exception in thread \"")
        || line.starts_with("Caused by: ")
        || names_exception(line.trim_start_matches(": "))
}

/// Whether `line` starts with the name of an exception, such as `TypeError` or `java.io.IOException`.
fn names_exception(line: &str) -> bool {
    let (name, rest) = line.split_at(line.find([':', ' ']).unwrap_or(line.len()));
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "._$".contains(c));
    let is_alone = rest.is_empty() || rest.starts_with(':') || rest.starts_with(" [");
    is_name && is_alone && ["Error", "Exception", "Throwable"].iter().any(|ending| name.ends_with(ending))
}
