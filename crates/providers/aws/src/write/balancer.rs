use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::{
    EnablePrefixForIpv6SourceNatEnum as SourceNat, IpAddressType, LoadBalancerStateEnum,
    LoadBalancerTypeEnum, SubnetMapping,
};
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::request::Scheme;

use super::tag_list;
use crate::api::{despite, not_visible, send};
use crate::attributes::{Attributes, DELETION_PROTECTION};
use crate::marks::Tags;
use crate::observe::arn;
use crate::resource::{Balancer, Item, Mapping, Spec};
use crate::{Aws, names};

const PROVISIONING_PATIENCE: Duration = Duration::from_secs(600);

fn mappings(balancer: &Balancer) -> Option<Vec<SubnetMapping>> {
    let mapping = |(subnet, it): (&String, &Mapping)| {
        let private_ip = it
            .private_ip
            .clone()
            .filter(|_| balancer.scheme == Scheme::Internal);
        SubnetMapping::builder()
            .subnet_id(subnet)
            .set_allocation_id(it.elastic_ip.clone())
            .set_private_ipv4_address(private_ip)
            .build()
    };
    Some(balancer.subnets.iter().map(mapping).collect())
}

fn address_type(balancer: &Balancer) -> IpAddressType {
    if balancer.is_dual_stack {
        IpAddressType::Dualstack
    } else {
        IpAddressType::Ipv4
    }
}

fn source_nat(balancer: &Balancer) -> SourceNat {
    if balancer.has_source_nat {
        SourceNat::On
    } else {
        SourceNat::Off
    }
}

impl Aws {
    pub(super) async fn create_balancer(
        &self,
        item: &Item,
        desired: &Balancer,
        tags: &Tags,
    ) -> Result<(String, Spec), CloudError> {
        let request = self
            .api
            .elb
            .create_load_balancer()
            .name(&item.name)
            .r#type(LoadBalancerTypeEnum::Network)
            .scheme(names::scheme_word(desired.scheme).into())
            .ip_address_type(address_type(desired))
            .set_enable_prefix_for_ipv6_source_nat(desired.has_source_nat.then_some(SourceNat::On))
            .set_subnet_mappings(mappings(desired))
            .set_security_groups(desired.groups().map(Vec::from_iter))
            .set_tags(tag_list(&tags.0));
        let reply = send!(self.api, "CreateLoadBalancer", request).await?;
        let made = reply
            .load_balancers()
            .first()
            .ok_or_else(|| not_visible(&item.name))?;
        let hostname = made.dns_name().map(str::to_lowercase);
        Ok((
            arn(made).to_owned(),
            Spec::Balancer(Balancer {
                hostname,
                ..desired.clone()
            }),
        ))
    }

    /// The API has no wait call, so all pending NLBs share one poll of the list.
    pub(super) async fn await_active(&self, id: &str) -> Result<(), CloudError> {
        let began = Instant::now();
        let look = || async {
            // A list that began during the last pause will do.
            let all = self
                .api
                .balancers(Instant::now() - began.elapsed() / 32)
                .await?;
            let state = all
                .iter()
                .find(|it| arn(it) == id)
                .and_then(|it| it.state());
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
        despite(ErrorKind::Busy, PROVISIONING_PATIENCE, look).await
    }

    pub(super) async fn update_balancer(
        &self,
        id: &str,
        old: &Balancer,
        new: &Balancer,
    ) -> Result<(), CloudError> {
        let (api, elb) = (&self.api, &self.api.elb);
        if old.groups() != new.groups() {
            let request = elb
                .set_security_groups()
                .load_balancer_arn(id)
                .set_security_groups(new.groups().map(Vec::from_iter));
            send!(api, "SetSecurityGroups", request).await?;
        }
        if (&old.subnets, old.has_source_nat) != (&new.subnets, new.has_source_nat) {
            let request = elb
                .set_subnets()
                .load_balancer_arn(id)
                .set_subnet_mappings(mappings(new))
                .ip_address_type(address_type(new));
            send!(
                api,
                "SetSubnets",
                request.enable_prefix_for_ipv6_source_nat(source_nat(new))
            )
            .await?;
        } else if old.is_dual_stack != new.is_dual_stack {
            send!(
                api,
                "SetIpAddressType",
                elb.set_ip_address_type()
                    .load_balancer_arn(id)
                    .ip_address_type(address_type(new))
            )
            .await?;
        }
        Ok(())
    }

    pub(super) async fn delete_balancer(&self, item: &Item) -> Result<(), CloudError> {
        // It would take them along, and another Service may have added one since the plan was made.
        if !self
            .api
            .listeners(item.id(), Instant::now())
            .await?
            .is_empty()
        {
            return Err(CloudError::new(
                ErrorKind::Unavailable,
                "it still has listeners",
            ));
        }
        if item
            .attributes
            .get(DELETION_PROTECTION)
            .is_some_and(|it| it == "true")
        {
            self.set_attributes(
                item,
                Attributes::from([(DELETION_PROTECTION.to_owned(), "false".to_owned())]),
            )
            .await?;
        }
        send!(
            self.api,
            "DeleteLoadBalancer",
            self.api
                .elb
                .delete_load_balancer()
                .load_balancer_arn(item.id())
        )
        .await
        .map(drop)
    }
}
