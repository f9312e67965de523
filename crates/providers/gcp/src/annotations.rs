//! GKE's annotations.

use trimtab_core::annotation::{Annotation, Support, Syntax};

const SCHEMES: Syntax = Syntax::Choice(&["Internal", "External"]);
const SUBNET_NAME: Syntax = Syntax::Form("the name of a subnet");
const NAME: Syntax = Syntax::Form("a name");

pub(crate) const TYPE: Annotation = Annotation::new(
    "networking.gke.io/load-balancer-type",
    SCHEMES,
    "The kind of load balancer. A new Service without one is external.",
);
pub(crate) const OLD_TYPE: Annotation = Annotation::new(
    "cloud.google.com/load-balancer-type",
    SCHEMES,
    "The older key; the one above wins.",
);
pub(crate) const BACKEND_SERVICE_BASED: Annotation = Annotation::new(
    "cloud.google.com/l4-rbs",
    Syntax::Choice(&["enabled"]),
    "Not needed: every external load balancer has a backend service.",
);
pub(crate) const ADDRESSES: Annotation = Annotation::new(
    "networking.gke.io/load-balancer-ip-addresses",
    Syntax::Form("one or two names of addresses, separated by a comma"),
    "Reserved regional addresses, one for each IP family. They are never released.",
);
pub(crate) const SUBNET: Annotation = Annotation::new(
    "networking.gke.io/load-balancer-subnet",
    SUBNET_NAME,
    "Where an internal address, or an external IPv6 one, comes from. By default the cluster's subnet.",
);
pub(crate) const OLD_SUBNET: Annotation = Annotation::new(
    "networking.gke.io/internal-load-balancer-subnet",
    SUBNET_NAME,
    "The older key, for internal load balancers; the one above wins.",
);
pub(crate) const GLOBAL_ACCESS: Annotation = Annotation::new(
    "networking.gke.io/internal-load-balancer-allow-global-access",
    Syntax::BOOLEAN,
    "Lets clients in other regions reach an internal load balancer.",
)
.or("false");
pub(crate) const TIER: Annotation = Annotation::new(
    "cloud.google.com/network-tier",
    Syntax::Choice(&["Premium", "Standard"]),
    "The tier of an external IPv4 address; a new one is Premium. Another tier means another address.",
);
pub(crate) const WEIGHTED: Annotation = Annotation::new(
    "networking.gke.io/weighted-load-balancing",
    Syntax::Choice(&["pods-per-node"]),
    "Under `externalTrafficPolicy: Local`, gives a Node traffic in proportion to its pods.",
);

const fn unhonoured(key: &'static str, support: Support, why: &'static str) -> Annotation {
    Annotation::new(key, NAME, why).support(support)
}

const fn output(key: &'static str) -> Annotation {
    Annotation::new(key, NAME, "Output: the resource's name.").support(Support::Output)
}

const STANDALONE_GROUPS: &str = "cloud.google.com/neg";
const INGRESS: &str = "GKE's controllers for Ingress and endpoint groups read it";

pub(crate) const BACKEND_SERVICE: Annotation = output("service.kubernetes.io/backend-service");
pub(crate) const HEALTH_CHECK: Annotation = output("service.kubernetes.io/healthcheck");
pub(crate) const TCP_RULE: Annotation = output("service.kubernetes.io/tcp-forwarding-rule");
pub(crate) const UDP_RULE: Annotation = output("service.kubernetes.io/udp-forwarding-rule");
pub(crate) const L3_RULE: Annotation = output("service.kubernetes.io/l3-forwarding-rule");
pub(crate) const TCP_RULE_V6: Annotation = output("service.kubernetes.io/tcp-forwarding-rule-ipv6");
pub(crate) const UDP_RULE_V6: Annotation = output("service.kubernetes.io/udp-forwarding-rule-ipv6");
pub(crate) const L3_RULE_V6: Annotation = output("service.kubernetes.io/l3-forwarding-rule-ipv6");
pub(crate) const FIREWALL: Annotation = output("service.kubernetes.io/firewall-rule");
pub(crate) const FIREWALL_V6: Annotation = output("service.kubernetes.io/firewall-rule-ipv6");
pub(crate) const PROBE_FIREWALL: Annotation = output("service.kubernetes.io/firewall-rule-for-hc");
pub(crate) const PROBE_FIREWALL_V6: Annotation =
    output("service.kubernetes.io/firewall-rule-for-hc-ipv6");
pub(crate) const GROUP_STATUS: Annotation = Annotation::new(
    "cloud.google.com/neg-status",
    Syntax::Form("JSON"),
    "Output: the endpoint groups' name and zones. Left to GKE on a Service with `cloud.google.com/neg`.",
)
.support(Support::OutputUnless(STANDALONE_GROUPS));

pub(crate) const ALL: &[&Annotation] = &[
    &TYPE,
    &OLD_TYPE,
    &BACKEND_SERVICE_BASED,
    &ADDRESSES,
    &SUBNET,
    &OLD_SUBNET,
    &GLOBAL_ACCESS,
    &TIER,
    &WEIGHTED,
    &unhonoured(
        "networking.gke.io/l4-strong-session-affinity",
        Support::Warns,
        "trimtab leaves the backend service's connection tracking as it is, so set it there",
    ),
    &unhonoured(
        "networking.gke.io/l4lb-config",
        Support::Warns,
        "trimtab leaves the backend service's logging as it is, so set it there",
    ),
    &unhonoured(
        "networking.gke.io/ip-collection-v6",
        Support::Blocks,
        "the address would not come from that prefix, so reserve one there and name it",
    ),
    &unhonoured(
        "networking.gke.io/custom-forwarding-rule",
        Support::Blocks,
        "trimtab would make forwarding rules of its own",
    ),
    &unhonoured(STANDALONE_GROUPS, Support::Foreign, INGRESS),
    &unhonoured("cloud.google.com/backend-config", Support::Foreign, INGRESS),
    &unhonoured("cloud.google.com/app-protocols", Support::Foreign, INGRESS),
    &unhonoured("networking.gke.io/app-protocols", Support::Foreign, INGRESS),
    &BACKEND_SERVICE,
    &HEALTH_CHECK,
    &TCP_RULE,
    &UDP_RULE,
    &L3_RULE,
    &TCP_RULE_V6,
    &UDP_RULE_V6,
    &L3_RULE_V6,
    &FIREWALL,
    &FIREWALL_V6,
    &PROBE_FIREWALL,
    &PROBE_FIREWALL_V6,
    &GROUP_STATUS,
];
