//! Finds what exists for a Service.

pub(crate) mod claim;
mod security;

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_sdk_elasticloadbalancingv2::types::{
    self as sdk, LoadBalancer, LoadBalancerStateEnum, LoadBalancerTypeEnum, TargetGroup,
};
use futures::future::try_join_all;
use futures::try_join;
use tokio::time::Instant;
use trimtab_core::annotation::pairs;
use trimtab_core::cloud::CloudError;
use trimtab_core::{Observed, Owner, Ownership, Resource, Service, ServiceContext};

use self::claim::Parts;
use crate::annotations::ATTRIBUTES;
use crate::api::Api;
use crate::attributes::DELETION_PROTECTION;
use crate::marks::Tags;
use crate::resource::{Balancer, Group, Item, Listener, Place, Site, Spec};
use crate::{Aws, names};

pub(crate) fn arn(balancer: &LoadBalancer) -> &str {
    balancer.load_balancer_arn().unwrap_or_default()
}

pub(crate) fn is_network(balancer: &&LoadBalancer) -> bool {
    balancer.r#type == Some(LoadBalancerTypeEnum::Network)
}

/// An NLB that a Service may have a part in.
struct Candidate<'a> {
    read: &'a LoadBalancer,
    tags: &'a Tags,
    /// `None` unless it is the Service's own.
    ownership: Option<Ownership>,
    listeners: Arc<Vec<sdk::Listener>>,
}

impl Aws {
    pub(crate) async fn existing(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        let (
            api,
            ServiceContext {
                service,
                owner,
                as_of,
                ..
            },
        ) = (&self.api, context);
        // Teardown ends with this read, so it trusts no older index.
        let indexed = Api::index_time(*as_of, context.is_leaving);
        let prefixes = [
            names::group_prefix(owner),
            names::vendor_prefix(&owner.object),
        ];
        let (all, security_groups, groups) = try_join!(
            api.balancers(*as_of),
            api.security_groups(*as_of),
            api.groups(&prefixes, indexed)
        )?;

        let claim = |read: &LoadBalancer, tags: &Tags| {
            claim::of_balancer(read, tags, context, self.options.cluster_name.as_deref())
        };
        let index = api
            .tags(
                all.iter().filter(is_network).map(arn).collect::<Vec<_>>(),
                indexed,
            )
            .await?;
        let is_lead = |read: &&LoadBalancer| {
            index
                .get(arn(read))
                .is_some_and(|tags| claim(read, tags).is_some())
                || claim::is_shown(read, service)
                || groups
                    .iter()
                    .any(|group| group.load_balancer_arns().iter().any(|it| it == arn(read)))
        };
        let leads: Vec<_> = all.iter().filter(is_network).filter(is_lead).collect();
        let listeners =
            try_join_all(leads.iter().map(|read| api.listeners(arn(read), *as_of))).await?;
        let mut arns: Vec<_> = leads.iter().map(|read| arn(read)).collect();
        arns.extend(groups.iter().filter_map(TargetGroup::target_group_arn));
        arns.extend(
            listeners
                .iter()
                .flat_map(|all| all.iter())
                .filter_map(sdk::Listener::listener_arn),
        );
        let tags = api.tags(arns, *as_of).await?;

        let mut candidates = Vec::new();
        for (read, listeners) in leads.into_iter().zip(listeners) {
            candidates.extend(tags.get(arn(read)).map(|tags| Candidate {
                read,
                tags,
                ownership: claim(read, tags),
                listeners,
            }));
        }
        let own: Vec<_> = candidates
            .iter()
            .filter(|it| it.ownership.is_some())
            .collect();
        let parts = Parts {
            context,
            vendor_cluster: own
                .iter()
                .find_map(|it| it.tags.vendor_cluster(&owner.object)),
        };
        let own: Vec<_> = own.iter().map(|it| it.read).collect();
        let mut found = security::existing(&security_groups, &all, &own, &parts);
        for candidate in &candidates {
            let more = self
                .balancer_and_listeners(candidate, &tags, &parts, &found)
                .await?;
            found.extend(more);
        }
        let groups = try_join_all(
            groups
                .iter()
                .map(|read| self.group(read, &tags, &parts, &found)),
        )
        .await?;
        let (used, idle): (Vec<_>, Vec<_>) = groups
            .into_iter()
            .flatten()
            .partition(|group| user_of(group.resource.id(), &found).is_some());
        found.extend(used.into_iter().chain(idle));
        Ok(found)
    }

