//! The attributes that an NLB, a target group and a listener take, with the defaults to go back to.

use std::collections::BTreeMap;

use trimtab_core::annotation::Reader;
use trimtab_core::text::{nearest, quoted};

use self::Values::{Number, NumberOrOff, Text, Words};

pub(crate) type Attributes = BTreeMap<String, String>;

pub(crate) const DELETION_PROTECTION: &str = "deletion_protection.enabled";
pub(crate) const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
pub(crate) const PROXY_PROTOCOL: &str = "proxy_protocol_v2.enabled";
pub(crate) const STICKINESS: &str = "stickiness.enabled";
pub(crate) const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";
pub(crate) const CLOSE_ON_DEREGISTRATION: &str =
    "deregistration_delay.connection_termination.enabled";

enum Values {
    Words(&'static [&'static str]),
    Number(u32, u32),
    NumberOrOff(u32, u32),
    Text,
}

const SWITCH: Values = Words(&["true", "false"]);

/// Each key, its values, and its default where that is always the same and can be gone back to.
pub(crate) struct Table(&'static [(&'static str, Values, Option<&'static str>)]);

pub(crate) const OF_BALANCER: Table = Table(&[
    (DELETION_PROTECTION, SWITCH, Some("false")),
    (CROSS_ZONE, SWITCH, Some("false")),
    ("access_logs.s3.enabled", SWITCH, Some("false")),
    ("access_logs.s3.bucket", Text, None),
    ("access_logs.s3.prefix", Text, Some("")),
    ("ipv6.deny_all_igw_traffic", SWITCH, None),
    ("zonal_shift.config.enabled", SWITCH, Some("false")),
    (
        "dns_record.client_routing_policy",
        Words(&[
            "availability_zone_affinity",
            "partial_availability_zone_affinity",
            "any_availability_zone",
        ]),
        Some("any_availability_zone"),
    ),
    ("secondary_ips.auto_assigned.per_subnet", Number(0, 7), None),
]);

pub(crate) const OF_GROUP: Table = Table(&[
    (
        "deregistration_delay.timeout_seconds",
        Number(0, 3600),
        Some("300"),
    ),
    (CLOSE_ON_DEREGISTRATION, SWITCH, None),
    (STICKINESS, SWITCH, Some("false")),
    ("stickiness.type", Words(&["source_ip"]), None),
    (
        CROSS_ZONE,
        Words(&["true", "false", "use_load_balancer_configuration"]),
        Some("use_load_balancer_configuration"),
    ),
    (PRESERVE_CLIENT_IP, SWITCH, None),
    (PROXY_PROTOCOL, SWITCH, Some("false")),
    (
        "target_group_health.dns_failover.minimum_healthy_targets.count",
        NumberOrOff(1, u32::MAX),
        Some("1"),
    ),
    (
        "target_group_health.dns_failover.minimum_healthy_targets.percentage",
        NumberOrOff(1, 100),
        Some("off"),
    ),
    (
        "target_group_health.unhealthy_state_routing.minimum_healthy_targets.count",
        Number(1, u32::MAX),
        Some("1"),
    ),
    (
        "target_group_health.unhealthy_state_routing.minimum_healthy_targets.percentage",
        NumberOrOff(1, 100),
        Some("off"),
    ),
    (
        "target_health_state.unhealthy.connection_termination.enabled",
        SWITCH,
        Some("true"),
    ),
    (
        "target_health_state.unhealthy.draining_interval_seconds",
        Number(0, 360_000),
        Some("0"),
    ),
]);

pub(crate) const OF_LISTENER: Table =
    Table(&[("tcp.idle_timeout.seconds", Number(60, 6000), Some("350"))]);

impl Values {
    /// As AWS reads it back, or else what is allowed.
    fn normalise(&self, value: &str) -> Result<String, String> {
        let number = |min: &u32, max: &u32| {
            let number = value
                .parse()
                .ok()
                .filter(|number| (min..=max).contains(&number));
            number
                .map(|number: u32| number.to_string())
                .ok_or(format!("a whole number from {min} to {max}"))
        };
        match self {
            Words(words) => {
                let word = words.iter().find(|word| word.eq_ignore_ascii_case(value));
                word.map(ToString::to_string).ok_or(words.join(" or "))
            }
            NumberOrOff(..) if value.eq_ignore_ascii_case("off") => Ok("off".to_owned()),
            NumberOrOff(min, max) => number(min, max).map_err(|allowed| allowed + ", or off"),
            Number(min, max) => number(min, max),
            Text => Ok(value.to_owned()),
        }
    }
}

impl Table {
    /// What is valid in the annotation `source`. A key with an empty value counts as absent.
    pub(crate) fn check(&self, source: &str, given: Attributes, reader: &mut Reader) -> Attributes {
        let mut valid = Attributes::new();
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_empty()) {
            let Some((known, values, _)) =
                self.0.iter().find(|row| row.0.eq_ignore_ascii_case(&key))
            else {
                let nearest = nearest(&key, self.0.iter().map(|row| row.0));
                reader.reject(format!(
                    "{source}: {} is no attribute: did you mean {nearest}?",
                    quoted(&key)
                ));
                continue;
            };
            match values.normalise(&value) {
                Ok(value) => drop(valid.insert((*known).to_owned(), value)),
                Err(allowed) => reader.reject(format!(
                    "{source}: {} is not allowed for {known}: use {allowed}",
                    quoted(&value)
                )),
            }
        }
        valid
    }

    pub(crate) fn default(&self, key: &str) -> Option<&'static str> {
        self.0.iter().find(|row| row.0 == key)?.2
    }
}
