//! Checks a signature of version 4, which moto does not.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use trimtab_simulator_kit::Request;

use crate::moto::Service;
use crate::wire::{Outcome, Refusal, require};
use crate::{KEY, REGION, SECRET};

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn sign(key: Vec<u8>, text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes())
        .as_ref()
        .to_vec()
}

/// The service that the request was signed for.
pub(crate) fn check(request: &Request) -> Outcome<Service> {
    let header = request.header("authorization").unwrap_or_default();
    let part = |name: &str| {
        header
            .split([' ', ','])
            .find_map(|part| part.strip_prefix(name))
            .unwrap_or_default()
    };
    let (key, scope) = part("Credential=").split_once('/').unwrap_or_default();
    require(
        key == KEY,
        "InvalidClientTokenId",
        "The security token included in the request is invalid",
    )?;

    let names = part("SignedHeaders=");
    let headers: String = names
        .split(';')
        .map(|name| format!("{name}:{}\n", request.header(name).unwrap_or_default()))
        .collect();
    let hash = |text: &str| hex(digest(&SHA256, text.as_bytes()));
    let canonical = format!(
        "{}\n{}\n\n{headers}\n{names}\n{}",
        request.method,
        request.path,
        hash(&request.body)
    );
    let signed = format!(
        "AWS4-HMAC-SHA256\n{}\n{scope}\n{}",
        request.header("x-amz-date").unwrap_or_default(),
        hash(&canonical)
    );
    let signature = sign(
        scope
            .split('/')
            .fold(format!("AWS4{SECRET}").into_bytes(), sign),
        &signed,
    );
    let is_in_scope = |service: &Service| {
        let region = if *service == Service::Iam {
            "us-east-1"
        } else {
            REGION
        };
        scope.ends_with(&format!("/{region}/{}/aws4_request", service.name()))
    };
    let service = Service::ALL
        .into_iter()
        .find(is_in_scope)
        .filter(|_| hex(signature) == part("Signature="));
    service.ok_or_else(|| {
        Refusal::new(
            "SignatureDoesNotMatch",
            format!("The canonical request should have been {canonical}"),
        )
    })
}
