//! The reads that a request needs beyond the inventory: its subnet, its addresses, the Nodes' tags.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::Mutex;
use trimtab_core::cloud::{CloudError, SharedReads};
use trimtab_core::request::{IpFamily, Scheme};
use trimtab_core::{
    Candidate, DesireInput, Key, Node, Observed, Problem, Problems, Reason, Reference,
};

use crate::api::Call;
use crate::api::json::{items, path, text};
use crate::inventory::{Inventory, Lead};
use crate::names::Path;
use crate::observe::address_item;
use crate::resource::{Item, scheme_word};
use crate::setup::Site;
use crate::{Gcp, subset};

const POOL_LABEL: &str = "cloud.google.com/gke-nodepool";
const LOOKUPS_AT_ONCE: usize = 16;

pub struct Resolved {
    pub(crate) site: Arc<Site>,
    pub(crate) inventory: Arc<Inventory>,
    /// The one that the Service names, else the cluster's.
    pub(crate) subnet: Subnet,
    pub(crate) addresses: Vec<(Reference, Item)>,
    pub(crate) tags: Vec<String>,
    /// The backends, without those that the API has refused.
    pub(crate) nodes: Vec<Arc<Node>>,
    pub(crate) refused: BTreeSet<String>,
    pub(crate) firewalls_are_out_of_reach: bool,
}

#[derive(Clone)]
pub(crate) struct Subnet {
    pub(crate) path: Path,
    pub(crate) is_named: bool,
    /// The kind of IPv6 that it gives out. Only read if the Service wants IPv6.
    pub(crate) ipv6: Option<Scheme>,
}

impl Candidate for Path {
    fn id(&self) -> &str {
        self.name()
    }

    fn name(&self) -> &str {
        Path::name(self)
    }
}

/// What all Services share.
#[derive(Default)]
pub(crate) struct Lookups {
    subnets: SharedReads<Path, Option<Value>>,
    /// By instance. `None` for one that is gone or has no fitting tag.
    tags: Mutex<HashMap<Path, Option<String>>>,
}

impl Gcp {
    pub(crate) async fn look_up(
        &self,
        input: &DesireInput<'_, Self>,
    ) -> Result<Resolved, Problems> {
        let inventory = self.inventory(input.context.as_of).await?;
        let (subnet, addresses, tags) = tokio::join!(
            self.subnet(input),
            self.addresses(input, &inventory),
            self.tags(input)
        );
        let ((subnet, tags), addresses) = Problems::both(Problems::both(subnet, tags), addresses)?;
        let firewalls_are_out_of_reach = self.error_cache.firewalls_are_out_of_reach();
        let (nodes, refused) = self.usable(input.nodes, input.existing);
        Ok(Resolved {
            nodes,
            refused,
            site: Arc::clone(&self.site),
            inventory,
            subnet,
            addresses,
            tags,
            firewalls_are_out_of_reach,
        })
    }

    /// Sets aside, by name, the Nodes whose instance could not be attached a moment ago.
    /// One that is attached stays, whatever another Service's write has met.
    pub(crate) fn usable(
        &self,
        nodes: &[Arc<Node>],
        existing: &[Observed<Item>],
    ) -> (Vec<Arc<Node>>, BTreeSet<String>) {
        let is_attached = |key: Key, name: &str| {
            let item = existing
                .iter()
                .map(|found| &found.resource)
                .find(|item| item.key == key);
            item.and_then(|item| item.spec.members())
                .is_some_and(|members| members.0.contains(name))
        };
        let is_refused = |node: &Arc<Node>| {
            subset::instance(&self.site, node).is_some_and(|(group, name)| {
                self.error_cache.is_refused(group.members_key(), name)
                    && !is_attached(group.members_key(), name)
            })
        };
        let (refused, usable): (Vec<_>, Vec<_>) = nodes.iter().cloned().partition(is_refused);
        (
            usable,
            refused.iter().map(|node| node.name.clone()).collect(),
        )
    }

