//! A plain client for servers on loopback.

use serde_json::Value;

pub struct Answer {
    pub status: u16,
    pub body: String,
    pub headers: ureq::http::HeaderMap,
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// `None` if nothing listens.
pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: String) -> Option<Answer> {
    let agent =
        ureq::Agent::new_with_config(ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build());
    let request =
        headers.iter().fold(ureq::http::Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(*name, *value)
        });
    let mut response = agent.run(request.body(body).unwrap()).ok()?;
    let body = response.body_mut().read_to_string().unwrap();
    Some(Answer { status: response.status().as_u16(), body, headers: response.headers().clone() })
}

pub fn try_get(url: &str) -> Option<Answer> {
    request("GET", url, &[], String::new())
}

#[track_caller]
pub fn get(url: &str) -> Answer {
    try_get(url).expect("the server answers")
}
