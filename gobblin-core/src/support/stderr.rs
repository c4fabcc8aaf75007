//! Writes to stderr without tearing a progress display.

use std::io::Write;
use std::sync::OnceLock;

/// Hides the display while it calls its argument.
pub type Curtain = fn(&mut dyn FnMut());

static CURTAIN: OnceLock<Curtain> = OnceLock::new();

/// From now on, every [`write()`] goes through `curtain`.
pub fn hide_behind(curtain: Curtain) {
    let _ = CURTAIN.set(curtain);
}

/// Writes whole lines. Unlike `eprintln!`, this cannot panic on a closed pipe.
pub fn write(lines: &[u8]) {
    let mut write = || drop(std::io::stderr().write_all(lines));
    match CURTAIN.get() {
        Some(curtain) => curtain(&mut write),
        None => write(),
    }
}
