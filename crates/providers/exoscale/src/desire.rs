//! The NLB and listeners that a Service should have.

use trimtab_core::text::quoted;
use trimtab_core::{DesireInput, Desired, DesiredState, Port, Problem, Problems, Protocol};
use uuid::Uuid;

use crate::Exoscale;
use crate::annotations::LISTENER_NAME;
use crate::api::model::{HealthCheck, ListenerSettings, State};
use crate::inventory::MarkedNlb;
use crate::marks::Marking;
use crate::observe::default_name;
use crate::resolve::{Placement, Resolved, description};
use crate::resource::{Balancer, Item, Listener, Site};

pub(crate) fn desire(
    input: &DesireInput<Exoscale>,
    Resolved { placement, pool }: Resolved,
) -> Result<DesiredState<Item>, Problems> {
    let balancer = balancer(input, &placement)?;
    let ports = input.request.ports.iter().zip(&input.config.checks);
    let listeners: Vec<_> = ports
        .map(|(port, check)| listener(input, port, check, balancer.site, pool, &placement))
        .collect();
    let rivals = placement
        .nlb
        .iter()
        .flat_map(|nlb| listeners.iter().filter_map(|it| rival(input, nlb, it)));
    let conflicts: Problems = rivals.collect();

    let want = if balancer.site.is_borrowed {
        Desired::borrowed
    } else {
        Desired::owned
    };
    let mut resources = vec![want(Item::Balancer(balancer))];
    resources.extend(
        listeners
            .into_iter()
            .map(|listener| Desired::owned(Item::Listener(listener))),
    );
    conflicts.or(DesiredState {
        resources,
        warnings: Vec::from_iter(placement.warning),
        ..DesiredState::default()
    })
}

fn balancer(input: &DesireInput<Exoscale>, placement: &Placement) -> Result<Balancer, Problem> {
    if let Some(marked) = &placement.nlb {
        let nlb = &marked.nlb;
        if nlb.state == State::Error
            && (placement.as_it_is || !Balancer::of(nlb, false).is_stillborn)
        {
            return Err(Problem::cloud(format!(
                "{} is in the state error, and is kept for its address: ask Exoscale's support, or delete it",
                description(marked)
            )));
        }
        if placement.as_it_is {
            if nlb.state.is_in_flux() || nlb.ip.is_none() {
                return Err(Problem::missing(format!(
                    "{} is not running: wait for it",
                    description(marked)
                )));
            }
            let is_own = |site: Site| site.id == Some(nlb.id) && !site.is_borrowed;
            return Ok(Balancer::of(
                nlb,
                !input
                    .existing
                    .iter()
                    .any(|found| is_own(found.resource.site())),
            ));
        }
    }
    let name = input.config.name.as_ref().map(|name| name.target.clone());
    Ok(Balancer {
        name: name.unwrap_or_else(|| default_name(input.context.service)),
        description: input.config.description.clone(),
        labels: input.request.labels.clone(),
        ..Balancer::default()
    })
}

fn listener(
    input: &DesireInput<Exoscale>,
    port: &Port,
    check: &HealthCheck,
    site: Site,
    pool: Uuid,
    placement: &Placement,
) -> Listener {
    let suffix = if port.protocol == Protocol::Udp {
        "-udp"
    } else {
        ""
    };
    let vendors_name = || format!("{}-{}{suffix}", input.context.service.uid(), port.number);
    Listener {
        site,
        settings: ListenerSettings {
            name: input
                .config
                .listener_name
                .clone()
                .unwrap_or_else(vendors_name),
            protocol: port.protocol.into(),
            port: port.number,
            target_port: port.node_port.unwrap_or_default(),
            strategy: input.config.strategy,
            healthcheck: check.clone(),
        },
        description: input.config.listener_description.clone(),
        pool: Some(pool),
        overruled_name: placement.overruled_name.clone(),
        ..Listener::default()
    }
}

/// Someone else's listener that has the port or the name.
fn rival(input: &DesireInput<Exoscale>, nlb: &MarkedNlb, desired: &Listener) -> Option<Problem> {
    let is_ours = |id| {
        input.existing.iter().any(|it| {
            it.resource
                .as_listener()
                .is_some_and(|it| it.id == Some(id))
        })
    };
    let desired = &desired.settings;
    let (rival, marking) = nlb.listeners().find(|(other, _)| {
        !is_ours(other.id)
            && (other.settings.socket() == desired.socket() || other.settings.name == desired.name)
    })?;
    let whose = match marking {
        Marking::By(mark) => match input.context.neighbour(mark.owner) {
            Some(service) => format!(" of Service {service}"),
            None => " of a Service that is gone, or is served under another class or --cluster-id"
                .to_owned(),
        },
        Marking::Unmarked | Marking::Unreadable => String::new(),
    };
    let holder = format!(
        "the listener {} ({}){whose} on {}",
        quoted(&rival.settings.name),
        rival.id,
        description(nlb)
    );
    Some(Problem::conflict(
        if rival.settings.socket() == desired.socket() {
            format!(
                "{}/{} is held by {holder}: use another port or NLB",
                desired.protocol, desired.port
            )
        } else {
            format!(
                "the name is held by {holder}: set {} to another",
                LISTENER_NAME.key
            )
        },
    ))
}
