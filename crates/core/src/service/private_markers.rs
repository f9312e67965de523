//! The ways in which manifests that were written for any cloud say "not for everyone".

use crate::k8s::service::Service;

/// An annotation of some cloud's controller that makes a load balancer private.
pub(super) struct Marker {
    pub(super) key: &'static str,
    /// The values that ask for nothing of the kind.
    harmless: &'static [&'static str],
    /// Another annotation and its value, which together cancel this one.
    unless: Option<(&'static str, &'static str)>,
}

impl Marker {
    const fn new(key: &'static str, harmless: &'static [&'static str]) -> Self {
        Self {
            key,
            harmless,
            unless: None,
        }
    }

    const fn unless(self, key: &'static str, value: &'static str) -> Self {
        Self {
            unless: Some((key, value)),
            ..self
        }
    }

    /// The marker's value on a Service, if that asks for privacy.
    pub(super) fn value_on<'a>(&self, service: &'a Service) -> Option<&'a str> {
        let value = service.metadata.value(self.key)?;
        let is_harmless = self
            .harmless
            .iter()
            .any(|word| word.eq_ignore_ascii_case(value));
        let is_cancelled = self
            .unless
            .is_some_and(|(key, word)| has_value(service, key, word));
        (!is_harmless && !is_cancelled).then_some(value)
    }
}

const AWS_SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";
const AWS_INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";
const ALIBABA_ACL_STATUS: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-acl-status";
const ALICLOUD_ACL_STATUS: &str = "service.beta.kubernetes.io/alicloud-loadbalancer-acl-status";
const HUAWEI_ACL_STATUS: &str = "kubernetes.io/elb.acl-status";

/// The annotations that ask for an internal load balancer.
pub(super) const INTERNAL: &[Marker] = &[
    Marker::new(AWS_INTERNAL, &["false"]),
    Marker::new(AWS_SCHEME, &["internet-facing"]),
    Marker::new("cloud.google.com/load-balancer-type", &["external"]),
    Marker::new("lb.stackit.cloud/internal-lb", &["false"]),
    Marker::new(
        "load-balancer.hetzner.cloud/disable-public-network",
        &["false"],
    ),
    Marker::new("networking.gke.io/load-balancer-type", &["external"]),
    Marker::new(
        "oci-network-load-balancer.oraclecloud.com/internal",
        &["false"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type",
        &["internet"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/alicloud-loadbalancer-address-type",
        &["internet"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/azure-load-balancer-internal",
        &["false"],
    ),
    Marker::new("service.beta.kubernetes.io/azure-pls-create", &["false"]),
    Marker::new(
        "service.beta.kubernetes.io/cce-load-balancer-internal-vpc",
        &["false"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/do-loadbalancer-network",
        &["external"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/linode-loadbalancer-frontend-subnet-id",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/linode-loadbalancer-frontend-subnet-name",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/linode-loadbalancer-frontend-vpc-name",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/oci-load-balancer-internal",
        &["false"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/openstack-internal-load-balancer",
        &["false"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/osc-load-balancer-internal",
        &["false"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/scw-loadbalancer-private",
        &["false"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/tencentcloud-loadbalancer-type",
        &["public"],
    ),
    Marker::new(
        "service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type",
        &["public"],
    ),
    Marker::new(
        "service.kubernetes.io/qcloud-loadbalancer-internal-subnetid",
        &[],
    ),
    Marker::new("yandex.cloud/load-balancer-type", &["external"]),
    Marker::new("yawol.stackit.cloud/internalLB", &["false"]),
];

/// The annotations that make a load balancer internal unless something else says otherwise.
///
/// Some hold JSON, which is not read: the user is asked for the scheme instead.
pub(super) const INTERNAL_BY_DEFAULT: &[Marker] = &[
    Marker::new("kubernetes.io/elb.autocreate", &[]),
    Marker::new("kubernetes.io/elb.class", &[]),
    Marker::new(
        "service.beta.kubernetes.io/aws-load-balancer-type",
        &["nlb"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/upcloud-load-balancer-config",
        &[],
    ),
];

/// The annotations that limit which clients may connect.
pub(super) const CLIENT_LIMITS: &[Marker] = &[
    Marker::new("kubernetes.io/elb.acl-id", &[]).unless(HUAWEI_ACL_STATUS, "off"),
    Marker::new(
        "oci-network-load-balancer.oraclecloud.com/oci-network-security-groups",
        &[],
    ),
    Marker::new("oci.oraclecloud.com/oci-network-security-groups", &[]),
    Marker::new(
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-acl-id",
        &[],
    )
    .unless(ALIBABA_ACL_STATUS, "off"),
    Marker::new(
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-security-group-ids",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/alicloud-loadbalancer-acl-id",
        &[],
    )
    .unless(ALICLOUD_ACL_STATUS, "off"),
    Marker::new(
        "service.beta.kubernetes.io/alicloud-loadbalancer-security-group-ids",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/aws-load-balancer-security-group-prefix-lists",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/aws-load-balancer-security-groups",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/azure-allowed-ip-ranges",
        &["0.0.0.0/0"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/azure-allowed-service-tags",
        &["Internet"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/do-loadbalancer-allow-rules",
        &[],
    ),
    Marker::new("service.beta.kubernetes.io/do-loadbalancer-deny-rules", &[]),
    Marker::new(
        "service.beta.kubernetes.io/linode-loadbalancer-firewall-acl",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/linode-loadbalancer-firewall-id",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/ovh-loadbalancer-allowed-sources",
        &["0.0.0.0/0"],
    ),
    Marker::new(
        "service.beta.kubernetes.io/vultr-loadbalancer-firewall-rules",
        &[],
    ),
    Marker::new(
        "service.beta.kubernetes.io/vultr-loadbalancer-firewall-rules-cm",
        &[],
    ),
    Marker::new("service.cloud.tencent.com/security-groups", &[]),
];

/// The classes whose load balancers are internal, always or by default, with the cloud of each.
const INTERNAL_CLASSES: &[(&str, &str)] = &[
    ("eks.amazonaws.com/nlb", "aws"),
    ("service.k8s.aws/nlb", "aws"),
    ("networking.gke.io/l4-regional-internal", "gcp"),
    ("networking.gke.io/l4-regional-internal-legacy", "gcp"),
];

/// The label of a selector by which GKE puts a Service on another network than the cluster's.
pub(super) const NETWORK_LABEL: &str = "networking.gke.io/network";

/// Whether any of the tables reads an annotation of this key.
pub(super) fn is_marker(key: &str) -> bool {
    let mut markers = INTERNAL
        .iter()
        .chain(INTERNAL_BY_DEFAULT)
        .chain(CLIENT_LIMITS);
    markers.any(|marker| marker.key == key || marker.unless.is_some_and(|(other, _)| other == key))
}

/// Whether a Service says "public" in the words of a cloud on which internal is the default.
pub(super) fn says_public(service: &Service) -> bool {
    has_value(service, AWS_SCHEME, "internet-facing") || has_value(service, AWS_INTERNAL, "false")
}

/// The Service's class, if that means internal on another cloud than this one.
pub(super) fn foreign_internal_class<'a>(service: &'a Service, cloud: &str) -> Option<&'a str> {
    let class = service.class()?;
    let is_it = |(name, home): &(&str, &str)| *name == class && *home != cloud;
    INTERNAL_CLASSES.iter().any(is_it).then_some(class)
}

fn has_value(service: &Service, key: &str, word: &str) -> bool {
    service
        .metadata
        .value(key)
        .is_some_and(|value| value.eq_ignore_ascii_case(word))
}
