//! The NLB and the listeners that a Service should have.

#[cfg(test)]
mod tests;

use trimtab_core::text::quoted;
use trimtab_core::{
    DesireInput, Desired, DesiredState, KUBE_PROXY_PORT, Problem, Problems, Protocol,
    ServiceContext, TrafficPolicy,
};

use crate::annotations::LISTENER_NAME;
use crate::cloud::Exoscale;
use crate::inventory::MarkedNlb;
use crate::marks::Description;
use crate::model::{ListenerSettings, MOST_LISTENERS, NlbService, State};
use crate::pointers::default_name;
use crate::resolve::{Placement, Resolved};
use crate::resource::{Item, Listener, LoadBalancer, NlbRef};

pub(crate) fn desire(
    input: &DesireInput<Exoscale>,
    resolved: Resolved,
) -> Result<DesiredState<Item>, Problems> {
    let balancer = load_balancer(input, &resolved.placement)?;
    let mut listeners = listeners(input, balancer.nlb, &resolved);
    if let Some(marked) = &resolved.placement.nlb {
        let occupancy = Occupancy::of(marked, input);
        occupancy.check(&listeners, input.context)?;
        occupancy.make_room(&mut listeners);
        let follows_new_policy = has_new_policy(input, &occupancy.own);
        for listener in &mut listeners {
            listener.follows_new_policy = follows_new_policy;
        }
    }

    let mut state = DesiredState::default();
    state.resources.push(if balancer.nlb.is_borrowed {
        Desired::borrowed(Item::LoadBalancer(balancer))
    } else {
        Desired::owned(Item::LoadBalancer(balancer))
    });
    let listeners = listeners.into_iter().map(Item::Listener);
    state.resources.extend(listeners.map(Desired::owned));
    state.warnings.extend(resolved.placement.warning);
    state.warnings.extend(resolved.pool.warning);
    Ok(state)
}

fn load_balancer(
    input: &DesireInput<Exoscale>,
    placement: &Placement,
) -> Result<LoadBalancer, Problem> {
    if let Some(marked) = &placement.nlb {
        let is_replaceable =
            !placement.is_external && LoadBalancer::own(marked).has_failed_creation;
        if marked.nlb.state == State::Error && !is_replaceable {
            return Err(Problem::cloud(format!(
                "{} is in the state error, and is kept for its address: ask Exoscale's support, \
                 or delete it",
                marked.title()
            )));
        }
        if placement.is_external {
            return external_load_balancer(input, marked);
        }
    }
    Ok(LoadBalancer {
        name: match &input.config.name {
            Some(name) => name.target.clone(),
            None => default_name(input.context.service()),
        },
        description: input.config.description.clone(),
        labels: input.request.labels.clone(),
        ..LoadBalancer::default()
    })
}

fn external_load_balancer(
    input: &DesireInput<Exoscale>,
    marked: &MarkedNlb,
) -> Result<LoadBalancer, Problem> {
    if marked.nlb.state.is_busy() || marked.nlb.ip.is_none() {
        let message = format!("{} is not running: wait for it", marked.title());
        return Err(Problem::missing(message));
    }
    let mut observed = input.existing.iter().map(|found| found.resource.nlb());
    if observed.any(|nlb| nlb.id == Some(marked.nlb.id) && !nlb.is_borrowed) {
        Ok(LoadBalancer::own(marked))
    } else {
        Ok(LoadBalancer::borrowed(marked))
    }
}

fn listeners(input: &DesireInput<Exoscale>, nlb: NlbRef, resolved: &Resolved) -> Vec<Listener> {
    let config = input.config;
    let uid = input.context.service().uid();
    let mut listeners = Vec::new();
    for (port, check) in input.request.ports.iter().zip(&config.checks) {
        let name = match &config.listener_name {
            Some(name) => name.clone(),
            None if port.protocol == Protocol::Udp => format!("{uid}-{}-udp", port.number),
            None => format!("{uid}-{}", port.number),
        };
        listeners.push(Listener {
            nlb,
            settings: ListenerSettings {
                name,
                protocol: port.protocol.into(),
                port: port.number,
                target_port: port.node_port.unwrap_or_default(),
                strategy: config.strategy,
                healthcheck: check.clone(),
            },
            description: config.listener_description.clone(),
            pool: Some(resolved.pool.id),
            overruled_name: resolved.placement.overruled_name.clone(),
            ..Listener::default()
        });
    }
    listeners
}

