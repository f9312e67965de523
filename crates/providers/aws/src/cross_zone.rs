//! Finds where a rollout can leave one of an NLB's zones without a target that serves.

use trimtab_core::ServiceContext;
use trimtab_core::cloud::CloudError;

use crate::api::elb::Elb;
use crate::attributes::{self, CROSS_ZONE};
use crate::resource::{TargetGroup, TargetType};

/// Each of `groups` comes with its name. `remedy` says how to turn cross-zone load balancing on.
pub(crate) async fn rollout_risks(
    elb: &Elb,
    context: &ServiceContext<'_>,
    groups: Vec<(&str, &TargetGroup)>,
    remedy: &str,
) -> Result<Vec<String>, CloudError> {
    for (name, group) in groups {
        // Under `Cluster`, a Node forwards to the pods of any zone.
        let depends_on_pods =
            group.target_type == TargetType::Ip || context.service().has_local_traffic();
        if depends_on_pods && keeps_zones_apart(elb, context, name).await? {
            return Ok(vec![format!(
                "cross-zone load balancing is off, so when a rollout moves a zone's last pod \
                 elsewhere, clients that still use that zone's address fail, as those with cached \
                 DNS or an Elastic IP do: keep a pod in each zone, or {remedy}, for which AWS \
                 charges by the traffic between zones"
            )]);
        }
    }
    Ok(Vec::new())
}

/// Whether an NLB of several zones sends each zone's clients only to the group's targets there.
///
/// The attributes are read, since they need not be the Service's to set.
async fn keeps_zones_apart(
    elb: &Elb,
    context: &ServiceContext<'_>,
    group_name: &str,
) -> Result<bool, CloudError> {
    let Some(group) = elb.target_group(group_name).await? else {
        return Ok(false);
    };
    let all = elb.load_balancers(context.as_of).await?;
    let user = group
        .load_balancer_arns()
        .iter()
        .find_map(|arn| all.get(arn));
    let Some(user) = user.filter(|user| user.availability_zones().len() > 1) else {
        return Ok(false);
    };
    let group_arn = group.target_group_arn().unwrap_or_default();
    let of_group = elb.group_attributes(group_arn).await?;
    if let Some(Ok(is_on)) = of_group.get(CROSS_ZONE).map(|value| value.parse::<bool>()) {
        return Ok(!is_on);
    }
    let user_arn = user.load_balancer_arn().unwrap_or_default();
    let of_user = elb.nlb_attributes(user_arn).await?;
    Ok(!attributes::is_on(&of_user, CROSS_ZONE))
}
