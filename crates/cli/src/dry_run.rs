//! What `kubectl apply` would make of a manifest, by a dry run on the server.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Map, Value, json};
use trimtab_core::ObjectName;

use crate::manifest::Manifest;
use crate::session::answer;

const CALLS_AT_ONCE: usize = 8;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// An exported manifest has these, and applying it changes none of them.
const SERVERS_OWN: [&str; 6] = [
    "resourceVersion",
    "uid",
    "creationTimestamp",
    "generation",
    "managedFields",
    "finalizers",
];

pub(crate) struct Applied {
    pub(crate) name: ObjectName,
    pub(crate) service: Service,
    /// Where the real thing may come out otherwise than the reader expects.
    pub(crate) caveats: Vec<String>,
}

pub(crate) async fn apply_all(
    client: &Client,
    manifests: Vec<Manifest>,
) -> anyhow::Result<Vec<Applied>> {
    let (mut named, mut seen) = (Vec::new(), BTreeSet::new());
    for manifest in manifests {
        let name = manifest.name(client.default_namespace())?;
        ensure!(
            seen.insert(name.clone()),
            "the file holds {name} twice: remove one of them"
        );
        named.push((name, manifest.0));
    }
    let apply = async |(name, object): (ObjectName, Value)| {
        apply(client, &name, object).await.map_err(|error| {
            // For an unknown field, the server first quotes the whole object.
            let why = format!("{error:#}");
            anyhow!(
                "Kubernetes would not apply {name}: {}",
                why.rsplit("strict decoding error: ")
                    .next()
                    .unwrap_or_default()
            )
        })
    };
    stream::iter(named)
        .map(apply)
        .buffered(CALLS_AT_ONCE)
        .try_collect()
        .await
}

async fn apply(client: &Client, name: &ObjectName, mut object: Value) -> anyhow::Result<Applied> {
    object["status"].take();
    for field in SERVERS_OWN {
        object["metadata"][field].take();
    }
    let object = without_nulls(object);
    let services = Api::<Service>::namespaced(client.clone(), &name.namespace);
    let (live, mut caveats) = (answer(services.get_opt(&name.name)).await?, Vec::new());
    let service = match &live {
        None => create(client, name, object).await?,
        Some(live) => {
            let last = live
                .metadata
                .annotations
                .as_ref()
                .and_then(|all| all.get(LAST_APPLIED));
            let (manager, patch) = match (
                last.and_then(|it| serde_json::from_str(it).ok()),
                applier(live),
            ) {
                (None, Some(manager)) => (manager, Patch::Apply(object)),
                (last, _) => {
                    let note = "it has no record of an earlier apply, so, as with kubectl, what the file leaves out stays";
                    caveats.extend(last.is_none().then(|| note.to_owned()));
                    (
                        "kubectl-client-side-apply",
                        Patch::Merge(merge_patch(&last.unwrap_or_default(), object, &json!(live))),
                    )
                }
            };
            answer(services.patch(&name.name, &params(manager, &patch), &patch)).await?
        }
    };
    let old_ports = live.as_ref().map(node_ports).unwrap_or_default();
    if live.is_none() || !node_ports(&service).is_subset(&old_ports) {
        caveats.push("Kubernetes allocates UIDs and node ports only on a real apply, so new ones are stand-ins".to_owned());
    }
    Ok(Applied {
        name: name.clone(),
        service,
        caveats,
    })
}

/// A namespace that does not exist yet takes no dry run, so another place stands in for it.
async fn create(client: &Client, name: &ObjectName, object: Value) -> anyhow::Result<Service> {
    let create_as = async |namespace: &str, name: &str| {
        let mut object = object.clone();
        (object["metadata"]["namespace"], object["metadata"]["name"]) =
            (json!(namespace), json!(name));
        let patch = Patch::Apply(object);
        Api::<Service>::namespaced(client.clone(), namespace)
            .patch(name, &params("kubectl", &patch), &patch)
            .await
    };
    let created = answer(async {
        match create_as(&name.namespace, &name.name).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                create_as(
                    client.default_namespace(),
                    &format!("plan-{}", uuid::Uuid::new_v4()),
                )
                .await
            }
            created => created,
        }
    });
    let mut service = created.await?;
    (service.metadata.namespace, service.metadata.name) =
        (Some(name.namespace.clone()), Some(name.name.clone()));
    Ok(service)
}

