//! Verifies EXO2-HMAC-SHA256.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use trimtab_simulator_kit::Request;

/// `now` is in Unix seconds.
pub(crate) fn verify(
    request: &Request,
    keys: &BTreeMap<String, String>,
    now: i64,
) -> Result<(), &'static str> {
    let header = request
        .header("authorization")
        .ok_or("Missing authorization")?;
    let parts = header
        .strip_prefix("EXO2-HMAC-SHA256 ")
        .ok_or("Unknown authorization scheme")?;
    let parts: BTreeMap<_, _> = parts
        .split(',')
        .filter_map(|part| part.split_once('='))
        .collect();
    let part = |name| parts.get(name).copied().ok_or("Incomplete authorization");

    let secret = keys
        .get(part("credential")?)
        .ok_or("Invalid key or request signature")?;
    let expires = part("expires")?;
    if !expires.parse().is_ok_and(|expires: i64| expires >= now) {
        return Err("The request has expired");
    }
    let query: BTreeMap<_, _> = request.query.iter().cloned().collect();
    let names: Vec<_> = query.keys().map(String::as_str).collect();
    if part("signed-query-args").unwrap_or_default() != names.join(";") {
        return Err("Unsigned query arguments");
    }
    let values: String = query.into_values().collect();
    let line = format!("{} {}", request.method, request.path);
    let signed = [line.as_str(), &request.body, &values, "", expires].join("\n");
    let signature = BASE64_STANDARD
        .decode(part("signature")?)
        .map_err(|_| "Malformed signature")?;
    hmac::verify(
        &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        signed.as_bytes(),
        &signature,
    )
    .map_err(|_| "Invalid key or request signature")
}

#[cfg(test)]
mod tests {
    use trimtab_simulator_kit::HeaderMap;

    use super::*;
    use crate::account::{KEY, SECRET};

    const EXPIRES: i64 = 1_800_000_000;

    fn check(request: &Request, now: i64) -> Result<(), &'static str> {
        verify(request, &[(KEY.to_owned(), SECRET.to_owned())].into(), now)
    }

    fn authorization(value: &str) -> HeaderMap {
        [("authorization".parse().unwrap(), value.parse().unwrap())]
            .into_iter()
            .collect()
    }

    /// Signed by the vendor's own Python signer, as is the one with a query.
    fn with_body() -> Request {
        Request {
            method: "POST".into(),
            path: "/v2/load-balancer".into(),
            query: Vec::new(),
            body: r#"{"name":"web"}"#.into(),
            form: Vec::new(),
            headers: authorization(&format!(
                "EXO2-HMAC-SHA256 credential={KEY},expires={EXPIRES},\
                 signature=idHjLXTDNUtsoIkBAsDsrhCR3TGWv7Tbsp89bkuXHnI="
            )),
        }
    }

    #[test]
    fn the_vendors_signatures_pass() {
        let with_query = Request {
            method: "GET".into(),
            path: "/v2/instance".into(),
            query: vec![
                ("manager-type".into(), "instance-pool".into()),
                (
                    "manager-id".into(),
                    "11111111-2222-3333-4444-555555555555".into(),
                ),
            ],
            body: String::new(),
            form: Vec::new(),
            headers: authorization(&format!(
                "EXO2-HMAC-SHA256 credential={KEY},signed-query-args=manager-id;manager-type,\
                 expires={EXPIRES},signature=h1EY594YaJdoVaQnD84jCtUIGUh0QwFuoFls3kgiqjc="
            )),
        };
        assert_eq!(check(&with_body(), EXPIRES), Ok(()));
        assert_eq!(check(&with_query, EXPIRES), Ok(()));
    }

    #[test]
    fn a_changed_or_expired_request_fails() {
        let changed = Request {
            body: "{}".into(),
            ..with_body()
        };
        assert!(check(&changed, EXPIRES).is_err());
        assert!(check(&with_body(), EXPIRES + 1).is_err());
    }
}
