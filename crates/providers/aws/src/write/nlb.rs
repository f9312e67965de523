//! Writes NLBs.

use std::iter;
use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::{
    self as sdk, EnablePrefixForIpv6SourceNatEnum as SourceNat,
    EnforceSecurityGroupInboundRulesOnPrivateLinkTrafficEnum as PrivateLinkRules, IpAddressType,
    LoadBalancerStateEnum, LoadBalancerTypeEnum, MinimumLoadBalancerCapacity,
};
use backon::Retryable;
use tokio::time::Instant;
use trimtab_core::Scheme;
use trimtab_core::cloud::{CloudError, ErrorKind};

use super::settings::{set_attributes, tag_list};
use crate::api::elb::{Elb, send};
use crate::api::patience::not_visible;
use crate::attributes::{self, Attributes, DELETION_PROTECTION};
use crate::names;
use crate::observe::claim::arn;
use crate::resource::{AwsResource, Nlb, Spec};
use crate::tags::Tags;

const PROVISIONING_PATIENCE: Duration = Duration::from_secs(600);
const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(5);

fn mappings(nlb: &Nlb) -> Vec<sdk::SubnetMapping> {
    let mut mappings = Vec::new();
    for (subnet, mapping) in &nlb.subnets {
        let private_ip = mapping
            .private_ip
            .filter(|_| nlb.scheme == Scheme::Internal);
        let mapping = sdk::SubnetMapping::builder()
            .subnet_id(subnet)
            .set_allocation_id(mapping.elastic_ip.clone())
            .set_private_ipv4_address(private_ip.map(|ip| ip.to_string()))
            .set_ipv6_address(mapping.ipv6_address.map(|ip| ip.to_string()))
            .set_source_nat_ipv6_prefix(mapping.source_nat_prefix.map(|prefix| prefix.to_string()));
        mappings.push(mapping.build());
    }
    mappings
}

fn address_type(nlb: &Nlb) -> IpAddressType {
    if nlb.is_dual_stack {
        IpAddressType::Dualstack
    } else {
        IpAddressType::Ipv4
    }
}

fn group_list(nlb: &Nlb) -> Option<Vec<String>> {
    nlb.group_ids()
        .filter(|ids| !ids.is_empty())
        .map(Vec::from_iter)
}

/// Returns the ARN, and the NLB as it is after this call.
pub(super) async fn create(
    elb: &Elb,
    name: &str,
    desired: &Nlb,
    tags: &Tags,
) -> Result<(String, Spec), CloudError> {
    let request = elb
        .sdk()
        .create_load_balancer()
        .name(name)
        .r#type(LoadBalancerTypeEnum::Network)
        .scheme(names::scheme_word(desired.scheme).into())
        .ip_address_type(address_type(desired))
        .set_enable_prefix_for_ipv6_source_nat(desired.has_source_nat.then_some(SourceNat::On))
        .set_subnet_mappings(Some(mappings(desired)))
        .set_security_groups(group_list(desired))
        .set_tags(tag_list(&tags.0));
    let reply = send!(elb.client, "CreateLoadBalancer", request).await?;
    let created = reply
        .load_balancers()
        .first()
        .ok_or_else(|| not_visible(name))?;
    let bare = Nlb {
        hostname: created.dns_name().map(str::to_lowercase),
        filters_private_link: Some(true),
        capacity: Some(0),
        ..desired.clone()
    };
    Ok((arn(created).to_owned(), Spec::Nlb(bare)))
}

