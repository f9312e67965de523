//! The subnets of the NLB, and its addresses in them.

use std::net::IpAddr;

use ipnet::IpNet;
use trimtab_core::text::listed;
use trimtab_core::{IpFamily, Reader, Reference, Request};

use super::lists::{parse_list, references, split};
use crate::annotations::*;

const SOURCE_NAT_PREFIX_LENGTH: u8 = 80;

#[derive(Debug)]
pub(crate) struct AddressConfig {
    pub(crate) subnets: Vec<Reference>,
    pub(crate) elastic_ips: Vec<Reference>,
    pub(crate) private_ips: Vec<IpAddr>,
    pub(crate) ipv6_addresses: Vec<IpAddr>,
    pub(crate) is_dual_stack: Option<bool>,
    pub(crate) has_source_nat: Option<bool>,
    /// One for each subnet, with `None` where AWS is to pick it.
    pub(crate) source_nat_prefixes: Vec<Option<IpNet>>,
}

impl AddressConfig {
    pub(super) fn parse(request: &Request, reader: &mut Reader) -> Self {
        let ip_of =
            |family| move |word: &str| word.parse().ok().filter(|ip| IpFamily::of(*ip) == family);
        let config = Self {
            subnets: references(&SUBNETS, reader),
            elastic_ips: elastic_ips(request, reader),
            private_ips: parse_list(&PRIVATE_IPS, reader, ip_of(IpFamily::IPv4)),
            ipv6_addresses: parse_list(&IPV6_ADDRESSES, reader, ip_of(IpFamily::IPv6)),
            is_dual_stack: reader.parse(&IP_ADDRESS_TYPE, |word| Some(word == "dualstack")),
            has_source_nat: reader.parse(&SOURCE_NAT, |word| Some(word == "on")),
            source_nat_prefixes: parse_list(&SOURCE_NAT_PREFIXES, reader, source_nat_prefix),
        };
        if config.is_dual_stack == Some(false) && !request.families.contains(&IpFamily::IPv4) {
            reader.reject(format!(
                "{}: \"ipv4\" contradicts spec.ipFamilies: use dualstack",
                IP_ADDRESS_TYPE.key
            ));
        }
        config
    }

    /// The annotations and fields that choose the NLB's addresses.
    pub(crate) fn sources_of_fixed_addresses(&self) -> Vec<&'static str> {
        let mut sources = Vec::from_iter(self.elastic_ips.first().map(|first| first.source));
        if !self.private_ips.is_empty() {
            sources.push(PRIVATE_IPS.key);
        }
        if !self.ipv6_addresses.is_empty() {
            sources.push(IPV6_ADDRESSES.key);
        }
        sources
    }
}

/// Several annotations and fields can name the Elastic IPs, and must then hold the same list.
fn elastic_ips(request: &Request, reader: &mut Reader) -> Vec<Reference> {
    let mut all = references(&ELASTIC_IPS, reader);
    all.extend(request.addresses.iter().flat_map(split));
    let mut lists = all.chunk_by(|one, next| one.source == next.source);
    let first = lists.next().unwrap_or_default();
    for other in lists {
        if joined(first).target != joined(other).target {
            reader.reject(joined(first).contradicts(&joined(other)).message);
        }
    }
    first.to_vec()
}

fn joined(list: &[Reference]) -> Reference {
    Reference {
        source: list.first().map_or("", |first| first.source),
        target: listed(list.iter().map(|reference| &reference.target)),
    }
}

fn source_nat_prefix(word: &str) -> Option<Option<IpNet>> {
    if word.eq_ignore_ascii_case("auto_assigned") {
        return Some(None);
    }
    let prefix: IpNet = word.parse().ok()?;
    (prefix.prefix_len() == SOURCE_NAT_PREFIX_LENGTH).then_some(Some(prefix.trunc()))
}
