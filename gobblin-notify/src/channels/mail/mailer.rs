//! Mail as a channel.
//!
//! lettre limits only each read, so a server that sends a byte now and then could keep a talk going for ever.
//! Each talk therefore has a thread of its own, which is given up once a step has passed its deadline.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use gobblin_alerts::{Envelope, MailReceipt};
use gobblin_core::model::{ChannelKind, JobSettings, MAIL_CHANNEL, MailRules, Subscriber, ids};
use gobblin_core::settings::Settings;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::sync::{lock, spawn};
use gobblin_core::support::text;

use super::compose::compose;
use super::connect::Server;
use super::smtp::{self, Pace, STEP_DEADLINE};
use crate::channels::channel::{Channel, ChannelError};
use crate::message::Message;

const LABEL_PREFIX: &str = "the mail server ";
/// A whole talk must end within the five minutes of its claim.
const TALK_DEADLINE: Duration = Duration::from_secs(240);
/// While so many talks that were given up still hang, no other is begun.
const MAX_HUNG_TALKS: usize = 4;

pub struct Mailer {
    server: Arc<Server>,
    /// Each thread holds its own token until it ends.
    talks: Vec<Weak<()>>,
    step_deadline: Duration,
}

enum Step<T> {
    /// The next one may take this much longer than usual.
    Begins(Duration),
    Ends(Result<T, ChannelError>),
}

impl Mailer {
    pub fn new(settings: &Settings, environment: &Environment) -> io::Result<Self> {
        Ok(Self {
            server: Arc::new(Server::new(settings, environment)?),
            talks: Vec::new(),
            step_deadline: STEP_DEADLINE,
        })
    }

    /// Whether `destination` is the label of any mail server.
    pub fn is_labelled(destination: &str) -> bool {
        destination.starts_with(LABEL_PREFIX)
    }

    /// Goes as far as the login, and sends nothing.
    pub fn probe(&mut self, timeout: Duration) -> Result<(), ChannelError> {
        self.talk(move |server, _| server.open(timeout).map(|mut connection| connection.abort()))
    }

    /// Sends a mail that only shows that mail works.
    pub fn test(&mut self, rules: &MailRules, serve_url: Option<String>) -> Result<(), ChannelError> {
        let mut message = Message::test(serve_url);
        let id = format!("test.{}", ids::unique_number(ids::now_ms()));
        message.notice.envelope = Some(Envelope { from: rules.from.clone(), to: rules.to.clone(), id, composed: None });
        let receipt = self.send(&message)?.unwrap_or_default();
        match receipt.refusal() {
            Some(refusal) => Err(ChannelError::Refused(refusal)),
            None if receipt.deferred.is_empty() => Ok(()),
            None => Err(ChannelError::Outage(receipt.deferrals.join("; "))),
        }
    }

    fn talk<T: Send + 'static>(
        &mut self,
        talk: impl FnOnce(&Server, Pace<'_>) -> Result<T, ChannelError> + Send + 'static,
    ) -> Result<T, ChannelError> {
        self.talks.retain(|talk| talk.strong_count() > 0);
        if self.talks.len() >= MAX_HUNG_TALKS {
            return Err(ChannelError::Outage("the server has yet to finish its answers on earlier connections".into()));
        }
        let (sender, steps) = mpsc::channel();
        let (server, token) = (self.server.clone(), Arc::new(()));
        self.talks.push(Arc::downgrade(&token));
        let run = move || {
            let outcome = talk(&server, &|extra| sender.send(Step::Begins(extra)).is_ok());
            drop(token);
            // Nobody listens to a talk that was given up.
            let _ = sender.send(Step::Ends(outcome));
        };
        spawn("mail", run).map_err(|error| ChannelError::Outage(error.to_string()))?;
        let began = Instant::now();
        let mut limit = self.step_deadline;
        loop {
            match steps.recv_timeout(limit.min(TALK_DEADLINE.saturating_sub(began.elapsed()))) {
                Ok(Step::Begins(extra)) => limit = self.step_deadline + extra,
                Ok(Step::Ends(outcome)) => return outcome,
                Err(RecvTimeoutError::Timeout) => {
                    return Err(ChannelError::Unanswered(format!("no whole answer in {}", text::duration(limit))));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(ChannelError::Failed("the talk with it panicked".into()));
                }
            }
        }
    }
}

impl Channel for Mailer {
    fn name(&self) -> &str {
        MAIL_CHANNEL
    }

    fn label(&self) -> String {
        format!("{LABEL_PREFIX}{}:{}", self.server.settings.host, self.server.settings.port)
    }

    fn kind(&self) -> ChannelKind {
        ChannelKind::Mail
    }

    fn subscriber(&self, job: &JobSettings) -> Option<Subscriber> {
        job.mail.as_ref().map(Subscriber::of_mail)
    }

    fn send(&mut self, message: &Message) -> Result<Option<MailReceipt>, ChannelError> {
        let mut mail = compose(message)?;
        if let Some(left) = &message.recipients_left {
            mail.to.clone_from(left);
        }
        let behind: Vec<_> =
            mail.to.extract_if(.., |recipient| message.recipients_behind.contains(recipient)).collect();
        let mut receipt = MailReceipt::default();
        if !mail.to.is_empty() {
            receipt = self.talk(move |server, pace| smtp::send(server, &mail, pace))?;
        }
        if !behind.is_empty() {
            receipt.deferrals.push(format!("an earlier mail waits for {}", behind.join(", ")));
            receipt.deferred.extend(behind);
        }
        Ok(Some(receipt))
    }

    fn keep_alive(&mut self) -> Result<(), ChannelError> {
        self.server.tokens.as_ref().map_or(Ok(()), |tokens| lock(tokens).keep_alive())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use gobblin_core::settings::{MailServer, MailTls};

    use super::*;

    #[test]
    fn a_server_that_trickles_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            for _ in 0..200 {
                stream.write_all(b"2").unwrap();
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let settings = MailServer { host: "127.0.0.1".into(), port, tls: MailTls::None, login: None, ca_file: None };
        let server = Arc::new(Server { settings, tokens: None });
        let mut mailer = Mailer { server, talks: Vec::new(), step_deadline: Duration::from_millis(300) };
        let error = mailer.probe(Duration::from_secs(60)).unwrap_err();
        assert!(matches!(error, ChannelError::Unanswered(_)), "{error}");
    }
}
