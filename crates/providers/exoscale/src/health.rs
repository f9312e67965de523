use trimtab_core::text::listed;
use trimtab_core::{Backend, Health};

use crate::api::model::{CheckResult, MemberStatus};
use crate::resource::{Item, Listener};

/// The list of NLBs carries the results, so this costs no call.
pub(crate) fn health(resources: &[&Item]) -> Health {
    let listeners = || resources.iter().filter_map(|item| item.as_listener());
    let has =
        |listener: &Listener, result| listener.members.iter().any(|it| it.status == Some(result));
    let passes = |listener: &Listener| has(listener, CheckResult::Success);
    let failing = listeners().filter(|it| !passes(it) && has(it, CheckResult::Failure));
    let mut ports: Vec<_> = failing
        .filter_map(|listener| listener.settings.healthcheck.port)
        .collect();
    ports.sort_unstable();
    ports.dedup();
    if !ports.is_empty() {
        return Health::Failing(format!(
            "no member passes the check on TCP port {}: if the pods are ready, the pool's security \
             group needs an ingress rule for it from the public group public-nlb-healthcheck-sources",
            listed(ports)
        ));
    }
    if listeners().all(passes) {
        Health::Passing
    } else {
        Health::Unknown
    }
}

pub(crate) fn backends(item: &Item) -> Vec<Backend> {
    let backend = |member: &MemberStatus| Backend {
        name: listed(member.public_ip),
        healthy: member
            .status
            .filter(|it| *it != CheckResult::Unknown)
            .map(|it| it == CheckResult::Success),
    };
    item.as_listener()
        .iter()
        .flat_map(|listener| &listener.members)
        .map(backend)
        .collect()
}
