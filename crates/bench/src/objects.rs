//! Kubernetes objects of a realistic size.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

const NODE_NETWORK: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 0);
const POD_NETWORK: Ipv4Addr = Ipv4Addr::new(10, 64, 0, 0);
const EXTRA_LABELS_PER_NODE: u32 = 14;
const IMAGES_PER_NODE: u32 = 50;
const NODE_CONDITIONS: [&str; 5] = [
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
    "Ready",
];

fn address(network: Ipv4Addr, host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(network.to_bits() + host)
}

/// Each Node has a /24 for its pods.
pub fn pod_address(node: u16, host: u8) -> Ipv4Addr {
    address(POD_NETWORK, 256 * u32::from(node) + u32::from(host))
}

/// A Node as its kubelet reports it.
pub fn node(number: u16, provider_id: &str) -> Value {
    let name = format!("node-{number}");
    let mut labels = json!({
        "kubernetes.io/hostname": name,
        "cloud.google.com/gke-nodepool": "workers",
    });
    for index in 0..EXTRA_LABELS_PER_NODE {
        let key = format!("node.example.com/property-{index}");
        labels[key] = format!("value-of-property-{index}").into();
    }
    let capacity = json!({
        "cpu": "16",
        "memory": "65841212Ki",
        "ephemeral-storage": "98831908Ki",
        "pods": "110",
    });
    json!({
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": {"node.alpha.kubernetes.io/ttl": "0"},
        },
        "spec": {"providerID": provider_id},
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": address(NODE_NETWORK, number.into())},
                {"type": "Hostname", "address": name},
            ],
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": NODE_CONDITIONS.map(node_condition),
            "images": (0..IMAGES_PER_NODE).map(image).collect::<Value>(),
        },
    })
}

fn node_condition(kind: &str) -> Value {
    json!({
        "type": kind,
        "status": if kind == "Ready" { "True" } else { "False" },
        "reason": "KubeletSaysSo",
        "message": "as the kubelet has found",
        "lastHeartbeatTime": "2026-01-01T00:00:00Z",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    })
}

fn image(number: u32) -> Value {
    let repository = format!("registry.example.com/platform/application-{number}");
    let by_digest = format!("{repository}@sha256:{number:064}");
    let by_tag = format!("{repository}:v1.{number}.0");
    json!({"names": [by_digest, by_tag], "sizeBytes": 100_000_000 + number})
}

pub fn load_balancer(number: usize, cloud: &str) -> Value {
    json!({
        "metadata": {"name": format!("web-{number}")},
        "spec": {
            "type": "LoadBalancer",
            "loadBalancerClass": format!("trimtab.dev/{cloud}"),
            "ports": [{"port": 80}],
        },
    })
}

/// A Service of the type ClusterIP.
pub fn plain_service(name: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": "platform"});
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "selector": labels,
            "ports": [{"name": "http", "port": 80}, {"name": "metrics", "port": 9090}],
        },
    })
}

/// A ready pod, as an EndpointSlice lists it.
pub fn endpoint(node: u16, host: u8) -> Value {
    let pod = format!("pod-{node}-{host}");
    json!({
        "addresses": [pod_address(node, host)],
        "conditions": {"ready": true},
        "nodeName": format!("node-{node}"),
        "targetRef": {"kind": "Pod", "namespace": "default", "name": pod},
    })
}

/// One of the slices of a [`plain_service`].
pub fn endpoint_slice(service: &str, endpoints: &[Value]) -> Value {
    json!({
        "metadata": {
            "generateName": format!("{service}-"),
            "labels": {"kubernetes.io/service-name": service},
        },
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}, {"name": "metrics", "port": 9090}],
        "endpoints": endpoints,
    })
}
