//! The addresses of the pages, under the path of `serve.url`.

use gobblin_core::model::JobId;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub struct Urls {
    /// The path of `serve.url`, without a final slash.
    prefix: String,
    public_host: Option<String>,
}

impl Urls {
    pub fn new(serve_url: Option<&str>) -> Self {
        let url = serve_url.and_then(|url| Url::parse(url).ok());
        Self {
            prefix: url.as_ref().map_or("", |url| url.path().trim_end_matches('/')).into(),
            public_host: url.as_ref().and_then(Url::host_str).map(String::from),
        }
    }

    pub fn is_public_host(&self, host: &str) -> bool {
        self.public_host.as_ref().is_some_and(|public| public.eq_ignore_ascii_case(host))
    }

    pub fn without_prefix<'a>(&self, path: &'a str) -> Option<&'a str> {
        match path.strip_prefix(&self.prefix).filter(|_| !self.prefix.is_empty())? {
            "" => Some("/"),
            rest => rest.starts_with('/').then_some(rest),
        }
    }

    /// `path` starts with a slash.
    pub fn to(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// A name may be `..` or empty, which no path can hold.
    pub fn job(&self, job: &JobId) -> String {
        let labels = job.labels.iter().map(|(key, value)| format!("&label={}", encoded(&format!("{key}={value}"))));
        format!("{}/job?name={}{}", self.prefix, encoded(&job.name), String::from_iter(labels))
    }

    pub fn run(&self, id: &str) -> String {
        format!("{}/runs/{}", self.prefix, encoded(id))
    }

    pub fn task(&self, run_id: &str, number: u64) -> String {
        format!("{}/tasks/{number}", self.run(run_id))
    }

    pub fn log(&self, run_id: &str) -> String {
        format!("{}/logs", self.run(run_id))
    }

    pub fn diff(&self, run_id: &str) -> String {
        format!("{}/diff", self.run(run_id))
    }

    /// The route under `/api` that has what the page at `url` shows.
    pub fn api(&self, url: &str) -> String {
        format!("{}/api{}", self.prefix, &url[self.prefix.len()..])
    }
}
