//! Makes the message for claimed rows. A row holds little of its run, so the rest is looked up here.

use std::collections::VecDeque;
use std::sync::Arc;

use gobblin_alerts::{Delivery, Notice, Topic};
use gobblin_core::model::{ChannelKind, RunRecord, TaskRecord};
use gobblin_core::support::text::fingerprint;

use super::stores::{Place, Stores};
use crate::message::{Message, title_of};

/// How many endings are kept at hand, with their tasks, for the messages that tell of them.
const MAX_ENDINGS: usize = 8;

type Ending = (Arc<RunRecord>, Arc<[Arc<TaskRecord>]>);

pub(super) struct Composer {
    kind: ChannelKind,
    serve_url: Option<String>,
    endings: VecDeque<Ending>,
}

impl Composer {
    pub fn new(kind: ChannelKind, serve_url: Option<String>) -> Self {
        Self { kind, serve_url, endings: VecDeque::new() }
    }

    pub fn keep_ending(&mut self, run: &Arc<RunRecord>, tasks: &Arc<[Arc<TaskRecord>]>) {
        if self.endings.len() == MAX_ENDINGS {
            self.endings.pop_front();
        }
        self.endings.push_back((run.clone(), tasks.clone()));
    }

    /// One message for `rows`, which lie in `place`.
    pub fn message(&self, stores: &mut Stores, place: Place, rows: &[Delivery]) -> Message {
        let notices: Vec<_> = rows.iter().filter_map(|row| row.notice.as_deref()).collect();
        let notice = match notices[..] {
            [only] => only.clone(),
            _ => digest(&notices),
        };
        let mut message = Message::new(notice, self.serve_url.clone());
        message.recipients_left = rows.first().and_then(recipients_left);
        if message.notice.lacks_history {
            message.history_error = stores.outage().map(str::to_owned);
        }
        self.add_detail(stores, place, &mut message);
        message
    }

    /// Takes the run's detail from its ending, if that is at hand, or else from history.
    fn add_detail(&self, stores: &mut Stores, place: Place, message: &mut Message) {
        let limit = Message::max_tasks(self.kind);
        let told = message.notice.run.clone();
        let is_its = |run: &RunRecord| {
            told.as_ref().is_some_and(|told| (&told.id, told.state, told.lost) == (&run.id, run.state, run.lost))
        };
        // History knows more of a lost run than its journal does.
        let ending = self.endings.iter().rfind(|(run, _)| is_its(run) && !(run.lost && place == Place::History));
        if let Some((run, tasks)) = ending {
            (message.notice.run, message.tasks) = (Some(run.clone()), tasks.to_vec());
        }
        let own = message.notice.run.as_ref().and_then(|run| run.explanation.as_deref()).cloned();
        let is_explained = own.is_some() && !message.notice.run.as_ref().is_some_and(|run| run.has_workers());
        message.explanation = own.filter(|_| message.needs_explanation()).unwrap_or_default();
        if let Some(history) = stores.history.as_mut().filter(|_| place == Place::History) {
            if ending.is_none() && (told.is_none() || limit > 0) {
                history.list(message, limit);
            }
            if message.needs_explanation() && !is_explained {
                history.explain(message);
            }
        }
        message.sort_tasks(limit);
    }
}

pub(super) fn recipients_left(row: &Delivery) -> Option<Vec<String>> {
    row.attempts.mail.as_ref().map(|receipt| receipt.deferred.clone())
}

/// One message that stands for several.
fn digest(notices: &[&Notice]) -> Notice {
    let id = fingerprint(&notices.iter().map(|notice| format!("{} ", notice.id)).collect::<String>());
    let titles = notices.iter().map(|notice| title_of(notice)).collect();
    let is_trouble = notices.iter().any(|notice| notice.topic.is_trouble());
    let mut envelope = notices.first().and_then(|notice| notice.envelope.clone());
    if let Some(envelope) = &mut envelope {
        (envelope.id, envelope.composed) = (format!("burst.{id:016x}"), None);
    }
    let time_ms = notices.iter().map(|notice| notice.time_ms).max().unwrap_or(0);
    Notice { id, topic: Topic::Burst { titles, is_trouble }, time_ms, envelope, ..Notice::default() }
}
