//! What the annotations say, checked against the API's limits.

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};
use trimtab_core::annotation::{Annotation, Reader, common};
use trimtab_core::request::{Request, TrafficPolicy};
use trimtab_core::text::quoted;
use trimtab_core::{KUBE_PROXY_PORT, Port, Protocol, Reference};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::annotations::*;
use crate::api::model::{CheckMode, HealthCheck, Strategy};
use crate::marks;

pub struct Config {
    /// `None` if the annotation is absent.
    pub(crate) external: Option<bool>,
    pub(crate) id: Option<Reference>,
    pub(crate) name: Option<Reference>,
    pub(crate) description: String,
    pub(crate) pool_id: Option<Uuid>,
    pub(crate) nodepool: Option<Reference>,
    /// Both spellings, as far as they are given.
    pub(crate) clusters: Vec<Reference>,
    pub(crate) strategy: Strategy,
    pub(crate) listener_name: Option<String>,
    pub(crate) listener_description: String,
    /// One for each of the request's ports.
    pub(crate) checks: Vec<HealthCheck>,
}

impl Config {
    pub(crate) fn parse(request: &Request, reader: &mut Reader) -> Self {
        let external = reader.get(&EXTERNAL);
        if let (Some(named), Some(false)) = (&request.load_balancer, external) {
            let external = Reference {
                source: EXTERNAL.key,
                target: "false".to_owned(),
            };
            reader.reject(named.contradicts(&external).message);
        }
        let is_borrowed = external == Some(true) || request.load_balancer.is_some();
        let why = "an existing NLB is never changed";
        let description = unless(is_borrowed, why, &DESCRIPTION, reader);
        unless(is_borrowed, why, &common::LABELS, reader);
        for fault in marks::label_faults(&request.labels) {
            reader.reject(format!("{}: {fault}", common::LABELS.key));
        }

        let nodepool = reader.reference(&NODEPOOL);
        let (has_no_nodepool, why) = (
            nodepool.is_none(),
            format!("it only qualifies {}", NODEPOOL.key),
        );
        let clusters = [&CLUSTER, &CLUSTER_ALIAS].map(|annotation| {
            let target = unless(has_no_nodepool, &why, annotation, reader)?;
            Some(Reference {
                source: annotation.key,
                target,
            })
        });
        let (has_several_ports, why) = (request.ports.len() != 1, "the Service has several ports");
        Self {
            external,
            id: reader.parse(&ID, uuid).map(|id| Reference {
                source: ID.key,
                target: id.to_string(),
            }),
            name: reader.reference(&NAME),
            description: description.unwrap_or_default(),
            pool_id: reader.parse(&POOL_ID, uuid),
            nodepool,
            clusters: clusters.into_iter().flatten().collect(),
            strategy: reader.parse(&STRATEGY, api_word).unwrap_or_default(),
            listener_name: unless(has_several_ports, why, &LISTENER_NAME, reader),
            listener_description: unless(has_several_ports, why, &LISTENER_DESCRIPTION, reader)
                .unwrap_or_default(),
            checks: checks(request, reader),
        }
    }
}

/// Reads an annotation, or says why it has no effect here.
fn unless(
    is_moot: bool,
    why: &str,
    annotation: &Annotation,
    reader: &mut Reader,
) -> Option<String> {
    if !is_moot {
        return reader.get(annotation);
    }
    if reader.given(annotation).is_some() {
        reader.not_honoured(annotation.key, why);
    }
    None
}

/// Only the form with hyphens: any other would differ from the output, and be overwritten by it.
fn uuid(text: &str) -> Option<Uuid> {
    text.parse().ok().map(Hyphenated::into_uuid)
}

fn api_word<T: DeserializeOwned>(word: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(word)).ok()
}

fn checks(request: &Request, reader: &mut Reader) -> Vec<HealthCheck> {
    let (interval, timeout) = (reader.get(&CHECK_INTERVAL), reader.get(&CHECK_TIMEOUT));
    if let Some((interval, timeout)) = interval
        .zip(timeout)
        .filter(|(interval, timeout)| timeout > interval)
    {
        reader.reject(format!(
            "{}: {} is not allowed: use at most the {interval}s of {}",
            CHECK_TIMEOUT.key,
            quoted(
                reader
                    .given(&CHECK_TIMEOUT)
                    .unwrap_or(&format!("{timeout}s"))
            ),
            CHECK_INTERVAL.key
        ));
    }
    let (mode, uri) = (
        reader.parse(&CHECK_MODE, api_word),
        reader.get::<String>(&CHECK_URI),
    );
    let (annotated_port, retries) = (reader.get(&CHECK_PORT), reader.get(&CHECK_RETRIES));

    let check = |port: &Port| {
        let port = annotated_port.unwrap_or_else(|| port_to_check(request, port));
        // kube-proxy accepts connections on Nodes with no pod too; only its HTTP status tells.
        let is_kube_proxy = port == KUBE_PROXY_PORT
            || request.traffic_policy
                == TrafficPolicy::Local {
                    health_check_node_port: port,
                };
        let (usual_mode, usual_uri) = if is_kube_proxy {
            (CheckMode::Http, "/healthz")
        } else {
            (CheckMode::Tcp, "/")
        };
        let mode = mode.unwrap_or(usual_mode);
        let uri =
            (mode != CheckMode::Tcp).then(|| uri.clone().unwrap_or_else(|| usual_uri.to_owned()));
        HealthCheck {
            mode,
            port: Some(port),
            uri,
            tls_sni: None,
            interval,
            timeout,
            retries,
        }
    };
    let checks: Vec<_> = request.ports.iter().map(check).collect();
    if uri.is_some() && checks.iter().all(|check| check.uri.is_none()) {
        reader.not_honoured(CHECK_URI.key, "a tcp check has no path");
    }
    checks
}

/// There are no UDP checks, so a UDP port borrows a TCP port that answers.
fn port_to_check(request: &Request, port: &Port) -> u16 {
    if let TrafficPolicy::Local {
        health_check_node_port,
    } = request.traffic_policy
    {
        return health_check_node_port;
    }
    let tcp_ports = || {
        request
            .ports
            .iter()
            .filter(|other| other.protocol == Protocol::Tcp)
    };
    let stand_in = tcp_ports()
        .find(|other| other.number == port.number)
        .or_else(|| tcp_ports().next());
    stand_in
        .and_then(|port| port.node_port)
        .unwrap_or(KUBE_PROXY_PORT)
}
