//! What a Service's annotations ask of AWS, validated.

mod check;
mod ports;

use trimtab_core::annotation::{Annotation, Reader, common, pairs};
use trimtab_core::request::{IpFamily, Request, Scheme, Sources};
use trimtab_core::text::quoted;
use trimtab_core::{Reference, Service};

pub(crate) use self::check::CheckPort;
pub(crate) use self::ports::PortConfig;
use crate::annotations::*;
use crate::attributes::{self, Attributes};
use crate::marks::{Pairs, tag_faults};
use crate::resource::TargetType;

/// What describes the NLB itself, and so has no effect on a borrowed one.
const OF_THE_BALANCER: [&Annotation; 9] = [
    &NAME,
    &SUBNETS,
    &IP_ADDRESS_TYPE,
    &ATTRIBUTES,
    &CROSS_ZONE,
    &ACCESS_LOG,
    &ACCESS_LOG_BUCKET,
    &ACCESS_LOG_PREFIX,
    &MANAGE_NODE_RULES,
];
pub(crate) const SOURCE_RANGES: &str = "spec.loadBalancerSourceRanges";

#[derive(Debug)]
pub struct Config {
    pub(crate) name: Option<String>,
    pub(crate) subnets: Vec<Reference>,
    pub(crate) elastic_ips: Vec<Reference>,
    /// `None`: as the Service's families and the subnets allow.
    pub(crate) is_dual_stack: Option<bool>,
    pub(crate) attributes: Attributes,
    pub(crate) tags: Pairs,
    pub(crate) security_groups: Vec<Reference>,
    pub(crate) manages_node_rules: bool,
    /// There are source ranges, and the user has not waived them.
    pub(crate) needs_source_filter: bool,
    pub(crate) target_type: TargetType,
    pub(crate) node_labels: Pairs,
    pub(crate) ports: Vec<PortConfig>,
}

pub(crate) fn asks_for_pods(service: &Service) -> bool {
    let is = |annotation, word: &str| {
        service
            .annotation(annotation)
            .map(|it| it.value.eq_ignore_ascii_case(word))
    };
    is(&TARGET_TYPE, "ip").or(is(&TYPE, "nlb-ip")) == Some(true)
}

/// A target type that cannot be read freezes the Service, whose targets may well be pods.
pub(crate) fn may_have_pod_targets(service: &Service) -> bool {
    asks_for_pods(service)
        || service
            .annotation(&TARGET_TYPE)
            .is_some_and(|it| !it.value.eq_ignore_ascii_case("instance"))
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n'])
        .map(str::trim)
        .filter(|word| !word.is_empty())
}

fn split(Reference { source, target }: &Reference) -> Vec<Reference> {
    words(target)
        .map(|word| Reference {
            source,
            target: word.to_owned(),
        })
        .collect()
}

fn references(annotation: &Annotation, reader: &mut Reader) -> Vec<Reference> {
    reader
        .reference(annotation)
        .iter()
        .flat_map(split)
        .collect()
}

impl Config {
    pub(crate) fn parse(request: &mut Request, reader: &mut Reader) -> Self {
        parse_scheme(request, reader);
        reader.get::<String>(&TARGET_TYPE);
        reader.get::<bool>(&TCP_UDP);
        let target_type = if asks_for_pods(reader.service()) {
            TargetType::Ip
        } else {
            TargetType::Instance
        };
        let security_groups = references(&SECURITY_GROUPS, reader);
        let is_waived =
            reader.is_ignored(SOURCE_RANGES) || reader.is_ignored(common::SOURCE_RANGES.key);
        let config = Self {
            name: reader.parse(&NAME, name),
            subnets: references(&SUBNETS, reader),
            elastic_ips: elastic_ips(request, reader),
            is_dual_stack: reader.parse(&IP_ADDRESS_TYPE, |word| Some(word == "dualstack")),
            attributes: balancer_attributes(reader),
            tags: tags(request, reader),
            manages_node_rules: reader
                .get(&MANAGE_NODE_RULES)
                .unwrap_or(security_groups.is_empty()),
            security_groups,
            needs_source_filter: request.sources != Sources::Everyone && !is_waived,
            target_type,
            node_labels: reader.parse(&NODE_LABELS, pairs).unwrap_or_default(),
            ports: ports::parse(request, target_type, reader),
        };
        config.check_together(request, reader);
        config
    }

