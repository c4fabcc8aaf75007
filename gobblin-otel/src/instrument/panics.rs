//! Remembers the last panic, so that a span that it unwinds through can say what it was.

use std::cell::RefCell;
use std::panic::PanicHookInfo;
use std::sync::Mutex;
use std::time::Instant;

use gobblin_core::support::sync::{lock, on_our_thread};
use gobblin_core::support::text;

#[derive(Clone)]
struct Panic {
    at: Instant,
    message: String,
    place: String,
}

thread_local! {
    static OF_THREAD: RefCell<Option<Panic>> = const { RefCell::new(None) };
}

/// A thread pool carries a panic to another thread, where no hook runs for it.
static OF_PROCESS: Mutex<Option<Panic>> = Mutex::new(None);

pub(crate) fn remember(info: &PanicHookInfo<'_>) {
    let place = info.location().map_or_else(String::new, |place| format!(" at {place}"));
    let panic = Panic { at: Instant::now(), message: text::panic_message(info.payload()).to_owned(), place };
    let _ = OF_THREAD.try_with(|last| last.replace(Some(panic.clone())));
    if !on_our_thread() {
        *lock(&OF_PROCESS) = Some(panic);
    }
}

/// The panic that ended work begun at `since`. `message` is its text, if it was caught.
pub(crate) fn describe(since: Option<Instant>, message: Option<&str>) -> String {
    let of_thread = OF_THREAD.try_with(|last| last.borrow().clone()).ok().flatten();
    let fits = |panic: &Panic| {
        since.is_none_or(|since| panic.at >= since) && message.is_none_or(|message| message == panic.message)
    };
    match (of_thread.filter(fits).or_else(|| lock(&OF_PROCESS).clone().filter(fits)), message) {
        (Some(Panic { message, place, .. }), _) => format!("panicked{place}: {message}"),
        (None, Some(message)) => format!("panicked: {message}"),
        (None, None) => "panicked".to_owned(),
    }
}
