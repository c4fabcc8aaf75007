//! Keeps a value on a thread of its own, so that a caller can give up waiting for it.

use std::io;
use std::sync::mpsc::{
    SyncSender, {self},
};
use std::time::Duration;

use crate::support::sync::spawn;

/// A value that hangs must not gather questions without end.
const MOST_WAITING: usize = 16;

type Question<T> = Box<dyn FnOnce(&mut T) + Send>;

/// A value that answers questions in turn.
pub struct Actor<T>(SyncSender<Question<T>>);

impl<T: Send + 'static> Actor<T> {
    /// Moves `value` to a new thread, which ends when this is dropped.
    pub fn start(role: &str, mut value: T) -> io::Result<Self> {
        let (sender, questions) = mpsc::sync_channel::<Question<T>>(MOST_WAITING);
        spawn(role, move || questions.into_iter().for_each(|question| question(&mut value)))?;
        Ok(Self(sender))
    }

    /// The answer, if it comes within `patience`. A late question is still put.
    pub fn ask<A: Send + 'static>(
        &self,
        patience: Duration,
        question: impl FnOnce(&mut T) -> A + Send + 'static,
    ) -> Option<A> {
        let (sender, answer) = mpsc::channel();
        self.0.try_send(Box::new(move |value| drop(sender.send(question(value))))).ok()?;
        answer.recv_timeout(patience).ok()
    }
}
