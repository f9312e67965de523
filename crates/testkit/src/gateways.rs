//! The Gateway API's objects, as a user writes them.

use std::fs;

pub use crate::values::{items, text};
use crate::{Cloud, Service, TestContext, Value, eventually, eventually_eq, json};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The Service of the Gateway `edge`.
pub const SERVICE: &str = "edge-trimtab";
pub const NO_ENDPOINTS: [&str; 0] = [];
pub const KINDS: [&str; 9] = [
    "GatewayClass",
    "Gateway",
    "ListenerSet",
    "TCPRoute",
    "UDPRoute",
    "TLSRoute",
    "HTTPRoute",
    "GRPCRoute",
    "ReferenceGrant",
];
const PARAMETERS: &str = include_str!("../../../deploy/crds/gatewayparameters.trimtab.dev.yaml");

fn plural(kind: &str) -> String {
    match kind {
        "GatewayClass" => "gatewayclasses".to_owned(),
        "GatewayParameters" => "gatewayparameters".to_owned(),
        _ => kind.to_lowercase() + "s",
    }
}

pub fn api_version(kind: &str) -> String {
    match kind {
        "Service" => "v1".to_owned(),
        "EndpointSlice" => "discovery.k8s.io/v1".to_owned(),
        "GatewayParameters" => "trimtab.dev/v1alpha1".to_owned(),
        _ => format!("{GROUP}/v1"),
    }
}

/// The official definition, if the folder that `GATEWAY_API_CRDS` names has it.
fn official_definition(kind: &str) -> Option<Value> {
    let folder = std::env::var("GATEWAY_API_CRDS").ok()?;
    let ending = format!("{}.yaml", plural(kind));
    let mut files = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.to_string_lossy().ends_with(&ending))?;
    Some(serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap())
}

