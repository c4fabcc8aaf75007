//! A real SMTP server, mailpit, of a test's own.

use serde_json::{Value, json};

use super::pipeline::{Running, Sandbox};
use super::proxy::Proxy;
use super::{eventually, free_port, http, provided};

pub struct MailServer {
    /// What pipelines reach it through.
    pub proxy: Proxy,
    api: String,
    _process: Running,
}

pub struct Mail {
    pub subject: String,
    pub text: String,
    pub all: Value,
}

impl Mail {
    /// The JSON that follows the first blank line.
    pub fn report(&self) -> Value {
        serde_json::from_str(self.text.split_once("\n\n").unwrap().1).unwrap()
    }
}

impl MailServer {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(options: &[&str]) -> Self {
        let (sandbox, smtp_port) = (Sandbox::new(), free_port());
        let (smtp, web, file) =
            (format!("127.0.0.1:{smtp_port}"), format!("127.0.0.1:{}", free_port()), sandbox.path("mail.db"));
        let fixed = [
            "--disable-version-check",
            "--smtp-disable-rdns",
            "--enable-chaos",
            "--quiet",
            "--max",
            "0",
            "--smtp",
            &smtp,
            "--listen",
            &web,
            "--database",
            file.to_str().unwrap(),
        ];
        let process = sandbox.launch(sandbox.command(provided("TEST_MAILPIT"), &[&fixed, options].concat()));
        let api = format!("http://{web}/api/v1");
        eventually("mailpit", || {
            http::try_get(&format!("{api}/messages")).zip(std::net::TcpStream::connect(&smtp).ok())
        });
        Self { proxy: Proxy::to(smtp_port), api, _process: process }
    }

    /// `sandbox`, with alerts on and sent here.
    pub fn alerting(&self, sandbox: &Sandbox) -> Sandbox {
        let sandbox = sandbox.set("email.host", "127.0.0.1").set("email.smtp.port", self.proxy.port.to_string());
        sandbox
            .set("email.from", "ETL <etl@example.com>")
            .set("email.tos", "oncall@example.com")
            .set("email.alert.enabled", "true")
    }

    /// Makes it answer every sender with `code`, or no longer.
    pub fn answer_with(&self, code: Option<u16>) {
        let chaos = json!({ "Sender": { "ErrorCode": code.unwrap_or(451), "Probability": if code.is_some() { 100 } else { 0 } } });
        http::request("PUT", &format!("{}/chaos", self.api), &[], chaos.to_string()).unwrap().ok();
    }

    /// The mail that has come since the last call, oldest first.
    pub fn take(&self) -> Vec<Mail> {
        let listed = http::get(&format!("{}/messages?limit=10000", self.api)).json();
        let ids: Vec<_> =
            listed["messages"].as_array().unwrap().iter().rev().map(|entry| entry["ID"].as_str().unwrap()).collect();
        let read = |id: &&str| {
            let mut all = http::get(&format!("{}/message/{id}", self.api)).json();
            all["Headers"] = http::get(&format!("{}/message/{id}/headers", self.api)).json();
            Mail {
                subject: all["Subject"].as_str().unwrap().into(),
                text: all["Text"].as_str().unwrap().replace("\r\n", "\n"),
                all,
            }
        };
        let mails = ids.iter().map(read).collect();
        if !ids.is_empty() {
            http::request("DELETE", &format!("{}/messages", self.api), &[], json!({ "IDs": ids }).to_string())
                .unwrap()
                .ok();
        }
        mails
    }

    /// The subjects of [`Self::take`], with each run's id as `ID`.
    pub fn subjects(&self) -> Vec<String> {
        let plain = |subject: &str| {
            subject
                .split(' ')
                .map(|word| if word.starts_with("job_") { "ID" } else { word })
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.take().iter().map(|mail| plain(&mail.subject)).collect()
    }

    #[track_caller]
    pub fn only(&self) -> Mail {
        let mut mails = self.take();
        assert_eq!(mails.len(), 1, "{:?}", mails.iter().map(|mail| &mail.subject).collect::<Vec<_>>());
        mails.remove(0)
    }
}
