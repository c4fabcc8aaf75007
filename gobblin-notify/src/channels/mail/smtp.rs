//! Hands one mail to the server, and tells what became of it for each recipient.

use std::time::Duration;

use gobblin_core::settings::MailServer;
use gobblin_core::support::text;
use lettre::Address;
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::client::SmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{Extension, MailParameter};
use serde::{Deserialize, Serialize};

use super::connect::{self, Server};
use super::error::MailError;

/// Some servers hold their greeting back for seconds, to catch spammers.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// A server may scan a mail before it answers, and giving up early would send it twice.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(120);
/// The reply with which a server closes the connection.
const CLOSING: u16 = 421;

/// A mail as it goes to the server.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Outgoing {
    pub from: String,
    pub to: Vec<String>,
    /// The headers and the body.
    pub content: String,
}

/// What became of a mail.
#[derive(Default)]
pub(crate) struct Receipt {
    pub has_reached_someone: bool,
    /// The recipients to try again later.
    pub deferred: Vec<String>,
    /// Why they were deferred.
    pub deferrals: Vec<String>,
    /// Why other recipients will never have it.
    pub refusals: Vec<String>,
}

impl Receipt {
    /// The error to report if the server refused someone for good.
    pub fn refusal(&self) -> Option<MailError> {
        if self.refusals.is_empty() {
            return None;
        }
        let others = if self.has_reached_someone { "; the other recipients have the mail" } else { "" };
        Some(MailError::Refused(format!("{}{others}", self.refusals.join("; "))))
    }

    fn defer(&mut self, recipients: &[String], reason: String) {
        self.deferred.extend_from_slice(recipients);
        self.deferrals.push(reason);
    }
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Sender,
    Recipient(&'a str),
    Content,
}

/// Fails only if the server cannot be used at all. Any later trouble is this mail's own, and is in the receipt.
pub(crate) fn send(server: &Server, mail: &Outgoing) -> Result<Receipt, MailError> {
    let from: Address = mail.from.parse().map_err(MailError::unusable)?;
    let mut receipt = Receipt::default();
    let mut waiting = mail.to.clone();
    while !waiting.is_empty() {
        let mut connection = match server.open(REPLY_TIMEOUT) {
            Ok(connection) => connection,
            Err(error) if waiting.len() == mail.to.len() => return Err(error),
            Err(error) => {
                receipt.defer(&waiting, error.to_string());
                break;
            }
        };
        let mut transfer = Transfer { connection: &mut connection, server: &server.settings, receipt: &mut receipt };
        waiting = transfer.run(&from, &waiting, &mail.content);
        connect::close(&mut connection);
    }
    Ok(receipt)
}

/// One mail on one connection. lettre's own `send` stops at the first recipient who is refused.
struct Transfer<'a> {
    connection: &'a mut SmtpConnection,
    server: &'a MailServer,
    receipt: &'a mut Receipt,
}

impl Transfer<'_> {
    /// Returns the recipients who need a new connection, as this one ended over another recipient.
    fn run(&mut self, from: &Address, recipients: &[String], content: &str) -> Vec<String> {
        let is_international = !from.user().is_ascii() || recipients.iter().any(|recipient| !recipient.is_ascii());
        let mut parameters = Vec::new();
        if is_international && self.takes_utf8() {
            parameters.push(MailParameter::SmtpUtfEight);
        }
        if let Err(error) = self.connection.command(Mail::new(Some(from.clone()), parameters)) {
            self.note(&error, Step::Sender, recipients);
            return Vec::new();
        }
        let mut accepted = Vec::new();
        for (index, recipient) in recipients.iter().enumerate() {
            let Ok(address) = recipient.parse() else {
                self.receipt.refusals.push(format!("{recipient} is not a mail address"));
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
        if !accepted.is_empty() {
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
            self.receipt.refusals.push(format!("{reason}; {fix}"));
        } else {
            self.receipt.defer(recipients, reason);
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
