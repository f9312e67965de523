//! Guards against exposing more than the user has asked for.

use ipnet::IpNet;

use super::private_markers::{self as markers, Marker};
use super::profile::Profile;
use super::reader::Reader;
use super::request::Request;
use crate::model::annotation::common::{SCHEME, SOURCE_RANGES};
use crate::model::network::{IpFamily, Scheme, Sources};
use crate::text::{listed, quoted};

/// How messages name a Service's own source ranges.
pub const RANGES_FIELD: &str = "spec.loadBalancerSourceRanges";

pub(super) fn scheme(profile: &Profile, reader: &mut Reader) -> Option<Scheme> {
    let scheme = reader.parse(&SCHEME, |word| match word {
        "internal" => Some(Scheme::Internal),
        _ => Some(Scheme::External),
    })?;
    let offered = profile.capabilities.schemes;
    if !offered.contains(&scheme) {
        let why = format!(
            "{} has no {scheme} load balancers, only {}",
            profile.name,
            listed(offered)
        );
        reader.cannot_do_without(SCHEME.key, &why);
        return None;
    }
    Some(scheme)
}

/// Blocks a Service that asks for privacy only in the words of another controller.
pub(super) fn refuse_foreign_markers(request: &Request, profile: &Profile, reader: &mut Reader) {
    let service = reader.service();
    let foreign = |table: &'static [Marker]| {
        let unknown = table
            .iter()
            .filter(|marker| profile.annotation(marker.key).is_none());
        unknown.filter_map(|marker| Some((marker.key, marker.value_on(service)?)))
    };
    if request.scheme.is_none() {
        let mut asking: Vec<(&str, &str)> = foreign(markers::INTERNAL).collect();
        if !markers::says_public(service) {
            asking.extend(foreign(markers::INTERNAL_BY_DEFAULT));
            if let Some(class) = markers::foreign_internal_class(service, profile.name) {
                asking.push(("spec.loadBalancerClass", class));
            }
        }
        let offered: Vec<String> = profile
            .capabilities
            .schemes
            .iter()
            .map(Scheme::to_string)
            .collect();
        for (name, value) in asking {
            let why = format!(
                "{} asks another cloud for an internal load balancer, and this one could be \
                 public, so set {} to {}",
                quoted(value),
                SCHEME.key,
                offered.join(" or ")
            );
            reader.cannot_do_without(name, &why);
        }
    }
    if request.sources == Sources::Everyone {
        let advice = if profile.capabilities.source_ranges {
            format!(", so set {RANGES_FIELD}")
        } else {
            String::new()
        };
        for (key, value) in foreign(markers::CLIENT_LIMITS) {
            let value = quoted(value);
            let why = format!(
                "{value} limits the clients on another cloud, and here everyone could \
                 connect{advice}"
            );
            reader.cannot_do_without(key, &why);
        }
    }
    let network = service.selected_label(markers::NETWORK_LABEL);
    if let Some(network) = network.filter(|network| !matches!(*network, "" | "default")) {
        let why = format!(
            "spec.selector asks for the network {}, and the load balancer would be on the \
             cluster's own network, whose clients could then connect",
            quoted(network)
        );
        reader.cannot_do_without(markers::NETWORK_LABEL, &why);
    }
}

/// The clients that may connect, and the ranges that say so.
pub(super) fn sources(
    profile: &Profile,
    families: &[IpFamily],
    reader: &mut Reader,
) -> (Sources, Vec<IpNet>) {
    let (name, Some(ranges)) = given_ranges(reader) else {
        return (Sources::Everyone, Vec::new());
    };
    let ranges = IpNet::aggregate(&ranges);
    let can_filter = profile.capabilities.source_ranges;
    let is_open = |family: &IpFamily| {
        let mut whole = ranges.iter().filter(|range| range.prefix_len() == 0);
        whole.any(|range| IpFamily::of(range.addr()) == *family)
    };
    // A load balancer may have a family that the Service lacks, and a range of that one still
    // counts.
    let narrows = can_filter && ranges.iter().any(|range| range.prefix_len() > 0);
    if families.iter().all(is_open) && !narrows {
        return (Sources::Everyone, ranges);
    }
    if can_filter {
        return (Sources::Only(ranges.clone()), ranges);
    }
    // The field and the annotation ask for the same, so ignoring either name ignores both.
    if !reader.is_ignored(RANGES_FIELD) && !reader.is_ignored(SOURCE_RANGES.key) {
        let why = format!(
            "{} cannot filter by source, so more than {} could connect",
            profile.name,
            quoted(&listed(&ranges))
        );
        reader.cannot_do_without(name, &why);
    }
    (Sources::Everyone, ranges)
}

/// The field or annotation that holds the ranges, and the ranges if there are any.
fn given_ranges(reader: &mut Reader) -> (&'static str, Option<Vec<IpNet>>) {
    let in_spec = &reader.service().spec.source_ranges;
    if in_spec.is_empty() {
        let parse_all = |list: &str| {
            list.split(',')
                .map(|range| range.trim().parse().ok())
                .collect()
        };
        return (SOURCE_RANGES.key, reader.parse(&SOURCE_RANGES, parse_all));
    }
    let mut ranges = Vec::new();
    for text in in_spec {
        match text.trim().parse() {
            Ok(range) => ranges.push(range),
            Err(_) => reader.reject(format!(
                "{RANGES_FIELD}: {} is not allowed: use a CIDR such as 192.0.2.0/24",
                quoted(text)
            )),
        }
    }
    (RANGES_FIELD, Some(ranges))
}
