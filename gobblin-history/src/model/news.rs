//! Tells a process's dispatchers what it has stored.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

use gobblin_alerts::News;
use gobblin_core::support::sync::lock;

const MAX_UNREAD_NEWS: usize = 1000;

/// Clones share their subscribers.
#[derive(Clone, Default)]
pub(crate) struct Subscribers(Arc<Mutex<Vec<SyncSender<News>>>>);

impl Subscribers {
    pub fn add(&self) -> Receiver<News> {
        let (sender, news) = mpsc::sync_channel(MAX_UNREAD_NEWS);
        lock(&self.0).push(sender);
        news
    }

    pub fn announce(&self, news: &News) {
        for subscriber in lock(&self.0).iter() {
            // One that has missed news asks instead.
            let _ = subscriber.try_send(news.clone());
        }
    }
}
