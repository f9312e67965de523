//! What a rollback goes back to: the annotations that last worked, on the ports that remain.

use crate::engine::record::AppliedRequest;
use crate::k8s::metadata::{Annotated, Author};
use crate::k8s::service::Service;
use crate::model::annotation::common::{
    DELETION_POLICY, IGNORE, NODE_SELECTOR, PAUSED, SOURCE_RANGES,
};
use crate::model::network::Port;

/// These never force a replacement, and their old values could expose or lose something.
const NEVER_ROLLED_BACK: [&str; 5] = [
    DELETION_POLICY.key,
    IGNORE.key,
    NODE_SELECTOR.key,
    PAUSED.key,
    SOURCE_RANGES.key,
];

/// What to remember of a Service that the cloud matches.
pub(super) fn applied_request(service: &Service) -> AppliedRequest {
    let mut applied = AppliedRequest {
        ports: service.ports().iter().map(Port::to_string).collect(),
        ..AppliedRequest::default()
    };
    for (key, annotated) in &service.metadata.annotations {
        if annotated.author.is_user() && !NEVER_ROLLED_BACK.contains(&key.as_str()) {
            applied.given.insert(key.clone(), annotated.value.clone());
        }
    }
    applied
}

/// Returns `None` if none of the old ports is left, since kube-proxy no longer serves those.
pub(super) fn fallback(service: &Service, applied: &AppliedRequest) -> Option<Service> {
    let mut fallback = service.clone();
    let named_ports = service.spec.ports.iter().zip(&service.spec.port_names);
    (fallback.spec.ports, fallback.spec.port_names) = named_ports
        .filter(|(port, _)| applied.ports.contains(&port.to_string()))
        .map(|(port, name)| (*port, name.clone()))
        .unzip();
    if fallback.spec.ports.is_empty() {
        return None;
    }
    let annotations = &mut fallback.metadata.annotations;
    annotations.retain(|key, annotated| {
        !annotated.author.is_user() || NEVER_ROLLED_BACK.contains(&key.as_str())
    });
    for (key, value) in &applied.given {
        let annotated = Annotated {
            value: value.clone(),
            author: Author::User,
        };
        annotations.insert(key.clone(), annotated);
    }
    Some(fallback)
}
