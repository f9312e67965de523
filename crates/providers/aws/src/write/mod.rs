//! Single writes. Each create returns once a read shows the resource.

mod balancer;
mod group;
mod listener;
mod security;

use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::{
    ListenerAttribute, LoadBalancerAttribute, Tag, TargetGroupAttribute,
};
use tokio::time::Instant;
use trimtab_core::Mark;
use trimtab_core::cloud::{CloudError, ErrorKind, optional};

use crate::Aws;
use crate::api::{despite, not_visible, once_visible, send};
use crate::attributes::{self, Attributes};
use crate::marks::{Pairs, Tags};
use crate::resource::{Item, Spec};

/// An NLB lets go of its target groups and security groups some time after it is deleted.
const RELEASE_PATIENCE: Duration = Duration::from_secs(120);

fn tag_list(tags: &Pairs) -> Option<Vec<Tag>> {
    Some(
        tags.iter()
            .map(|(key, value)| Tag::builder().key(key).value(value).build())
            .collect(),
    )
}

fn mismatch() -> CloudError {
    CloudError::new(ErrorKind::Rejected, "a resource cannot change its kind")
}

impl Aws {
    /// Creates the bare resource with its tags, and then updates it to the rest.
    pub(crate) async fn make(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        let tags = Tags::default().with(desired, Some(mark));
        let (id, spec) = match &desired.spec {
            Spec::Balancer(it) => self.create_balancer(desired, it, &tags).await?,
            Spec::Group(it) => self.create_group(desired, it, &tags).await?,
            Spec::Listener(it) => self.create_listener(it, &tags).await?,
            Spec::SecurityGroup(_) | Spec::BackendGroup => {
                self.create_security_group(desired, &tags, mark).await?
            }
            Spec::NodeRule(it) => {
                return self
                    .create_node_rule(it, mark)
                    .await
                    .map(|()| desired.clone());
            }
            Spec::ElasticIp => return Err(mismatch()),
        };
        if !matches!(spec, Spec::SecurityGroup(_) | Spec::BackendGroup) {
            self.confirm_mark(&id, mark).await?;
        }
        if spec.balancer().is_some() {
            self.await_active(&id).await?;
        }
        self.change(
            &Item::existing(&id, &desired.name, &tags, spec),
            desired,
            Some(mark),
        )
        .await
    }

    /// A create with the name and settings of an existing resource succeeds, whoever's that is.
    async fn confirm_mark(&self, id: &str, mark: &Mark) -> Result<(), CloudError> {
        let read = || async {
            self.api
                .tags([id], Instant::now())
                .await?
                .remove(id)
                .ok_or_else(|| not_visible(id))
        };
        match once_visible(read).await?.retention_for(&mark.owner) {
            Some(_) => Ok(()),
            None => Err(CloudError::new(
                ErrorKind::Rejected,
                format!("{id} exists and is not this Service's: delete it"),
            )),
        }
    }

    pub(crate) async fn change(
        &self,
        old: &Item,
        new: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        let (id, tags, mut spec) = (old.id(), old.tags.with(new, mark), new.spec.clone());
        // Tags say which attributes are ours, so those that go are reset first, and those that come are set last.
        let changes = old.tags.changes_to(&tags);
        let is_gone = |key: &&String| !new.attributes.contains_key(*key);
        let reset = old
            .attributes
            .keys()
            .filter(is_gone)
            .filter_map(|key| Some((key.clone(), default_of(old, key)?.to_owned())));
        self.set_attributes(old, reset.collect()).await?;
        match old.spec {
            Spec::SecurityGroup(_) => self.api.retag_security_group(id, changes).await?,
            Spec::BackendGroup | Spec::NodeRule(_) | Spec::ElasticIp => {}
            _ => self.retag(id, changes).await?,
        }
        let differs = |(key, value): &(String, String)| old.attributes.get(key) != Some(value);
        self.set_attributes(
            old,
            new.attributes.clone().into_iter().filter(differs).collect(),
        )
        .await?;

        match (&old.spec, &mut spec) {
            (Spec::Balancer(old), Spec::Balancer(new)) => {
                self.update_balancer(id, old, new).await?;
                new.hostname.clone_from(&old.hostname);
            }
            (Spec::Group(old), Spec::Group(new)) => self.update_group(id, old, new).await?,
            (Spec::Listener(old), Spec::Listener(new)) => {
                self.update_listener(id, old, new).await?
            }
            (Spec::SecurityGroup(old), Spec::SecurityGroup(new)) => {
                self.update_rules(id, old, new).await?
            }
            (Spec::BackendGroup, Spec::BackendGroup) => {}
            _ => return Err(mismatch()),
        }
        Ok(Item {
            id: old.id.clone(),
            name: old.name.clone(),
            tags,
            spec,
            ..new.clone()
        })
    }

