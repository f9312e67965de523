//! The vendor's annotations.

use trimtab_core::annotation::{Annotation, Support, Syntax};

use crate::marks::DESCRIPTION_ROOM;

macro_rules! key {
    ($suffix:literal) => {
        concat!("service.beta.kubernetes.io/exoscale-loadbalancer-", $suffix)
    };
}

const TEXT: Syntax = Syntax::Text { longest: 255 };
const UUID: Syntax = Syntax::Form("a UUID");

pub(crate) const ID: Annotation = Annotation::new(
    key!("id"),
    UUID,
    "With `external` and no name: the NLB to use. Filled in on a Service without a class.",
)
.support(Support::OutputWithoutClass);
pub(crate) const NAME: Annotation = Annotation::new(
    key!("name"),
    TEXT,
    "With `external`: the NLB to use. Otherwise the new NLB's name, by default \
     `k8s-<Service UID>`.",
);
pub(crate) const DESCRIPTION: Annotation = Annotation::new(
    key!("description"),
    TEXT,
    "The description of an NLB that trimtab makes.",
);
pub(crate) const EXTERNAL: Annotation = Annotation::new(
    key!("external"),
    Syntax::BOOLEAN,
    "`true`: use an existing NLB, and never delete it. On an NLB that trimtab made, this \
     protects the address for good.",
);
pub(crate) const LISTENER_NAME: Annotation = Annotation::new(
    key!("service-name"),
    TEXT,
    "The listener's name, for a Service with one port. By default `<Service UID>-<port>`, \
     with `-udp` for UDP.",
);
pub(crate) const LISTENER_DESCRIPTION: Annotation = Annotation::new(
    key!("service-description"),
    Syntax::Text {
        longest: DESCRIPTION_ROOM,
    },
    "The listener's description, for a Service with one port. trimtab's mark takes the rest of \
     the 255 characters.",
);
pub(crate) const POOL_ID: Annotation = Annotation::new(
    key!("service-instancepool-id"),
    UUID,
    "The instance pool to send traffic to; by default the Nodes' pool. Filled in with the pool \
     in use.",
)
.support(Support::Output);
pub(crate) const NODEPOOL: Annotation = Annotation::new(
    key!("service-sks-nodepool-name"),
    Syntax::Reference,
    "The SKS nodepool to send traffic to. It wins over the pool's ID.",
);
pub(crate) const CLUSTER: Annotation = Annotation::new(
    key!("sks-cluster-name"),
    Syntax::Reference,
    "The nodepool's SKS cluster. Needed only if the nodepool's name is not unique.",
);
pub(crate) const CLUSTER_ALIAS: Annotation = Annotation::new(
    "service.beta.kubernetes.io/exoscale-sks-cluster-name",
    Syntax::Reference,
    "A second spelling of `sks-cluster-name`.",
);
pub(crate) const STRATEGY: Annotation = Annotation::new(
    key!("service-strategy"),
    Syntax::Choice(&["round-robin", "source-hash", "maglev-hash"]),
    "How a member is chosen.",
)
.or("round-robin");
pub(crate) const CHECK_MODE: Annotation = Annotation::new(
    key!("service-healthcheck-mode"),
    Syntax::Choice(&["tcp", "http", "https"]),
    "By default `http` where the check goes to kube-proxy, else `tcp`.",
);
pub(crate) const CHECK_PORT: Annotation = Annotation::new(
    key!("service-healthcheck-port"),
    Syntax::Integer { min: 1, max: 65535 },
    "The port to check, for all listeners.",
);
pub(crate) const CHECK_URI: Annotation = Annotation::new(
    key!("service-healthcheck-uri"),
    TEXT,
    "The path of an `http` or `https` check. By default `/healthz` on kube-proxy, else `/`.",
);
pub(crate) const CHECK_INTERVAL: Annotation = Annotation::new(
    key!("service-healthcheck-interval"),
    Syntax::Seconds { min: 5, max: 300 },
    "The time between checks.",
)
.or("10s");
pub(crate) const CHECK_TIMEOUT: Annotation = Annotation::new(
    key!("service-healthcheck-timeout"),
    Syntax::Seconds { min: 2, max: 60 },
    "How long a check may take; at most the interval.",
)
.or("5s");
pub(crate) const CHECK_RETRIES: Annotation = Annotation::new(
    key!("service-healthcheck-retries"),
    Syntax::Integer { min: 1, max: 20 },
    "Failed checks before a member gets no more traffic.",
)
.or("1");
const ZONE: Annotation = Annotation::new(
    key!("zone"),
    TEXT,
    "the controller's zone is used, so remove it",
)
.support(Support::Warns);

pub(crate) const ALL: &[&Annotation] = &[
    &ID,
    &NAME,
    &DESCRIPTION,
    &EXTERNAL,
    &LISTENER_NAME,
    &LISTENER_DESCRIPTION,
    &POOL_ID,
    &NODEPOOL,
    &CLUSTER,
    &CLUSTER_ALIAS,
    &STRATEGY,
    &CHECK_MODE,
    &CHECK_PORT,
    &CHECK_URI,
    &CHECK_INTERVAL,
    &CHECK_TIMEOUT,
    &CHECK_RETRIES,
    &ZONE,
];
