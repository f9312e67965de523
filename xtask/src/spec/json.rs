//! Reads the vendors' documents, in which an absent list or map counts as empty.

use serde_json::Value;

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}
