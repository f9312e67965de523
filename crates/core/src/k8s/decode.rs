//! Decodes objects one at a time, so that an odd one cannot fail a whole list or end a watch.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::identity::ObjectName;

/// The fields that the API server stores without checking that they hold a time that we can read.
const TIME_FIELDS: [&str; 4] = [
    "lastTransitionTime",
    "lastProbeTime",
    "time",
    "deletionTimestamp",
];
const EPOCH: &str = "1970-01-01T00:00:00Z";

/// The little that can be read of every object.
#[derive(Deserialize)]
pub(super) struct Head {
    pub(super) metadata: HeadMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HeadMetadata {
    namespace: String,
    name: String,
    pub(super) resource_version: String,
    /// Set on a page of a list that is not the last.
    pub(super) r#continue: String,
}

impl HeadMetadata {
    pub(super) fn name(&self) -> ObjectName {
        ObjectName::new(&self.namespace, &self.name)
    }
}

/// Decodes one object. A time that is null or out of range reads as the start of 1970.
pub(crate) fn decode<K: DeserializeOwned>(json: &str) -> serde_json::Result<K> {
    serde_json::from_str(json).or_else(|_| {
        let mut object: Value = serde_json::from_str(json)?;
        replace_unreadable_times(&mut object);
        // Decoding the value itself would put a second decoder for every kind into the binary.
        serde_json::from_str(&object.to_string())
    })
}

fn replace_unreadable_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(replace_unreadable_times),
        Value::Object(fields) => {
            for (key, field) in fields {
                if matches!(key.as_str(), "annotations" | "labels") {
                    continue;
                }
                if TIME_FIELDS.contains(&key.as_str()) && !is_time(key, field) {
                    *field = EPOCH.into();
                }
                replace_unreadable_times(field);
            }
        }
        _ => {}
    }
}

fn is_time(key: &str, value: &Value) -> bool {
    match value.as_str() {
        Some(text) => text.parse::<jiff::Timestamp>().is_ok(),
        // Null means that the object is not being deleted, and must stay so.
        None => key == "deletionTimestamp",
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_with_unreadable_times_is_decoded() {
        let service = json!({
            "metadata": {
                "name": "web",
                "deletionTimestamp": null,
                "annotations": {"time": "late"},
                "managedFields": [{"time": "9999-12-31T23:59:59Z"}],
            },
            "status": {"conditions": [{"type": "Odd", "lastTransitionTime": null}]},
        });
        let service: Service = decode(&service.to_string()).unwrap();
        assert_eq!(service.metadata.deletion_timestamp, None);
        assert_eq!(service.metadata.annotations.unwrap()["time"], "late");
        assert_eq!(service.status.unwrap().conditions.unwrap()[0].type_, "Odd");
    }
}
