//! What the annotations say.

use trimtab_core::Reference;
use trimtab_core::annotation::{Annotation, Reader, common};
use trimtab_core::request::{Request, Scheme, TrafficPolicy};

use crate::annotations::*;
use crate::marks;
use crate::names::is_name;
use crate::resource::address::Tier;

/// GKE's classes, which say the scheme. trimtab serves them if it is told to.
const CLASSES: [(&str, Scheme); 2] = [
    ("networking.gke.io/l4-regional-internal", Scheme::Internal),
    ("networking.gke.io/l4-regional-external", Scheme::External),
];

pub struct Config {
    pub(crate) subnet: Option<Reference>,
    pub(crate) old_subnet: Option<Reference>,
    pub(crate) global_access: bool,
    pub(crate) tier: Option<Tier>,
    pub(crate) is_weighted: bool,
    /// The keys that are moot under one scheme, and that the user does not want to hear about.
    pub(crate) ignored: Vec<&'static str>,
}

impl Config {
    pub(crate) fn parse(request: &mut Request, reader: &mut Reader) -> Self {
        scheme(request, reader);
        reader.get::<String>(&BACKEND_SERVICE_BASED);
        let names = reader.parse(&ADDRESSES, |list| {
            let names: Vec<_> = list.split(',').map(|name| name.trim().to_owned()).collect();
            (names.len() <= 2 && names.iter().all(|name| !name.is_empty())).then_some(names)
        });
        request
            .addresses
            .extend(names.into_iter().flatten().map(|target| Reference {
                source: ADDRESSES.key,
                target,
            }));
        for fault in marks::label_faults(&request.labels) {
            reader.reject(format!("{}: {fault}", common::LABELS.key));
        }

        let wants_weights = reader.get::<String>(&WEIGHTED).is_some();
        let is_local = request.traffic_policy != TrafficPolicy::Cluster;
        if wants_weights && !is_local {
            reader.not_honoured(WEIGHTED.key, "it needs externalTrafficPolicy: Local");
        }
        let may_be_moot = [
            SUBNET.key,
            OLD_SUBNET.key,
            GLOBAL_ACCESS.key,
            TIER.key,
            "spec.ipFamilies",
            "spec.loadBalancerIP",
        ];
        Self {
            subnet: subnet(&SUBNET, reader),
            old_subnet: subnet(&OLD_SUBNET, reader),
            global_access: reader.get(&GLOBAL_ACCESS).unwrap_or_default(),
            tier: reader.parse(&TIER, |word| Some(Tier::read(&word.to_uppercase()))),
            is_weighted: wants_weights && is_local,
            ignored: may_be_moot
                .into_iter()
                .filter(|name| reader.is_ignored(name))
                .collect(),
        }
    }
}

/// The name goes into a URL, so it is held to the API's grammar here.
fn subnet(annotation: &Annotation, reader: &mut Reader) -> Option<Reference> {
    let target = reader.parse(annotation, |name| {
        Some(name.to_lowercase()).filter(|name| is_name(name))
    })?;
    Some(Reference {
        source: annotation.key,
        target,
    })
}

fn scheme(request: &mut Request, reader: &mut Reader) {
    let said = |source, target: &str, scheme| {
        (
            Reference {
                source,
                target: target.to_owned(),
            },
            scheme,
        )
    };
    let class = CLASSES
        .iter()
        .find(|(class, _)| reader.service().class() == Some(class));
    let class = class.map(|(class, scheme)| said("spec.loadBalancerClass", class, *scheme));
    let [new, old] = [&TYPE, &OLD_TYPE].map(|annotation| {
        let word: String = reader.get(annotation)?;
        Some(said(
            annotation.key,
            &word,
            if word == "Internal" {
                Scheme::Internal
            } else {
                Scheme::External
            },
        ))
    });
    let Some((source, scheme)) = class.or(new).or(old) else {
        return;
    };
    if let Some(other) = request
        .scheme
        .replace(scheme)
        .filter(|other| *other != scheme)
    {
        let generic = Reference {
            source: common::SCHEME.key,
            target: other.to_string(),
        };
        reader.reject(generic.contradicts(&source).message);
    }
}
