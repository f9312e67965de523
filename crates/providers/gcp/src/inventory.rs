//! One snapshot of the region's load balancing.
//!
//! It is indexed, so that a reconcile costs the same however much there is.

use std::collections::HashMap;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use trimtab_core::cloud::{CloudError, ErrorKind, Indexed};
use trimtab_core::{Candidate, Lendable, Loan, Marking, ObjectName, Owner, Scheme, ServiceContext};

use crate::api::compute::{self, Metadata, Object};
use crate::api::{Api, Filter, Scopes};
use crate::marks::{self, Description, Labels};
use crate::names::{self, Path, Stems};
use crate::resource::address::{self, Address};
use crate::resource::backend::Backend;
use crate::resource::check::Check;
use crate::resource::firewall::Firewall;
use crate::resource::group::Group;
use crate::resource::rule::Rule;
use crate::resource::{Item, Spec};
use crate::setup::Site;

/// A resource that exists, whoever's it is.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) path: Path,
    id: String,
    pub(crate) spec: Spec,
    pub(crate) marking: Marking,
    pub(crate) labels: Labels,
    /// The Service that GKE's controller describes it as belonging to, as `namespace/name`.
    pub(crate) gke_service: Option<String>,
    /// The cluster of that Service, which only endpoint groups state.
    pub(crate) gke_cluster_uid: Option<String>,
    /// It has an internal IP of another network, which means nothing in the cluster's.
    pub(crate) is_in_other_network: bool,
}

impl Entry {
    pub(crate) fn new(metadata: Metadata, spec: Spec) -> Self {
        let description = Description::parse(&metadata.description);
        Self {
            path: metadata.self_link,
            id: metadata.id,
            spec,
            marking: marks::read(&description, &metadata.labels),
            labels: marks::user_labels(&metadata.labels),
            gke_service: gke_service(&description),
            gke_cluster_uid: description.get("cluster-uid").map(str::to_owned),
            is_in_other_network: false,
        }
    }

    /// An address as the planner sees it.
    pub(crate) fn address_item(&self) -> Item {
        Item {
            labels: self.labels.clone(),
            marking: self.marking.clone(),
            ..Item::new(
                address::key(&self.path),
                self.path.clone(),
                self.spec.clone(),
            )
        }
    }

    /// Whether GKE describes it as a Service's. A description alone proves nothing.
    pub(crate) fn is_gkes_for(&self, service: &ObjectName) -> bool {
        self.marking == Marking::Unmarked && self.gke_service == Some(service.to_string())
    }

    /// Names a forwarding rule in a message, unless it is another namespace's.
    pub(crate) fn describe_rule(&self, context: &ServiceContext) -> String {
        let own_namespace = format!("{}/", context.owner.object.namespace);
        let name = format!("the forwarding rule {}", self.path.name());
        match &self.gke_service {
            Some(service) if self.marking == Marking::Unmarked => {
                if service.starts_with(&own_namespace) {
                    format!("{name} that GKE made for {service}")
                } else {
                    "a forwarding rule that GKE made for another namespace".to_owned()
                }
            }
            _ => context.describe("a forwarding rule", &name, &self.marking),
        }
    }

    /// Ours are told by name, since a rule for clients looks the same once it has no destination.
    pub(crate) fn is_probe_firewall(&self) -> bool {
        let Some(rule) = self.spec.firewall() else {
            return false;
        };
        let name = self.path.name();
        if names::stem_of(name).is_some() {
            name.ends_with("-hc-fw") || name.ends_with("-hc-fw6")
        } else {
            rule.is_for_probes() && (name.ends_with("-fw") || name.ends_with("-fw-ipv6"))
        }
    }

    fn leads(&self) -> Vec<Lead> {
        let mut leads = vec![Lead::Path(self.path.clone())];
        leads.extend(names::stem_of(self.path.name()).map(|stem| Lead::Stem(stem.to_owned())));
        leads.extend(self.marking.digest().map(names::stem).map(Lead::Stem));
        leads.extend(self.gke_service.clone().map(Lead::GkeService));
        leads.extend(self.ip().map(Lead::Ip));
        if let Some(rule) = self.spec.rule() {
            leads.push(Lead::Uses(rule.backend.clone()));
        }
        if let Some(backend) = self.spec.backend() {
            leads.push(Lead::Uses(backend.check.clone()));
            leads.extend(backend.groups.iter().cloned().map(Lead::Uses));
        }
        leads
    }
}