/// The API has no call to wait with, so all pending NLBs share one poll of the list.
pub(super) async fn await_active(elb: &Elb, id: &str) -> Result<(), CloudError> {
    let began = Instant::now();
    // The wait overshoots by about a fortieth.
    let pause = || (began.elapsed() / 40).clamp(SHORTEST_POLL, LONGEST_POLL);
    let look = || async {
        // A list that began during the last pause will do, so many NLBs need no more than one.
        let as_of = began.max(Instant::now() - pause());
        let all = elb.load_balancers(as_of).await?;
        let state = all.get(id).and_then(|read| read.state());
        match state.and_then(|state| state.code()) {
            None | Some(LoadBalancerStateEnum::Provisioning) => Err(CloudError::new(
                ErrorKind::Busy,
                "it is still being provisioned",
            )),
            Some(LoadBalancerStateEnum::Failed) => {
                let reason = state
                    .and_then(|state| state.reason())
                    .unwrap_or("no reason is given");
                Err(CloudError::new(
                    ErrorKind::Rejected,
                    format!("it has failed: {reason}"),
                ))
            }
            Some(_) => Ok(()),
        }
    };
    look.retry(iter::repeat_with(pause))
        .sleep(tokio::time::sleep)
        .when(|error| error.kind() == ErrorKind::Busy && began.elapsed() < PROVISIONING_PATIENCE)
        .await
}

pub(super) async fn update(elb: &Elb, id: &str, old: &Nlb, new: &Nlb) -> Result<(), CloudError> {
    update_groups(elb, id, old, new).await?;
    update_addresses(elb, id, old, new).await?;
    match new.capacity {
        Some(units) if new.capacity != old.capacity => set_capacity(elb, id, units).await,
        _ => Ok(()),
    }
}

async fn update_groups(elb: &Elb, id: &str, old: &Nlb, new: &Nlb) -> Result<(), CloudError> {
    let filters = new.filters_private_link.or(old.filters_private_link);
    if old.group_ids() == new.group_ids() && filters == old.filters_private_link {
        return Ok(());
    }
    let rules = match filters {
        Some(false) => PrivateLinkRules::Off,
        Some(true) | None => PrivateLinkRules::On,
    };
    let request = elb
        .sdk()
        .set_security_groups()
        .load_balancer_arn(id)
        .set_security_groups(group_list(new))
        .enforce_security_group_inbound_rules_on_private_link_traffic(rules);
    send!(elb.client, "SetSecurityGroups", request).await?;
    Ok(())
}

async fn update_addresses(elb: &Elb, id: &str, old: &Nlb, new: &Nlb) -> Result<(), CloudError> {
    if old.subnets != new.subnets || old.has_source_nat != new.has_source_nat {
        let source_nat = if new.has_source_nat {
            SourceNat::On
        } else {
            SourceNat::Off
        };
        let request = elb
            .sdk()
            .set_subnets()
            .load_balancer_arn(id)
            .set_subnet_mappings(Some(mappings(new)))
            .ip_address_type(address_type(new))
            .enable_prefix_for_ipv6_source_nat(source_nat);
        send!(elb.client, "SetSubnets", request).await?;
    } else if old.is_dual_stack != new.is_dual_stack {
        let request = elb
            .sdk()
            .set_ip_address_type()
            .load_balancer_arn(id)
            .ip_address_type(address_type(new));
        send!(elb.client, "SetIpAddressType", request).await?;
    }
    Ok(())
}

async fn set_capacity(elb: &Elb, id: &str, units: i32) -> Result<(), CloudError> {
    let request = elb
        .sdk()
        .modify_capacity_reservation()
        .load_balancer_arn(id);
    let request = if units == 0 {
        request.reset_capacity_reservation(true)
    } else {
        let minimum = MinimumLoadBalancerCapacity::builder().capacity_units(units);
        request.minimum_load_balancer_capacity(minimum.build())
    };
    send!(elb.client, "ModifyCapacityReservation", request).await?;
    Ok(())
}

pub(super) async fn delete(elb: &Elb, nlb: &AwsResource) -> Result<(), CloudError> {
    // The delete would take listeners along, and another Service may have added one since the plan.
    if !elb.listeners(nlb.id(), Instant::now()).await?.is_empty() {
        return Err(CloudError::new(
            ErrorKind::Unavailable,
            "it still has listeners",
        ));
    }
    if attributes::is_on(&nlb.attributes, DELETION_PROTECTION) {
        let off = Attributes::from([(DELETION_PROTECTION.to_owned(), "false".to_owned())]);
        set_attributes(elb, nlb, off).await?;
    }
    let request = elb.sdk().delete_load_balancer().load_balancer_arn(nlb.id());
    send!(elb.client, "DeleteLoadBalancer", request).await?;
    Ok(())
}
