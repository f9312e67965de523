//! Opens the readiness gate of pods once the load balancer can reach them.

use std::time::Duration;

use serde_json::json;
use trimtab_core::companion::{Kind, Visit};
use trimtab_core::{ObjectName, Problems};

use super::{Negs, Notes};
use crate::api::json::items;

const PODS: Kind = Kind {
    group: "",
    version: "v1",
    kind: "Pod",
    plural: "pods",
};
const GATE: &str = "cloud.google.com/load-balancer-neg-ready";
/// After this a gate opens anyway, so that a broken check cannot hold a rollout for ever.
const PATIENCE: Duration = Duration::from_secs(600);

impl Negs {
    /// Returns whether any gate is still closed.
    pub(super) async fn open_gates(&self, visit: &Visit<'_>, notes: &Notes) -> bool {
        let mut is_waiting = false;
        for (ip, name) in &notes.waiting_pods {
            let name = ObjectName {
                name: name.clone(),
                ..visit.object.name()
            };
            let opened = open_gate(visit, &name, reason(ip, notes)).await;
            is_waiting |= !opened
                .inspect_err(|error| tracing::warn!(pod = %name, "cannot open the gate: {error}"))
                .unwrap_or(true);
        }
        is_waiting
    }
}

/// Why the pod with this IP need not wait, if it need not.
fn reason(ip: &str, notes: &Notes) -> Option<&'static str> {
    let members = || notes.observed.iter().flat_map(|group| &group.members);
    let mut own = members()
        .filter(|(endpoint, _)| endpoint.ip == ip)
        .peekable();
    own.peek()?;
    if own.any(|(_, healths)| healths.iter().any(|health| health == "HEALTHY")) {
        return Some("LoadBalancerNegReady");
    }
    // A group that is about to be attached has no health yet either, and must still be waited for.
    let is_to_be_attached = notes
        .request
        .as_ref()
        .is_none_or(|request| !request.targets.is_empty());
    let is_checked = is_to_be_attached || members().any(|(_, healths)| !healths.is_empty());
    (!is_checked).then_some("LoadBalancerNegWithoutHealthCheck")
}

/// Returns whether there is nothing more to wait for.
async fn open_gate(
    visit: &Visit<'_>,
    name: &ObjectName,
    reason: Option<&str>,
) -> Result<bool, Problems> {
    let Some(pod) = visit.cluster.get(PODS, name).await? else {
        return Ok(true);
    };
    let has_gate =
        items(&pod.content()["spec"]["readinessGates"]).any(|gate| gate["conditionType"] == GATE);
    if !has_gate
        || pod
            .condition(GATE)
            .is_some_and(|condition| condition["status"] == "True")
    {
        return Ok(true);
    }
    let is_overdue = pod
        .created()
        .and_then(|created| created.elapsed().ok())
        .is_some_and(|age| age > PATIENCE);
    let Some(reason) = reason.or(is_overdue.then_some("LoadBalancerNegTimeout")) else {
        return Ok(false);
    };
    visit
        .cluster
        .set_condition(
            PODS,
            &pod,
            json!({"type": GATE, "status": "True", "reason": reason}),
        )
        .await?;
    Ok(true)
}
