//! The Service that a Gateway should have.

use kube::api::DynamicObject;
use serde_json::{Value, json};
use trimtab_core::annotation::common;
use trimtab_core::text::quoted;
use trimtab_core::{Digest, ObjectName};

use crate::Settings;
use crate::api::{Class, GROUP, Gateway, Listener, items, label, owning_gateway};
use crate::binding::Port;
use crate::cache::Snapshot;
use crate::parameters::Parameters;
use crate::status::Refusal;

const GATEWAY_LABEL: &str = "gateway.networking.k8s.io/gateway-name";
/// Says which cloud's controller made an object.
pub(crate) const CLOUD_LABEL: &str = "trimtab.dev/gateway-cloud";
const SUFFIX: &str = "-trimtab";
const LONGEST_NAME: usize = 63;

/// A selector would bring endpoints of its own, and external IPs would let a Gateway's author take others' traffic.
const FIXED: [&str; 11] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/ownerReferences",
    "/metadata/finalizers",
    "/spec/type",
    "/spec/loadBalancerClass",
    "/spec/selector",
    "/spec/externalIPs",
    "/status",
];

/// The cloud's marks hold this name: never change how it is made.
pub(crate) fn name(gateway: &ObjectName) -> ObjectName {
    let name = &gateway.name;
    let fits = name.len() + SUFFIX.len() <= LONGEST_NAME
        && !name.contains('.')
        && name.starts_with(|c: char| c.is_ascii_lowercase());
    let stem = if fits {
        name.clone()
    } else {
        format!(
            "gw-{:.43}-{:.8}",
            name.replace('.', "-"),
            Digest::of(name).to_string()
        )
    };
    ObjectName {
        name: stem + SUFFIX,
        ..gateway.clone()
    }
}

pub(crate) fn is_gateways(object: &DynamicObject, gateway: &Gateway, settings: &Settings) -> bool {
    owning_gateway(&object.metadata)
        .is_some_and(|owner| Some(&owner.uid) == gateway.metadata.uid.as_ref())
        && label(&object.metadata, CLOUD_LABEL).is_none_or(|cloud| cloud == settings.cloud)
}

/// What every object of a Gateway's carries.
pub(crate) fn metadata(name: &str, gateway: &Gateway, settings: &Settings) -> Value {
    let owner = json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": gateway.kind.kind,
        "name": gateway.name.name, "uid": gateway.metadata.uid, "controller": true,
    });
    let short = format!("{:.LONGEST_NAME$}", gateway.name.name);
    let labels =
        json!({GATEWAY_LABEL: short.trim_end_matches(['-', '.']), CLOUD_LABEL: settings.cloud});
    json!({"name": name, "namespace": gateway.name.namespace, "ownerReferences": [owner], "labels": labels})
}

pub(crate) struct Order<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) class: &'a Class,
    pub(crate) gateway: &'a Gateway,
    pub(crate) ports: &'a [Port<'a>],
    /// Only if it is the Gateway's.
    pub(crate) live: Option<&'a DynamicObject>,
}

