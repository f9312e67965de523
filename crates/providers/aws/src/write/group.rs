use std::slice;

use aws_sdk_elasticloadbalancingv2::types::{Matcher, TargetDescription};
use trimtab_core::cloud::{CloudError, ErrorKind};

use super::tag_list;
use crate::Aws;
use crate::api::{not_visible, once_visible, send};
use crate::marks::Tags;
use crate::resource::{Group, Item, Members, Spec, Target};

const TARGETS_PER_CALL: usize = 200;

/// The two calls that take a health check have the same setters, but share no type.
macro_rules! with_check {
    ($request:expr, $check:expr) => {{
        let (check, (path, codes)) = (&$check, $check.http.clone().unzip());
        $request
            .health_check_protocol(check.protocol.as_str().into())
            .health_check_port(&check.port)
            .set_health_check_path(path)
            .set_matcher(codes.map(|codes| Matcher::builder().http_code(codes).build()))
            .health_check_interval_seconds(check.interval)
            .health_check_timeout_seconds(check.timeout)
            .healthy_threshold_count(check.healthy)
            .unhealthy_threshold_count(check.unhealthy)
    }};
}

fn described(targets: &[&Target]) -> Option<Vec<TargetDescription>> {
    Some(
        targets
            .iter()
            .map(|it| {
                TargetDescription::builder()
                    .id(&it.id)
                    .port(it.port.into())
                    .build()
            })
            .collect(),
    )
}

fn only_in<'a>(these: &'a Members, those: &Members) -> Vec<&'a Target> {
    these
        .keys()
        .filter(|target| !those.contains_key(target))
        .collect()
}

impl Aws {
    pub(super) async fn create_group(
        &self,
        item: &Item,
        desired: &Group,
        tags: &Tags,
    ) -> Result<(String, Spec), CloudError> {
        let request = self
            .api
            .elb
            .create_target_group()
            .name(&item.name)
            .vpc_id(&item.vpc)
            .target_type(desired.target_type.to_string().as_str().into())
            .protocol(desired.transport.protocol())
            // Never used, since every target has a port of its own.
            .port(desired.place.as_ref().map_or(1, |place| place.port.into()))
            .ip_address_type(desired.family.to_string().to_lowercase().as_str().into())
            .set_tags(tag_list(&tags.0));
        self.api.group_index.add(&item.name).await;
        let reply = send!(
            self.api,
            "CreateTargetGroup",
            with_check!(request, desired.check)
        )
        .await?;
        let id = reply
            .target_groups()
            .first()
            .and_then(|it| it.target_group_arn.clone())
            .ok_or_else(|| not_visible(&item.name))?;
        once_visible(|| self.api.groups_named(slice::from_ref(&item.name))).await?;
        Ok((
            id,
            Spec::Group(Group {
                members: Members::new(),
                ..desired.clone()
            }),
        ))
    }

    pub(super) async fn update_group(
        &self,
        id: &str,
        old: &Group,
        new: &Group,
    ) -> Result<(), CloudError> {
        let (api, elb) = (&self.api, &self.api.elb);
        if old.check != new.check {
            send!(
                api,
                "ModifyTargetGroup",
                with_check!(elb.modify_target_group().target_group_arn(id), new.check)
            )
            .await?;
        }
        self.register(id, &only_in(&new.members, &old.members))
            .await?;
        for batch in only_in(&old.members, &new.members).chunks(TARGETS_PER_CALL) {
            send!(
                api,
                "DeregisterTargets",
                elb.deregister_targets()
                    .target_group_arn(id)
                    .set_targets(described(batch))
            )
            .await?;
        }
        Ok(())
    }

    /// One target that AWS refuses fails its whole call, so the others are sent again without it.
    async fn register(&self, id: &str, targets: &[&Target]) -> Result<(), CloudError> {
        let (mut batches, mut outcome) = (Vec::from_iter(targets.chunks(TARGETS_PER_CALL)), Ok(()));
        while let Some(batch) = batches.pop() {
            let request = self
                .api
                .elb
                .register_targets()
                .target_group_arn(id)
                .set_targets(described(batch));
            match (send!(self.api, "RegisterTargets", request).await, batch) {
                (Ok(_), _) => {}
                (Err(error), _) if error.kind() != ErrorKind::Rejected => return Err(error),
                (Err(error), [refused]) => {
                    if self
                        .roster
                        .refuse(refused, format!("{} ({error})", refused.id))
                    {
                        outcome = Err(CloudError::new(ErrorKind::Unavailable, error.to_string()));
                    }
                }
                (Err(_), _) => batches.extend(batch.chunks(batch.len().div_ceil(2))),
            }
        }
        outcome
    }
}