    async fn subnet(&self, input: &DesireInput<'_, Self>) -> Result<Subnet, Problems> {
        let (config, wants_ipv6) = (
            input.config,
            input.request.families.contains(&IpFamily::IPv6),
        );
        let reference = match input.scheme {
            Scheme::Internal => config.subnet.as_ref().or(config.old_subnet.as_ref()),
            Scheme::External => config.subnet.as_ref().filter(|_| wants_ipv6),
        };
        let collection = self.site.subnet.collection();
        let desired = reference.map_or_else(
            || self.site.subnet.clone(),
            |reference| collection.join(&reference.target),
        );
        let mut subnet = Subnet {
            path: desired.clone(),
            is_named: reference.is_some(),
            ipv6: None,
        };
        if reference.is_none() && !wants_ipv6 {
            return Ok(subnet);
        }
        let read = self
            .lookups
            .subnets
            .get(
                desired.clone(),
                input.context.as_of,
                self.api.get("subnetworks.get", &desired),
            )
            .await?;
        let flag = Reference {
            source: "--subnetwork",
            target: desired.name().to_owned(),
        };
        let reference = reference.unwrap_or(&flag);
        match &*read {
            Some(json) if path(&json["network"]) == self.site.network => {
                subnet.ipv6 = [Scheme::Internal, Scheme::External]
                    .into_iter()
                    .find(|it| json["ipv6AccessType"] == scheme_word(*it));
                Ok(subnet)
            }
            Some(json) => Err(Problem::invalid(format!(
                "{reference} is in the network {}: use a subnet of {}",
                path(&json["network"]).name(),
                self.site.network.name()
            ))
            .into()),
            None => {
                // The list only serves the hint, so a role that may not list still gets an answer.
                let others = self
                    .api
                    .list(Call::get("subnetworks.list", &collection), |it| {
                        Some(path(&it["selfLink"]))
                    })
                    .await;
                let others: Vec<_> = others
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|other| *other != desired)
                    .collect();
                Err(reference
                    .resolve("subnet", &others)
                    .err()
                    .into_iter()
                    .collect())
            }
        }
    }

    async fn addresses(
        &self,
        input: &DesireInput<'_, Self>,
        inventory: &Inventory,
    ) -> Result<Vec<(Reference, Item)>, Problems> {
        let (mut found, mut problems) = (Vec::new(), Problems::default());
        for reference in &input.request.addresses {
            match find_address(reference, input, inventory) {
                Ok(item) => found.push((reference.clone(), item)),
                Err(missing) if missing.reason == Reason::DependencyNotReady => {
                    problems.push(self.elsewhere(reference).await.unwrap_or(missing));
                }
                Err(problem) => problems.push(problem),
            }
        }
        problems.or(found)
    }

    /// Says so if the address exists, but globally or in another region.
    async fn elsewhere(&self, reference: &Reference) -> Option<Problem> {
        let is_it =
            |json: &Value| json["name"] == reference.target || json["address"] == reference.target;
        let everywhere = self.site.scoped("aggregated", "addresses");
        let found = self
            .api
            .list(Call::get("addresses.aggregatedList", &everywhere), |it| {
                is_it(it).then(|| path(&it["selfLink"]))
            });
        let region = &self.site.region;
        let other = found
            .await
            .ok()?
            .into_iter()
            .find(|path| path.part("regions") != Some(region))?;
        let place = other
            .part("regions")
            .map_or("is global".to_owned(), |region| format!("is in {region}"));
        Some(Problem::invalid(format!(
            "{reference} {place}: use a regional address in {region}"
        )))
    }

    /// The longest tag that an instance's name starts with, as GKE names them. One instance stands
    /// for its node pool, and is looked up once.
    async fn tags(&self, input: &DesireInput<'_, Self>) -> Result<Vec<String>, Problems> {
        if !self.site.node_tags.is_empty() {
            return Ok(self.site.node_tags.clone());
        }
        let mut pools = BTreeSet::new();
        let samples = input.all_nodes.iter().filter_map(|node| {
            let (group, name) = subset::instance(&self.site, node)?;
            let is_first = node
                .labels
                .get(POOL_LABEL)
                .is_none_or(|pool| pools.insert(pool));
            is_first.then(|| {
                self.site
                    .scoped(&format!("zones/{}", group.zone), "instances")
                    .join(name)
            })
        });
        let samples: BTreeSet<_> = samples.collect();
        let mut known = self.lookups.tags.lock().await;
        known.retain(|instance, _| samples.contains(instance));
        let unknown: Vec<_> = samples
            .iter()
            .filter(|instance| !known.contains_key(*instance))
            .cloned()
            .collect();
        let mut lookups = stream::iter(unknown)
            .map(|instance| self.tag_of(instance))
            .buffer_unordered(LOOKUPS_AT_ONCE);
        while let Some(found) = lookups.next().await {
            known.extend([found?]);
        }
        let mut tags: BTreeSet<_> = known.values().flatten().cloned().collect();
        if tags.is_empty() || known.values().any(Option::is_none) {
            // An instance that is gone says nothing of its pool, whose tag must not be dropped.
            tags.extend(
                input
                    .existing
                    .iter()
                    .filter_map(|found| found.resource.spec.firewall())
                    .flat_map(|it| it.tags.clone()),
            );
        }
        if tags.is_empty() {
            // Forgotten, so that a tag that is added later is found.
            known.clear();
        }
        let missing = "no Node's instance has a network tag that its name starts with, and firewall rules need one: pass --node-tags";
        if tags.is_empty() {
            Err(Problem::missing(missing).into())
        } else {
            Ok(Vec::from_iter(tags))
        }
    }

    async fn tag_of(&self, instance: Path) -> Result<(Path, Option<String>), CloudError> {
        let json = self
            .api
            .get("instances.get", &instance)
            .await?
            .unwrap_or_default();
        let tag = items(&json["tags"]["items"])
            .map(text)
            .filter(|tag| instance.name().starts_with(tag))
            .max_by_key(|tag| tag.len());
        Ok((instance.clone(), tag.map(str::to_owned)))
    }
}

fn find_address(
    reference: &Reference,
    input: &DesireInput<Gcp>,
    inventory: &Inventory,
) -> Result<Item, Problem> {
    let ip = reference.target.parse::<IpAddr>().ok();
    let has_ip =
        |item: &Item| ip.is_some() && item.spec.address().is_some_and(|address| address.ip == ip);
    // An ephemeral address is in no list.
    if let Some(known) = input
        .existing
        .iter()
        .map(|found| &found.resource)
        .find(|item| has_ip(item))
    {
        return Ok(known.clone());
    }
    let by_ip = ip.and_then(|ip| {
        inventory
            .follow(Lead::Ip(ip))
            .find(|it| it.spec.address().is_some())
    });
    by_ip
        .map_or_else(
            || reference.resolve("reserved address", inventory.addresses()),
            Ok,
        )
        .map(address_item)
}