fn gke_service(description: &Description) -> Option<String> {
    let whole = description
        .get("networking.gke.io/service-name")
        .or_else(|| description.get("kubernetes.io/service-name"));
    if let Some(service) = whole {
        return Some(service.to_owned());
    }
    let namespace = description.get("namespace")?;
    Some(format!("{namespace}/{}", description.get("service-name")?))
}

impl Candidate for Entry {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        self.path.name()
    }

    fn ip(&self) -> Option<IpAddr> {
        match &self.spec {
            _ if self.is_in_other_network => None,
            Spec::Address(address) => address.ip,
            Spec::Rule(rule) => rule.ip,
            _ => None,
        }
    }
}

impl Lendable for Entry {
    fn marking(&self) -> Marking {
        self.marking.clone()
    }

    fn loan(&self) -> Loan {
        address::loan(&self.path, self.ip(), &self.marking)
    }
}

/// What entries are indexed by.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lead {
    Path(Path),
    /// The start of an entry's name, or of the names of the Service that it is marked for.
    Stem(String),
    GkeService(String),
    /// Finds the address, and the forwarding rules on it.
    Ip(IpAddr),
    /// Finds what refers to this path.
    Uses(Path),
}

#[derive(Debug)]
pub(crate) struct Inventory {
    entries: Indexed<Entry, Lead>,
    is_excerpt: bool,
}

impl Inventory {
    pub(crate) fn new(all: Vec<Entry>) -> Self {
        Self {
            entries: Indexed::new(all, Entry::leads),
            is_excerpt: false,
        }
    }

    /// Reads everything, or only what has one of two stems and the rules that lead to that.
    pub(crate) async fn read(
        api: &Api,
        site: &Site,
        networks: &SubnetNetworks,
        only: Option<Stems>,
    ) -> Result<Self, CloudError> {
        let by_name = only.as_ref().map(|Stems { own, shared }| Filter {
            field: "name",
            pattern: format!("({own}|{shared}).*"),
        });
        let by_backend = only.as_ref().map(|Stems { own, .. }| Filter {
            field: "backendService",
            pattern: format!(".*/{own}.*"),
        });
        let by_name = by_name.as_ref();
        let lists = tokio::try_join!(
            addresses(api, site, networks, by_name),
            rules(api, site, by_backend.as_ref()),
            list(api, site.regional("backendServices"), by_name, backend),
            list(api, site.regional("healthChecks"), by_name, check),
            list(api, site.scoped("global", "healthChecks"), by_name, check),
            list(api, site.firewalls(), by_name, firewall),
            groups(api, site, by_name),
        )?;
        let lists: [Vec<Entry>; 7] = lists.into();
        Ok(Self {
            is_excerpt: only.is_some(),
            ..Self::new(lists.into_iter().flatten().collect())
        })
    }

    /// Whether it lacks other Services' resources, and so cannot tell who else uses a shared one.
    pub(crate) fn is_excerpt(&self) -> bool {
        self.is_excerpt
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.all().len()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.all().iter()
    }

