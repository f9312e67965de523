//! GKE's annotations.

use trimtab_core::Service;
use trimtab_core::annotation::{Annotation, Support, Syntax};

use crate::negs::keys::EXPOSED;

const SCHEMES: Syntax = Syntax::Choice(&["Internal", "External"]);
const SUBNET_NAME: Syntax = Syntax::Form("the name of a subnet");
const NAME: Syntax = Syntax::Form("a name");

pub(crate) const TYPE: Annotation = Annotation::new(
    "networking.gke.io/load-balancer-type",
    SCHEMES,
    "The kind of load balancer. A new Service without one is external.",
)
.critical();
pub(crate) const OLD_TYPE: Annotation = Annotation::new(
    "cloud.google.com/load-balancer-type",
    SCHEMES,
    "The older key; the one above wins.",
)
.critical();
pub(crate) const BACKEND_SERVICE_BASED: Annotation = Annotation::new(
    "cloud.google.com/l4-rbs",
    Syntax::Choice(&["enabled"]),
    "Changes nothing here. GKE needs it to read the next key on an external Service.",
);
pub(crate) const ADDRESSES: Annotation = Annotation::new(
    "networking.gke.io/load-balancer-ip-addresses",
    Syntax::Form("one or two names of addresses, separated by a comma"),
    "Reserved regional addresses, one for each IP family. They are never released.",
)
.critical();
pub(crate) const SUBNET: Annotation = Annotation::new(
    "networking.gke.io/load-balancer-subnet",
    SUBNET_NAME,
    "Where an internal address, or an external IPv6 one, comes from. \
     By default the cluster's subnet.",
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
    "The tier of an external IPv4 address; a new one is Premium. \
     Another tier means another address.",
);
pub(crate) const WEIGHTED: Annotation = Annotation::new(
    "networking.gke.io/weighted-load-balancing",
    Syntax::Choice(&["pods-per-node"]),
    "Under `externalTrafficPolicy: Local`, gives a Node traffic in proportion to its pods.",
);
pub(crate) const IPV6_PREFIX: Annotation = Annotation::new(
    "networking.gke.io/ip-collection-v6",
    Syntax::Reference,
    "Your own public delegated prefix, in the cluster's project and region, that an external IPv6 \
     address comes from.",
)
.critical();
pub(crate) const STRONG_AFFINITY: Annotation = Annotation::new(
    "networking.gke.io/l4-strong-session-affinity",
    Syntax::Choice(&["enabled"]),
    "With `sessionAffinity: ClientIP`, keeps a client of an external load balancer on its Node \
     until it has been idle for the Service's timeout, of 60 to 57600 s. Google must allow it \
     for the project.",
);
pub(crate) const LOG_SAMPLE_RATE: Annotation = Annotation::new(
    "gcp.trimtab.dev/log-sample-rate",
    Syntax::Form("a number from 0 to 1"),
    "Logs this share of the connections to Cloud Logging.",
);

const fn unhonoured(key: &'static str, support: Support, why: &'static str) -> Annotation {
    Annotation::new(key, NAME, why).support(support)
}

const fn output(key: &'static str) -> Annotation {
    Annotation::new(key, NAME, "Output: the resource's name.").support(Support::Output)
}

const ATTACHMENT: &str = "`--enable-autoneg` reads it, to attach endpoint groups";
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
    "Output: the endpoint groups' name and zones. Left to GKE on a Service with \
     `cloud.google.com/neg`, and not written again once GKE has removed it.",
)
.support(Support::OutputUnless(EXPOSED));

/// GKE's controller for endpoint groups removes [`GROUP_STATUS`] from Services that it does not
/// serve. It is therefore written along with the first outputs, and never put back.
pub(crate) fn shows_groups(service: &Service) -> bool {
    service.annotation(&GROUP_STATUS).is_some() || service.annotation(&BACKEND_SERVICE).is_none()
}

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
    &IPV6_PREFIX,
    &STRONG_AFFINITY,
    &LOG_SAMPLE_RATE,
    &unhonoured(
        "networking.gke.io/l4lb-config",
        Support::Warns,
        "trimtab reads no L4LBConfig, so set gcp.trimtab.dev/log-sample-rate",
    ),
    &unhonoured(
        "networking.gke.io/custom-forwarding-rule",
        Support::Blocks,
        "trimtab would make forwarding rules of its own",
    ),
    &unhonoured(EXPOSED, Support::Foreign, INGRESS),
    &unhonoured("controller.autoneg.dev/<key>", Support::Foreign, ATTACHMENT),
    &unhonoured("anthos.cft.dev/autoneg", Support::Foreign, ATTACHMENT),
    &unhonoured(
        "anthos.cft.dev/autoneg-status",
        Support::Foreign,
        ATTACHMENT,
    ),
    &unhonoured("gcp.trimtab.dev/attachments", Support::Foreign, ATTACHMENT),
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
