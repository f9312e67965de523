//! The Gateway API's objects, as a user writes them.

use std::net::Ipv4Addr;

use trimtab_testkit::{Service, Value, eventually, json};

use crate::cloud::Mock;

pub type TestContext = trimtab_testkit::TestContext<Mock>;

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The Service of the Gateway `edge`.
pub const SERVICE: &str = "edge-trimtab";
const KINDS: [&str; 5] = [
    "GatewayClass",
    "Gateway",
    "TCPRoute",
    "UDPRoute",
    "ReferenceGrant",
];
const PARAMETERS: &str =
    include_str!("../../../../../../deploy/crds/gatewayparameters.trimtab.dev.yaml");

fn plural(kind: &str) -> String {
    kind.to_lowercase()
        .replace("class", "classe")
        .replace("parameters", "parameter")
        + "s"
}

/// The official one from the folder that `GATEWAY_API_CRDS` names, or else a minimal one.
fn definition(kind: &str) -> Value {
    if let Ok(folder) = std::env::var("GATEWAY_API_CRDS") {
        let files = std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let file = files.into_iter().find(|path| {
            path.to_string_lossy()
                .ends_with(&format!("{}.yaml", plural(kind)))
        });
        return serde_saphyr::from_str(&std::fs::read_to_string(file.expect(kind)).unwrap())
            .unwrap();
    }
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", plural(kind)), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
        "spec": {
            "group": GROUP, "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
        },
    })
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// As `True Accepted: message`, or nothing.
pub fn said(status: &Value, kind: &str) -> String {
    let condition = items(&status["conditions"])
        .iter()
        .find(|it| it["type"] == kind);
    let text = |it: &Value| {
        ["status", "reason", "message"].map(|field| it[field].as_str().unwrap().to_owned())
    };
    condition
        .map(text)
        .map_or(String::new(), |[status, reason, message]| {
            format!("{status} {reason}: {message}")
        })
}

/// From the form `TCP/80`, named `tcp80`.
pub fn listener(port: &str) -> Value {
    let (protocol, number) = port.split_once('/').unwrap();
    json!({"name": format!("{}{number}", protocol.to_lowercase()), "protocol": protocol, "port": number.parse::<u16>().unwrap()})
}

pub fn listeners(ports: &[&str]) -> Value {
    json!({"listeners": ports.iter().map(|port| listener(port)).collect::<Value>()})
}

pub trait Gateways {
    fn define_kinds(&self);
    /// Starts the controller in a cluster that has the kinds, and no object of an earlier case.
    fn open(&mut self);
    fn restart(&mut self);
    /// `name` may start with a namespace.
    fn at(&self, kind: &str, name: &str) -> String;
    /// Creates the object, or merges `spec` into it.
    fn put(&self, kind: &str, name: &str, spec: Value);
    /// The Gateway `edge`.
    fn gateway(&self, spec: Value);
    fn status(&self, kind: &str, name: &str) -> Value;
    /// Waits until `view` of an object's status starts with `expected`, and returns it.
    fn await_said(
        &self,
        object: (&str, &str),
        view: impl Fn(&Value) -> String,
        expected: &str,
    ) -> String;
    fn await_gateway(&self, condition: &str, expected: &str) -> String;
    fn await_service(&self, holds: impl Fn(&Service) -> bool) -> Service;
    /// A Service on port 80, whose pod listens on `target`.
    fn backend(&self, name: &str, protocol: &str, target: (Ipv4Addr, u16));
    /// The endpoints of the Gateway's Service, as `tcp-80 127.0.0.1:8080`.
    fn endpoints(&self) -> Vec<String>;
}

impl Gateways for TestContext {
    fn define_kinds(&self) {
        for definition in KINDS
            .map(definition)
            .into_iter()
            .chain([serde_saphyr::from_str(PARAMETERS).unwrap()])
        {
            let path = format!(
                "{DEFINITIONS}/{}",
                definition["metadata"]["name"].as_str().unwrap()
            );
            if self.cluster.kube.get(&path).is_none() {
                self.cluster.kube.apply(&path, &definition).unwrap();
            }
        }
        for kind in KINDS.into_iter().chain(["GatewayParameters"]) {
            eventually(|| {
                self.cluster
                    .kube
                    .get(self.at(kind, "").trim_end_matches('/'))
                    .ok_or(format!("{kind} is not served"))
            });
        }
    }

