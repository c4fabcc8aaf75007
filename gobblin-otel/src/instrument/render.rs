//! Turns users' values into text.

use std::fmt::{self, Write};

/// Unlike `format!`, this does not panic when a user's `Display` returns an error.
pub(crate) fn render(arguments: fmt::Arguments<'_>) -> String {
    let mut text = String::with_capacity(56);
    // What was written before the error is kept.
    let _ = text.write_fmt(arguments);
    text
}
