//! Reads what the first release stored. It kept a job's rules for alerts among its settings for mail.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// Moves the rules out of `mail`, and into `alerts` unless that has them already.
pub fn upgrade_settings(settings: &mut Map<String, Value>) {
    let Some(Value::Object(mail)) = settings.get_mut("mail") else { return };
    let mut rules = Map::new();
    for key in ["min_records", "volume_drop", "max_duration", "stall_after"] {
        rules.extend(mail.remove_entry(key).filter(|(_, rule)| !rule.is_null()));
    }
    rules.extend(mail.remove_entry("max_failures").filter(|(_, limit)| limit.as_u64() > Some(1)));
    if let Some(every) = mail.remove("expected_every").filter(|every| !every.is_null()) {
        rules.insert("expected".into(), json!({ "every": every }));
    }
    if !rules.is_empty() && settings.get("alerts").is_none_or(Value::is_null) {
        settings.insert("alerts".into(), rules.into());
    }
}

fn upgrade_within(value: &mut Value) {
    match value {
        Value::Object(object) => match object.get_mut("settings") {
            Some(Value::Object(settings)) => upgrade_settings(settings),
            _ => object.values_mut().for_each(upgrade_within),
        },
        Value::Array(items) => items.iter_mut().for_each(upgrade_within),
        _ => {}
    }
}

/// Parses JSON that holds runs of any release.
pub fn from_slice<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    if !str::from_utf8(json).is_ok_and(|text| text.contains(r#""expected_every":"#)) {
        return serde_json::from_slice(json);
    }
    let mut value = serde_json::from_slice(json)?;
    upgrade_within(&mut value);
    serde_json::from_value(value)
}
