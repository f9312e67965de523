//! The rules for request bodies.

use std::ops::RangeInclusive;

use serde_json::Value;

type Checked = Result<(), String>;

pub(crate) fn nlb(body: &Value, required: &[&str]) -> Checked {
    fields(body, required, |name, value| match name {
        "name" | "description" => Some(text(value)),
        "labels" => Some(labels(value)),
        _ => None,
    })
}

pub(crate) fn new_service(body: &Value) -> Checked {
    let required = [
        "name",
        "instance-pool",
        "protocol",
        "strategy",
        "port",
        "target-port",
        "healthcheck",
    ];
    fields(body, &required, |name, value| match name {
        "instance-pool" => Some(value["id"].is_string()),
        _ => service_field(name, value),
    })?;
    health_check(&body["healthcheck"])
}

/// An update needs no field, and cannot change the pool.
pub(crate) fn service(body: &Value) -> Checked {
    fields(body, &[], service_field)?;
    body.get("healthcheck").map_or(Ok(()), health_check)
}

fn service_field(name: &str, value: &Value) -> Option<bool> {
    const STRATEGIES: [&str; 3] = ["round-robin", "source-hash", "maglev-hash"];
    match name {
        "name" | "description" => Some(text(value)),
        "protocol" => Some(one_of(value, &["tcp", "udp"])),
        "strategy" => Some(one_of(value, &STRATEGIES)),
        "port" | "target-port" => Some(within(value, 1..=65535)),
        "healthcheck" => Some(value.is_object()),
        _ => None,
    }
}

fn health_check(check: &Value) -> Checked {
    fields(check, &["port"], |name, value| match name {
        "mode" => Some(one_of(value, &["tcp", "http", "https"])),
        "port" => Some(within(value, 1..=65535)),
        "interval" => Some(within(value, 5..=300)),
        "timeout" => Some(within(value, 2..=60)),
        "retries" => Some(within(value, 1..=20)),
        "uri" | "tls-sni" => Some(text(value)),
        _ => None,
    })?;
    let mode = check["mode"].as_str().unwrap_or("tcp");
    if check["timeout"].as_u64().unwrap_or(2) > check["interval"].as_u64().unwrap_or(10) {
        return Err("timeout is above interval".to_owned());
    }
    if (mode == "tcp") == check.get("uri").is_some()
        || (mode != "https" && check.get("tls-sni").is_some())
    {
        return Err(format!("uri or tls-sni does not suit the mode {mode}"));
    }
    Ok(())
}

/// `rule` says whether a field's value is valid, and returns `None` for an unknown field.
fn fields(body: &Value, required: &[&str], rule: impl Fn(&str, &Value) -> Option<bool>) -> Checked {
    let body = body.as_object().ok_or("the body is not an object")?;
    if let Some(name) = required.iter().find(|name| !body.contains_key(**name)) {
        return Err(format!("{name} is required"));
    }
    for (name, value) in body {
        match rule(name, value) {
            Some(true) => {}
            Some(false) => return Err(format!("invalid {name}: {value}")),
            None => return Err(format!("unknown field {name}")),
        }
    }
    Ok(())
}

fn text(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| (1..=255).contains(&text.chars().count()))
}

fn one_of(value: &Value, words: &[&str]) -> bool {
    value.as_str().is_some_and(|word| words.contains(&word))
}

fn within(value: &Value, range: RangeInclusive<u64>) -> bool {
    value.as_u64().is_some_and(|number| range.contains(&number))
}

fn labels(value: &Value) -> bool {
    let Some(labels) = value.as_object() else {
        return false;
    };
    labels
        .iter()
        .all(|(key, value)| is_label_text(key) && value.as_str().is_some_and(is_label_text))
}

fn is_label_text(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"*+!-_?".contains(&byte);
    (1..=128).contains(&text.len())
        && !text.as_bytes()[0].is_ascii_digit()
        && text.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_api_may_refuse_is_refused() {
        for bad in [
            json!({"nmae": "a"}),
            json!({"description": ""}),
            json!({"labels": {"a": "1.b"}}),
        ] {
            assert!(nlb(&bad, &[]).is_err(), "{bad}");
        }
        for bad in [
            json!({"instance-pool": {"id": "a"}}),
            json!({"healthcheck": {"mode": "tcp", "port": 1, "uri": "/"}}),
            json!({"healthcheck": {"mode": "http", "port": 1}}),
            json!({"healthcheck": {"port": 1, "interval": 5, "timeout": 6}}),
        ] {
            assert!(service(&bad).is_err(), "{bad}");
        }
    }
}
