//! What the annotations say.

use std::ops::RangeInclusive;

use trimtab_core::annotation::{Annotation, common};
use trimtab_core::{Reader, Reference, Request, Scheme, TrafficPolicy};

use crate::annotations::{
    ADDRESSES, BACKEND_SERVICE_BASED, GLOBAL_ACCESS, IPV6_PREFIX, LOG_SAMPLE_RATE, OLD_SUBNET,
    OLD_TYPE, STRONG_AFFINITY, SUBNET, TIER, TYPE, WEIGHTED,
};
use crate::names::is_name;
use crate::resource::address::Tier;
use crate::{gke, marks};

/// What Kubernetes fills in for `sessionAffinityConfig.clientIP.timeoutSeconds`.
const DEFAULT_AFFINITY_SECONDS: u32 = 10_800;
const STRONG_AFFINITY_SECONDS: RangeInclusive<u32> = 60..=57_600;

/// These can turn out to have no effect only once the scheme and the subnet are known.
const MAY_HAVE_NO_EFFECT: [&str; 6] = [
    SUBNET.key,
    OLD_SUBNET.key,
    GLOBAL_ACCESS.key,
    TIER.key,
    "spec.ipFamilies",
    "spec.loadBalancerIP",
];

pub struct Config {
    pub(crate) subnet: Option<Reference>,
    pub(crate) old_subnet: Option<Reference>,
    pub(crate) ipv6_prefix: Option<Reference>,
    pub(crate) global_access: bool,
    pub(crate) tier: Option<Tier>,
    pub(crate) is_weighted: bool,
    /// The idle timeout of strong session affinity, if that is asked for.
    pub(crate) strong_affinity_seconds: Option<u32>,
    pub(crate) log_sample_rate: Option<f32>,
    /// The settings that the user does not want to be warned about.
    pub(crate) ignored: Vec<&'static str>,
}

impl Config {
    pub(crate) fn parse(request: &mut Request, reader: &mut Reader) -> Self {
        scheme(request, reader);
        addresses(request, reader);
        reader.get::<String>(&BACKEND_SERVICE_BASED);
        for fault in marks::label_faults(&request.labels) {
            reader.reject(format!("{}: {fault}", common::LABELS.key));
        }
        let mut ignored = MAY_HAVE_NO_EFFECT.to_vec();
        ignored.retain(|name| reader.is_ignored(name));
        Self {
            subnet: subnet(&SUBNET, reader),
            old_subnet: subnet(&OLD_SUBNET, reader),
            ipv6_prefix: ipv6_prefix(reader),
            global_access: reader.get(&GLOBAL_ACCESS).unwrap_or_default(),
            tier: reader.parse(&TIER, |word| Some(Tier::read(&word.to_uppercase()))),
            is_weighted: is_weighted(request, reader),
            strong_affinity_seconds: strong_affinity_seconds(request, reader),
            log_sample_rate: reader.parse(&LOG_SAMPLE_RATE, fraction),
            ignored,
        }
    }
}

fn fraction(text: &str) -> Option<f32> {
    let number = text.parse().ok()?;
    (0.0..=1.0).contains(&number).then_some(number)
}

fn addresses(request: &mut Request, reader: &mut Reader) {
    let names = reader.parse(&ADDRESSES, |list| {
        let names: Vec<_> = list.split(',').map(|name| name.trim().to_owned()).collect();
        let is_valid = names.len() <= 2 && names.iter().all(|name| !name.is_empty());
        is_valid.then_some(names)
    });
    for target in names.unwrap_or_default() {
        let source = ADDRESSES.key;
        request.addresses.push(Reference { source, target });
    }
}

/// A Service that has gone on without its prefix keeps the address that it got instead.
fn ipv6_prefix(reader: &mut Reader) -> Option<Reference> {
    if reader.is_ignored(IPV6_PREFIX.key) {
        return None;
    }
    reader.reference(&IPV6_PREFIX)
}

fn is_weighted(request: &Request, reader: &mut Reader) -> bool {
    let is_asked_for = reader.get::<String>(&WEIGHTED).is_some();
    if is_asked_for && request.traffic_policy == TrafficPolicy::Cluster {
        reader.not_honoured(WEIGHTED.key, "it needs externalTrafficPolicy: Local");
        return false;
    }
    is_asked_for
}

fn strong_affinity_seconds(request: &mut Request, reader: &mut Reader) -> Option<u32> {
    if reader.is_ignored(STRONG_AFFINITY.key) {
        return None;
    }
    reader.get::<String>(&STRONG_AFFINITY)?;
    if !request.client_affinity {
        reader.not_honoured(STRONG_AFFINITY.key, "it needs sessionAffinity: ClientIP");
        return None;
    }
    let seconds = request.affinity_timeout.take();
    let seconds = seconds.unwrap_or(DEFAULT_AFFINITY_SECONDS);
    if !STRONG_AFFINITY_SECONDS.contains(&seconds) {
        let (min, max) = STRONG_AFFINITY_SECONDS.into_inner();
        reader.reject(format!(
            "spec.sessionAffinityConfig: a timeout of {seconds} seconds is not allowed with {}: \
             use {min} to {max}",
            STRONG_AFFINITY.key
        ));
    }
    Some(seconds)
}

/// The name goes into a URL, so it is held to the API's grammar here.
fn subnet(annotation: &Annotation, reader: &mut Reader) -> Option<Reference> {
    let name = |text: &str| Some(text.to_lowercase()).filter(|name| is_name(name));
    Some(Reference {
        source: annotation.key,
        target: reader.parse(annotation, name)?,
    })
}

/// The class decides, else the newer annotation, else the older one.
fn scheme(request: &mut Request, reader: &mut Reader) {
    let class = class_scheme(reader);
    let newer = annotated_scheme(&TYPE, reader);
    let older = annotated_scheme(&OLD_TYPE, reader);
    let Some((source, scheme)) = class.or(newer).or(older) else {
        return;
    };
    if let Some(other) = request.scheme.replace(scheme)
        && other != scheme
    {
        let generic = Reference {
            source: common::SCHEME.key,
            target: other.to_string(),
        };
        reader.reject(generic.contradicts(&source).message);
    }
}

fn class_scheme(reader: &Reader) -> Option<(Reference, Scheme)> {
    let class = reader.service().class()?;
    let source = Reference {
        source: "spec.loadBalancerClass",
        target: class.to_owned(),
    };
    Some((source, gke::scheme_of_class(class)?))
}

fn annotated_scheme(annotation: &Annotation, reader: &mut Reader) -> Option<(Reference, Scheme)> {
    let source = reader.reference(annotation)?;
    let scheme = match source.target.as_str() {
        "Internal" => Scheme::Internal,
        _ => Scheme::External,
    };
    Some((source, scheme))
}
