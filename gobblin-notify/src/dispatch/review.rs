//! What a pass over a channel's rows has come to, and what is said of each try.

use gobblin_alerts::{Delivery, MailReceipt, Outcome, Topic};
use gobblin_core::model::ChannelKind;
use gobblin_core::support::diagnostics::{Diagnostics, Loss};

use crate::channels::channel::{Channel, ChannelError};
use crate::message::Message;

/// What a pass has come to.
#[derive(Debug, Default)]
pub struct Review {
    /// The subject or the title of each message that was sent.
    pub sent: Vec<String>,
    /// Why others were not.
    pub failure: Option<String>,
    /// The messages that are left for a later try.
    pub(super) left: Vec<Delivery>,
    /// Those that wait to go as one.
    pub(super) in_burst: Vec<Delivery>,
    /// Whether another process is sending some of them.
    pub(super) is_contended: bool,
    /// Whether the failure is one that no wait will mend.
    pub(super) is_hopeless: bool,
}

impl Review {
    pub fn failed(cause: &str) -> Self {
        Self { failure: Some(cause.to_owned()), ..Self::default() }
    }

    /// Notes one try. A pipeline warns of a refusal, whereas `gobblin check` lists what is set aside by itself.
    pub(super) fn note(
        &mut self,
        channel: &dyn Channel,
        message: &Message,
        outcome: &Outcome,
        diagnostics: &Diagnostics,
        is_pipeline: bool,
    ) {
        let kind = channel.kind();
        let title = if kind == ChannelKind::Mail { message.subject() } else { message.title() };
        let is_reminder = matches!(message.notice.topic, Topic::Reminder(_));
        let (has_gone, refusal) = match outcome {
            Outcome::Sent => (true, None),
            Outcome::Mailed(receipt) => (receipt.has_reached_someone, receipt.refusal()),
            Outcome::Refused(reason) => (false, Some(reason.clone())),
            Outcome::Unreachable(_) | Outcome::Failed(_) | Outcome::Unanswered(_) => (false, None),
        };
        match refusal {
            Some(reason) if is_reminder => {
                self.failure.get_or_insert(format!("it refused \"{title}\", which is dropped: {reason}"));
            }
            Some(reason) if is_pipeline => {
                diagnostics.lose(Loss::Rejected, 1);
                let label = channel.label();
                let warning =
                    format!("{label} refused \"{title}\", which is set aside for `gobblin check --resend`: {reason}");
                diagnostics.warn_once(&format!("refusal by {label}"), warning);
            }
            _ => {}
        }
        if has_gone {
            diagnostics.acknowledge();
            if !(is_reminder && kind == ChannelKind::Alertmanager) {
                self.sent.push(title);
            }
        }
    }
}

/// A channel's answer as it is stored, with its secrets masked.
pub(super) fn outcome_of(sent: &Result<Option<MailReceipt>, ChannelError>, diagnostics: &Diagnostics) -> Outcome {
    let line = |text: &dyn std::fmt::Display| diagnostics.line(text);
    match sent {
        Ok(None) => Outcome::Sent,
        Ok(Some(receipt)) => {
            let mut receipt = receipt.clone();
            for reason in receipt.deferrals.iter_mut().chain(&mut receipt.refusals) {
                *reason = line(reason);
            }
            Outcome::Mailed(receipt)
        }
        Err(error @ ChannelError::Refused(_)) => Outcome::Refused(line(error)),
        Err(error @ ChannelError::Failed(_)) => Outcome::Failed(line(error)),
        Err(error @ ChannelError::Unanswered(_)) => Outcome::Unanswered(line(error)),
        Err(error) => Outcome::Unreachable(line(error)),
    }
}
