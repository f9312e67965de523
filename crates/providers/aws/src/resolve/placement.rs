//! Which NLB a Service's listeners go on, and what becomes of the one before.

use std::collections::BTreeSet;
use std::time::SystemTime;

use aws_sdk_elasticloadbalancingv2::types::{LoadBalancer, LoadBalancerStateEnum};
use trimtab_core::annotation::common;
use trimtab_core::request::Scheme;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{
    Candidate, DesireInput, Observed, Ownership, Problem, Problems, Resource, still_borrowed,
};

use super::Notes;
use crate::annotations::{ATTRIBUTES, NAME, SCHEME};
use crate::attributes::DELETION_PROTECTION;
use crate::config::SOURCE_RANGES;
use crate::marks::Tags;
use crate::observe::claim::is_shown;
use crate::observe::{arn, is_network};
use crate::resource::{Balancer, Item, Listener, Site, Spec};
use crate::{Aws, names};

pub(crate) struct Placement {
    pub(crate) site: Site,
    pub(crate) name: String,
    /// `None` for one that is yet to be made.
    pub(crate) item: Option<Item>,
    /// It is named or borrowed, and so not changed.
    pub(crate) is_as_it_is: bool,
}

impl Placement {
    fn on(item: &Item, is_as_it_is: bool) -> Option<Self> {
        let site = item.spec.balancer()?.site.clone();
        Some(Self {
            site,
            name: item.name.clone(),
            item: Some(item.clone()),
            is_as_it_is,
        })
    }

    pub(crate) fn balancer(&self) -> Option<&Balancer> {
        self.item.as_ref()?.spec.balancer()
    }
}

struct Named<'a>(&'a LoadBalancer);

impl Candidate for Named<'_> {
    fn id(&self) -> &str {
        arn(self.0)
    }

    fn name(&self) -> &str {
        self.0.load_balancer_name().unwrap_or_default()
    }
}

fn balancers<'a>(
    input: &DesireInput<'a, Aws>,
) -> impl Iterator<Item = (&'a Observed<Item>, &'a Balancer)> {
    input
        .existing
        .iter()
        .filter_map(|found| Some((found, found.resource.spec.balancer()?)))
}

fn has_listeners(input: &DesireInput<Aws>, site: &Site) -> bool {
    input
        .existing
        .iter()
        .filter_map(|it| it.resource.spec.listener())
        .any(|it| it.place.balancer == site.to_string())
}

impl Aws {
    pub(super) async fn placement(
        &self,
        input: &DesireInput<'_, Self>,
        notes: &mut Notes,
    ) -> Result<Placement, Problems> {
        let all = self.api.balancers(input.context.as_of).await?;
        for shown in all.iter().filter(|it| is_shown(it, input.context.service)) {
            let tags = self.api.tags([arn(shown)], input.context.as_of).await?;
            if let Some(mark) = tags.values().find_map(Tags::mark) {
                input
                    .context
                    .check_cluster(&format!("the NLB {}", Named(shown).name()), &mark.owner)?;
            }
        }
        let placement = match named(input, &all)?.or_else(|| still_on_borrowed(input, notes)) {
            Some(placement) => placement,
            None => self.own(input, &all, notes).await?,
        };
        if let Some(read) = all.iter().find(|read| {
            placement
                .item
                .as_ref()
                .is_some_and(|it| it.id() == arn(read))
        }) {
            if read.state().and_then(|state| state.code()) == Some(&LoadBalancerStateEnum::Failed) {
                return Err(Problem::cloud(format!(
                    "the NLB {} has failed: delete it in AWS",
                    placement.name
                ))
                .into());
            }
            self.check_ports(input, read).await?;
        }
        if placement.is_as_it_is && input.config.needs_source_filter {
            return Err(Problem::invalid(format!(
                "{SOURCE_RANGES} cannot be honoured: the security groups of the NLB {} decide who may connect; \
                 to go on without it, add loadBalancerSourceRanges to {}",
                placement.name,
                common::IGNORE.key
            ))
            .into());
        }
        Ok(placement)
    }

