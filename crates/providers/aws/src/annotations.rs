//! The annotations of the AWS Load Balancer Controller.

use trimtab_core::annotation::Support::{Blocks, Warns};
use trimtab_core::annotation::{Annotation, Syntax};

const PAIRS: Syntax = Syntax::Form("`key=value` pairs, separated by commas");
const NAMES: Syntax = Syntax::Form("IDs or names, separated by commas");
const THRESHOLD: Syntax = Syntax::Integer { min: 2, max: 10 };

macro_rules! key {
    ($suffix:literal) => {
        concat!("service.beta.kubernetes.io/aws-load-balancer-", $suffix)
    };
}

macro_rules! table {
    (
        $($name:ident = $suffix:literal, $syntax:expr, $help:literal $(, $default:literal)?;)*
        @not_honoured { $($support:ident $key:expr, $why:literal;)* }
    ) => {
        $(pub(crate) const $name: Annotation = Annotation::new(key!($suffix), $syntax, $help)$(.or($default))?;)*
        pub(crate) const ALL: &[&Annotation] = &[
            $(&$name,)*
            $(&Annotation::new($key, Syntax::Form("anything"), $why).support($support),)*
        ];
    };
}

table! {
    TYPE = "type", Syntax::Choice(&["external", "nlb", "nlb-ip"]),
        "`nlb-ip` means `ip` targets. `nlb` needs an explicit scheme.";
    TARGET_TYPE = "nlb-target-type", Syntax::Choice(&["instance", "ip"]),
        "Send traffic to node ports (the default), or straight to pods.";
    SCHEME = "scheme", Syntax::Choice(&["internal", "internet-facing"]),
        "Who can reach the NLB. A change replaces it.";
    INTERNAL = "internal", Syntax::Choice(&["true", "false", "0.0.0.0/0"]),
        "The older spelling. `scheme` wins.";
    NAME = "name",
        Syntax::Form("at most 32 letters, digits and inner hyphens, not starting with `internal-`"),
        "The name of a new NLB.";
    SUBNETS = "subnets", NAMES,
        "One for each zone. Without it they are discovered when the NLB is made.";
    ELASTIC_IPS = "eip-allocations", NAMES,
        "Elastic IPs, one for each subnet and in the same order.";
    IP_ADDRESS_TYPE = "ip-address-type", Syntax::Choice(&["ipv4", "dualstack"]),
        "Without it, `dualstack` for a Service that has IPv6.";
    ATTRIBUTES = "attributes", PAIRS, "Attributes of the NLB.";
    CROSS_ZONE = "cross-zone-load-balancing-enabled", Syntax::BOOLEAN, "Wins over `attributes`.";
    ACCESS_LOG = "access-log-enabled", Syntax::BOOLEAN, "Wins over `attributes`.";
    ACCESS_LOG_BUCKET = "access-log-s3-bucket-name", Syntax::Text { longest: 63 }, "Wins over `attributes`.";
    ACCESS_LOG_PREFIX = "access-log-s3-bucket-prefix", Syntax::Text { longest: 1024 }, "Wins over `attributes`.";
    GROUP_ATTRIBUTES = "target-group-attributes", PAIRS, "Attributes of every target group.";
    PORT_ATTRIBUTES = "target-group-attributes.<port>", PAIRS,
        "The same for one port. It wins, unless its value is empty.";
    LISTENER_ATTRIBUTES = "listener-attributes.<PROTOCOL>-<port>", PAIRS, "Attributes of one listener.";
    PROXY_PROTOCOL = "proxy-protocol", Syntax::Choice(&["*"]),
        "Send the PROXY header, version 2, on every port. It wins over all other settings.";
    PROXY_PORTS = "proxy-protocol-per-target-group", Syntax::Form("port numbers, separated by commas"),
        "Send it on these ports, and on no other.";
    CERTIFICATES = "ssl-cert", Syntax::Form("ARNs of certificates in ACM or IAM, separated by commas"),
        "End TLS on the NLB. The first is the default, and the others are for SNI.";
    TLS_PORTS = "ssl-ports", Syntax::Form("port numbers or names, separated by commas"),
        "The ports with TLS. Without it, all TCP ports.";
    TLS_POLICY = "ssl-negotiation-policy", Syntax::Reference, "The security policy.", "ELBSecurityPolicy-2016-08";
    ALPN = "alpn-policy", Syntax::Choice(&["HTTP1Only", "HTTP2Only", "HTTP2Optional", "HTTP2Preferred", "None"]),
        "ALPN on the ports with TLS.", "None";
    BACKEND_PROTOCOL = "backend-protocol", Syntax::Choice(&["tcp", "ssl", "http", "https"]),
        "`ssl` speaks TLS to the targets of ports with TLS. The others mean TCP.", "tcp";
    CHECK_PROTOCOL = "healthcheck-protocol", Syntax::Choice(&["TCP", "HTTP", "HTTPS"]),
        "See [health checks](#health-checks) for the defaults of these eight.";
    CHECK_PORT = "healthcheck-port", Syntax::Form("a port number, a port's name or `traffic-port`"), "The port to check.";
    CHECK_PATH = "healthcheck-path", Syntax::Form("a path that starts with `/`, of at most 1024 characters"), "For HTTP and HTTPS.";
    CHECK_CODES = "healthcheck-success-codes", Syntax::Form("codes from 200 to 599, as `200,202` or `200-399`"), "For HTTP and HTTPS.";
    CHECK_INTERVAL = "healthcheck-interval", Syntax::Integer { min: 5, max: 300 }, "In seconds.";
    CHECK_TIMEOUT = "healthcheck-timeout", Syntax::Integer { min: 2, max: 120 }, "In seconds, and at most the interval.";
    CHECK_HEALTHY = "healthcheck-healthy-threshold", THRESHOLD, "Passes in a row that make a target healthy.";
    CHECK_UNHEALTHY = "healthcheck-unhealthy-threshold", THRESHOLD, "Failures in a row that make it unhealthy.";
    TAGS = "additional-resource-tags", PAIRS, "Tags, beside those of `trimtab.dev/labels`.";
    SECURITY_GROUPS = "security-groups", NAMES,
        "Your own groups, in place of the one that enforces source ranges.";
    MANAGE_NODE_RULES = "manage-backend-security-group-rules", Syntax::BOOLEAN,
        "Let the NLB into the Nodes' security group. True unless `security-groups` is set.";
    NODE_LABELS = "target-node-labels", PAIRS, "Only Nodes with all of these labels are `instance` targets.";
    TCP_UDP = "enable-tcp-udp-listener", Syntax::BOOLEAN,
        "Has no effect: TCP and UDP on one port always share a listener.";
    @not_honoured {
        Blocks key!("private-ipv4-addresses"), "AWS picks the addresses, and they cannot be changed later";
        Blocks key!("ipv6-addresses"), "AWS picks the addresses, and they cannot be changed later";
        Blocks key!("source-nat-ipv6-prefixes"), "AWS picks the prefixes";
        Blocks key!("security-group-prefix-lists"), "only source ranges limit the clients, so put the lists into a group of your own";
        Blocks key!("extra-security-groups"), "list all groups in `security-groups`";
        Blocks key!("disable-nlb-sg"), "a new NLB always has security groups";
        Blocks key!("multi-cluster-target-group"), "other clusters' targets would be deregistered";
        Blocks key!("quic-enabled-ports"), "the listeners would be plain UDP";
        Blocks "service.beta.kubernetes.io/actions.<PROTOCOL>-<port>", "a listener forwards only to its own Service";
        Warns key!("inbound-sg-rules-on-private-link-traffic"), "the NLB's setting is left as it is";
        Warns key!("enable-icmp-for-path-mtu-discovery"), "the security group admits no ICMP";
        Warns key!("enable-prefix-for-ipv6-source-nat"), "it is turned on when a dual-stack NLB has UDP";
        Warns key!("minimum-load-balancer-capacity"), "the NLB's reservation is left as it is";
        Warns key!("connection-idle-timeout"), "set `tcp.idle_timeout.seconds` in `listener-attributes`";
        Warns key!("connection-draining-enabled"), "targets always drain";
        Warns key!("connection-draining-timeout"), "set `deregistration_delay.timeout_seconds` in `target-group-attributes`";
        Warns key!("access-log-emit-interval"), "only Classic Load Balancers have it";
    }
}