/// A CRD that takes any fields.
pub fn minimal_definition(kind: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{GROUP}", plural(kind)),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": GROUP,
            "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

/// A condition in the form `True Accepted: message`, or nothing.
pub fn condition(status: &Value, kind: &str) -> String {
    let mut all = items(&status["conditions"]).iter();
    let Some(found) = all.find(|condition| condition["type"] == kind) else {
        return String::new();
    };
    let [status, reason, message] = ["status", "reason", "message"].map(|key| text(&found[key]));
    format!("{status} {reason}: {message}")
}

/// A Gateway's spec with listeners in the form `TCP/80`, each named like `tcp80`.
pub fn listeners(ports: &[&str]) -> Value {
    let listener = |port: &&str| {
        let (protocol, number) = port.split_once('/').unwrap();
        json!({
            "name": format!("{}{number}", protocol.to_lowercase()),
            "protocol": protocol,
            "port": number.parse::<u16>().unwrap(),
        })
    };
    let listeners: Value = ports.iter().map(listener).collect();
    json!({"gatewayClassName": "trimtab", "listeners": listeners})
}

/// A route's spec, from the Gateway `edge` to port 80 of a Service.
pub fn route_to(backend: &str) -> Value {
    route_with(json!([{"name": backend, "port": 80}]))
}

/// A route's spec, from the Gateway `edge` to port 80 of Services with these weights.
pub fn weighted_route(backends: &[(&str, u32)]) -> Value {
    let backend =
        |(name, weight): &(&str, u32)| json!({"name": name, "port": 80, "weight": weight});
    route_with(backends.iter().map(backend).collect())
}

pub fn route_with(backends: Value) -> Value {
    json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": backends}]})
}

/// A Gateway's spec that sets `trimtab.dev/paused`, or removes it.
pub fn pause(value: Option<&str>) -> Value {
    json!({"infrastructure": {"annotations": {"trimtab.dev/paused": value}}})
}

pub fn annotations(pairs: Value) -> Value {
    json!({"metadata": {"annotations": pairs}})
}

/// Wherever these take a name, it may start with a namespace and a slash.
pub trait Gateways {
    fn define_kinds(&self);
    /// Starts the controller in a cluster that has the kinds, and no object of an earlier case.
    fn open(&mut self);
    fn serve_gateways(&mut self);
    fn path_of(&self, kind: &str, name: &str) -> String;
    fn find(&self, kind: &str, name: &str) -> Option<Value>;
    /// Creates the object, or merges `spec` into it.
    fn put(&self, kind: &str, name: &str, spec: Value);
    fn patch(&self, kind: &str, name: &str, patch: Value);
    fn discard(&self, kind: &str, name: &str);
    /// Creates or edits the Gateway `edge`.
    fn gateway(&self, spec: Value);
    /// Creates or edits GatewayParameters, and returns a reference to them.
    fn parameters(&self, name: &str, patches: Value) -> Value;
    /// A Service on port 80, whose pod listens on `pod`, such as `10.1.0.1:8080`.
    fn backend(&self, name: &str, protocol: &str, pod: &str);
    /// Waits until `edge` sends TCP/18080 to the backend `blue`, by the route `web`.
    fn serve_blue(&self) -> Service;
    fn status(&self, kind: &str, name: &str) -> Value;
    /// Waits until `view` of an object's status starts with `expected`, and returns it.
    fn await_status(
        &self,
        kind: &str,
        name: &str,
        view: impl Fn(&Value) -> String,
        expected: &str,
    ) -> String;
    /// Waits for a condition of `edge` that is about its latest edit.
    fn await_gateway(&self, kind: &str, expected: &str) -> String;
    /// A condition of one of the listeners of `edge`.
    fn listener_condition(&self, index: usize, kind: &str) -> String;
    /// Moves the pod of the backend `blue`, and waits until TCP/18080 has followed it.
    fn assert_follows_blue(&self, pod: &str);
    /// Waits for a condition in our entry of a route's status that is about its latest edit.
    fn await_route(&self, route_kind: &str, name: &str, kind: &str, expected: &str) -> String;
    fn await_service(&self, holds: impl Fn(&Service) -> bool) -> Service;
    /// The slices of the Gateway's Service.
    fn slices(&self) -> Vec<Value>;
    /// Their endpoints, as `tcp-80 10.1.0.1:8080`.
    fn endpoints(&self) -> Vec<String>;
    /// The pod and weight of each target on the Service, as `10.1.0.1:99 10.1.1.1:1`.
    fn weights(&self) -> String;
}

fn current_condition(status: &Value, kind: &str, generation: &Value) -> String {
    let mut all = items(&status["conditions"]).iter();
    if all.any(|condition| condition["observedGeneration"] != *generation) {
        return String::new();
    }
    condition(status, kind)
}

fn controller_name<C: Cloud>() -> String {
    format!("trimtab.dev/{}", C::NAME)
}

impl<C: Cloud> Gateways for TestContext<C> {
    fn define_kinds(&self) {
        let kube = &self.cluster.kube;
        let mut definitions = vec![serde_saphyr::from_str(PARAMETERS).unwrap()];
        for kind in KINDS {
            definitions.push(official_definition(kind).unwrap_or_else(|| minimal_definition(kind)));
        }
        for definition in definitions {
            let path = format!("{DEFINITIONS}/{}", text(&definition["metadata"]["name"]));
            if kube.get(&path).is_none() {
                kube.apply(&path, &definition).unwrap();
            }
        }
        for kind in KINDS.into_iter().chain(["GatewayParameters"]) {
            let collection = format!("/apis/{}/{}", api_version(kind), plural(kind));
            eventually(|| kube.get(&collection).ok_or(format!("{kind} is not served")));
        }
    }

    fn open(&mut self) {
        self.cluster.grant_gateway_rights(C::CHART_VALUES);
        self.define_kinds();
        for kind in KINDS {
            let collection = format!("/apis/{GROUP}/v1/{}", plural(kind));
            for old in self.cluster.kube.list(&collection) {
                let metadata = &old["metadata"];
                let name = format!(
                    "{}/{}",
                    text(&metadata["namespace"]),
                    text(&metadata["name"])
                );
                self.patch(kind, &name, json!({"metadata": {"finalizers": null}}));
                self.discard(kind, &name);
            }
        }
        let class = json!({"controllerName": controller_name::<C>()});
        self.put("GatewayClass", "trimtab", class);
        self.serve_gateways();
    }

    fn serve_gateways(&mut self) {
        self.start(&["--enable-gateway"]);
    }

    fn path_of(&self, kind: &str, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or((&self.namespace, name));
        let version = api_version(kind);
        let plural = plural(kind);
        match kind {
            "GatewayClass" => format!("/apis/{version}/{plural}/{name}"),
            "Service" => format!("/api/v1/namespaces/{namespace}/services/{name}"),
            _ => format!("/apis/{version}/namespaces/{namespace}/{plural}/{name}"),
        }
    }

    fn find(&self, kind: &str, name: &str) -> Option<Value> {
        self.cluster.kube.get(&self.path_of(kind, name))
    }

    fn put(&self, kind: &str, name: &str, spec: Value) {
        let path = self.path_of(kind, name);
        if self
            .cluster
            .kube
            .merge(&path, &json!({"spec": spec}))
            .is_some()
        {
            return;
        }
        let (collection, name) = path.rsplit_once('/').unwrap();
        let object = json!({
            "apiVersion": api_version(kind),
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        });
        self.cluster.kube.create(collection, &object);
    }

    fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.cluster.kube.merge(&self.path_of(kind, name), &patch);
    }

    fn discard(&self, kind: &str, name: &str) {
        self.cluster.kube.delete(&self.path_of(kind, name));
    }

    fn gateway(&self, spec: Value) {
        self.put("Gateway", "edge", spec);
    }

    fn parameters(&self, name: &str, patches: Value) -> Value {
        self.put(
            "GatewayParameters",
            name,
            json!({"service": {"patches": patches}}),
        );
        json!({"group": "trimtab.dev", "kind": "GatewayParameters", "name": name})
    }

    fn backend(&self, name: &str, protocol: &str, pod: &str) {
        let port = |number: u16| json!([{"name": "main", "protocol": protocol, "port": number}]);
        self.put("Service", name, json!({"ports": port(80)}));
        let short_name = name.rsplit('/').next().unwrap();
        let (ip, target_port) = pod.split_once(':').unwrap();
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": short_name, "labels": {"kubernetes.io/service-name": short_name}},
            "addressType": "IPv4",
            "ports": port(target_port.parse().unwrap()),
            "endpoints": [{"addresses": [ip], "conditions": {"ready": true}, "nodeName": "node-1"}],
        });
        let path = self.path_of("EndpointSlice", name);
        self.cluster.kube.apply(&path, &slice).unwrap();
    }

    fn serve_blue(&self) -> Service {
        self.backend("blue", "TCP", "10.1.0.1:8080");
        self.put("TCPRoute", "web", route_to("blue"));
        self.gateway(listeners(&["TCP/18080"]));
        eventually_eq(|| self.endpoints(), ["tcp-18080 10.1.0.1:8080"]);
        self.await_gateway("Programmed", "True");
        self.get(SERVICE)
    }

    fn status(&self, kind: &str, name: &str) -> Value {
        self.find(kind, name).unwrap()["status"].take()
    }

    #[track_caller]
    fn await_status(
        &self,
        kind: &str,
        name: &str,
        view: impl Fn(&Value) -> String,
        expected: &str,
    ) -> String {
        eventually(|| {
            let status = self.status(kind, name);
            let seen = view(&status);
            if seen.starts_with(expected) {
                return Ok(seen);
            }
            Err(format!("expected {expected}, have {status}"))
        })
    }

    #[track_caller]
    fn await_gateway(&self, kind: &str, expected: &str) -> String {
        let generation = self.find("Gateway", "edge").unwrap()["metadata"]["generation"].take();
        let view = |status: &Value| current_condition(status, kind, &generation);
        self.await_status("Gateway", "edge", view, expected)
    }

    fn listener_condition(&self, index: usize, kind: &str) -> String {
        condition(&self.status("Gateway", "edge")["listeners"][index], kind)
    }

    #[track_caller]
    fn assert_follows_blue(&self, pod: &str) {
        self.backend("blue", "TCP", pod);
        let expected = Some(format!("tcp-18080 {pod}"));
        eventually_eq(|| self.endpoints().first().cloned(), expected);
    }

    #[track_caller]
    fn await_route(&self, route_kind: &str, name: &str, kind: &str, expected: &str) -> String {
        let generation = self.find(route_kind, name).unwrap()["metadata"]["generation"].take();
        let view = |status: &Value| {
            let mut parents = items(&status["parents"]).iter();
            let ours = parents.find(|parent| parent["controllerName"] == controller_name::<C>());
            current_condition(ours.unwrap_or(&Value::Null), kind, &generation)
        };
        self.await_status(route_kind, name, view, expected)
    }

    #[track_caller]
    fn await_service(&self, holds: impl Fn(&Service) -> bool) -> Service {
        eventually(|| {
            let service = self.find("Service", SERVICE);
            service.ok_or_else(|| self.status("Gateway", "edge").to_string())
        });
        self.await_that(SERVICE, holds)
    }

    fn slices(&self) -> Vec<Value> {
        let collection = self.path_of("EndpointSlice", "");
        let collection = collection.trim_end_matches('/');
        let path = format!("{collection}?labelSelector=kubernetes.io/service-name={SERVICE}");
        self.cluster.kube.list(&path)
    }

    fn weights(&self) -> String {
        let service = self.get(SERVICE);
        let slices = self.slices();
        let mut lines = Vec::new();
        let splits = service
            .annotation("trimtab.dev/weights")
            .unwrap_or_default();
        for (target, weight) in splits
            .split([',', '=', '+'])
            .filter_map(|part| part.split_once(':'))
        {
            let slice = slices
                .iter()
                .find(|slice| slice["ports"][0]["name"] == target);
            let pod = slice.map_or("none", |slice| text(&slice["endpoints"][0]["addresses"][0]));
            lines.push(format!("{pod}:{weight}"));
        }
        lines.sort();
        lines.join(" ")
    }

    fn endpoints(&self) -> Vec<String> {
        let line = |slice: &Value| {
            let port = &slice["ports"][0];
            let ip = text(&slice["endpoints"][0]["addresses"][0]);
            format!("{} {ip}:{}", text(&port["name"]), port["port"])
        };
        let mut lines: Vec<String> = self.slices().iter().map(line).collect();
        lines.sort();
        lines
    }
}
