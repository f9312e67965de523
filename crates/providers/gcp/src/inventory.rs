//! One snapshot of the region's load balancing, indexed so that a pass costs the same however much there is.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use trimtab_core::cloud::CloudError;
use trimtab_core::{Candidate, Owner};

use crate::Gcp;
use crate::api::Call;
use crate::api::json::{path, text};
use crate::marks::{self, Labels, Marking};
use crate::names::{self, Path};
use crate::resource::Spec;
use crate::resource::address::Address;
use crate::resource::backend::Backend;
use crate::resource::check::Check;
use crate::resource::firewall::Firewall;
use crate::resource::group::Group;
use crate::resource::rule::Rule;

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) path: Path,
    id: String,
    pub(crate) spec: Spec,
    pub(crate) marking: Marking,
    pub(crate) labels: Labels,
    /// The Service that GKE's controller describes it as belonging to, as `namespace/name`.
    pub(crate) gke_service: Option<String>,
    /// Only endpoint groups say which cluster that is in.
    pub(crate) gke_cluster_uid: Option<String>,
}

pub(crate) fn labels_of(json: &Value) -> Labels {
    Labels::deserialize(&json["labels"]).unwrap_or_default()
}

impl Entry {
    /// `None` for what cannot be part of a passthrough load balancer.
    pub(crate) fn read(json: &Value) -> Option<Self> {
        let (path, labels) = (path(&json["selfLink"]), labels_of(json));
        let description = marks::parse_description(text(&json["description"]));
        let spec = match path.collection().name() {
            "addresses" => Spec::Address(Address::read(json)),
            "forwardingRules" => Spec::Rule(Rule::read(json)),
            "backendServices" => Spec::Backend(Backend::read(json)),
            "healthChecks" => Spec::Check(Check::read(json)),
            "firewalls" => Spec::Firewall(Firewall::read(json, &description)),
            _ => Spec::Group(Group::read(json)?),
        };
        let said = |key: &str| description[key].as_str().map(str::to_owned);
        let of_group = || Some(format!("{}/{}", said("namespace")?, said("service-name")?));
        Some(Self {
            id: text(&json["id"]).to_owned(),
            marking: Marking::read(&description, &labels),
            labels: marks::user_labels(&labels),
            gke_service: said("networking.gke.io/service-name")
                .or_else(|| said("kubernetes.io/service-name"))
                .or_else(of_group),
            gke_cluster_uid: said("cluster-uid"),
            path,
            spec,
        })
    }

    /// Its name, and whose it is.
    pub(crate) fn description(&self) -> String {
        let owner = self
            .marking
            .owner()
            .map(|owner| format!("{} in cluster {}", owner.object, owner.cluster));
        let owner = owner.or_else(|| {
            self.gke_service
                .as_ref()
                .map(|service| format!("{service:?}, by GKE's controller"))
        });
        format!(
            "{}{}",
            self.path,
            owner
                .map(|owner| format!(" (of Service {owner})"))
                .unwrap_or_default()
        )
    }

    /// Ours are told by name, since a rule for clients that has lost its destination looks the same.
    pub(crate) fn is_probe_firewall(&self) -> bool {
        let name = self.path.name();
        match (self.spec.firewall(), names::stem_of(name)) {
            (Some(_), Some(_)) => name.ends_with("-hc-fw") || name.ends_with("-hc-fw6"),
            (Some(rule), None) => {
                rule.is_for_probes() && (name.ends_with("-fw") || name.ends_with("-fw-ipv6"))
            }
            (None, _) => false,
        }
    }

    fn leads(&self) -> Vec<Lead> {
        let mut leads = vec![Lead::Path(self.path.clone())];
        leads.extend(names::stem_of(self.path.name()).map(|stem| Lead::Stem(stem.to_owned())));
        leads.extend(self.gke_service.clone().map(Lead::GkeService));
        if let Marking::Service { digest, .. } = self.marking {
            leads.push(Lead::Stem(names::stem(digest)));
        }
        match &self.spec {
            Spec::Address(address) => leads.extend(address.ip.map(Lead::Ip)),
            Spec::Rule(rule) => leads.extend(
                rule.ip
                    .map(Lead::Ip)
                    .into_iter()
                    .chain([Lead::Uses(rule.backend.clone())]),
            ),
            Spec::Backend(backend) => leads.extend(
                backend
                    .groups
                    .iter()
                    .chain([&backend.check])
                    .cloned()
                    .map(Lead::Uses),
            ),
            _ => {}
        }
        leads.dedup();
        leads
    }
}

impl Candidate for Entry {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        self.path.name()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lead {
    Path(Path),
    /// The start of its name, or of the names of the Service that it is marked for.
    Stem(String),
    GkeService(String),
    /// The address, and the forwarding rules on it.
    Ip(IpAddr),
    /// What refers to this path.
    Uses(Path),
}

#[derive(Debug)]
pub(crate) struct Inventory {
    all: Vec<Entry>,
    index: HashMap<Lead, Vec<usize>>,
}

impl Inventory {
    fn new(all: Vec<Entry>) -> Self {
        let mut index: HashMap<Lead, Vec<usize>> = HashMap::new();
        for (position, entry) in all.iter().enumerate() {
            for lead in entry.leads() {
                let positions = index.entry(lead).or_default();
                positions.extend((positions.last() != Some(&position)).then_some(position));
            }
        }
        Self { all, index }
    }

    pub(crate) fn follow(&self, lead: Lead) -> impl Iterator<Item = &Entry> {
        self.index
            .get(&lead)
            .into_iter()
            .flatten()
            .map(|position| &self.all[*position])
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Entry> {
        self.follow(Lead::Path(path.clone())).next()
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.all.iter().filter_map(|entry| entry.marking.owner())
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Entry> {
        self.all
            .iter()
            .filter(|entry| entry.spec.address().is_some())
    }

    pub(crate) fn rules_on(&self, ip: IpAddr) -> impl Iterator<Item = &Entry> {
        self.follow(Lead::Ip(ip))
            .filter(|entry| entry.spec.rule().is_some())
    }
}

impl Gcp {
    /// From lists that began at `as_of` or later.
    pub(crate) async fn inventory(&self, as_of: Instant) -> Result<Arc<Inventory>, CloudError> {
        let read = async {
            let site = self.site()?;
            let lists = [
                ("addresses.list", site.regional("addresses")),
                ("forwardingRules.list", site.regional("forwardingRules")),
                (
                    "regionBackendServices.list",
                    site.regional("backendServices"),
                ),
                ("regionHealthChecks.list", site.regional("healthChecks")),
                ("healthChecks.list", site.scoped("global", "healthChecks")),
                ("firewalls.list", site.firewalls()),
                (
                    "networkEndpointGroups.aggregatedList",
                    site.scoped("aggregated", "networkEndpointGroups"),
                ),
            ];
            let is_here = |entry: &Entry| {
                entry
                    .spec
                    .group()
                    .is_none_or(|group| site.has_zone(&group.zone))
            };
            let keep = |json: &Value| Entry::read(json).filter(is_here);
            let lists = lists
                .iter()
                .map(|(operation, path)| self.api.list(Call::get(operation, path), keep));
            Ok(Inventory::new(
                try_join_all(lists).await?.into_iter().flatten().collect(),
            ))
        };
        self.inventory.get(as_of, read).await
    }
}
