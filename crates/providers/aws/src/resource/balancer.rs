use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use aws_sdk_elasticloadbalancingv2::types::{
    AvailabilityZone, EnablePrefixForIpv6SourceNatEnum, IpAddressType, LoadBalancer,
    LoadBalancerSchemeEnum,
};
use trimtab_core::request::Scheme;
use trimtab_core::text::listed;
use trimtab_core::{Change, Field, Key};

/// Which NLB a Service means. It has at most one of its own for each scheme.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Own(Scheme),
    Borrowed(String),
}

/// Stored in a tag of each target group: never change it.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(scheme) => write!(f, "{scheme} NLB"),
            Self::Borrowed(name) => write!(f, "NLB {name}"),
        }
    }
}

/// The NLB's foot in one subnet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub(crate) zone: String,
    pub(crate) elastic_ip: Option<String>,
    /// Sent back as it was read.
    pub(crate) private_ip: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Balancer {
    pub(crate) site: Site,
    pub(crate) scheme: Scheme,
    pub(crate) hostname: Option<String>,
    /// By subnet.
    pub(crate) subnets: BTreeMap<String, Mapping>,
    pub(crate) is_dual_stack: bool,
    /// UDP over IPv6 needs it.
    pub(crate) has_source_nat: bool,
    pub(crate) managed_groups: BTreeMap<Key, Option<String>>,
    pub(crate) other_groups: BTreeSet<String>,
    /// What must stand before it is made or changed, beside its groups.
    pub(crate) follows: Vec<Key>,
    pub(crate) is_retired: bool,
}

impl Balancer {
    pub(crate) fn scheme_of(read: &LoadBalancer) -> Scheme {
        if read.scheme == Some(LoadBalancerSchemeEnum::InternetFacing) {
            Scheme::External
        } else {
            Scheme::Internal
        }
    }

    pub(crate) fn of(read: &LoadBalancer, site: Site) -> Self {
        let mapping = |zone: &AvailabilityZone| {
            let addresses = || zone.load_balancer_addresses().iter();
            let mapping = Mapping {
                zone: zone.zone_name.clone().unwrap_or_default(),
                elastic_ip: addresses().find_map(|it| it.allocation_id.clone()),
                private_ip: addresses().find_map(|it| it.private_ipv4_address.clone()),
            };
            Some((zone.subnet_id.clone()?, mapping))
        };
        Self {
            site,
            scheme: Self::scheme_of(read),
            hostname: read.dns_name().map(str::to_lowercase),
            subnets: read
                .availability_zones()
                .iter()
                .filter_map(mapping)
                .collect(),
            is_dual_stack: read.ip_address_type == Some(IpAddressType::Dualstack),
            has_source_nat: read.enable_prefix_for_ipv6_source_nat
                == Some(EnablePrefixForIpv6SourceNatEnum::On),
            managed_groups: BTreeMap::new(),
            other_groups: read.security_groups().iter().cloned().collect(),
            follows: Vec::new(),
            is_retired: false,
        }
    }

    /// `None` until all of them exist.
    pub(crate) fn groups(&self) -> Option<BTreeSet<String>> {
        self.managed_groups
            .values()
            .cloned()
            .chain(self.other_groups.iter().cloned().map(Some))
            .collect()
    }

    pub(crate) fn elastic_ips(&self) -> impl Iterator<Item = &String> {
        self.subnets
            .values()
            .filter_map(|mapping| mapping.elastic_ip.as_ref())
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        let subnet = |(id, mapping): (&String, &Mapping)| match &mapping.elastic_ip {
            Some(address) => format!("{id} at {address}"),
            None => id.clone(),
        };
        vec![
            Field::new(
                "subnets",
                listed(self.subnets.iter().map(subnet)),
                Change::InPlace,
            ),
            Field::new("dual-stack", self.is_dual_stack, Change::InPlace),
            Field::new("ipv6-source-nat", self.has_source_nat, Change::InPlace),
            Field::output(
                "security-groups",
                self.groups().map(listed),
                Change::InPlace,
            ),
            Field::new("retired", self.is_retired, Change::InPlace),
        ]
    }
}
