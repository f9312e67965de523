//! Reads the API's JSON, in which false and empty fields may be absent.

use serde_json::Value;

use crate::names::Path;

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn number<T: TryFrom<u64> + Default>(value: &Value) -> T {
    value
        .as_u64()
        .and_then(|number| number.try_into().ok())
        .unwrap_or_default()
}

pub(crate) fn path(value: &Value) -> Path {
    Path::of(text(value))
}

pub(crate) fn paths(value: &Value) -> Vec<Path> {
    items(value).map(path).collect()
}
