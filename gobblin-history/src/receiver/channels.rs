//! Takes in what a reporter has sent to its own channels while the server was out of reach.
//!
//! If the server sends to the same place, the two are one channel: it does not repeat the alert, and sends the
//! recovery. Any other channel is kept under a name that no dispatcher has. Its recovery is queued as usual, and
//! given to the next reporter that ends a run of the job and has that channel.

use std::sync::Arc;

use gobblin_alerts::{AlertStore, Change, Class, Delivery, Owed, Status, StoreResult};
use gobblin_core::model::{JobId, Subscriber};
use gobblin_core::settings::Settings;

use super::checks::at_most;
use super::parse::Refusal;
use crate::db::store::Store;
use crate::remote::protocol::{MAX_EVENTS, OwnChannel, Receipt};

const MAX_MARKS: usize = 200;
const MAX_MARK_BYTES: usize = 500;
const MAX_SUBSCRIBER_BYTES: usize = 16 << 10;

pub(super) fn check(channels: &[OwnChannel]) -> Result<(), Refusal> {
    at_most("the number of channels", channels.len(), MAX_EVENTS)?;
    for channel in channels {
        let subscriber = serde_json::to_vec(&channel.subscriber).unwrap_or_default();
        at_most("the size of a channel", subscriber.len(), MAX_SUBSCRIBER_BYTES)?;
        at_most("the number of marks", channel.marks.len(), MAX_MARKS)?;
        channel.marks.iter().try_for_each(|mark| at_most("the size of a mark", mark.len(), MAX_MARK_BYTES))?;
    }
    Ok(())
}

fn own_subscribers(settings: &Settings, job: &JobId) -> Vec<Subscriber> {
    let mail = settings.job(&job.name).settings.mail.as_ref().map(Subscriber::of_mail);
    mail.into_iter().chain(settings.subscribers()).collect()
}

/// `owed` is what the batch's events have left channels owed. What this changes of it is added.
pub(super) fn exchange(
    store: &mut Store,
    settings: &Settings,
    channels: Vec<OwnChannel>,
    owed: &mut Vec<Owed>,
    receipt: &mut Receipt,
) -> StoreResult<()> {
    for OwnChannel { job, subscriber: theirs, destination, marks } in channels {
        let own = own_subscribers(settings, &job);
        let same = own.iter().find(|own| settings.destination_of(own) == Some(destination));
        // No channel's name has a dot.
        let foreign = Subscriber { name: format!("reporter.{destination:016x}"), ..theirs.clone() };
        let subscriber = same.unwrap_or(&foreign).clone();
        if !marks.is_empty() {
            let (name, subscriber) = (theirs.name.clone(), subscriber.clone());
            let merge: Change = Arc::new(move |rows| {
                rows.merge_reported_marks(&marks, &name, &subscriber);
                // Nobody would send anything else, and it would hold up the recovery.
                rows.deliveries.retain(|row| row.channel != foreign.name || row.class == Class::Recovery);
            });
            owed.retain(|owed| owed.job != job);
            for rows in store.change(std::slice::from_ref(&job), &merge)? {
                owed.extend(rows.owed());
            }
        }
        if same.is_some() {
            receipt.shared_destinations.push(destination);
            continue;
        }
        if own.is_empty() {
            receipt.notices.push(format!(
                "the server has no channel and no mail for `{job}`, so its alerts reach nobody, as this process sends them \
                 only while the server is out of reach; set them up in the server's settings"
            ));
        }
        if owed.iter().any(|owed| owed.job == job && owed.channel == subscriber.name) {
            let (rows, _) = store.deliveries(&subscriber.name)?;
            let is_due =
                |row: &Delivery| row.job == job && row.class == Class::Recovery && row.status == Status::Waiting;
            let renamed = |row| Delivery { channel: theirs.name.clone(), ..row };
            receipt.recoveries.extend(rows.into_iter().filter(is_due).map(renamed));
        }
    }
    Ok(())
}
