use trimtab_core::Health;
use trimtab_core::text::listed;

use crate::api::model::CheckResult;
use crate::resource::{Item, Listener};

/// The list of NLBs carries the results, so this costs no call.
pub(crate) fn health(resources: &[&Item]) -> Health {
    let listeners = || resources.iter().filter_map(|item| item.as_listener());
    let passes = |listener: &Listener| listener.results.contains(&CheckResult::Success);
    let failing =
        listeners().filter(|it| !passes(it) && it.results.contains(&CheckResult::Failure));
    let mut ports: Vec<_> =
        failing.filter_map(|listener| listener.settings.healthcheck.port).collect();
    ports.sort_unstable();
    ports.dedup();
    if !ports.is_empty() {
        return Health::Failing(format!(
            "no member passes the check on TCP port {}: if the pods are ready, the pool's security \
             group needs an ingress rule for it from the public group public-nlb-healthcheck-sources",
            listed(ports)
        ));
    }
    if listeners().all(passes) { Health::Passing } else { Health::Unknown }
}
