use serde_json::json;
use trimtab_core::Health;
use trimtab_core::cloud::CloudError;

use crate::api::json::items;
use crate::api::{Api, Call};
use crate::resource::Item;

/// Asks group by group, and stops at the first backend that passes.
pub(crate) async fn health(api: &Api, resources: &[&Item]) -> Result<Health, CloudError> {
    let Some(backend) =
        resources.iter().find_map(|item| item.spec.rule()).map(|rule| &rule.backend)
    else {
        return Ok(Health::Unknown);
    };
    let check = resources.iter().find(|item| item.spec.check().is_some());
    let is_local = check.is_some_and(|check| !check.is_shared);
    let groups: Vec<_> = resources
        .iter()
        .filter(|item| item.spec.members().is_some_and(|it| !it.0.is_empty()))
        .collect();
    if groups.is_empty() {
        return Ok(Health::Failing(
            if is_local { "no Node has a pod of this Service" } else { "no Node is a backend" }
                .to_owned(),
        ));
    }
    let mut has_results = false;
    for group in groups {
        let (path, body) = (backend.join("getHealth"), json!({"group": group.path.url()}));
        let answer = api.read(Call::post("regionBackendServices.getHealth", &path, &body)).await?;
        if items(&answer["healthStatus"])
            .any(|it| it["healthState"] == "HEALTHY" || it["ipv6HealthState"] == "HEALTHY")
        {
            return Ok(Health::Passing);
        }
        has_results |= items(&answer["healthStatus"]).next().is_some();
    }
    let port = check.and_then(|check| check.spec.check()).map_or(0, |check| check.port);
    let suspect = if is_local { "a pod is ready" } else { "kube-proxy answers there" };
    Ok(if has_results {
        Health::Failing(format!(
            "no Node passes the check on port {port}: see that {suspect}, and that the firewall rule for health checks has the Nodes' tag"
        ))
    } else {
        Health::Unknown
    })
}
