//! Hands one mail to the server, and tells what became of it for each recipient.

use std::time::Duration;

use gobblin_alerts::MailReceipt;
use gobblin_core::settings::MailServer;
use gobblin_core::support::text;
use lettre::Address;
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::client::SmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{Extension, MailParameter};

use super::connect::{self, Server};
use crate::channels::channel::ChannelError;

/// Some servers hold their greeting back for seconds, to catch spammers.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that the opening of a link or the reply to one command may take in all.
pub(crate) const STEP_DEADLINE: Duration = Duration::from_secs(30);
/// A server may scan a mail before it answers, and giving up early would send it twice.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(120);
/// The reply with which a server closes the connection.
const CLOSING: u16 = 421;

/// A mail as it goes to the server.
pub(crate) struct Outgoing {
    pub from: String,
    pub to: Vec<String>,
    /// The headers and the body.
    pub content: String,
}

/// Is told that a step begins, and how much longer than usual that may take. It says whether anyone still waits.
pub(crate) type Pace<'a> = &'a dyn Fn(Duration) -> bool;

fn defer(receipt: &mut MailReceipt, recipients: &[String], reason: String) {
    receipt.deferred.extend_from_slice(recipients);
    receipt.deferrals.push(reason);
}

fn refuse(receipt: &mut MailReceipt, recipients: &[String], reason: String) {
    receipt.refused.extend_from_slice(recipients);
    receipt.refusals.push(reason);
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Sender,
    Recipient(&'a str),
    Content,
}

/// Fails only if the server cannot be used at all. Any later trouble is this mail's own, and is in the receipt.
pub(crate) fn send(server: &Server, mail: &Outgoing, pace: Pace<'_>) -> Result<MailReceipt, ChannelError> {
    let from: Address = mail.from.parse().map_err(ChannelError::unusable)?;
    let mut receipt = MailReceipt::default();
    let mut waiting = mail.to.clone();
    while !waiting.is_empty() && pace(Duration::ZERO) {
        let mut connection = match server.open(REPLY_TIMEOUT) {
            Ok(connection) => connection,
            Err(error) if waiting.len() == mail.to.len() => return Err(error),
            Err(error) => {
                defer(&mut receipt, &waiting, error.to_string());
                break;
            }
        };
        let mut transfer =
            Transfer { connection: &mut connection, server: &server.settings, receipt: &mut receipt, pace };
        waiting = transfer.run(&from, &waiting, &mail.content);
        connect::close(&mut connection);
    }
    Ok(receipt)
}

/// One mail on one connection. lettre's own `send` stops at the first recipient who is refused.
struct Transfer<'a> {
    connection: &'a mut SmtpConnection,
    server: &'a MailServer,
    receipt: &'a mut MailReceipt,
    pace: Pace<'a>,
}

impl Transfer<'_> {
    /// Returns the recipients who need a new connection, as this one ended over another recipient.
    fn run(&mut self, from: &Address, recipients: &[String], content: &str) -> Vec<String> {
        let is_international = !from.user().is_ascii() || recipients.iter().any(|recipient| !recipient.is_ascii());
        let mut parameters = Vec::new();
        if is_international && self.takes_utf8() {
            parameters.push(MailParameter::SmtpUtfEight);
        }
        if !(self.pace)(Duration::ZERO) {
            return Vec::new();
        }
        if let Err(error) = self.connection.command(Mail::new(Some(from.clone()), parameters)) {
            self.note(&error, Step::Sender, recipients);
            return Vec::new();
        }
        let mut accepted = Vec::new();
        for (index, recipient) in recipients.iter().enumerate() {
            if !(self.pace)(Duration::ZERO) {
                return Vec::new();
            }
            let Ok(address) = recipient.parse() else {
                refuse(self.receipt, std::slice::from_ref(recipient), format!("{recipient} is not a mail address"));
                continue;
            };
            let Err(error) = self.connection.command(Rcpt::new(address, Vec::new())) else {
                accepted.push(recipient.clone());
                continue;
            };
            self.note(&error, Step::Recipient(recipient), std::slice::from_ref(recipient));
            if error.status().is_none_or(|code| u16::from(code) == CLOSING) {
                accepted.extend_from_slice(&recipients[index + 1..]);
                return accepted;
            }
        }
        if !accepted.is_empty() && (self.pace)(ACCEPT_TIMEOUT) {
            match self.send_content(content) {
                Ok(()) => self.receipt.has_reached_someone = true,
                Err(error) => self.note(&error, Step::Content, &accepted),
            }
        }
        Vec::new()
    }

    fn send_content(&mut self, content: &str) -> Result<(), SmtpError> {
        self.connection.command(Data)?;
        // If this fails, the shorter timeout stays.
        let _ = self.connection.set_timeout(Some(ACCEPT_TIMEOUT));
        self.connection.message(content.as_bytes())?;
        Ok(())
    }

    fn takes_utf8(&self) -> bool {
        self.connection.server_info().supports_feature(Extension::SmtpUtfEight)
    }

    /// Notes that `step` failed for `recipients`.
    fn note(&mut self, error: &SmtpError, step: Step, recipients: &[String]) {
        let said = text::with_causes(error);
        let reason = match step {
            Step::Recipient(recipient) => format!("{recipient}: {said}"),
            Step::Sender | Step::Content => said.clone(),
        };
        if error.is_permanent() {
            let fix = self.fix(error.status().map_or(0, u16::from), &said.to_ascii_lowercase(), step);
            refuse(self.receipt, recipients, format!("{reason}; {fix}"));
        } else {
            defer(self.receipt, recipients, reason);
        }
    }

    /// What mends a refusal. One code has many causes, so this goes by the state of the link and the reply's words.
    fn fix(&self, code: u16, said: &str, step: Step) -> &'static str {
        let mentions = |words: &[&str]| words.iter().any(|word| said.contains(word));
        let is_plain = !self.connection.is_encrypted();
        let lacks_login = self.server.login.is_none();
        if is_plain && (mentions(&["starttls", "encryption"]) || (code == 530 && !lacks_login)) {
            return "the server wants TLS, so write email.tls=starttls";
        }
        if lacks_login && (code == 530 || mentions(&["authenticat", "relay"])) {
            return if self.connection.can_starttls() {
                "the server wants a login, so set email.user and email.password, with email.tls=starttls"
            } else {
                "the server wants a login, so set email.user and email.password"
            };
        }
        match step {
            _ if mentions(&["helo", "ehlo"]) => "give this machine a fully qualified host name that the DNS knows",
            Step::Recipient(recipient) if !recipient.is_ascii() && !self.takes_utf8() => {
                "the server lacks SMTPUTF8, so email.tos must have only ASCII before each @"
            }
            Step::Sender => "check that this server and login may send as email.from",
            // Many servers give their verdict on the sender only with the first recipient.
            _ if mentions(&["sender", "send as"]) => "check that this server and login may send as email.from",
            Step::Recipient(_) => "check email.tos",
            Step::Content if code == 552 => "have the server take mail of up to 500 kB",
            Step::Content => "ask the server's administrator to let mail from email.from through",
        }
    }
}
