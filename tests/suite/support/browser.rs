//! Headless Chromium, through WebDriver.

use serde_json::{Value, json};

use super::pipeline::{Running, Sandbox};
use super::{eventually, free_port, http};

pub struct Browser {
    session: String,
    _driver: Running,
}

fn post(url: &str, body: Value) -> Option<Value> {
    let answer = http::request("POST", url, &[("content-type", "application/json")], body.to_string())?;
    (answer.status == 200).then(|| answer.json()["value"].take())
}

impl Browser {
    pub fn start() -> Self {
        let (sandbox, port) = (Sandbox::new().with_path(), free_port());
        let sandbox = sandbox.env("HOME", sandbox.path(""));
        let driver = sandbox.launch(sandbox.command("chromedriver", &[&format!("--port={port}"), "--silent"]));
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";
        let mut arguments: Vec<_> = quiet.split(' ').collect();
        // SAFETY: the call takes nothing and cannot fail.
        #[cfg(unix)]
        arguments.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let wishes = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } } });
        let session = eventually("Chromium", || post(&format!("http://127.0.0.1:{port}/session"), wishes.clone()));
        Self {
            session: format!("http://127.0.0.1:{port}/session/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
        }
    }

    pub fn open(&self, url: &str) {
        post(&format!("{}/url", self.session), json!({ "url": url })).unwrap();
    }

    /// Clicks the first match of a CSS selector. A page that has just refreshed gets another try.
    pub fn click(&self, selector: &str) {
        eventually(selector, || {
            let found =
                post(&format!("{}/element", self.session), json!({ "using": "css selector", "value": selector }))?;
            post(
                &format!("{}/element/{}/click", self.session, found.as_object()?.values().next()?.as_str()?),
                json!({}),
            )
        });
    }

    /// The text of each match of a CSS selector.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)";
        serde_json::from_value(
            post(&format!("{}/execute/sync", self.session), json!({ "script": script, "args": [selector] })).unwrap(),
        )
        .unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::request("DELETE", &self.session, &[], String::new());
    }
}
