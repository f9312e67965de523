use std::collections::BTreeMap;

use serde_json::json;
use trimtab_core::cloud::CloudError;
use trimtab_core::{Backend, Health};

use crate::api::json::{items, path};
use crate::api::{Api, Call};
use crate::names::Path;
use crate::resource::Item;

/// Asks group by group, and stops at the first backend that passes.
pub(crate) async fn health(api: &Api, resources: &[&Item]) -> Result<Health, CloudError> {
    let Some(backend) = backend_service(resources) else {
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
            if is_local {
                "no Node has a pod of this Service"
            } else {
                "no Node is a backend"
            }
            .to_owned(),
        ));
    }
    let mut has_results = false;
    for group in groups {
        let results = results(api, backend, group).await?;
        if results.values().any(|passes| *passes) {
            return Ok(Health::Passing);
        }
        has_results |= !results.is_empty();
    }
    let port = check
        .and_then(|check| check.spec.check())
        .map_or(0, |check| check.port);
    let suspect = if is_local {
        "a pod is ready"
    } else {
        "kube-proxy answers there"
    };
    Ok(if has_results {
        Health::Failing(format!(
            "no Node passes the check on port {port}: see that {suspect}, and that the firewall rule for health checks has the Nodes' tag"
        ))
    } else {
        Health::Unknown
    })
}

pub(crate) async fn backends(
    api: &Api,
    item: &Item,
    all: &[&Item],
) -> Result<Vec<Backend>, CloudError> {
    let Some(members) = item.spec.members().filter(|it| !it.0.is_empty()) else {
        return Ok(Vec::new());
    };
    let results = match backend_service(all) {
        Some(backend) => results(api, backend, item).await?,
        None => BTreeMap::new(),
    };
    Ok(members
        .0
        .iter()
        .map(|name| Backend {
            name: name.clone(),
            healthy: results.get(name).copied(),
        })
        .collect())
}

fn backend_service<'a>(resources: &[&'a Item]) -> Option<&'a Path> {
    resources
        .iter()
        .find_map(|item| item.spec.rule())
        .map(|rule| &rule.backend)
}

/// Whether each instance of a group passes, for any forwarding rule.
async fn results(
    api: &Api,
    backend: &Path,
    group: &Item,
) -> Result<BTreeMap<String, bool>, CloudError> {
    let (method, body) = (
        backend.join("getHealth"),
        json!({"group": group.path.url()}),
    );
    let answer = api
        .read(Call::post(
            "regionBackendServices.getHealth",
            &method,
            &body,
        ))
        .await?;
    let mut results = BTreeMap::new();
    for it in items(&answer["healthStatus"]) {
        *results
            .entry(path(&it["instance"]).name().to_owned())
            .or_default() |= it["healthState"] == "HEALTHY" || it["ipv6HealthState"] == "HEALTHY";
    }
    Ok(results)
}