    async fn own(
        &self,
        input: &DesireInput<'_, Self>,
        all: &[LoadBalancer],
        notes: &mut Notes,
    ) -> Result<Placement, Problem> {
        let (site, asked) = (Site::Own(input.scheme), input.config.name.as_ref());
        if input.request.scheme.is_none()
            && self.options.default_scheme.is_none()
            && input.scheme == Scheme::Internal
        {
            notes.warnings.push(format!(
                "the NLB is internal, since nothing names a scheme: set {} to internal or internet-facing, or pass --default-scheme",
                SCHEME.key
            ));
        }
        let existing = balancers(input).find(|(_, balancer)| balancer.site == site);
        if let Some(placement) =
            existing.and_then(|(found, _)| Placement::on(&found.resource, false))
        {
            if asked.is_some_and(|name| *name != placement.name) {
                notes.warnings.push(format!(
                    "{} is not honoured: the NLB keeps the name {}, as a new name needs a new NLB",
                    NAME.key, placement.name
                ));
            }
            return Ok(placement);
        }
        let service = input.context.service;
        if balancers(input).next().is_none()
            && !service.has_our_finalizer()
            && service.addresses().next().is_some()
        {
            return Err(Problem::conflict(format!(
                "the Service is served at {} by a load balancer that trimtab cannot take over: if it is an NLB, \
                 name it in {}; to get a new address, create the Service anew",
                listed(service.addresses()),
                common::LOAD_BALANCER.key
            )));
        }
        let name = asked
            .cloned()
            .unwrap_or_else(|| names::balancer(input.context.owner, input.scheme));
        let holder = all
            .iter()
            .find(|other| Named(other).name().eq_ignore_ascii_case(&name));
        // The list may still show one that has gone.
        let tags = self.api.tags(holder.map(arn), input.context.as_of).await?;
        match holder.filter(|_| !tags.is_empty()) {
            None => Ok(Placement {
                site,
                name,
                item: None,
                is_as_it_is: false,
            }),
            Some(old)
                if balancers(input)
                    .any(|(it, _)| it.ownership.is_own() && it.resource.id() == arn(old)) =>
            {
                Err(Problem::invalid(format!(
                    "{}: {} is the name of the NLB that the new scheme replaces, and both must exist for a while: \
                     use another name, or restore the scheme",
                    NAME.key,
                    quoted(&name)
                )))
            }
            Some(other) => Err(Problem::conflict(format!(
                "the name {name} is held by {}, which is not this Service's: set {} to another, or name that one in {}",
                arn(other),
                NAME.key,
                common::LOAD_BALANCER.key
            ))),
        }
    }

    async fn check_ports(
        &self,
        input: &DesireInput<'_, Self>,
        balancer: &LoadBalancer,
    ) -> Result<(), Problems> {
        let mut conflicts = Problems::default();
        for rival in self
            .api
            .listeners(arn(balancer), input.context.as_of)
            .await?
            .iter()
        {
            let id = rival.listener_arn().unwrap_or_default();
            let port = input
                .request
                .ports
                .iter()
                .find(|port| port.number == Listener::port_of(rival));
            let Some(port) =
                port.filter(|_| input.existing.iter().all(|it| it.resource.id() != id))
            else {
                continue;
            };
            let whose = match self
                .api
                .tags([id], input.context.as_of)
                .await?
                .values()
                .find_map(Tags::mark)
            {
                Some(mark) => {
                    format!(
                        "of Service {} in cluster {}",
                        mark.owner.object, mark.owner.cluster
                    )
                }
                None => format!(
                    "for the target group {}",
                    listed(Listener::group_of(rival).and_then(|arn| arn.split('/').nth(1)))
                ),
            };
            conflicts.push(Problem::conflict(format!(
                "{port} is held by a listener {whose} on the NLB {}: use another port or NLB",
                Named(balancer).name()
            )));
        }
        conflicts.or(())
    }

