//! The annotations of AWS's two controllers, and trimtab's own for this cloud.

use trimtab_core::Reader;
use trimtab_core::annotation::{Annotation, Support, Syntax};

macro_rules! key {
    ($($part:literal),+) => {
        concat!("service.beta.kubernetes.io/aws-load-balancer-", $($part),+)
    };
}

/// Declares each annotation as a constant, and `ALL` as the list of them.
macro_rules! table {
    ($($name:ident = $annotation:expr;)*) => {
        $(pub(crate) const $name: Annotation = $annotation;)*
        pub(crate) const ALL: &[&Annotation] = &[$(&$name),*];
    };
}

const PAIRS: Syntax = Syntax::Form("`key=value` pairs, separated by commas");
const NAMES: Syntax = Syntax::Form("IDs or names, separated by commas");
/// The words that Go takes for a boolean.
const BOOLEAN: Syntax = Syntax::Choice(&["true", "false", "t", "f", "1", "0"]);
const SWITCH: Syntax = Syntax::Choice(&["on", "off"]);
const ANYTHING: Syntax = Syntax::Form("anything");
const THRESHOLD: Syntax = Syntax::Integer { min: 2, max: 10 };
const OVERRIDES: &str = "Wins over `attributes`.";

/// Whether a word is one of those that Go reads as false.
pub(crate) fn is_false(word: &str) -> bool {
    let words = ["false", "f", "0"];
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Reads an annotation that is true or false.
pub(crate) fn boolean(annotation: &Annotation, reader: &mut Reader) -> Option<bool> {
    reader.parse(annotation, |word| Some(!is_false(word)))
}

const fn row(key: &'static str, syntax: Syntax, help: &'static str) -> Annotation {
    Annotation::new(key, syntax, help)
}

const fn for_one_port(key: &'static str, all_ports: &Annotation) -> Annotation {
    row(
        key,
        all_ports.syntax,
        "The same for one port, by number or name.",
    )
}

table! {
    TYPE = row(
        key!("type"),
        Syntax::Choice(&["external", "nlb", "nlb-ip"]),
        "`nlb-ip` means `ip` targets. `nlb` needs a [scheme](#the-scheme).",
    );
    TARGET_TYPE = row(
        key!("nlb-target-type"),
        Syntax::Choice(&["instance", "ip"]),
        "Send traffic to node ports, or straight to pods. Default: `--default-target-type`.",
    );
    SCHEME = row(
        key!("scheme"),
        Syntax::Choice(&["internal", "internet-facing"]),
        "Who can reach the NLB. A change replaces it.",
    ).critical();
    INTERNAL = row(
        key!("internal"),
        Syntax::Choice(&["true", "false", "t", "f", "1", "0", "0.0.0.0/0"]),
        "The older spelling. `scheme` wins.",
    ).critical();
    NAME = row(
        key!("name"),
        Syntax::Form("at most 32 letters, digits and inner hyphens, not starting with `internal-`"),
        "The name of a new NLB.",
    );
    SUBNETS = row(key!("subnets"), NAMES, "One for each zone. Without it they are discovered.");
    ELASTIC_IPS = row(
        key!("eip-allocations"),
        NAMES,
        "Elastic IPs, one for each subnet and in the same order.",
    ).critical();
    PRIVATE_IPS = row(
        key!("private-ipv4-addresses"),
        Syntax::Form("IPv4 addresses, separated by commas"),
        "The addresses of an internal NLB, one in each subnet.",
    ).critical();
    IPV6_ADDRESSES = row(
        key!("ipv6-addresses"),
        Syntax::Form("IPv6 addresses, separated by commas"),
        "The addresses of a dual-stack NLB, one in each subnet.",
    ).critical();
    IP_ADDRESS_TYPE = row(
        key!("ip-address-type"),
        Syntax::Choice(&["ipv4", "dualstack"]),
        "Without it, `dualstack` for a Service that has IPv6.",
    );
    SOURCE_NAT = row(
        key!("enable-prefix-for-ipv6-source-nat"),
        SWITCH,
        "Without it, source NAT is turned on when a dual-stack NLB has UDP.",
    );
    SOURCE_NAT_PREFIXES = row(
        key!("source-nat-ipv6-prefixes"),
        Syntax::Form("IPv6 /80 prefixes or `auto_assigned`, separated by commas"),
        "One for each subnet and in the same order.",
    );
    CAPACITY = row(
        key!("minimum-load-balancer-capacity"),
        Syntax::Form("`CapacityUnits=` and a whole number"),
        "Reserves capacity. 0 ends the reservation; removing the annotation leaves it.",
    );
    ATTRIBUTES = row(key!("attributes"), PAIRS, "Attributes of the NLB.");
    CROSS_ZONE = row(key!("cross-zone-load-balancing-enabled"), BOOLEAN, OVERRIDES);
    ACCESS_LOG = row(key!("access-log-enabled"), BOOLEAN, OVERRIDES);
    ACCESS_LOG_BUCKET = row(
        key!("access-log-s3-bucket-name"),
        Syntax::Text { longest: 63 },
        OVERRIDES,
    );
    ACCESS_LOG_PREFIX = row(
        key!("access-log-s3-bucket-prefix"),
        Syntax::Text { longest: 1024 },
        OVERRIDES,
    );
    GROUP_ATTRIBUTES = row(
        key!("target-group-attributes"),
        PAIRS,
        "Attributes of every target group.",
    );
    PORT_ATTRIBUTES = for_one_port(key!("target-group-attributes.<port>"), &GROUP_ATTRIBUTES);
    LISTENER_ATTRIBUTES = row(
        key!("listener-attributes.<PROTOCOL>-<port>"),
        PAIRS,
        "Attributes of one listener.",
    );
    IDLE_TIMEOUT = row(
        key!("connection-idle-timeout"),
        Syntax::Integer { min: 1, max: 6000 },
        "`tcp.idle_timeout.seconds`, where `listener-attributes` does not set it.",
    );
    DRAINING = row(
        key!("connection-draining-enabled"),
        BOOLEAN,
        "`false` is a deregistration delay of 0.",
    );
    DRAINING_TIMEOUT = row(
        key!("connection-draining-timeout"),
        Syntax::Integer { min: 0, max: 3600 },
        "The deregistration delay, where `target-group-attributes` does not set it.",
    );
    PROXY_PROTOCOL = row(
        key!("proxy-protocol"),
        Syntax::Choice(&["*"]),
        "Send the PROXY header, version 2, on every port. It wins over all other settings.",
    );
    PROXY_PORTS = row(
        key!("proxy-protocol-per-target-group"),
        Syntax::Form("port numbers, separated by commas"),
        "Send it on these ports, and on no other.",
    );
    CERTIFICATES = row(
        key!("ssl-cert"),
        Syntax::Form("ARNs of certificates in ACM or IAM, separated by commas"),
        "End TLS on the NLB. The first is the default, and the others are for SNI.",
    );
    TLS_PORTS = row(
        key!("ssl-ports"),
        Syntax::Form("port numbers or names, separated by commas, or `*`"),
        "The ports with TLS. Without it, all TCP ports.",
    );
    TLS_POLICY = row(
        key!("ssl-negotiation-policy"),
        Syntax::Reference,
        "The security policy. Default: `--default-ssl-policy`.",
    );
    ALPN = row(
        key!("alpn-policy"),
        Syntax::Choice(&["HTTP1Only", "HTTP2Only", "HTTP2Optional", "HTTP2Preferred", "None"]),
        "ALPN on the ports with TLS. Default: `None`.",
    );
    BACKEND_PROTOCOL = row(
        key!("backend-protocol"),
        Syntax::Choice(&["tcp", "ssl", "http", "https"]),
        "`ssl` speaks TLS to the targets of ports with TLS. The others mean TCP.",
    );
    CHECK_PROTOCOL = row(
        key!("healthcheck-protocol"),
        Syntax::Choice(&["TCP", "HTTP", "HTTPS", "SSL"]),
        "See [health checks](#health-checks) for the defaults. `SSL` means TCP.",
    );
    PORT_CHECK_PROTOCOL = for_one_port(key!("healthcheck-protocol.<port>"), &CHECK_PROTOCOL);
    CHECK_PORT = row(
        key!("healthcheck-port"),
        Syntax::Form("a port number, a port's name or `traffic-port`"),
        "The port to check.",
    );
    PORT_CHECK_PORT = for_one_port(key!("healthcheck-port.<port>"), &CHECK_PORT);
    CHECK_PATH = row(
        key!("healthcheck-path"),
        Syntax::Form("a path that starts with `/`, of at most 1024 characters"),
        "For HTTP and HTTPS.",
    );
    PORT_CHECK_PATH = for_one_port(key!("healthcheck-path.<port>"), &CHECK_PATH);
    CHECK_CODES = row(
        key!("healthcheck-success-codes"),
        Syntax::Form("codes from 200 to 599, as `200,202` or `200-399`"),
        "For HTTP and HTTPS.",
    );
    PORT_CHECK_CODES = for_one_port(key!("healthcheck-success-codes.<port>"), &CHECK_CODES);
    CHECK_INTERVAL = row(
        key!("healthcheck-interval"),
        Syntax::Integer { min: 5, max: 300 },
        "In seconds.",
    );
    PORT_CHECK_INTERVAL = for_one_port(key!("healthcheck-interval.<port>"), &CHECK_INTERVAL);
    CHECK_TIMEOUT = row(
        key!("healthcheck-timeout"),
        Syntax::Integer { min: 2, max: 120 },
        "In seconds, and at most the interval.",
    );
    PORT_CHECK_TIMEOUT = for_one_port(key!("healthcheck-timeout.<port>"), &CHECK_TIMEOUT);
    CHECK_HEALTHY = row(
        key!("healthcheck-healthy-threshold"),
        THRESHOLD,
        "Passes in a row that make a target healthy.",
    );
    PORT_CHECK_HEALTHY = for_one_port(key!("healthcheck-healthy-threshold.<port>"), &CHECK_HEALTHY);
    CHECK_UNHEALTHY = row(
        key!("healthcheck-unhealthy-threshold"),
        THRESHOLD,
        "Failures in a row that make it unhealthy.",
    );
    PORT_CHECK_UNHEALTHY = for_one_port(
        key!("healthcheck-unhealthy-threshold.<port>"),
        &CHECK_UNHEALTHY,
    );
    TAGS = row(
        key!("additional-resource-tags"),
        PAIRS,
        "Tags, beside those of `trimtab.dev/labels`. `--default-tags` wins.",
    );
    SECURITY_GROUPS = row(
        key!("security-groups"),
        NAMES,
        "Your own groups, in place of the one that enforces source ranges.",
    ).critical();
    EXTRA_SECURITY_GROUPS = row(
        key!("extra-security-groups"),
        NAMES,
        "Further groups for the NLB. Their rules admit further clients.",
    );
    PREFIX_LISTS = row(
        key!("security-group-prefix-lists"),
        Syntax::Form("IDs that start with `pl-`, separated by commas"),
        "Admit these managed prefix lists and the source ranges, and nobody else.",
    ).critical();
    PATH_MTU_DISCOVERY = row(
        key!("enable-icmp-for-path-mtu-discovery"),
        SWITCH,
        "Admit the ICMP messages of path MTU discovery from the source ranges.",
    );
    PRIVATE_LINK_RULES = row(
        key!("inbound-sg-rules-on-private-link-traffic"),
        SWITCH,
        "Whether the NLB's groups filter PrivateLink traffic. Without it, that is left as it is.",
    );
    NO_SECURITY_GROUPS = row(
        key!("disable-nlb-sg"),
        BOOLEAN,
        "Make the NLB without security groups, for good. The Nodes' rules then admit the clients.",
    );
    MANAGE_NODE_RULES = row(
        key!("manage-backend-security-group-rules"),
        BOOLEAN,
        "Let the NLB into the Nodes' security group. True unless `security-groups` is set.",
    );
    NODE_LABELS = row(
        key!("target-node-labels"),
        PAIRS,
        "Only Nodes with all of these labels are `instance` targets. A key alone takes any value.",
    );
    MULTI_CLUSTER = row(
        key!("multi-cluster-target-group"),
        BOOLEAN,
        "Deregister only the targets that this cluster has registered.",
    );
    TCP_UDP = row(
        key!("enable-tcp-udp-listener"),
        BOOLEAN,
        "Has no effect: TCP and UDP on one port always share a listener.",
    );
    TARGET_GROUPS = row(
        "trimtab.dev/target-groups",
        Syntax::Form("`PORT=GROUP` pairs, separated by commas"),
        "Fill [target groups that you own](../guide/terraform.md#target-groups-on-aws).",
    );
    QUIC_PORTS = row(
        key!("quic-enabled-ports"),
        Syntax::Form("port numbers or names, separated by commas"),
        "Route a UDP port by the server IDs of its pods. Needs `ip` targets and `disable-nlb-sg`.",
    );
    ACTIONS = row(
        "service.beta.kubernetes.io/actions.<PROTOCOL>-<port>",
        Syntax::Form("a `forward` action in JSON"),
        "Share one listener's connections by weight with other Services or target groups.",
    );
    ACCESS_LOG_INTERVAL = row(
        key!("access-log-emit-interval"),
        ANYTHING,
        "only Classic Load Balancers have it",
    ).support(Support::Warns);
}
