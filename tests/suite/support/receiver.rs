//! Stands in for hosted services, and refuses what their documentation says that they refuse.
//!
//! The first part of a path names the service: `/slack/…`, `/teams/…`, `/discord/…`, `/pagerduty/…` or any other.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::pipeline::Sandbox;
use super::proxy::Proxy;

/// The part of each URL that is its credential.
pub const TOKEN: &str = "T0k3nT0k3nT0k3n";
pub const ROUTING_KEY: &str = "R0utingKeyR0utingKeyR0utingKey32";

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Default)]
struct State {
    taken: Vec<Request>,
    /// The answer to every request, in place of the service's own.
    answer: Option<(u16, String)>,
    /// How many requests a second are taken, and the times of the latest.
    rate: Option<(usize, Vec<Instant>)>,
    throttled: u64,
}

pub struct Receiver {
    /// What pipelines reach it through.
    pub proxy: Proxy,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { proxy: Proxy::to(listener.local_addr().unwrap().port()), state: Arc::default() };
        let state = receiver.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        receiver
    }

    pub fn url(&self, service: &str) -> String {
        format!("http://127.0.0.1:{}/{service}/{TOKEN}", self.proxy.port)
    }

    /// `sandbox`, with a channel here that is named after its type.
    pub fn channel(&self, sandbox: &Sandbox, service: &str) -> Sandbox {
        let key = |field: &str| format!("alert.channel.{service}.{field}");
        let sandbox = sandbox.set(&key("type"), service).set(&key("url"), self.url(service));
        if service == "pagerduty" { sandbox.set(&key("secret"), ROUTING_KEY) } else { sandbox }
    }

    pub fn answer_with(&self, answer: Option<(u16, &str)>) {
        self.state.lock().unwrap().answer = answer.map(|(status, body)| (status, body.into()));
    }

    pub fn limit_rate(&self, per_second: usize) {
        self.state.lock().unwrap().rate = Some((per_second, Vec::new()));
    }

    /// How many requests the rate limit has turned away.
    pub fn throttled(&self) -> u64 {
        self.state.lock().unwrap().throttled
    }

    /// The requests that it has accepted since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().taken)
    }

    /// The same, as the header of each message to Slack, or the action and the alert of each event for PagerDuty.
    pub fn titles(&self) -> Vec<String> {
        let title = |request: &Request| {
            let body = request.json();
            match body["dedup_key"].as_str().map(|key| Vec::from_iter(key.split('/'))) {
                Some(key) => format!("{} {} {}", body["event_action"].as_str().unwrap(), key[1], key[2]),
                None => body["blocks"][0]["text"]["text"].as_str().unwrap().to_owned(),
            }
        };
        self.take().iter().map(title).collect()
    }

    #[track_caller]
    pub fn only(&self) -> Request {
        let mut requests = self.take();
        assert_eq!(requests.len(), 1, "{requests:?}");
        requests.remove(0)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut input = BufReader::new(stream.try_clone()?);
    let head: Vec<_> = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let Some(length) = headers.get("content-length") else { return Ok(()) };
    let mut body = vec![0; length.parse().unwrap()];
    input.read_exact(&mut body)?;
    let path = head[0].split(' ').nth(1).unwrap().to_owned();
    let (status, body) =
        state.lock().unwrap().answer(Request { path, headers, body: String::from_utf8(body).unwrap() });
    let wait = if status == 429 { "Retry-After: 1\r\n" } else { "" };
    write!(stream, "HTTP/1.1 {status} \r\n{wait}Content-Length: {}\r\n\r\n{body}", body.len())
}

impl State {
    fn answer(&mut self, request: Request) -> (u16, String) {
        if let Some((limit, times)) = &mut self.rate {
            times.retain(|time| time.elapsed() < Duration::from_secs(1));
            if times.len() >= *limit {
                self.throttled += 1;
                return (429, "rate_limited".into());
            }
            times.push(Instant::now());
        }
        let answer = match &self.answer {
            Some(answer) => answer.clone(),
            None if is_valid(&request) => (200, "ok".into()),
            None => (400, "invalid_payload".into()),
        };
        if answer.0 == 200 {
            self.taken.push(request);
        }
        answer
    }
}

fn is_valid(request: &Request) -> bool {
    let body = request.json();
    let fits = |text: &Value, limit: usize| {
        text.as_str().is_some_and(|text| (1..=limit).contains(&text.encode_utf16().count()))
    };
    let is_block = |block: &Value| match block["type"].as_str() {
        Some("header") => block["text"]["type"] == "plain_text" && fits(&block["text"]["text"], 150),
        _ => block["type"] == "section" && fits(&block["text"]["text"], 3000),
    };
    let all = |list: &Value, most: usize, test: &dyn Fn(&Value) -> bool| {
        list.as_array().is_some_and(|list| (1..=most).contains(&list.len()) && list.iter().all(test))
    };
    match request.path.split('/').nth(1).unwrap() {
        "slack" => fits(&body["text"], 16_383) && all(&body["blocks"], 50, &is_block),
        "teams" => {
            let attachment = &body["attachments"][0];
            let is_card = attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
                && attachment["content"]["type"] == "AdaptiveCard";
            body["type"] == "message" && is_card && request.body.len() < 20_000
        }
        "discord" => all(&body["embeds"], 1, &|embed| fits(&embed["title"], 256) && fits(&embed["description"], 4096)),
        "pagerduty" => {
            let payload = &body["payload"];
            let has_severity =
                ["critical", "error", "warning", "info"].iter().any(|severity| payload["severity"] == *severity);
            let is_trigger = body["event_action"] == "trigger"
                && fits(&payload["summary"], 1024)
                && fits(&payload["source"], 255)
                && has_severity;
            body["routing_key"] == ROUTING_KEY
                && fits(&body["dedup_key"], 255)
                && (is_trigger || body["event_action"] == "resolve")
        }
        _ => true,
    }
}
