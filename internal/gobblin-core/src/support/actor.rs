//! Keeps a value on a thread of its own, so that a caller can give up waiting for it.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use super::sync::spawn;

/// While a call hangs, only so many more may wait behind it.
const MAX_WAITING: usize = 16;

type Call<T> = Box<dyn FnOnce(&mut T) + Send>;

/// A value that runs calls one after another, on its own thread.
pub struct Actor<T>(SyncSender<Call<T>>);

impl<T: Send + 'static> Actor<T> {
    /// Moves `value` to a new thread, which ends when this is dropped.
    pub fn start(role: &str, mut value: T) -> io::Result<Self> {
        let (sender, calls) = mpsc::sync_channel::<Call<T>>(MAX_WAITING);
        spawn(role, move || {
            for call in calls {
                call(&mut value);
            }
        })?;
        Ok(Self(sender))
    }

    /// The result of `call`, if it comes within `timeout`. A call that is too late still runs.
    pub fn ask<A: Send + 'static>(
        &self,
        timeout: Duration,
        call: impl FnOnce(&mut T) -> A + Send + 'static,
    ) -> Option<A> {
        let (sender, result) = mpsc::channel();
        let call_and_reply = move |value: &mut T| {
            // The caller may have stopped waiting.
            let _ = sender.send(call(value));
        };
        self.0.try_send(Box::new(call_and_reply)).ok()?;
        result.recv_timeout(timeout).ok()
    }
}
