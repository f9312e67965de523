//! The results of the health checks. The list of NLBs carries them, so they cost no call.

use std::collections::BTreeSet;

use trimtab_core::text::listed;
use trimtab_core::{Backend, BackendGroup, Health, HealthSummary, KUBE_PROXY_PORT};

use crate::annotations::CHECK_PORT;
use crate::model::{CheckResult, MemberStatus};
use crate::resource::{Item, Listener};

pub(crate) fn health(resources: &[&Item]) -> Health {
    let listeners: Vec<&Listener> = resources
        .iter()
        .filter_map(|resource| resource.as_listener())
        .collect();
    Health {
        summary: summary(&listeners),
        groups: listeners.into_iter().map(group).collect(),
    }
}

fn summary(listeners: &[&Listener]) -> HealthSummary {
    let mut failing_ports = BTreeSet::new();
    let mut is_known = true;
    for listener in listeners {
        if has_result(listener, CheckResult::Success) {
            continue;
        }
        is_known = false;
        if has_result(listener, CheckResult::Failure) {
            failing_ports.extend(listener.settings.healthcheck.port);
        }
    }
    if !failing_ports.is_empty() {
        HealthSummary::Failing(likely_cause(&failing_ports))
    } else if is_known {
        HealthSummary::Passing
    } else {
        HealthSummary::Unknown
    }
}

fn has_result(listener: &Listener, result: CheckResult) -> bool {
    let mut members = listener.members.iter();
    members.any(|member| member.status == Some(result))
}

fn likely_cause(ports: &BTreeSet<u16>) -> String {
    let condition = if ports.contains(&KUBE_PROXY_PORT) {
        format!(
            "that port is kube-proxy's, so if the Nodes run none, as on SKS with Cilium, set {} to \
             a TCP port on which they answer; otherwise",
            CHECK_PORT.key
        )
    } else {
        "if the pods are ready,".to_owned()
    };
    format!(
        "no member passes the check on TCP port {}: {condition} the pool's security group needs an \
         ingress rule for it from the public group public-nlb-healthcheck-sources",
        listed(ports)
    )
}

fn group(listener: &Listener) -> BackendGroup {
    BackendGroup {
        resource: listener.key(),
        backends: listener.members.iter().map(backend).collect(),
        pods: None,
    }
}

fn backend(member: &MemberStatus) -> Backend {
    Backend {
        name: listed(member.public_ip),
        healthy: match member.status {
            Some(CheckResult::Success) => Some(true),
            Some(CheckResult::Failure) => Some(false),
            Some(CheckResult::Unknown) | None => None,
        },
        pod_ip: None,
    }
}
