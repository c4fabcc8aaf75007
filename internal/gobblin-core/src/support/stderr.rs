//! Writes to stderr without tearing a progress display.

use std::io::Write;
use std::sync::OnceLock;

use super::fork::Generation;

/// Hides the progress display while it calls its argument.
pub type SuspendDisplay = fn(&mut dyn FnMut());

static SUSPEND_DISPLAY: OnceLock<(SuspendDisplay, Generation)> = OnceLock::new();

/// From now on, every [`write()`] is made within `suspend`.
pub fn set_suspend_display(suspend: SuspendDisplay) {
    SUSPEND_DISPLAY.get_or_init(|| (suspend, Generation::default()));
}

/// Writes whole lines. Unlike `eprintln!`, this cannot panic on a closed pipe.
pub fn write(lines: &[u8]) {
    let mut write = || {
        // There is nowhere left to say that stderr has failed.
        let _ = std::io::stderr().write_all(lines);
    };
    match SUSPEND_DISPLAY.get() {
        Some((suspend, generation)) if !generation.is_forked() => suspend(&mut write),
        _ => write(),
    }
}
