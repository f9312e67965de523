//! The annotations that mean the same on every cloud.

use super::{Annotation, Syntax};

pub(crate) const PREFIX: &str = "trimtab.dev/";

pub const SCHEME: Annotation = Annotation::new(
    "trimtab.dev/scheme",
    Syntax::Choice(&["external", "internal"]),
    "Who can reach the address. An internal load balancer becomes external only by an explicit value.",
);
pub const LOAD_BALANCER: Annotation = Annotation::new(
    "trimtab.dev/load-balancer",
    Syntax::Reference,
    "Put the ports on this existing load balancer, which is never changed or deleted itself.",
);
pub const ADDRESS: Annotation = Annotation::new(
    "trimtab.dev/address",
    Syntax::Reference,
    "An existing static address, also by its IP. It is never released.",
);
pub const POOL: Annotation = Annotation::new(
    "trimtab.dev/pool",
    Syntax::Reference,
    "The pool of backends.",
);
pub const NODE_SELECTOR: Annotation = Annotation::new(
    "trimtab.dev/node-selector",
    Syntax::Form("a label selector, such as `tier=edge,zone in (a,b)`"),
    "Which Nodes are backends. One that matches none keeps the current backends.",
);
pub const LABELS: Annotation = Annotation::new(
    "trimtab.dev/labels",
    Syntax::Form("`key=value` pairs, separated by commas"),
    "Labels for the cloud resources that take them.",
);
pub const DELETION_POLICY: Annotation = Annotation::new(
    "trimtab.dev/deletion-policy",
    Syntax::Choice(&["Delete", "Retain"]),
    "`Retain` keeps the address for the next Service of this namespace and name. Only an explicit `Delete` undoes it.",
);
pub const PAUSED: Annotation = Annotation::new(
    "trimtab.dev/paused",
    Syntax::Choice(&["true", "config", "false"]),
    "`true` changes nothing in the cloud, deletion included. `config` lets only the backends follow.",
)
.or("false");
pub const IGNORE: Annotation = Annotation::new(
    "trimtab.dev/ignore",
    Syntax::Form("field names and annotation keys, separated by commas"),
    "What you accept as not honoured, such as `loadBalancerSourceRanges`.",
);
pub const SOURCE_RANGES: Annotation = Annotation::new(
    "service.beta.kubernetes.io/load-balancer-source-ranges",
    Syntax::Form("CIDRs, separated by commas"),
    "Read when `spec.loadBalancerSourceRanges` is empty.",
);

pub const ALL: &[&Annotation] = &[
    &SCHEME,
    &LOAD_BALANCER,
    &ADDRESS,
    &POOL,
    &NODE_SELECTOR,
    &LABELS,
    &DELETION_POLICY,
    &PAUSED,
    &IGNORE,
    &SOURCE_RANGES,
];