    /// A listener's target group is marked too, so listeners need not be read.
    pub(crate) async fn all_owners(&self) -> Result<Vec<Owner>, CloudError> {
        let (api, now, prefixes) = (
            &self.api,
            Instant::now(),
            names::GROUP_PREFIXES.map(str::to_owned),
        );
        let (balancers, security_groups, groups) = try_join!(
            api.balancers(now),
            api.security_groups(now),
            api.groups(&prefixes, now)
        )?;
        let mut arns: Vec<_> = balancers.iter().filter(is_network).map(arn).collect();
        arns.extend(groups.iter().filter_map(TargetGroup::target_group_arn));
        let tags = api.tags(arns, now).await?;
        let all = tags
            .values()
            .chain(security_groups.iter().map(|it| &it.tag_set));
        Ok(all.filter_map(Tags::mark).map(|mark| mark.owner).collect())
    }

    async fn balancer_and_listeners(
        &self,
        candidate: &Candidate<'_>,
        tags: &BTreeMap<String, Tags>,
        parts: &Parts<'_>,
        security: &[Observed<Item>],
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        let (
            Candidate {
                read, ownership, ..
            },
            context,
        ) = (candidate, parts.context);
        let name = read.load_balancer_name().unwrap_or_default();
        let site = ownership.map_or(Site::Borrowed(name.to_owned()), |_| {
            Site::Own(Balancer::scheme_of(read))
        });
        let mut balancer = Balancer::of(read, site);
        let is_shown = claim::is_shown(read, context.service);

        let prefix = format!(":targetgroup/{}", names::group_prefix(context.owner));
        let mut found = Vec::new();
        for listener in candidate.listeners.iter() {
            let id = listener.listener_arn().unwrap_or_default();
            let is_released = (is_shown || ownership.is_some())
                && Listener::group_of(listener).is_some_and(|it| it.contains(&prefix));
            let Some((tags, ownership)) = tags
                .get(id)
                .and_then(|tags| Some((tags, parts.ownership(tags, is_released)?)))
            else {
                continue;
            };
            let listener = Listener::of(
                listener,
                balancer.site.to_string(),
                balancer.hostname.clone(),
            );
            found.push(Observed::new(
                self.listener(id, tags, listener).await?,
                ownership,
            ));
        }
        let is_anothers = candidate
            .tags
            .mark()
            .is_some_and(|mark| context.check_cluster(name, &mark.owner).is_err());
        let was_in_use = is_shown && context.service.has_our_finalizer() && !is_anothers;
        if ownership.is_none() && found.is_empty() && !was_in_use {
            return Ok(found);
        }

        let mut extras = Vec::new();
        if ownership.is_some() {
            balancer.is_retired = candidate.tags.retired_at().is_some();
            link_to_security(&mut balancer, security);
            let address = |id: &String| Item::existing(id, id, &Tags::default(), Spec::ElasticIp);
            extras.extend(
                balancer
                    .elastic_ips()
                    .map(|id| Observed::new(address(id), Ownership::Borrowed)),
            );
            balancer
                .follows
                .extend(extras.iter().map(|it| it.resource.key()));
        }
        let mut item = Item::existing(arn(read), name, candidate.tags, Spec::Balancer(balancer));
        item.vpc = read.vpc_id.clone().unwrap_or_default();
        let mut protection = None;
        if ownership.is_some() && (context.is_leaving || item.tags.lists_attributes()) {
            let attributes = self.api.balancer_attributes(arn(read)).await?;
            item.attributes = item.tags.managed(&attributes);
            let is_protected = attributes
                .get(DELETION_PROTECTION)
                .is_some_and(|it| it == "true");
            protection = is_protected
                .then(|| protection_of(&item, context.service))
                .flatten();
        }
        let names_it = |service: &Service| claim::names(service, read);
        let balancer = Observed {
            named: context.is_named(names_it(context.service), names_it),
            used_by_others: found.len() < candidate.listeners.len(),
            busy: read.state().and_then(|it| it.code())
                == Some(&LoadBalancerStateEnum::Provisioning)
                && !context.is_leaving,
            protection,
            ..Observed::new(item, ownership.unwrap_or(Ownership::Borrowed))
        };
        Ok([balancer].into_iter().chain(extras).chain(found).collect())
    }