    pub(crate) async fn remove(&self, item: &Item) -> Result<(), CloudError> {
        let (api, elb, id) = (&self.api, &self.api.elb, item.id());
        let delete = || async {
            match &item.spec {
                Spec::Balancer(_) => self.delete_balancer(item).await,
                Spec::Listener(_) => send!(
                    api,
                    "DeleteListener",
                    elb.delete_listener().listener_arn(id)
                )
                .await
                .map(drop),
                Spec::Group(_) => send!(
                    api,
                    "DeleteTargetGroup",
                    elb.delete_target_group().target_group_arn(id)
                )
                .await
                .map(drop),
                Spec::SecurityGroup(_) | Spec::BackendGroup => api.delete_security_group(id).await,
                Spec::NodeRule(it) => api.revoke(&it.group, &[&it.rule()]).await,
                Spec::ElasticIp => Err(mismatch()),
            }
        };
        optional(despite(ErrorKind::Busy, RELEASE_PATIENCE, delete).await)?;
        if item.spec.group().is_some() {
            api.group_index.remove(&item.name).await;
            self.roster.forget(id);
        }
        Ok(())
    }

    async fn retag(&self, id: &str, (set, remove): (Pairs, Vec<String>)) -> Result<(), CloudError> {
        let (api, elb) = (&self.api, &self.api.elb);
        if !remove.is_empty() {
            send!(
                api,
                "RemoveTags",
                elb.remove_tags()
                    .resource_arns(id)
                    .set_tag_keys(Some(remove))
            )
            .await?;
        }
        if !set.is_empty() {
            send!(
                api,
                "AddTags",
                elb.add_tags().resource_arns(id).set_tags(tag_list(&set))
            )
            .await?;
        }
        Ok(())
    }

    async fn set_attributes(&self, item: &Item, attributes: Attributes) -> Result<(), CloudError> {
        let (api, elb, id) = (&self.api, &self.api.elb, item.id());
        macro_rules! modify {
            ($operation:literal, $request:expr, $kind:ident) => {{
                let list = attributes
                    .iter()
                    .map(|(key, value)| $kind::builder().key(key).value(value).build());
                send!(
                    api,
                    $operation,
                    $request.set_attributes(Some(list.collect()))
                )
                .await
                .map(drop)
            }};
        }
        match item.spec {
            _ if attributes.is_empty() => Ok(()),
            Spec::Balancer(_) => modify!(
                "ModifyLoadBalancerAttributes",
                elb.modify_load_balancer_attributes().load_balancer_arn(id),
                LoadBalancerAttribute
            ),
            Spec::Group(_) => modify!(
                "ModifyTargetGroupAttributes",
                elb.modify_target_group_attributes().target_group_arn(id),
                TargetGroupAttribute
            ),
            _ => modify!(
                "ModifyListenerAttributes",
                elb.modify_listener_attributes().listener_arn(id),
                ListenerAttribute
            ),
        }
    }
}

fn default_of(item: &Item, attribute: &str) -> Option<&'static str> {
    match &item.spec {
        Spec::Group(group) => group.default_of(attribute),
        Spec::Listener(_) => attributes::OF_LISTENER.default(attribute),
        _ => attributes::OF_BALANCER.default(attribute),
    }
}
