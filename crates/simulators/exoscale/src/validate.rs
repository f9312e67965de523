//! The rules for request bodies.

use std::ops::RangeInclusive;

use serde_json::Value;

type Checked = Result<(), String>;

pub(crate) fn nlb(body: &Value, required: &[&str]) -> Checked {
    fields(body, required, |name, value| match name {
        "name" | "description" => Some(text(value)),
        "labels" => Some(
            value
                .as_object()
                .is_some_and(|all| all.iter().all(is_label)),
        ),
        _ => None,
    })
}

pub(crate) fn service(body: &Value, is_new: bool) -> Checked {
    let all = [
        "name",
        "instance-pool",
        "protocol",
        "strategy",
        "port",
        "target-port",
        "healthcheck",
    ];
    fields(
        body,
        if is_new { &all } else { &[] },
        |name, value| match name {
            "name" | "description" => Some(text(value)),
            "instance-pool" if is_new => Some(value["id"].is_string()),
            "protocol" => Some(one_of(value, &["tcp", "udp"])),
            "strategy" => Some(one_of(
                value,
                &["round-robin", "source-hash", "maglev-hash"],
            )),
            "port" | "target-port" => Some(within(value, 1..=65535)),
            "healthcheck" => Some(value.is_object()),
            _ => None,
        },
    )?;
    body.get("healthcheck").map_or(Ok(()), health_check)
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

/// `rule` gives `None` for an unknown field.
fn fields(body: &Value, required: &[&str], rule: impl Fn(&str, &Value) -> Option<bool>) -> Checked {
    let body = body.as_object().ok_or("the body is not an object")?;
    if let Some(name) = required.iter().find(|name| !body.contains_key(**name)) {
        return Err(format!("{name} is required"));
    }
    body.iter()
        .try_for_each(|(name, value)| match rule(name, value) {
            Some(true) => Ok(()),
            Some(false) => Err(format!("invalid {name}: {value}")),
            None => Err(format!("unknown field {name}")),
        })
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

fn is_label((key, value): (&String, &Value)) -> bool {
    [key, value.as_str().unwrap_or_default()]
        .iter()
        .all(|text| {
            let mut bytes = text.bytes();
            text.len() <= 128
                && bytes
                    .clone()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"*+!-_?".contains(&byte))
                && bytes.next().is_some_and(|first| !first.is_ascii_digit())
        })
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
            assert!(service(&bad, false).is_err(), "{bad}");
        }
    }
}
