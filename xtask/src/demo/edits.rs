//! The edits that the demo makes to a running load balancer.

use k8s_openapi::api::core::v1::ServicePort;
use serde_json::{Value, json};

const FIRST_EXTRA_PORT: i32 = 8443;

pub struct Edit {
    pub title: String,
    /// A JSON merge patch for the Service.
    pub patch: Value,
}

/// The two changes for which GCP's forwarding rules have to be replaced.
pub fn for_gcp_example() -> Vec<Edit> {
    let external = json!({"networking.gke.io/load-balancer-type": "External"});
    vec![
        Edit {
            title: "TCP → UDP".to_owned(),
            patch: json!({"spec": {"ports": [{"port": 7007, "protocol": "UDP"}]}}),
        },
        Edit {
            title: "internal → external".to_owned(),
            patch: json!({"metadata": {"annotations": external}}),
        },
    ]
}

pub fn add_port(mut ports: Vec<ServicePort>) -> Edit {
    let mut number = FIRST_EXTRA_PORT;
    while ports.iter().any(|port| port.port == number) {
        number += 1;
    }
    ports.push(ServicePort {
        port: number,
        ..ServicePort::default()
    });
    // A Service with several ports must name them all.
    for (index, port) in ports.iter_mut().enumerate() {
        port.name.get_or_insert_with(|| format!("port-{index}"));
    }
    Edit {
        title: format!("add TCP/{number}"),
        patch: json!({"spec": {"ports": ports}}),
    }
}