    fn check_together(&self, request: &Request, reader: &mut Reader) {
        if self.is_dual_stack == Some(false) && !request.families.contains(&IpFamily::IPv4) {
            reader.reject(format!(
                "{}: \"ipv4\" contradicts spec.ipFamilies: use dualstack",
                IP_ADDRESS_TYPE.key
            ));
        }
        if self.needs_source_filter && !self.security_groups.is_empty() {
            let why = format!(
                "the groups in {} decide who may connect",
                SECURITY_GROUPS.key
            );
            reader.cannot_do_without(SOURCE_RANGES, &why);
        }
        if self.target_type == TargetType::Ip {
            for annotation in [&NODE_LABELS, &common::NODE_SELECTOR] {
                if reader.given(annotation).is_some() {
                    reader.not_honoured(annotation.key, "the targets are pods, not Nodes");
                }
            }
        }
        if request.load_balancer.is_some() {
            let why = format!("the NLB in {} is never changed", common::LOAD_BALANCER.key);
            for annotation in OF_THE_BALANCER {
                if reader.given(annotation).is_some() {
                    reader.not_honoured(annotation.key, &why);
                }
            }
            for reference in self
                .elastic_ips
                .first()
                .into_iter()
                .chain(self.security_groups.first())
            {
                reader.cannot_do_without(reference.source, &why);
            }
        }
    }
}

fn parse_scheme(request: &mut Request, reader: &mut Reader) {
    let of = |is_internal| {
        if is_internal {
            Scheme::Internal
        } else {
            Scheme::External
        }
    };
    let newer = reader.parse(&SCHEME, |word| Some((SCHEME.key, of(word == "internal"))));
    let older = reader.parse(&INTERNAL, |word| Some((INTERNAL.key, of(word != "false"))));
    match (newer.or(older), request.scheme) {
        (Some((key, theirs)), Some(ours)) if theirs != ours => reader.reject(format!(
            "{key} asks for an {theirs} load balancer, which contradicts {}: \"{ours}\": remove one of them",
            common::SCHEME.key
        )),
        (vendors, ours) => request.scheme = ours.or(vendors.map(|(_, scheme)| scheme)),
    }
    let is_said = request.scheme.is_some()
        || request.load_balancer.is_some()
        || reader.given(&SCHEME).is_some();
    if reader
        .get::<String>(&TYPE)
        .is_some_and(|word| word == "nlb")
        && !is_said
    {
        reader.reject(format!(
            "{}: \"nlb\" is internet-facing under one of AWS's controllers and internal under the other: \
             add {}: internet-facing, or internal",
            TYPE.key, SCHEME.key
        ));
    }
}

fn name(text: &str) -> Option<String> {
    let is_valid = text.len() <= 32
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && !text.starts_with('-')
        && !text.ends_with('-')
        && !text.starts_with("internal-");
    is_valid.then(|| text.to_owned())
}

fn elastic_ips(request: &Request, reader: &mut Reader) -> Vec<Reference> {
    let given: Vec<_> = reader
        .reference(&ELASTIC_IPS)
        .into_iter()
        .chain(request.addresses.clone())
        .collect();
    let targets = |reference| {
        split(reference)
            .into_iter()
            .map(|it| it.target)
            .collect::<Vec<_>>()
    };
    if let Some([first, second]) = given
        .windows(2)
        .find(|pair| targets(&pair[0]) != targets(&pair[1]))
    {
        reader.reject(first.contradicts(second).message);
    }
    given.first().map(split).unwrap_or_default()
}

fn balancer_attributes(reader: &mut Reader) -> Attributes {
    let given = reader.parse(&ATTRIBUTES, pairs).unwrap_or_default();
    let mut all = attributes::OF_BALANCER.check(ATTRIBUTES.key, given, reader);
    for (annotation, key) in [
        (&CROSS_ZONE, attributes::CROSS_ZONE),
        (&ACCESS_LOG, "access_logs.s3.enabled"),
        (&ACCESS_LOG_BUCKET, "access_logs.s3.bucket"),
        (&ACCESS_LOG_PREFIX, "access_logs.s3.prefix"),
    ] {
        all.extend(reader.get(annotation).map(|value| (key.to_owned(), value)));
    }
    all
}

fn tags(request: &Request, reader: &mut Reader) -> Pairs {
    let mut tags = reader.parse(&TAGS, pairs).unwrap_or_default();
    let source = match (tags.is_empty(), request.labels.is_empty()) {
        (true, _) => common::LABELS.key.to_owned(),
        (false, true) => TAGS.key.to_owned(),
        (false, false) => format!("{} with {}", TAGS.key, common::LABELS.key),
    };
    for (key, value) in &request.labels {
        if tags
            .insert(key.clone(), value.clone())
            .is_some_and(|other| other != *value)
        {
            reader.reject(format!(
                "{source}: the two values of {} contradict each other: remove one",
                quoted(key)
            ));
        }
    }
    tag_faults(&tags)
        .into_iter()
        .for_each(|fault| reader.reject(format!("{source}: {fault}")));
    tags
}
