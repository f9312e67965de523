//! What GKE puts on Services and Nodes, and how its controllers treat them.

use trimtab_core::{
    CLEANUP_FINALIZER, CompetingController, Scheme, Service, Vendor, VendorObjects,
};

use crate::annotations::{ADDRESSES, BACKEND_SERVICE_BASED};
use crate::resource::Item;

pub(crate) const POOL_LABEL: &str = "cloud.google.com/gke-nodepool";
/// Names a Node's subnet, where that is not the cluster's.
pub(crate) const SUBNET_LABEL: &str = "cloud.google.com/gke-node-pool-subnet";
/// Its value is `drain` while an upgrade empties the Node.
pub(crate) const OPERATION_LABEL: &str = "operation.gke.io/type";
pub(crate) const NODE_LABELS: [&str; 3] = [POOL_LABEL, SUBNET_LABEL, OPERATION_LABEL];

const INTERNAL_CLASS: &str = "networking.gke.io/l4-regional-internal";
const EXTERNAL_CLASS: &str = "networking.gke.io/l4-regional-external";
const LEGACY_INTERNAL_CLASS: &str = "networking.gke.io/l4-regional-internal-legacy";
const LEGACY_EXTERNAL_CLASS: &str = "networking.gke.io/l4-regional-external-legacy";

/// The finalizers of load balancers on endpoint groups, which trimtab can take over.
pub(crate) const FINALIZERS: [&str; 2] = [
    "gke.networking.io/l4-ilb-v2",
    "gke.networking.io/l4-netlb-v3",
];

pub(crate) const VENDOR: Vendor = Vendor {
    finalizers: &[FINALIZERS[0], FINALIZERS[1], CLEANUP_FINALIZER],
    managers: &["glbc"],
    objects: &[VendorObjects {
        group: "networking.gke.io",
        version: "v1beta1",
        kind: "ServiceNetworkEndpointGroup",
        plural: "servicenetworkendpointgroups",
        label_selector: "networking.gke.io/service-port=0",
        finalizer: "networking.gke.io/neg-finalizer",
    }],
};

/// The finalizers of load balancers on target pools or instance groups, which are not adopted.
pub(crate) const LEGACY_FINALIZERS: [&str; 4] = [
    "gke.networking.io/l4-ilb-v1",
    "gke.networking.io/l4-netlb-v1",
    "gke.networking.io/l4-netlb-v2",
    CLEANUP_FINALIZER,
];

/// The Lease of the controller for backend services.
pub(crate) const L4_LEASE: &str = "l4-lb-controller-gce-lock";
/// The Lease of the process that this controller is a part of.
pub(crate) const LEASE: &str = "ingress-gce-lock";
/// The Lease of the controller for target pools and instance groups.
pub(crate) const LEGACY_LEASE: &str = "cloud-controller-manager";

pub(crate) const CONTROLLERS: [CompetingController; 2] = [
    CompetingController {
        name: "GKE's load balancer controller",
        lease: LEASE,
        classes: Some(&[INTERNAL_CLASS, EXTERNAL_CLASS]),
        fix: "give trimtab only its own class and move Services with `migrate`, or stop it",
    },
    CompetingController {
        name: "Google's cloud controller",
        lease: LEGACY_LEASE,
        classes: Some(&[LEGACY_INTERNAL_CLASS, LEGACY_EXTERNAL_CLASS]),
        fix: "give trimtab only its own class and move Services with `migrate`, or run it with \
              --controllers=*,-service",
    },
];

/// The scheme that one of GKE's classes stands for. trimtab serves them if it is told to.
pub(crate) fn scheme_of_class(class: &str) -> Option<Scheme> {
    match class {
        INTERNAL_CLASS | LEGACY_INTERNAL_CLASS => Some(Scheme::Internal),
        EXTERNAL_CLASS | LEGACY_EXTERNAL_CLASS => Some(Scheme::External),
        _ => None,
    }
}

/// Whether GKE would go on using this address for the Service.
///
/// Its older controller, which serves external Services unless they ask for a backend service,
/// reads only `spec.loadBalancerIP`.
pub(crate) fn keeps_address(service: &Service, item: &Item) -> bool {
    let Some(address) = item.spec.address() else {
        return false;
    };
    let given_ip = service.load_balancer_ip().and_then(|ip| ip.parse().ok());
    let reads_names = address.scheme == Scheme::Internal
        || service.class() == Some(EXTERNAL_CLASS)
        || service.metadata.value(BACKEND_SERVICE_BASED.key) == Some("enabled");
    let names = service.metadata.value(ADDRESSES.key).unwrap_or_default();
    let is_named = names.split(',').any(|name| name.trim() == item.path.name());
    (given_ip.is_some() && given_ip == address.ip) || (reads_names && is_named)
}
