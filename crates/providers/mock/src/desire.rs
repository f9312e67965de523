//! The resources that a Service should have.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use trimtab_core::annotation::common;
use trimtab_core::request::{IpFamily, TrafficPolicy};
use trimtab_core::{
    Address, DesireInput, Desired, DesiredState, Key, Node, Ownership, Problem, Problems, Protocol,
    Reference, ServiceContext, still_borrowed,
};

use crate::Mock;
use crate::cloud::state::{Entry, Listener, Spec, State};
use crate::observe::{item, ownership};
use crate::resource::Item;

pub struct Resolved {
    pub(crate) state: Arc<State>,
    /// Those that `--address-pool` has.
    pub(crate) families: Vec<IpFamily>,
}

pub(crate) fn desire(
    input: &DesireInput<Mock>,
    resolved: &Resolved,
) -> Result<DesiredState<Item>, Problems> {
    let desired = DesiredState::default();
    let mut draft = Draft {
        input,
        state: &resolved.state,
        pool_families: &resolved.families,
        desired,
    };
    draft.check_cluster()?;
    let (load_balancers, pool) = Problems::both(draft.load_balancers(), draft.pool())?;
    let mut problems = Problems::default();
    let check = draft.health_check();
    for load_balancer in &load_balancers {
        problems.extend(draft.listeners(load_balancer, &pool, check.as_ref()));
    }
    problems.or(draft.desired)
}

/// Each Node's first address of each family.
pub(crate) fn node_pool(context: &ServiceContext, nodes: &[Arc<Node>]) -> Item {
    let first = |node: &Node, family| {
        node.addresses
            .iter()
            .copied()
            .find(|ip| IpFamily::of(*ip) == family)
    };
    let both = nodes
        .iter()
        .flat_map(|node| [first(node, IpFamily::IPv4), first(node, IpFamily::IPv6)]);
    let mut members: Vec<_> = both.flatten().collect();
    members.sort();
    members.dedup();
    new_item(context, "-nodes", Spec::Pool { members }, None, Vec::new())
}

fn new_item(
    context: &ServiceContext,
    suffix: &str,
    spec: Spec,
    ip: Option<IpAddr>,
    links: Vec<Key>,
) -> Item {
    let service = &context.owner.object;
    let family = if ip.is_some_and(|ip| ip.is_ipv6()) {
        "-ipv6"
    } else {
        ""
    };
    let name = format!("{}.{}{suffix}{family}", service.namespace, service.name);
    let key = Item::own_key(&spec, ip, links.first());
    let entry = Entry {
        id: String::new(),
        name,
        spec,
        labels: BTreeMap::new(),
        own_labels: Vec::new(),
        mark: None,
        shared_by: None,
    };
    Item {
        key,
        entry,
        links,
        ip,
        unbound: false,
    }
}

struct Draft<'a> {
    input: &'a DesireInput<'a, Mock>,
    state: &'a State,
    pool_families: &'a [IpFamily],
    desired: DesiredState<Item>,
}

impl<'a> Draft<'a> {
    fn check_cluster(&self) -> Result<(), Problem> {
        let context = self.input.context;
        self.state
            .resources
            .iter()
            .try_for_each(|entry| match (&entry.spec, entry.owner()) {
                (Spec::Address { ip, .. }, Some(owner))
                    if context.service.shows(&Address::Ip(*ip)) =>
                {
                    context.check_cluster(&format!("the address {ip}"), owner)
                }
                _ => Ok(()),
            })
    }

