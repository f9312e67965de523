//! The fields of Gateway API 1.6 that are read.

use std::collections::BTreeMap;

use crate::kind::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use kube::api::{ApiResource, GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_core::ObjectName;

pub(crate) const GROUP: &str = "gateway.networking.k8s.io";

const fn v1(group: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind {
        group,
        version: "v1",
        kind,
        plural,
    }
}

pub(crate) const CLASS: Kind = v1(GROUP, "GatewayClass", "gatewayclasses");
pub(crate) const GATEWAY: Kind = v1(GROUP, "Gateway", "gateways");
pub(crate) const TCP_ROUTE: Kind = v1(GROUP, "TCPRoute", "tcproutes");
pub(crate) const UDP_ROUTE: Kind = v1(GROUP, "UDPRoute", "udproutes");
pub(crate) const GRANT: Kind = v1(GROUP, "ReferenceGrant", "referencegrants");
pub(crate) const NAMESPACE: Kind = v1("", "Namespace", "namespaces");
pub(crate) const SLICE: Kind = v1("discovery.k8s.io", "EndpointSlice", "endpointslices");
pub(crate) const PARAMETERS: Kind = Kind {
    version: "v1alpha1",
    ..v1("trimtab.dev", "GatewayParameters", "gatewayparameters")
};

pub(crate) fn resource(kind: Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group, kind.version, kind.kind),
        kind.plural,
    )
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn name_of(metadata: &ObjectMeta) -> ObjectName {
    ObjectName {
        namespace: metadata.namespace.clone().unwrap_or_default(),
        name: metadata.name.clone().unwrap_or_default(),
    }
}

pub(crate) fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

/// The Gateway that controls an object.
pub(crate) fn owning_gateway(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    let is_it = |owner: &&OwnerReference| {
        owner.controller == Some(true)
            && owner.kind == GATEWAY.kind
            && owner.api_version.starts_with(GROUP)
    };
    metadata.owner_references.iter().flatten().find(is_it)
}

pub(crate) struct Object<S> {
    pub(crate) kind: Kind,
    pub(crate) name: ObjectName,
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: S,
    pub(crate) status: Value,
}

pub(crate) type Class = Object<ClassSpec>;
pub(crate) type Gateway = Object<GatewaySpec>;
pub(crate) type Route = Object<RouteSpec>;
pub(crate) type Grant = Object<GrantSpec>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClassSpec {
    pub(crate) controller_name: String,
    pub(crate) parameters_ref: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GatewaySpec {
    pub(crate) gateway_class_name: String,
    #[serde(default)]
    pub(crate) listeners: Vec<Listener>,
    #[serde(default)]
    pub(crate) addresses: Vec<Address>,
    #[serde(default)]
    pub(crate) infrastructure: Infrastructure,
}

#[derive(Deserialize)]
pub(crate) struct Address {
    pub(crate) r#type: Option<String>,
    pub(crate) value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Infrastructure {
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) parameters_ref: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) port: u16,
    pub(crate) protocol: String,
    #[serde(default)]
    pub(crate) allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AllowedRoutes {
    pub(crate) kinds: Vec<Reference>,
    pub(crate) namespaces: AllowedNamespaces,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AllowedNamespaces {
    pub(crate) from: Origin,
    pub(crate) selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
pub(crate) enum Origin {
    #[default]
    Same,
    All,
    Selector,
    #[serde(other)]
    None,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RouteSpec {
    pub(crate) parent_refs: Vec<Reference>,
    pub(crate) rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Rule {
    pub(crate) backend_refs: Vec<Reference>,
}

#[derive(Deserialize)]
pub(crate) struct GrantSpec {
    pub(crate) from: Vec<Reference>,
    pub(crate) to: Vec<Reference>,
}

/// Each kind of reference in the API has some of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Reference {
    pub(crate) group: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) section_name: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) weight: Option<u32>,
}

impl Reference {
    /// What is left out counts as that of `kind`, as the API's defaults have it.
    pub(crate) fn is_to(&self, kind: Kind) -> bool {
        self.group.as_ref().is_none_or(|it| it == kind.group)
            && self.kind.as_ref().is_none_or(|it| it == kind.kind)
    }

    pub(crate) fn target(&self, own_namespace: &str) -> ObjectName {
        ObjectName {
            namespace: self
                .namespace
                .as_deref()
                .unwrap_or(own_namespace)
                .to_owned(),
            name: self.name.clone().unwrap_or_default(),
        }
    }
}