    pub(crate) fn follow(&self, lead: Lead) -> impl Iterator<Item = &Entry> {
        self.entries.with(&lead)
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Entry> {
        self.follow(Lead::Path(path.clone())).next()
    }

    pub(crate) fn users_of(&self, path: &Path) -> impl Iterator<Item = &Entry> + use<'_> {
        self.follow(Lead::Uses(path.clone()))
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.entries().filter_map(|entry| entry.marking.owner())
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Entry> {
        self.entries().filter(|entry| entry.spec.rule().is_some())
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Entry> {
        self.entries()
            .filter(|entry| entry.spec.address().is_some())
    }

    pub(crate) fn address_with(&self, ip: IpAddr) -> Option<&Entry> {
        self.follow(Lead::Ip(ip))
            .find(|entry| entry.spec.address().is_some())
    }

    pub(crate) fn rules_on(&self, ip: IpAddr) -> impl Iterator<Item = &Entry> {
        self.follow(Lead::Ip(ip))
            .filter(|entry| entry.spec.rule().is_some())
    }
}

/// Whether each subnet is in the cluster's network. An address states only its subnet.
#[derive(Default)]
pub(crate) struct SubnetNetworks(Mutex<HashMap<Path, bool>>);

impl SubnetNetworks {
    async fn is_ours(&self, api: &Api, site: &Site, subnet: &Path) -> Result<bool, CloudError> {
        if *subnet == site.subnet || subnet.part("projects") != site.network.part("projects") {
            return Ok(*subnet == site.subnet);
        }
        let mut known = self.0.lock().await;
        if let Some(is_ours) = known.get(subnet) {
            return Ok(*is_ours);
        }
        let is_ours = match api.get::<Object<compute::Subnetwork>>(subnet).await {
            Ok(found) => found.is_none_or(|found| found.spec.network == site.network),
            // A host project can grant access subnet by subnet. In doubt, the address counts.
            Err(error) if error.status() == Some(403) && error.kind() == ErrorKind::Denied => true,
            Err(error) => return Err(error),
        };
        known.insert(subnet.clone(), is_ours);
        Ok(is_ours)
    }
}

async fn list<T: DeserializeOwned>(
    api: &Api,
    collection: Path,
    filter: Option<&Filter>,
    spec: fn(&Object<T>) -> Spec,
) -> Result<Vec<Entry>, CloudError> {
    let mut entries = Vec::new();
    for object in api.filtered_list(&collection, filter).await? {
        let spec = spec(&object);
        entries.push(Entry::new(object.metadata, spec));
    }
    Ok(entries)
}

fn address(object: &Object<compute::Address>) -> Spec {
    Spec::Address(Address::read(&object.spec))
}

fn backend(object: &Object<compute::BackendService>) -> Spec {
    let description = Description::parse(&object.metadata.description);
    Spec::Backend(Backend::read(&object.spec, &description))
}

fn check(object: &Object<compute::HealthCheck>) -> Spec {
    Spec::Check(Check::read(&object.spec))
}

fn firewall(object: &Object<compute::Firewall>) -> Spec {
    let description = Description::parse(&object.metadata.description);
    Spec::Firewall(Firewall::read(&object.spec, &description))
}

async fn addresses(
    api: &Api,
    site: &Site,
    networks: &SubnetNetworks,
    filter: Option<&Filter>,
) -> Result<Vec<Entry>, CloudError> {
    let mut entries = list(api, site.regional("addresses"), filter, address).await?;
    for entry in &mut entries {
        if let Spec::Address(address) = &entry.spec
            && address.scheme == Scheme::Internal
            && let Some(subnet) = &address.subnet
        {
            entry.is_in_other_network = !networks.is_ours(api, site, subnet).await?;
        }
    }
    Ok(entries)
}

async fn rules(api: &Api, site: &Site, filter: Option<&Filter>) -> Result<Vec<Entry>, CloudError> {
    let entry = |object: Object<compute::ForwardingRule>| {
        let rule = Rule::read(&object.spec);
        let network = object
            .spec
            .network
            .filter(|_| rule.scheme == Scheme::Internal);
        Entry {
            is_in_other_network: network.is_some_and(|network| network != site.network),
            ..Entry::new(object.metadata, Spec::Rule(rule))
        }
    };
    let collection = site.regional("forwardingRules");
    let objects = api.filtered_list(&collection, filter).await?;
    Ok(objects.into_iter().map(entry).collect())
}

async fn groups(api: &Api, site: &Site, filter: Option<&Filter>) -> Result<Vec<Entry>, CloudError> {
    let collection = site.scoped("aggregated", "networkEndpointGroups");
    let mut entries = Vec::new();
    let needed = Scopes::Region(&site.region);
    for object in api.aggregated_list(&collection, needed, filter).await? {
        if let Some(group) = Group::read(&object)
            && site.has_zone(&group.zone)
        {
            entries.push(Entry::new(object.metadata, Spec::Group(group)));
        }
    }
    Ok(entries)
}
