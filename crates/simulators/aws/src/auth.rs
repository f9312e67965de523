//! Checks a signature of version 4, which moto does not.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use trimtab_simulator_kit::Request;

use crate::moto::Service;
use crate::settings::{KEY, REGION, SECRET};
use crate::wire::{Outcome, Refusal, require};

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn hash(text: &str) -> String {
    hex(digest(&SHA256, text.as_bytes()))
}

fn sign(key: Vec<u8>, text: &str) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
    hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
}

fn is_in_scope(service: Service, scope: &str) -> bool {
    let region = match service {
        Service::Iam => "us-east-1",
        _ => REGION,
    };
    scope.ends_with(&format!("/{region}/{}/aws4_request", service.name()))
}

/// Returns the service that the request was signed for.
pub(crate) fn check(request: &Request) -> Outcome<Service> {
    let header = |name| request.header(name).unwrap_or_default();
    let part = |name: &str| {
        let mut parts = header("authorization").split([' ', ',']);
        parts
            .find_map(|part| part.strip_prefix(name))
            .unwrap_or_default()
    };
    let (key, scope) = part("Credential=").split_once('/').unwrap_or_default();
    let message = "The security token included in the request is invalid";
    require(key == KEY, "InvalidClientTokenId", message)?;

    let names = part("SignedHeaders=");
    let headers: String = names
        .split(';')
        .map(|name| format!("{name}:{}\n", header(name)))
        .collect();
    let body = hash(&request.body);
    let canonical = format!(
        "{}\n{}\n\n{headers}\n{names}\n{body}",
        request.method, request.path
    );
    let date = header("x-amz-date");
    let signed = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", hash(&canonical));
    let signing_key = scope
        .split('/')
        .fold(format!("AWS4{SECRET}").into_bytes(), sign);
    let is_signed = hex(sign(signing_key, &signed)) == part("Signature=");

    let service = Service::ALL
        .into_iter()
        .find(|service| is_in_scope(*service, scope));
    service.filter(|_| is_signed).ok_or_else(|| {
        let message = format!("The canonical request should have been {canonical}");
        Refusal::new("SignatureDoesNotMatch", message)
    })
}