    fn open(&mut self) {
        self.define_kinds();
        for kind in KINDS {
            for old in self
                .cluster
                .kube
                .list(&format!("/apis/{GROUP}/v1/{}", plural(kind)))
            {
                let [namespace, name] = ["namespace", "name"]
                    .map(|it| old["metadata"][it].as_str().unwrap_or_default());
                self.cluster
                    .kube
                    .delete(&self.at(kind, &format!("{namespace}/{name}")));
            }
        }
        self.put(
            "GatewayClass",
            "trimtab",
            json!({"controllerName": "trimtab.dev/mock"}),
        );
        self.restart();
    }

    fn restart(&mut self) {
        self.start(&["--enable-gateway"]);
    }

    fn at(&self, kind: &str, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or((&self.namespace, name));
        match kind {
            "GatewayClass" => format!("/apis/{GROUP}/v1/gatewayclasses/{name}"),
            "Service" => format!("/api/v1/namespaces/{namespace}/services/{name}"),
            "EndpointSlice" => {
                format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices/{name}")
            }
            "GatewayParameters" => format!(
                "/apis/trimtab.dev/v1alpha1/namespaces/{namespace}/gatewayparameters/{name}"
            ),
            _ => format!(
                "/apis/{GROUP}/v1/namespaces/{namespace}/{}/{name}",
                plural(kind)
            ),
        }
    }

    fn put(&self, kind: &str, name: &str, spec: Value) {
        let path = self.at(kind, name);
        if self
            .cluster
            .kube
            .merge(&path, &json!({"spec": spec}))
            .is_none()
        {
            let (collection, name) = path.rsplit_once('/').unwrap();
            let version = path
                .split('/')
                .skip(2)
                .take(if kind == "Service" { 1 } else { 2 })
                .collect::<Vec<_>>()
                .join("/");
            self.cluster.kube.create(collection, &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}));
        }
    }

    fn gateway(&self, mut spec: Value) {
        spec["gatewayClassName"] = json!("trimtab");
        self.put("Gateway", "edge", spec);
    }

    fn status(&self, kind: &str, name: &str) -> Value {
        self.cluster.kube.get(&self.at(kind, name)).unwrap()["status"].take()
    }

    #[track_caller]
    fn await_said(
        &self,
        (kind, name): (&str, &str),
        view: impl Fn(&Value) -> String,
        expected: &str,
    ) -> String {
        eventually(|| {
            let status = self.status(kind, name);
            Some(view(&status))
                .filter(|it| it.starts_with(expected))
                .ok_or(format!("expected {expected}, have {status}"))
        })
    }

    #[track_caller]
    fn await_gateway(&self, condition: &str, expected: &str) -> String {
        self.await_said(
            ("Gateway", "edge"),
            |status| said(status, condition),
            expected,
        )
    }

    #[track_caller]
    fn await_service(&self, holds: impl Fn(&Service) -> bool) -> Service {
        eventually(|| {
            self.cluster
                .kube
                .get(&self.path(SERVICE))
                .ok_or(self.status("Gateway", "edge").to_string())
        });
        self.await_that(SERVICE, holds)
    }

    fn backend(&self, name: &str, protocol: &str, (ip, port): (Ipv4Addr, u16)) {
        self.put(
            "Service",
            name,
            json!({"ports": [{"name": "main", "protocol": protocol, "port": 80}]}),
        );
        let short = name.rsplit('/').next().unwrap();
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": short, "labels": {"kubernetes.io/service-name": short}},
            "ports": [{"name": "main", "protocol": protocol, "port": port}],
            "endpoints": [{"addresses": [ip], "conditions": {"ready": true}, "nodeName": "node-1"}],
        });
        self.cluster
            .kube
            .apply(&self.at("EndpointSlice", name), &slice)
            .unwrap();
    }

    fn endpoints(&self) -> Vec<String> {
        let all = self
            .at("EndpointSlice", "")
            .trim_end_matches('/')
            .to_owned();
        let slices = self.cluster.kube.list(&format!(
            "{all}?labelSelector=kubernetes.io/service-name={SERVICE}"
        ));
        let line = |it: &Value| {
            format!(
                "{} {}:{}",
                it["ports"][0]["name"], it["endpoints"][0]["addresses"][0], it["ports"][0]["port"]
            )
            .replace('"', "")
        };
        let mut lines: Vec<_> = slices.iter().map(line).collect();
        lines.sort();
        lines
    }
}
