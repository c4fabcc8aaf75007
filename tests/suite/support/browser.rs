//! Headless Chromium, through WebDriver.

use serde_json::{Value, json};

use super::pipeline::{Running, Sandbox};
use super::{eventually, free_port, http, provided};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const UP: &str = "\u{e013}";
pub const RIGHT: &str = "\u{e014}";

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
        arguments.push("--host-resolver-rules=MAP jobs.test 127.0.0.1");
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

    /// What a function's body returns in the page. A promise is awaited.
    #[track_caller]
    pub fn run(&self, script: &str, arguments: Value) -> Value {
        let body = json!({ "script": script, "args": arguments }).to_string();
        let answer = http::request(
            "POST",
            &format!("{}/execute/sync", self.session),
            &[("content-type", "application/json")],
            body,
        );
        answer.unwrap().json()["value"].take()
    }

    /// The text of each match of a CSS selector that is in view, or could be scrolled to.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].filter(element => element.checkVisibility()).map(element => element.textContent.trim())";
        serde_json::from_value(self.run(script, json!([selector]))).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, text: &str) {
        eventually(&format!("`{text}` in {selector}"), || self.texts(selector).concat().contains(text).then_some(()));
    }

    fn devtools(&self, command: &str, parameters: Value) {
        post(&format!("{}/goog/cdp/execute", self.session), json!({ "cmd": command, "params": parameters })).unwrap();
    }

    pub fn set_screen(&self, width: u32, scheme: &str) {
        let metrics = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    fn act(&self, source: Value) {
        post(&format!("{}/actions", self.session), json!({ "actions": [source] })).unwrap();
    }

    /// Presses each key. The constants of this module are those that have no character.
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.act(json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) }));
    }

    /// Touches the first match of a CSS selector.
    pub fn tap(&self, selector: &str) {
        let script = "const element = document.querySelector(arguments[0]); element.scrollIntoView({ block: 'center' }); return element";
        let element = self.run(script, json!([selector]));
        let actions = json!([
            { "type": "pointerMove", "origin": element, "x": 0, "y": 0 },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerUp", "button": 0 },
        ]);
        self.act(
            json!({ "type": "pointer", "id": "finger", "parameters": { "pointerType": "touch" }, "actions": actions }),
        );
    }

    /// What axe finds wrong with the page.
    pub fn accessibility_faults(&self) -> Vec<String> {
        if self.run("return !window.axe", json!([])) == true {
            self.run(&std::fs::read_to_string(provided("TEST_AXE")).unwrap(), json!([]));
        }
        let script = "return axe.run({ resultTypes: ['violations'] }).then(results => results.violations.map(found => `${found.id}: ${found.nodes[0].html} ${found.nodes[0].failureSummary}`))";
        serde_json::from_value(self.run(script, json!([]))).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::request("DELETE", &self.session, &[], String::new());
    }
}
