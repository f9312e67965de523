//! Kubernetes objects of a realistic size.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

/// As a kubelet reports it, with its 50 images.
pub fn node(number: u16, provider_id: &str) -> Value {
    let name = format!("node-{number}");
    let mut labels: Value = (0..14)
        .map(|it| {
            (
                format!("node.example.com/property-{it}"),
                format!("value-of-property-{it}"),
            )
        })
        .collect();
    (
        labels["kubernetes.io/hostname"],
        labels["cloud.google.com/gke-nodepool"],
    ) = (json!(name), json!("workers"));
    let image = |it: u32| {
        let repository = format!("registry.example.com/platform/application-{it}");
        json!({"names": [format!("{repository}@sha256:{it:064}"), format!("{repository}:v1.{it}.0")], "sizeBytes": 100_000_000 + it})
    };
    let condition = |kind: &str| {
        let time = "2026-01-01T00:00:00Z";
        json!({"type": kind, "status": "False", "reason": "KubeletSaysSo", "message": "as the kubelet has found", "lastHeartbeatTime": time, "lastTransitionTime": time})
    };
    let capacity = json!({"cpu": "16", "memory": "65841212Ki", "ephemeral-storage": "98831908Ki", "pods": "110"});
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": {"node.alpha.kubernetes.io/ttl": "0"}},
        "spec": {"providerID": provider_id},
        "status": {
            "addresses": [{"type": "InternalIP", "address": Ipv4Addr::from_bits(0x0a80_0000 + u32::from(number))}, {"type": "Hostname", "address": name}],
            "capacity": capacity, "allocatable": capacity,
            "conditions": (["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "Ready"].map(condition)),
            "images": (0..50).map(image).collect::<Value>(),
        },
    })
}

pub fn load_balancer(number: usize, cloud: &str) -> Value {
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": format!("trimtab.dev/{cloud}"), "ports": [{"port": 80}]});
    json!({"metadata": {"name": format!("web-{number}")}, "spec": spec})
}

pub fn other_service(number: usize) -> Value {
    let name = format!("other-{number}");
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": "platform"});
    json!({"metadata": {"name": name, "labels": labels}, "spec": {"selector": labels, "ports": [{"name": "http", "port": 80}, {"name": "metrics", "port": 9090}]}})
}

/// The three pods of an [`other_service`].
pub fn endpoint_slice(number: usize) -> Value {
    let service = format!("other-{number}");
    let endpoint = |pod: usize| {
        json!({
            "addresses": [Ipv4Addr::from_bits(0x0a40_0000 + pod as u32)],
            "conditions": {"ready": true},
            "nodeName": format!("node-{}", pod % 1000 + 1),
            "targetRef": {"kind": "Pod", "namespace": "default", "name": format!("{service}-{pod}")},
        })
    };
    json!({
        "metadata": {"name": format!("{service}-abcde"), "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}, {"name": "metrics", "port": 9090}],
        "endpoints": (3 * number..3 * number + 3).map(endpoint).collect::<Value>(),
    })
}
