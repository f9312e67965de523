//! Guards against exposing more than the user asked for.

use ipnet::IpNet;

use super::{IpFamily, Scheme, Sources};
use crate::annotation::{Reader, common};
use crate::cluster::service::Service;
use crate::provider::Profile;
use crate::text::{listed, quoted};

/// How manifests written for any cloud say "internal", each with the values that say the opposite.
const INTERNAL_MARKERS: &[(&str, &[&str])] = &[
    ("cloud.google.com/load-balancer-type", &["external"]),
    ("networking.gke.io/load-balancer-type", &["external"]),
    (
        "oci-network-load-balancer.oraclecloud.com/internal",
        &["false"],
    ),
    (
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type",
        &["internet"],
    ),
    (
        "service.beta.kubernetes.io/aws-load-balancer-internal",
        &["false"],
    ),
    (
        "service.beta.kubernetes.io/aws-load-balancer-scheme",
        &["internet-facing"],
    ),
    (
        "service.beta.kubernetes.io/azure-load-balancer-internal",
        &["false"],
    ),
    (
        "service.beta.kubernetes.io/cce-load-balancer-internal-vpc",
        &["false"],
    ),
    (
        "service.beta.kubernetes.io/do-loadbalancer-network",
        &["external"],
    ),
    (
        "service.beta.kubernetes.io/oci-load-balancer-internal",
        &["false"],
    ),
    (
        "service.beta.kubernetes.io/openstack-internal-load-balancer",
        &["false"],
    ),
    (
        "service.beta.kubernetes.io/scw-loadbalancer-private",
        &["false"],
    ),
    (
        "service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type",
        &["public"],
    ),
    (
        "service.kubernetes.io/qcloud-loadbalancer-internal-subnetid",
        &[],
    ),
    (
        "load-balancer.hetzner.cloud/disable-public-network",
        &["false"],
    ),
];

pub(crate) fn is_internal_marker(key: &str) -> bool {
    INTERNAL_MARKERS.iter().any(|(marker, _)| *marker == key)
}

pub(super) fn scheme(profile: &Profile, reader: &mut Reader) -> Option<Scheme> {
    let key = common::SCHEME.key;
    let scheme = reader.parse(&common::SCHEME, |word| {
        Some(if word == "internal" {
            Scheme::Internal
        } else {
            Scheme::External
        })
    })?;
    let offered = profile.capabilities.schemes;
    if !offered.contains(&scheme) {
        let why = format!(
            "{} has no {scheme} load balancers, only {}",
            profile.name,
            listed(offered)
        );
        reader.cannot_do_without(key, &why);
        return None;
    }
    Some(scheme)
}

/// For a Service that asks for no scheme in words that this cloud knows.
pub(crate) fn refuse_foreign_markers(profile: &Profile, reader: &mut Reader) {
    let service = reader.service();
    for (key, harmless) in INTERNAL_MARKERS {
        let Some(value) = service.annotations.get(*key).map(|found| &found.value) else {
            continue;
        };
        let is_own = profile
            .annotations
            .iter()
            .any(|annotation| annotation.key == *key);
        if !is_own && !value.is_empty() && !harmless.iter().any(|v| v.eq_ignore_ascii_case(value)) {
            let why = format!(
                "{} asks another cloud for an internal load balancer, so set {} to {}",
                quoted(value),
                common::SCHEME.key,
                profile
                    .capabilities
                    .schemes
                    .iter()
                    .map(Scheme::to_string)
                    .collect::<Vec<_>>()
                    .join(" or ")
            );
            reader.cannot_do_without(key, &why);
        }
    }
}

pub(super) fn sources(
    service: &Service,
    profile: &Profile,
    families: &[IpFamily],
    reader: &mut Reader,
) -> Sources {
    const FIELD: &str = "spec.loadBalancerSourceRanges";
    let (name, ranges) = if service.spec.source_ranges.is_empty() {
        let parse_all = |list: &str| {
            list.split(',')
                .map(|range| range.trim().parse().ok())
                .collect()
        };
        (
            common::SOURCE_RANGES.key,
            reader.parse(&common::SOURCE_RANGES, parse_all),
        )
    } else {
        let parse = |range: &String| {
            let parsed = range.trim().parse::<IpNet>().ok();
            if parsed.is_none() {
                let range = quoted(range);
                reader.reject(format!(
                    "{FIELD}: {range} is not allowed: use a CIDR such as 192.0.2.0/24"
                ));
            }
            parsed
        };
        (
            FIELD,
            Some(
                service
                    .spec
                    .source_ranges
                    .iter()
                    .filter_map(parse)
                    .collect::<Vec<_>>(),
            ),
        )
    };
    let Some(ranges) = ranges.map(|ranges| IpNet::aggregate(&ranges)) else {
        return Sources::Everyone;
    };
    let is_open = |family: &IpFamily| {
        ranges
            .iter()
            .any(|range| range.prefix_len() == 0 && IpFamily::of(range.addr()) == *family)
    };
    // A load balancer may have a family that the Service lacks, and a range of that one still counts.
    let narrows =
        profile.capabilities.source_ranges && ranges.iter().any(|range| range.prefix_len() > 0);
    if families.iter().all(is_open) && !narrows {
        return Sources::Everyone;
    }
    if profile.capabilities.source_ranges {
        return Sources::Only(ranges);
    }
    // The field and the annotation are two spellings of one wish, so either name waives both.
    if !reader.is_ignored(FIELD) && !reader.is_ignored(common::SOURCE_RANGES.key) {
        let why = format!(
            "{} cannot filter by source, so more than {} could connect",
            profile.name,
            quoted(&listed(&ranges))
        );
        reader.cannot_do_without(name, &why);
    }
    Sources::Everyone
}
