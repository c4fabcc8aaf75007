//! Version 2 of the API of Prometheus's Alertmanager.

use gobblin_alerts::{PagerKey, Scope, Topic};
use gobblin_core::model::ids;
use gobblin_core::support::secrets::Secret;
use http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::service::{Service, SettingFault, bearer, with_path};
use crate::message::{Message, rfc_3339};

const PATH: &str = "/api/v2/alerts";
/// An alert ends by itself after this, unless it is posted again. It outlasts a week with no `gobblin check`.
const LIFETIME_MS: i64 = 8 * 86_400_000;
/// How far this machine's clock may be from Alertmanager's.
const MAX_SKEW_MS: i64 = 60_000;
const TEST_LIFETIME_MS: i64 = 5 * 60_000;

pub(super) struct Alertmanager {
    url: Uri,
    token: Option<Secret>,
    login: HeaderMap,
}

impl Alertmanager {
    pub fn new(url: &Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        let base = url.path().trim_end_matches('/').trim_end_matches(PATH);
        Ok(Self {
            url: with_path(url, &format!("{base}{PATH}"), url.query())?,
            token: secret.cloned(),
            login: bearer(secret)?,
        })
    }
}

impl Service for Alertmanager {
    fn url(&self) -> &Uri {
        &self.url
    }

    fn body(&self, message: &Message) -> Value {
        let notice = &message.notice;
        let now_ms = ids::now_ms();
        let since_ms = notice.topic.alerts().first().map_or(now_ms, |alert| alert.opened_ms).min(now_ms + MAX_SKEW_MS);
        let end_ms = match notice.topic {
            // Alertmanager keeps the later end, unless the new one has passed by its own clock or is no later than the start.
            _ if message.resolves() => since_ms.max(now_ms - MAX_SKEW_MS),
            Topic::Test => now_ms + TEST_LIFETIME_MS,
            _ => now_ms + LIFETIME_MS,
        };
        // The labels are its identity, so all that changes from run to run is in the annotations.
        let mut alert = json!({
            "labels": { "alertname": "GobblinJob", "gobblin_job": notice.job.name, "gobblin_alert": message.kind() },
            "annotations": { "summary": message.title(), "description": message.paragraphs().join("\n\n") },
            "startsAt": rfc_3339(since_ms),
            "endsAt": rfc_3339(end_ms),
        });
        for (key, value) in notice.job.labels.for_prometheus() {
            // Routes match on a label's own name, unless that is taken or is no name to Alertmanager.
            let is_free = key.starts_with(char::is_alphabetic) && key != "alertname" && !key.starts_with("gobblin_");
            alert["labels"][if is_free { key } else { format!("gobblin_label_{key}") }] = value.into();
        }
        if let Some(Scope::Partition(name)) = notice.topic.alerts().first().map(|alert| &alert.scope) {
            alert["labels"]["gobblin_partition"] = json!(name);
        }
        if let PagerKey::Alert(id) = notice.key {
            alert["labels"]["gobblin_id"] = format!("{id:016x}").into();
        }
        if let Some(link) = message.link() {
            alert["generatorURL"] = link.into();
        }
        json!([alert])
    }

    fn headers(&self, _: &Message, _: &str) -> HeaderMap {
        self.login.clone()
    }

    fn secret(&self) -> Option<&str> {
        self.token.as_ref().map(Secret::expose)
    }
}