/// Whether the existing listeners still check for the other `externalTrafficPolicy`.
///
/// kube-proxy changes over at once. Under `Local`, Nodes without a pod then drop what the old check
/// still sends them. Under `Cluster`, the old check's port is closed, and every member fails.
fn has_new_policy(input: &DesireInput<Exoscale>, existing: &[&Listener]) -> bool {
    let is_for_cluster = |check_port: u16| {
        let mut targets = existing
            .iter()
            .map(|listener| listener.settings.target_port);
        check_port == KUBE_PROXY_PORT || targets.any(|target| target == check_port)
    };
    let is_cluster = input.request.traffic_policy == TrafficPolicy::Cluster;
    let mut check_ports = existing
        .iter()
        .filter_map(|listener| listener.settings.healthcheck.port);
    !input.config.has_check_port && check_ports.any(|port| is_for_cluster(port) != is_cluster)
}

/// The listeners that are on an NLB now.
struct Occupancy<'a> {
    marked: &'a MarkedNlb,
    own: Vec<&'a Listener>,
    others: Vec<&'a NlbService>,
}

impl<'a> Occupancy<'a> {
    fn of(marked: &'a MarkedNlb, input: &DesireInput<'a, Exoscale>) -> Self {
        let own: Vec<&Listener> = input
            .existing
            .iter()
            .filter_map(|found| found.resource.as_listener())
            .filter(|listener| listener.nlb.id == Some(marked.nlb.id))
            .collect();
        let mut others: Vec<&NlbService> = marked.nlb.services.iter().collect();
        others.retain(|other| own.iter().all(|listener| listener.id != Some(other.id)));
        // In a rollback the NLB is read again, and may show what a failed create has left behind.
        let digest = Some(input.context.owner.digest());
        others.retain(|other| Description::parse(&other.description).marking.digest() != digest);
        Self {
            marked,
            own,
            others,
        }
    }

    /// Fails if others' listeners hold a port, a name or the room that the Service needs.
    fn check(&self, desired: &[Listener], context: &ServiceContext) -> Result<(), Problems> {
        let mut problems: Problems = desired
            .iter()
            .filter_map(|listener| self.clash(&listener.settings, context))
            .collect();
        let is_growing = desired.len() > self.own.len();
        let needed = self.others.len() + desired.len();
        if problems.is_empty() && is_growing && needed > MOST_LISTENERS {
            problems.push(Problem::conflict(format!(
                "{} has no room for all ports, since it takes {MOST_LISTENERS} listeners and \
                 others hold {}: use fewer ports, or another NLB",
                self.marked.title(),
                self.others.len()
            )));
        }
        problems.or(())
    }

    fn clash(&self, desired: &ListenerSettings, context: &ServiceContext) -> Option<Problem> {
        let other = self.others.iter().find(|other| {
            other.settings.has_port_of(desired) || other.settings.name == desired.name
        })?;
        let description = Description::parse(&other.description);
        let title = format!(
            "the listener {} ({})",
            quoted(&other.settings.name),
            other.id
        );
        let marking = description.marking_in(&context.owner.cluster);
        let holder = context.describe("a listener", &title, &marking);
        let nlb = self.marked.title();

        let mut message = if other.settings.has_port_of(desired) {
            let ListenerSettings { protocol, port, .. } = desired;
            format!("{protocol}/{port} on {nlb} is held by {holder}: use another port or NLB")
        } else {
            let key = LISTENER_NAME.key;
            format!("the listener's name on {nlb} is held by {holder}: set {key} to another")
        };
        if description.service.as_ref() == Some(&context.owner.object) {
            message += "; that listener's Service has this one's name, so if this cluster replaces \
                        that one, start trimtab with its --cluster-id";
        }
        Some(Problem::conflict(message))
    }

    /// New listeners are usually made before old ones go. On a full NLB, an old one must go first.
    fn make_room(&self, desired: &mut [Listener]) {
        let free = MOST_LISTENERS.saturating_sub(self.marked.nlb.services.len());
        let mut leaving: Vec<_> = self.own.iter().map(|listener| listener.key()).collect();
        leaving.retain(|key| desired.iter().all(|listener| listener.key() != *key));
        let is_new = |listener: &Listener| self.own.iter().all(|own| own.key() != listener.key());
        let arriving = desired.iter_mut().filter(|listener| is_new(listener));
        for (listener, displaced) in arriving.skip(free).zip(leaving) {
            listener.displaces = Some(displaced);
        }
    }
}
