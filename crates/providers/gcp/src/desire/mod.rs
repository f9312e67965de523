//! The resources that a Service should have.

mod addresses;
pub(crate) mod backends;
pub(crate) mod firewalls;
mod rules;

use std::collections::BTreeMap;

use trimtab_core::request::Scheme;
use trimtab_core::{
    DesireInput, Desired, DesiredState, Key, Ownership, Problem, Problems, Protocol,
};

use crate::Gcp;
use crate::annotations::{GLOBAL_ACCESS, OLD_SUBNET, SUBNET, TIER};
use crate::names::{self, Path};
use crate::resolve::Resolved;
use crate::resource::address::Tier;
use crate::resource::ports::Ports;
use crate::resource::rule::Transport;
use crate::resource::{Item, Spec};

pub(crate) fn desire(
    input: &DesireInput<Gcp>,
    resolved: &Resolved,
) -> Result<DesiredState<Item>, Problems> {
    let mut draft = Draft {
        input,
        resolved,
        desired: DesiredState::default(),
        faults: Problems::default(),
    };
    draft.refuse_a_second_load_balancer()?;
    draft.name_what_is_moot();
    let addresses = draft.addresses()?;
    let check = draft.health_check();
    let probes = draft.probe_firewalls(&check, &addresses);
    draft.backend_service(&check, &probes);
    for address in &addresses {
        draft.client_firewall(address);
        draft.rules(address);
    }
    draft.report_unwanted_firewalls(&addresses);
    draft.faults.or(draft.desired)
}

struct Draft<'a> {
    input: &'a DesireInput<'a, Gcp>,
    resolved: &'a Resolved,
    desired: DesiredState<Item>,
    /// With any of these, nothing is changed.
    faults: Problems,
}

impl<'a> Draft<'a> {
    fn existing(&self, key: &Key) -> Option<&'a Item> {
        self.input
            .existing
            .iter()
            .map(|found| &found.resource)
            .find(|item| item.key == *key)
    }

    fn is_ours(&self, path: &Path) -> bool {
        self.input
            .existing
            .iter()
            .any(|found| found.resource.path == *path)
    }

    /// A path in `collection` for a resource of this Service, or of the cluster.
    fn path(&self, collection: Path, suffix: &str, is_shared: bool) -> Path {
        let owner = self.input.context.owner;
        collection.join(&if is_shared {
            names::shared(&owner.cluster, suffix)
        } else {
            names::own(owner, suffix)
        })
    }

    fn want(&mut self, item: Item) {
        if let Some(holder) = self
            .resolved
            .inventory
            .get(&item.path)
            .filter(|_| !self.is_ours(&item.path))
        {
            self.faults.push(Problem::conflict(format!(
                "the {} needs the name of {}, which is not marked as this Service's: delete that resource, or rename the Service",
                item.key,
                holder.description()
            )));
        }
        self.desired.resources.push(if item.is_shared {
            Desired::shared(item)
        } else {
            Desired::owned(item)
        });
    }

    fn not_honoured(&mut self, name: &str, why: &str) {
        if !self.input.config.ignored.contains(&name) {
            self.desired
                .warnings
                .push(format!("{name} is not honoured: {why}"));
        }
    }

    fn ports(&self) -> BTreeMap<Transport, Ports> {
        let of = |protocol| {
            Ports::of(
                self.input
                    .request
                    .ports
                    .iter()
                    .filter(|it| it.protocol == protocol)
                    .map(|it| it.number..=it.number),
            )
        };
        let both = [
            (Transport::Tcp, of(Protocol::Tcp)),
            (Transport::Udp, of(Protocol::Udp)),
        ];
        both.into_iter()
            .filter(|(_, ports)| *ports != Ports::default())
            .collect()
    }

    fn name_what_is_moot(&mut self) {
        let (config, is_internal) = (self.input.config, self.input.scheme == Scheme::Internal);
        for (key, is_moot, why) in [
            (
                GLOBAL_ACCESS.key,
                config.global_access && !is_internal,
                "the load balancer is external",
            ),
            (
                OLD_SUBNET.key,
                config.old_subnet.is_some() && !is_internal,
                "the load balancer is external",
            ),
            (
                SUBNET.key,
                config.subnet.is_some() && !self.resolved.subnet.is_named,
                "an external IPv4 address has no subnet",
            ),
            (
                TIER.key,
                config.tier == Some(Tier::Standard) && is_internal,
                "an internal load balancer is always Premium",
            ),
        ] {
            if is_moot {
                self.not_honoured(key, why);
            }
        }
    }

    /// The Service is served by something that is not ours, and building another would change its address.
    fn refuse_a_second_load_balancer(&self) -> Result<(), Problem> {
        let (context, existing) = (self.input.context, self.input.existing);
        if let Some(deny) = existing
            .iter()
            .find(|found| found.resource.spec.firewall().is_some_and(|it| it.denies))
        {
            return Err(Problem::conflict(format!(
                "GKE's deny rule {} cannot be taken over, and would outrank trimtab's rules: delete it",
                deny.resource.path
            )));
        }
        let has_own = existing.iter().any(|found| {
            found.ownership != Ownership::Shared
                && matches!(found.resource.spec, Spec::Rule(_) | Spec::Address(_))
        });
        for address in context.service.addresses().filter(|_| !has_own) {
            let trimtab_core::Address::Ip(ip) = address else {
                continue;
            };
            let is_named = self
                .resolved
                .addresses
                .iter()
                .any(|(_, item)| item.spec.address().is_some_and(|it| it.ip == Some(ip)));
            for rule in self.resolved.inventory.rules_on(ip) {
                rule.marking.owner().map_or(Ok(()), |owner| {
                    context.check_cluster(&rule.path.to_string(), owner)
                })?;
                if !is_named {
                    return Err(Problem::conflict(format!(
                        "the address {ip} is served by {}, which trimtab cannot take over: reserve the \
                         address, name it in trimtab.dev/address, and create the Service anew",
                        rule.description()
                    )));
                }
            }
        }
        Ok(())
    }
}
