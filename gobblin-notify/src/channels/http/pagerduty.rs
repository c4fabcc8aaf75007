//! Version 2 of PagerDuty's Events API.

use std::time::Duration;

use gobblin_alerts::{Kind, PagerKey, Topic};
use gobblin_core::model::ids;
use gobblin_core::support::secrets::Secret;
use gobblin_core::support::text::fingerprint;
use gobblin_net::http::Response;
use http::Uri;
use serde_json::{Map, Value, json};

use super::escape::{Syntax, fit};
use super::service::{Service, SettingFault};
use crate::message::Message;

const SUMMARY_LIMIT: usize = 1024;
const NAME_LIMIT: usize = 255;

pub(super) struct PagerDuty {
    url: Uri,
    routing_key: Secret,
}

impl PagerDuty {
    pub fn new(url: Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        let fix = "PagerDuty needs the integration key of a service; put it in this channel's secret or secret.file";
        Ok(Self { url, routing_key: secret.ok_or(("type", fix.to_owned()))?.clone() })
    }
}

impl Service for PagerDuty {
    fn url(&self) -> &Uri {
        &self.url
    }

    fn body(&self, message: &Message) -> Value {
        let notice = &message.notice;
        let identity = match notice.key {
            PagerKey::Alert(id) => id,
            PagerKey::Released => fingerprint(&notice.job.identity()),
        };
        let key = format!("gobblin/{}/{}/{identity:016x}", ids::job_slug(&notice.job), message.kind());
        let routing_key = self.routing_key.expose();
        if message.resolves() {
            return json!({ "routing_key": routing_key, "event_action": "resolve", "dedup_key": key });
        }
        let severity = match notice.topic.alerts().first().map(|alert| &alert.kind) {
            _ if notice.topic == Topic::Test => "info",
            Some(Kind::Failure | Kind::Overdue | Kind::Deadline | Kind::Stale | Kind::Stalled) => "critical",
            _ => "error",
        };
        let cause = message.cause();
        let summary =
            cause.iter().fold(message.title(), |title, cause| format!("{title}: {}", cause.replace('\n', " ")));
        let mut details = Map::from_iter(cause.map(|cause| ("cause".to_owned(), cause.into())));
        details.insert("figures".into(), message.figures().into());
        if !message.failures().is_empty() {
            details.insert("failures".into(), message.failures().into());
        }
        details.extend(message.log().map(|(_, lines)| ("log".to_owned(), lines.into())));
        let host = notice.run.as_ref().map_or_else(ids::host, |run| run.host.clone());
        let link = |link| json!({ "href": link, "text": message.link_label() });
        json!({
            "routing_key": routing_key,
            "event_action": "trigger",
            "dedup_key": key,
            "client": "gobblin-otel",
            "payload": {
                "summary": fit(&summary, Syntax::Plain, SUMMARY_LIMIT),
                "source": if host.is_empty() { "unknown".to_owned() } else { fit(&host, Syntax::Plain, NAME_LIMIT) },
                "severity": severity,
                "component": fit(&notice.job.to_string(), Syntax::Plain, NAME_LIMIT),
                "class": message.kind(),
                "custom_details": details,
            },
            "links": Vec::from_iter(message.link().map(link)),
        })
    }

    fn secret(&self) -> Option<&str> {
        Some(self.routing_key.expose())
    }

    fn wait(&self, response: &Response) -> Duration {
        response.retry_after.unwrap_or(Duration::from_secs(30))
    }
}
