//! Looks up all that a Service refers to, before anything is written.

mod groups;
mod placement;
mod security;
mod subnets;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use trimtab_core::text::{listed, quoted};
use trimtab_core::{DesireInput, Problem, Problems};

pub(crate) use self::placement::Placement;
pub(crate) use self::security::Security;
pub(crate) use self::subnets::Subnets;
use crate::annotations::{CERTIFICATES, TLS_POLICY};
use crate::api::ec2::Instances;
use crate::resource::{Group, Item};
use crate::{Aws, targets};

pub struct Resolved {
    pub(crate) vpc: String,
    pub(crate) placement: Placement,
    /// `None` for an NLB that is used as it is.
    pub(crate) own: Option<(Subnets, Security)>,
    /// By port number.
    pub(crate) groups: BTreeMap<u16, Group>,
    /// The NLBs that have a successor and still serve, with their listeners and target groups.
    pub(crate) retiring: Vec<Item>,
    pub(crate) notes: Notes,
}

#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) warnings: Vec<String>,
    pub(crate) look_again: Option<Duration>,
}

impl Notes {
    fn look_again_within(&mut self, delay: Duration) {
        self.look_again = Some(self.look_again.map_or(delay, |other| other.min(delay)));
    }
}

impl Aws {
    pub(crate) async fn look_up(
        &self,
        input: &DesireInput<'_, Self>,
    ) -> Result<Resolved, Problems> {
        let mut notes = Notes::default();
        let placement = self.placement(input, &mut notes).await?;
        let instances = self
            .api
            .instances(&targets::instance_ids(input.all_nodes), input.context.as_of)
            .await?;
        let vpc = self.vpc(&placement, &instances)?;
        let own = if placement.is_as_it_is {
            self.warn_of_closed_ports(input, &placement, &mut notes)
                .await?;
            Ok(None)
        } else {
            let placement_subnets = self
                .placement_subnets(input, &placement, &vpc, &mut notes)
                .await;
            let security = self
                .security(input, &placement, (&vpc, &instances), &mut notes)
                .await;
            Problems::both(placement_subnets, security).map(Some)
        };
        let (own, ()) = Problems::both(own, self.check_tls(input).await)?;
        let is_dual_stack = match &own {
            Some((placement_subnets, _)) => placement_subnets.is_dual_stack,
            None => placement
                .balancer()
                .is_some_and(|balancer| balancer.is_dual_stack),
        };
        let running = groups::running_instances(input, &instances, &mut notes)?;
        Ok(Resolved {
            groups: self.groups(input, &placement.site, is_dual_stack, &running, &mut notes)?,
            retiring: self
                .retiring(input, &placement.site, &running, &mut notes)
                .await?,
            vpc,
            placement,
            own,
            notes,
        })
    }

    fn vpc(&self, placement: &Placement, instances: &Instances) -> Result<String, Problem> {
        let mut found: BTreeSet<_> = instances
            .values()
            .flatten()
            .map(|it| &it.vpc_id)
            .filter(|id| !id.is_empty())
            .collect();
        if let Some(given) = &self.options.vpc_id {
            found = BTreeSet::from([given]);
        }
        match (&placement.item, &Vec::from_iter(found)[..]) {
            (Some(nlb), found) if found.is_empty() || found.contains(&&nlb.vpc) => {
                Ok(nlb.vpc.clone())
            }
            (Some(nlb), found) => Err(Problem::invalid(format!(
                "the NLB {} is in {}, and the cluster in {}: use an NLB in the cluster's VPC",
                nlb.name,
                nlb.vpc,
                listed(found)
            ))),
            (None, [only]) => Ok((*only).clone()),
            (None, []) => Err(Problem::missing(
                "no Node is an EC2 instance in this region, so the VPC is not known: pass --vpc-id",
            )),
            (None, several) => Err(Problem::missing(format!(
                "the Nodes are in {}: pass --vpc-id",
                listed(several)
            ))),
        }
    }

    /// What a listener already has is not looked up again.
    async fn check_tls(&self, input: &DesireInput<'_, Self>) -> Result<(), Problems> {
        let Some(tls) = input.config.ports.iter().find_map(|port| port.tls.as_ref()) else {
            return Ok(());
        };
        let in_use: Vec<_> = input
            .existing
            .iter()
            .filter_map(|it| it.resource.spec.listener()?.tls.as_ref())
            .collect();
        let mut problems = Problems::default();
        for arn in [&tls.certificate]
            .into_iter()
            .chain(&tls.extra_certificates)
        {
            let is_known = in_use
                .iter()
                .any(|it| it.certificate == *arn || it.extra_certificates.contains(arn));
            if !is_known && !self.api.has_certificate(arn).await? {
                let (key, name) = (
                    CERTIFICATES.key,
                    quoted(arn.rsplit(':').next().unwrap_or_default()),
                );
                problems.push(Problem::missing(format!("{key}: {name} matches no certificate in this region: create it, or correct the ARN")));
            }
        }
        if in_use.iter().all(|it| it.policy != tls.policy)
            && !self.api.has_tls_policy(&tls.policy).await?
        {
            problems.push(Problem::invalid(format!(
                "{}: {} is no policy: use one that `aws elbv2 describe-ssl-policies` lists",
                TLS_POLICY.key,
                quoted(&tls.policy)
            )));
        }
        problems.or(())
    }
}