    async fn listener(
        &self,
        id: &str,
        tags: &Tags,
        mut listener: Listener,
    ) -> Result<Item, CloudError> {
        if let Some(tls) = &mut listener.tls {
            tls.extra_certificates = self.api.extra_certificates(id).await?.into_iter().collect();
            tls.extra_certificates.remove(&tls.certificate);
        }
        let mut item = Item::existing(id, "", tags, Spec::Listener(listener));
        if tags.lists_attributes() {
            item.attributes = tags.managed(&self.api.listener_attributes(id).await?);
        }
        Ok(item)
    }

    async fn group(
        &self,
        read: &TargetGroup,
        tags: &BTreeMap<String, Tags>,
        parts: &Parts<'_>,
        found: &[Observed<Item>],
    ) -> Result<Option<Observed<Item>>, CloudError> {
        let (id, name) = (
            read.target_group_arn().unwrap_or_default(),
            read.target_group_name().unwrap_or_default(),
        );
        let user = user_of(id, found);
        let is_released =
            user.is_some() && name.starts_with(&names::group_prefix(parts.context.owner));
        let Some((tags, ownership)) = tags
            .get(id)
            .and_then(|tags| Some((tags, parts.ownership(tags, is_released)?)))
        else {
            return Ok(None);
        };
        let marked_place = tags.listener().map(|(port, balancer)| Place {
            port,
            balancer: balancer.to_owned(),
        });
        let place = marked_place.or(user.map(|listener| listener.place.clone()));
        let mut item = Item::existing(
            id,
            name,
            tags,
            Spec::Group(Group::of(read, place, self.api.targets(id).await?)),
        );
        if tags.lists_attributes() {
            item.attributes = tags.managed(&self.api.group_attributes(id).await?);
        }
        Ok(Some(Observed::new(item, ownership)))
    }
}

fn user_of<'a>(group: &str, found: &'a [Observed<Item>]) -> Option<&'a Listener> {
    found
        .iter()
        .filter_map(|it| it.resource.spec.listener())
        .find(|listener| listener.group.as_deref() == Some(group))
}

fn link_to_security(balancer: &mut Balancer, security: &[Observed<Item>]) {
    for item in security.iter().map(|found| &found.resource) {
        match &item.spec {
            Spec::SecurityGroup(_) | Spec::BackendGroup
                if balancer.other_groups.contains(item.id()) =>
            {
                balancer.other_groups.remove(item.id());
                balancer.managed_groups.insert(item.key(), item.id.clone());
            }
            Spec::NodeRule(rule)
                if balancer
                    .managed_groups
                    .values()
                    .any(|id| *id == rule.source) =>
            {
                balancer.follows.push(item.key());
            }
            _ => {}
        }
    }
}

/// `None` if trimtab turned protection on and the Service no longer asks for it.
fn protection_of(balancer: &Item, service: &Service) -> Option<String> {
    let asked = service
        .annotation(&ATTRIBUTES)
        .map(|it| pairs(&it.value.to_ascii_lowercase()));
    // An annotation that cannot be read may well ask for it.
    let is_asked = asked.is_some_and(|all| {
        all.is_none_or(|all| all.get(DELETION_PROTECTION).is_some_and(|it| it != "false"))
    });
    let fix = match balancer.attributes.contains_key(DELETION_PROTECTION) {
        true if !is_asked => return None,
        true => format!("remove {DELETION_PROTECTION} from {}", ATTRIBUTES.key),
        false => "turn it off in AWS".to_owned(),
    };
    Some(format!(
        "the NLB {} has deletion protection, and goes on serving: {fix}",
        balancer.name
    ))
}
