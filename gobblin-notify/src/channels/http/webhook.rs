//! JSON with the run's report, signed as Standard Webhooks has it.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use gobblin_alerts::{Resolution, Topic};
use gobblin_core::model::{ids, report};
use gobblin_core::support::secrets::Secret;
use http::{HeaderMap, HeaderValue, Uri};
use serde_json::{Value, json};

use super::service::{Service, SettingFault};
use crate::message::{Message, rfc_3339};

/// The specification advises bodies of under 20 kB, so tasks give way to that.
const MAX_BYTES: usize = 20_000;

pub(super) struct Webhook {
    url: Uri,
    key: Option<hmac::Key>,
}

impl Webhook {
    pub fn new(url: Uri, secret: Option<&Secret>) -> Result<Self, SettingFault> {
        let Some(secret) = secret else { return Ok(Self { url, key: None }) };
        let encoded = secret.expose().trim_start_matches("whsec_").trim_end_matches('=');
        match BASE64_STANDARD_NO_PAD.decode(encoded) {
            Ok(key) if (24..=64).contains(&key.len()) => {
                Ok(Self { url, key: Some(hmac::Key::new(hmac::HMAC_SHA256, &key)) })
            }
            _ => Err((
                "secret",
                "it is not 24 to 64 bytes in base64; make one with `echo whsec_$(openssl rand -base64 32)`".into(),
            )),
        }
    }

    fn signature(&self, id: &str, seconds: i64, body: &str) -> Option<String> {
        let tag = hmac::sign(self.key.as_ref()?, format!("{id}.{seconds}.{body}").as_bytes());
        Some(format!("v1,{}", BASE64_STANDARD.encode(tag)))
    }
}

impl Service for Webhook {
    fn url(&self) -> &Uri {
        &self.url
    }

    fn body(&self, message: &Message) -> Value {
        let notice = &message.notice;
        let event = match notice.topic {
            Topic::Alert(_) => "alert",
            Topic::Reminder(_) => "reminder",
            Topic::Recovery(_) => "recovery",
            Topic::Notification | Topic::Burst { .. } => "notification",
            Topic::Test => "test",
        };
        let usual = notice
            .usual
            .map(|usual| json!({ "records": usual.records, "bytes": usual.bytes, "duration": usual.duration_ms }));
        let mut body = json!({
            "type": format!("gobblin.{event}"),
            "timestamp": rfc_3339(notice.time_ms),
            "data": {
                "job name": notice.job.name,
                "labels": notice.job.labels,
                "partition": message.partition(),
                "upstream": notice.topic.alerts().first().and_then(|alert| Some(alert.latest.upstream.as_ref()?.to_string())),
                "version": message.version(),
                "last good version": message.good_version(),
                "alert": notice.topic.alerts().first().map(|alert| alert.name()),
                "alert id": notice.topic.alerts().first().map(|alert| format!("{:016x}", alert.id)),
                "resolution": message.resolution().map(Resolution::describe),
                "summary": message.title(),
                "cause": message.cause(),
                "failures": message.failures(),
                "log": message.explanation.log,
                "usual": usual,
                "url": message.link(),
                "report": null,
            },
        });
        let Some(run) = &notice.run else { return body };
        let mut listed = message.tasks.len();
        loop {
            body["data"]["report"] = json!(report::with_tasks(run.clone(), message.tasks[..listed].iter().cloned()));
            if listed == 0 || body.to_string().len() < MAX_BYTES {
                return body;
            }
            listed /= 2;
        }
    }

    fn headers(&self, message: &Message, body: &str) -> HeaderMap {
        let id = format!("msg_{:016x}", message.notice.id);
        let seconds = ids::now_ms() / 1000;
        let signature = self.signature(&id, seconds, body);
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("webhook-id", Some(id)),
            ("webhook-timestamp", Some(seconds.to_string())),
            ("webhook-signature", signature),
        ] {
            if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
                headers.insert(name, value);
            }
        }
        headers
    }
}