impl Order<'_> {
    pub(crate) fn desire(&self, snapshot: &Snapshot) -> Result<Value, Refusal> {
        let (
            Self {
                gateway, settings, ..
            },
            infrastructure,
        ) = (self, &self.gateway.spec.infrastructure);
        let ports = self.service_ports();
        if ports.is_empty() {
            return Err(Refusal::new(
                "ListenersNotValid",
                "no listener is valid: their conditions say why",
            ));
        }
        let own = metadata(&name(&gateway.name).name, gateway, settings);
        // A Service's class cannot change, whatever becomes of the flags.
        let class = self
            .live
            .and_then(|it| it.data["spec"]["loadBalancerClass"].as_str())
            .unwrap_or(&settings.load_balancer_class);
        let mut base = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": own,
            "spec": {"type": "LoadBalancer", "loadBalancerClass": class, "ports": ports},
        });
        (base["metadata"]["labels"], base["metadata"]["annotations"]) = (
            json!(infrastructure.labels),
            json!(infrastructure.annotations),
        );
        if let Some(address) = self.address()? {
            base["metadata"]["annotations"][common::ADDRESS.key] = json!(address);
        }

        let mut service = base.clone();
        for (reference, namespace) in [
            (&self.class.spec.parameters_ref, ""),
            (&infrastructure.parameters_ref, &gateway.name.namespace),
        ] {
            if let Some(reference) = reference {
                Parameters::find(reference, namespace, snapshot)?
                    .apply(&mut service, |patched| check(&base, patched))?;
            }
        }
        json_patch::merge(&mut service["metadata"], &own);
        if let Some(ports) = service["spec"]["ports"]
            .as_array_mut()
            .filter(|_| self.live.is_some())
        {
            // An update would give each of a new pair its own node port, so UDP follows in the next round.
            let unallocated: Vec<_> = ports
                .iter()
                .filter(|it| it["protocol"] == "TCP" && it["nodePort"].is_null())
                .map(|it| it["port"].clone())
                .collect();
            ports.retain(|it| {
                !(it["protocol"] == "UDP"
                    && unallocated.contains(&it["port"])
                    && self
                        .live_ports()
                        .iter()
                        .all(|old| old["port"] != it["port"]))
            });
        }
        Ok(service)
    }

    fn live_ports(&self) -> &[Value] {
        self.live.map_or(&[], |it| items(&it.data["spec"]["ports"]))
    }

    /// Node ports are the server's, except that TCP and UDP on one port must come to share theirs.
    fn service_ports(&self) -> Vec<Value> {
        let listeners = || {
            self.ports
                .iter()
                .filter(|port| port.is_valid())
                .map(|port| port.listener)
        };

        let port = |listener: &Listener| {
            let mut port = json!({"name": listener.port_name(), "protocol": listener.protocol, "port": listener.port});
            let allocated = self
                .live_ports()
                .iter()
                .filter(|it| it["port"] == listener.port && it["nodePort"].is_number());
            if listeners()
                .filter(|other| other.port == listener.port)
                .count()
                > 1
                && let Some(old) = allocated.min_by_key(|it| it["protocol"] != listener.protocol)
            {
                port["nodePort"] = old["nodePort"].clone();
            }
            port
        };
        listeners().map(port).collect()
    }

    fn address(&self) -> Result<Option<&str>, Refusal> {
        match &self.gateway.spec.addresses[..] {
            [] => Ok(None),
            [only]
                if matches!(
                    only.r#type.as_deref(),
                    None | Some("IPAddress" | "NamedAddress")
                ) =>
            {
                Ok(only.value.as_deref())
            }
            _ => Err(Refusal::new(
                "UnsupportedAddress",
                "spec.addresses takes one address, of the type IPAddress or NamedAddress",
            )),
        }
    }
}

fn check(base: &Value, patched: &Value) -> Result<(), String> {
    if let Some(field) = FIXED
        .iter()
        .find(|field| base.pointer(field) != patched.pointer(field))
    {
        return Err(format!(
            "it would change {}, which is trimtab's to set: take that out",
            field[1..].replace('/', ".")
        ));
    }
    let is_kept = |port: &&Value| {
        items(&patched["spec"]["ports"]).iter().any(|it| {
            ["name", "port", "protocol"]
                .iter()
                .all(|field| it[field] == port[field])
        })
    };
    if let Some(lost) = items(&base["spec"]["ports"])
        .iter()
        .find(|port| !is_kept(port))
    {
        return Err(format!(
            "it would remove or rename the port {}: change the listener instead",
            lost["name"]
        ));
    }
    for field in ["annotations", "labels"] {
        match &patched["metadata"][field] {
            Value::Null => {}
            Value::Object(pairs) => {
                if let Some((key, value)) = pairs.iter().find(|(_, value)| !value.is_string()) {
                    return Err(format!(
                        "metadata.{field}: the value {value} of {} is not text: put it in quotes",
                        quoted(key)
                    ));
                }
            }
            _ => return Err(format!("metadata.{field} is no map")),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_gateway_name_gives_a_service_name_of_its_own() {
        let of = |gateway: &str| {
            name(&ObjectName {
                namespace: "shop".to_owned(),
                name: gateway.to_owned(),
            })
            .name
        };
        assert_eq!(of("edge"), "edge-trimtab");
        assert_eq!(
            of("1.edge"),
            format!("gw-1-edge-{:.8}-trimtab", Digest::of("1.edge").to_string())
        );
        let [a, b] = ["a", "b"].map(|end| of(&("x".repeat(250) + end)));
        assert!(a != b && a.len() == LONGEST_NAME, "{a}");
    }
}