fn params(manager: &str, patch: &Patch<Value>) -> PatchParams {
    let force = matches!(patch, Patch::Apply(_));
    PatchParams {
        dry_run: true,
        force,
        field_manager: Some(manager.to_owned()),
        ..Default::default()
    }
    .validation_strict()
}

/// Whoever applies the Service's ports on the server.
fn applier(live: &Service) -> Option<&str> {
    let mut entries = live
        .metadata
        .managed_fields
        .iter()
        .flatten()
        .filter(|it| it.operation.as_deref() == Some("Apply"));
    entries
        .find(|it| {
            it.fields_v1
                .as_ref()
                .is_some_and(|all| all.0["f:spec"]["f:ports"].is_object())
        })?
        .manager
        .as_deref()
}

fn node_ports(service: &Service) -> BTreeSet<i32> {
    let ports = service.spec.iter().flat_map(|spec| {
        spec.ports
            .iter()
            .flatten()
            .map(|it| it.node_port)
            .chain([spec.health_check_node_port])
    });
    ports.flatten().collect()
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key, without_nulls(it)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        plain => plain,
    }
}

/// Sets what the file says, and removes what only the last apply said. Ports merge by their number.
fn merge_patch(last: &Value, new: Value, live: &Value) -> Value {
    let mut patch = with_removals(last, new);
    let ports = |service: &Value| {
        service["spec"]["ports"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    };
    let (last, mut kept, mut merged) = (ports(last), ports(live), Vec::new());
    let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    let twin = |among: &[Value], port: &Value| {
        let same = (0..among.len()).filter(|it| among[*it]["port"] == port["port"]);
        same.min_by_key(|it| protocol(&among[*it]) != protocol(port))
    };
    for port in ports(&patch) {
        let mut fields = twin(&kept, &port)
            .and_then(|it| kept.remove(it).as_object().cloned())
            .unwrap_or_default();
        let before = twin(&last, &port).map_or(&Value::Null, |it| &last[it]);
        fields.extend(
            with_removals(before, port)
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
        merged.push(without_nulls(fields.into()));
    }
    merged.extend(kept.into_iter().filter(|port| twin(&last, port).is_none()));
    if let Some(spec) = patch.get_mut("spec").and_then(Value::as_object_mut) {
        spec.insert("ports".to_owned(), merged.into());
    }
    patch
}

/// Within a map that has gone, only the keys of the last apply go: others may have added theirs.
fn with_removals(last: &Value, new: Value) -> Value {
    let (Some(last), Value::Null | Value::Object(_)) = (last.as_object(), &new) else {
        return new;
    };
    let mut fields = new.as_object().cloned().unwrap_or_else(Map::new);
    for (key, old) in last
        .iter()
        .filter(|(key, _)| !SERVERS_OWN.contains(&key.as_str()) && *key != "namespace")
    {
        let new = fields.remove(key).unwrap_or_default();
        fields.insert(key.clone(), with_removals(old, new));
    }
    fields.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_last_apply_set_is_removed() {
        let service = |annotations: Value, ports: Value| json!({"metadata": {"annotations": annotations}, "spec": {"ports": ports}});
        let last = service(
            json!({"mine": "1"}),
            json!([{"port": 80, "name": "a"}, {"port": 81}]),
        );
        let live = service(
            json!({"mine": "1", "theirs": "2"}),
            json!([{"port": 80, "name": "a", "nodePort": 30080}, {"port": 81}, {"port": 82}]),
        );
        let new = json!({"spec": {"ports": [{"port": 80, "name": "b"}]}});
        let expected = service(
            json!({"mine": null}),
            json!([{"port": 80, "name": "b", "nodePort": 30080}, {"port": 82}]),
        );
        assert_eq!(merge_patch(&last, new, &live), expected);
    }
}