    fn find(&self, reference: &Reference, kind: &str) -> Result<&'a Entry, Problem> {
        let mut of_kind = self
            .state
            .resources
            .iter()
            .filter(|entry| entry.spec.kind() == kind);
        let has_ip = |entry: &&Entry| matches!(entry.spec, Spec::Address { ip, .. } if reference.target.parse() == Ok(ip));
        of_kind
            .clone()
            .find(has_ip)
            .map_or_else(|| reference.resolve(kind, &mut of_kind), Ok)
    }

    /// Wants an entry as it is.
    fn keep(&mut self, entry: &Entry) -> Item {
        let owner = self.input.context.owner;
        let item = item(self.state, entry, owner);
        let is_own = ownership(entry, owner).is_own();
        self.desired.resources.push(if is_own {
            Desired::owned
        } else {
            Desired::borrowed
        }(item.clone()));
        item
    }

    fn own(&mut self, item: Item) -> Item {
        self.desired.resources.push(Desired::owned(item.clone()));
        item
    }

    /// One for each family that can be served.
    fn load_balancers(&mut self) -> Result<Vec<Item>, Problems> {
        let request = self.input.request;
        let named = self.named()?;
        let is_only_one =
            named.is_some_and(|entry| matches!(entry.spec, Spec::LoadBalancer { .. }));
        let mut load_balancers = Vec::new();
        let mut lacking = None;
        for &family in &request.families {
            let chosen = named.filter(|entry| self.family_of(entry) == Some(family));
            match chosen {
                None if is_only_one => {
                    lacking = Some(format!(
                        "{} has no {family} address",
                        common::LOAD_BALANCER.key
                    ))
                }
                _ => match chosen.or_else(|| self.formerly_named(family)) {
                    Some(entry) => load_balancers.push(self.load_balancer_on(entry)?),
                    None if self.can_have_own(family) => {
                        load_balancers.push(self.own_load_balancer(family))
                    }
                    None => lacking = Some(format!("--address-pool has no {family} range")),
                },
            }
        }
        match lacking {
            Some(why) if request.needs_all_families || load_balancers.is_empty() => {
                Err(Problem::invalid(format!("spec.ipFamilies cannot be honoured: {why}")).into())
            }
            Some(why) => {
                self.desired
                    .warnings
                    .push(format!("spec.ipFamilies is not honoured: {why}"));
                Ok(load_balancers)
            }
            None => Ok(load_balancers),
        }
    }

    fn can_have_own(&self, family: IpFamily) -> bool {
        let has_one = self
            .input
            .existing
            .iter()
            .any(|found| self.family_of(&found.resource.entry) == Some(family));
        has_one || self.pool_families.contains(&family)
    }

    fn family_of(&self, entry: &Entry) -> Option<IpFamily> {
        self.state
            .address_of(entry)
            .map(|(_, ip, _)| IpFamily::of(ip))
    }

    /// The load balancer that the Service names, else the address.
    fn named(&self) -> Result<Option<&'a Entry>, Problems> {
        let request = self.input.request;
        let references = request.load_balancer.iter().map(|it| (it, "load balancer"));
        let references = references.chain(request.addresses.iter().map(|it| (it, "address")));
        let (mut found, mut problems) = (Vec::new(), Problems::default());
        for (reference, kind) in references {
            match self.find(reference, kind) {
                Ok(entry) => found.push((reference, entry)),
                Err(problem) => problems.push(problem),
            }
        }
        let Some(&(reference, entry)) = problems.or(&found)?.first() else {
            return Ok(None);
        };
        let Some((address, ip, scheme)) = self.state.address_of(entry) else {
            return Ok(None);
        };
        if let Some((other, _)) = found[1..].iter().find(|(_, named)| named.id != address.id) {
            return Err(reference.contradicts(other).into());
        }
        let fault = if !request.families.contains(&IpFamily::of(ip)) {
            format!(
                "is {}, which spec.ipFamilies does not list",
                IpFamily::of(ip)
            )
        } else if request.scheme.is_some_and(|asked| asked != scheme) {
            format!("is {scheme}, which contradicts {}", common::SCHEME.key)
        } else {
            return Ok(Some(entry));
        };
        Err(Problem::invalid(format!("{reference} {fault}: change one of them")).into())
    }

    /// A borrowed load balancer or address that is in use although its annotation is gone.
    fn formerly_named(&mut self, family: IpFamily) -> Option<&'a Entry> {
        let borrowed = self
            .input
            .existing
            .iter()
            .filter(|found| found.ownership == Ownership::Borrowed);
        let entry = borrowed.map(|found| &found.resource.entry).rfind(|entry| {
            let fits = |(_, ip, scheme)| IpFamily::of(ip) == family && scheme == self.input.scheme;
            self.state.address_of(entry).is_some_and(fits)
        })?;
        let annotation = match entry.spec {
            Spec::Address { .. } => common::ADDRESS,
            _ => common::LOAD_BALANCER,
        };
        self.desired
            .warnings
            .push(still_borrowed(&entry.description(), annotation.key));
        Some(entry)
    }

    /// `entry` is the load balancer itself, or an address to put our own on.
    fn load_balancer_on(&mut self, entry: &'a Entry) -> Result<Item, Problem> {
        let owner = self.input.context.owner;
        if let Spec::LoadBalancer { address } = &entry.spec {
            self.state.get(address).map(|address| self.keep(address));
            return Ok(self.keep(entry));
        }
        if let Some(holder) = self
            .state
            .users(&entry.id)
            .find(|user| user.owner() != Some(owner))
        {
            return Err(Problem::conflict(format!(
                "{} is held by {}: name another address, or share that load balancer with {}",
                entry.description(),
                holder.description(),
                common::LOAD_BALANCER.key
            )));
        }
        let address = self.keep(entry);
        Ok(self.load_balancer_for(address))
    }

    fn own_load_balancer(&mut self, family: IpFamily) -> Item {
        let ip = if family == IpFamily::IPv4 {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let spec = Spec::Address {
            ip,
            scheme: self.input.scheme,
        };
        let address = self.own(new_item(self.input.context, "", spec, Some(ip), Vec::new()));
        self.load_balancer_for(address)
    }

    fn load_balancer_for(&mut self, address: Item) -> Item {
        let spec = Spec::LoadBalancer {
            address: String::new(),
        };
        let mut load_balancer =
            new_item(self.input.context, "", spec, address.ip, vec![address.key]);
        load_balancer
            .entry
            .labels
            .clone_from(&self.input.request.labels);
        self.own(load_balancer)
    }

    fn pool(&mut self) -> Result<Key, Problems> {
        let named = self
            .input
            .request
            .pool
            .as_ref()
            .map(|pool| self.find(pool, "pool"))
            .transpose()?;
        let pool = match named.filter(|pool| pool.owner() != Some(self.input.context.owner)) {
            Some(pool) => self.keep(pool),
            None => self.own(node_pool(self.input.context, self.input.nodes)),
        };
        Ok(pool.key)
    }

    fn health_check(&mut self) -> Option<Key> {
        let (context, request) = (self.input.context, self.input.request);
        let check = |http_port| {
            new_item(
                context,
                "-pods",
                Spec::HealthCheck { http_port },
                None,
                Vec::new(),
            )
        };
        if let TrafficPolicy::Local {
            health_check_node_port,
        } = request.traffic_policy
        {
            return Some(self.own(check(Some(health_check_node_port))).key);
        }
        request
            .ports
            .iter()
            .any(|port| port.protocol == Protocol::Tcp)
            .then(|| {
                let mut shared = check(None);
                shared.entry.name = "connect".to_owned();
                shared.entry.shared_by = Some(context.owner.cluster.clone());
                self.desired.resources.push(Desired::shared(shared.clone()));
                shared.key
            })
    }

    fn listeners(&mut self, load_balancer: &Item, pool: &Key, check: Option<&Key>) -> Problems {
        let (context, request) = (self.input.context, self.input.request);
        let existing = self
            .input
            .existing
            .iter()
            .find(|found| found.resource.key == load_balancer.key);
        let id = existing.map_or(load_balancer.id(), |found| found.resource.id());
        let mut problems = Problems::default();
        for port in &request.ports {
            let is_checked =
                port.protocol == Protocol::Tcp || request.traffic_policy != TrafficPolicy::Cluster;
            let spec = Spec::Listener(Listener {
                load_balancer: id.to_owned(),
                protocol: port.protocol,
                port: port.number,
                target_port: port.node_port.unwrap_or_default(),
                pool: String::new(),
                health_check: None,
                sources: request.sources.clone(),
                client_affinity: request.client_affinity,
            });
            let is_rival = |other: &&Entry| {
                other.spec.claim() == spec.claim() && other.owner() != Some(context.owner)
            };
            if let Some(holder) = self.state.users(id).find(is_rival) {
                let holder = holder.description();
                problems.push(Problem::conflict(format!(
                    "{port} is held by {holder}: use another port"
                )));
            }
            let links = [
                Some(&load_balancer.key),
                Some(pool),
                check.filter(|_| is_checked),
            ];
            let suffix = format!("-{}-{}", port.protocol, port.number).to_lowercase();
            self.own(new_item(
                context,
                &suffix,
                spec,
                load_balancer.ip,
                links.into_iter().flatten().cloned().collect(),
            ));
        }
        problems
    }
}