    /// The Service's other NLBs and what hangs on them, until DNS has had its time.
    pub(super) async fn retiring(
        &self,
        input: &DesireInput<'_, Self>,
        site: &Site,
        instances: &BTreeSet<String>,
        notes: &mut Notes,
    ) -> Result<Vec<Item>, Problems> {
        let mut retiring = Vec::new();
        for (found, old) in balancers(input).filter(|(it, old)| {
            it.ownership.is_own() && old.site != *site && has_listeners(input, &old.site)
        }) {
            let item = &found.resource;
            let waited = item
                .tags
                .retired_at()
                .map(|at| SystemTime::now().duration_since(at).unwrap_or_default());
            if waited.is_none()
                && self
                    .api
                    .balancer_attributes(item.id())
                    .await?
                    .get(DELETION_PROTECTION)
                    .is_some_and(|it| it == "true")
            {
                return Err(Problem::invalid(format!(
                    "the NLB {} would be replaced, but has deletion protection: undo the change, turn that off in {} or in AWS, and make the change again",
                    item.name, ATTRIBUTES.key
                ))
                .into());
            }
            if waited.is_some_and(|waited| waited >= self.options.replaced_nlb_grace) {
                continue;
            }
            notes.look_again_within(
                self.options
                    .replaced_nlb_grace
                    .saturating_sub(waited.unwrap_or_default()),
            );
            retiring.push(Item {
                spec: Spec::Balancer(Balancer {
                    is_retired: true,
                    ..old.clone()
                }),
                ..item.clone()
            });
            for part in input.existing.iter().map(|found| &found.resource) {
                let place = part
                    .spec
                    .listener()
                    .map(|it| &it.place)
                    .or(part.spec.group().and_then(|it| it.place.as_ref()));
                if place.is_some_and(|place| place.balancer == old.site.to_string())
                    && retiring.iter().all(|it| it.key() != part.key())
                {
                    retiring.push(
                        self.roster
                            .follow(input.context, part, instances)
                            .unwrap_or_else(|| part.clone()),
                    );
                }
            }
        }
        Ok(retiring)
    }
}

fn named(input: &DesireInput<Aws>, all: &[LoadBalancer]) -> Result<Option<Placement>, Problem> {
    let Some(reference) = &input.request.load_balancer else {
        return Ok(None);
    };
    let candidates: Vec<_> = all.iter().filter(is_network).map(Named).collect();
    let found = reference.resolve("NLB", &candidates)?;
    let balancer = Balancer::of(found.0, Site::Borrowed(found.name().to_owned()));
    if let Some(scheme) = input
        .request
        .scheme
        .filter(|scheme| *scheme != balancer.scheme)
    {
        return Err(Problem::invalid(format!(
            "{reference} is {}, which contradicts the scheme {scheme}: remove one of them",
            balancer.scheme
        )));
    }
    let mut item = Item::existing(
        found.id(),
        found.name(),
        &Tags::default(),
        Spec::Balancer(balancer),
    );
    item.vpc = found.0.vpc_id.clone().unwrap_or_default();
    let known = balancers(input)
        .map(|(known, _)| &known.resource)
        .find(|known| known.id == item.id);
    Ok(Placement::on(known.unwrap_or(&item), true))
}

/// Only another scheme takes a Service off an NLB whose annotation has gone.
fn still_on_borrowed(input: &DesireInput<Aws>, notes: &mut Notes) -> Option<Placement> {
    let (found, balancer) =
        balancers(input).find(|(found, _)| found.ownership == Ownership::Borrowed)?;
    let has_left = balancer.scheme != input.scheme
        || balancers(input).any(|(own, it)| {
            own.ownership.is_own() && !it.is_retired && has_listeners(input, &it.site)
        });
    if has_left {
        return None;
    }
    notes.warnings.push(still_borrowed(
        &format!("the NLB {}", found.resource.name),
        common::LOAD_BALANCER.key,
    ));
    Placement::on(&found.resource, true)
}
