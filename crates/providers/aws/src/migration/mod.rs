//! Moves between the AWS Load Balancer Controller and trimtab, which pass the NLB on as it is.
//!
//! That controller goes on running. It deletes a Service's NLB only while the Service has its
//! finalizer, so the release takes that off. A reconcile that is under way can put it back, and
//! then the annotation for deletion protection stops it. Protection on the NLB alone would not:
//! the controller turns that off.

mod bindings;
mod bridge;
mod served;
mod stack;
mod translation;

use async_trait::async_trait;
use trimtab_core::annotation::common;
use trimtab_core::{
    Departure, Edits, Handover, Migration, Move, Party, Permission, Problem, Problems, Progress,
    Retention, Route, VendorController,
};

use self::bridge::Bridge;
use self::served::{NAME, Served};
use self::stack::Stack;
use crate::annotations::{
    ACCESS_LOG, ATTRIBUTES, INTERNAL, MANAGE_NODE_RULES, SCHEME, SECURITY_GROUPS, TARGET_TYPE,
    TLS_POLICY, TYPE, is_false,
};
use crate::attributes::{self, Attributes, DELETION_PROTECTION, LOGS};
use crate::aws::Aws;
use crate::resource::{AwsResource, Spec};
use crate::{names, tags, write};

const LEASE: &str = "aws-load-balancer-controller-leader";
const CLASS: &str = "service.k8s.aws/nlb";
const FINALIZER: &str = "service.k8s.aws/resources";

#[async_trait]
impl Migration<AwsResource> for Aws {
    fn vendor(&self) -> &'static VendorController {
        &VendorController {
            name: NAME,
            finalizers: &[FINALIZER],
            handover: Handover::InPlace,
            departure: Departure::ByLosingFinalizers,
            lease: Some(LEASE),
        }
    }

    async fn route(&self, on: &Move<'_, AwsResource>) -> Result<Route, Problems> {
        let served = Served::of(self, on)?;
        let mut route = Route::default();
        // With this annotation, the controller serves a Service without a class of any type.
        if on.service().annotation(&TYPE).is_some() {
            route.between.remove(TYPE.key);
        }
        served.state_defaults(&mut route.after);
        route.closes_checks = on.health_check_node_port().is_some_and(|port| {
            served
                .groups()
                .any(|group| group.check.port == port.to_string())
        });
        match on.destination {
            Party::Trimtab => served.to_trimtab(route).await,
            Party::Vendor => served.to_vendor(route).await,
        }
    }

    async fn prepare(&self, on: &Move<'_, AwsResource>) -> Result<Progress, Problems> {
        let served = Served::of(self, on)?;
        if on.destination == Party::Vendor {
            Stack::of(self, on, served.found)?.tag(self).await?;
            Bridge::of(self, on).build(served.nlb).await?;
        } else if on.service().metadata.has_finalizer(FINALIZER) && !served.is_protected().await? {
            // A controller that does not recognise the NLB will never protect it.
            if !served.is_bound().await? {
                served.set_protection(true).await?;
                if served.is_protected().await? {
                    return Ok(Progress::Done);
                }
            }
            return Ok(Progress::Waiting(format!(
                "{NAME} to turn on deletion protection"
            )));
        }
        Ok(Progress::Done)
    }

    async fn finish(&self, on: &Move<'_, AwsResource>) -> Result<Progress, Problems> {
        let served = Served::of(self, on)?;
        match on.destination {
            Party::Trimtab => {
                bindings::delete(on.client, on.service()).await?;
                if !bindings::list(on.client, on.service()).await?.is_empty() {
                    return Ok(Progress::Waiting(
                        "its TargetGroupBindings to go".to_owned(),
                    ));
                }
                served.detach_vendors_group().await?;
            }
            Party::Vendor => {
                let bound = bindings::groups_in_effect(on.client, on.service()).await?;
                let listeners = on
                    .existing
                    .iter()
                    .filter_map(|found| found.resource.listener());
                let groups = listeners.flat_map(|listener| &listener.forward.groups);
                // That controller binds no group that a Service names by its ARN.
                let own = groups.filter(|group| group.key.is_some());
                if !own
                    .flat_map(|group| &group.arn)
                    .all(|arn| bound.contains(arn))
                {
                    return Ok(Progress::Waiting(format!(
                        "{NAME} to bind its target groups"
                    )));
                }
                served.lift_guard().await?;
            }
        }
        Bridge::of(self, on).remove().await?;
        Ok(Progress::Done)
    }

    fn permissions(&self) -> Vec<Permission> {
        vec![bindings::permission()]
    }
}

impl Served<'_> {
    /// Writes out what a controller has taken from its flags, since the other has its own.
    fn state_defaults(&self, edits: &mut Edits) {
        if self.lacks(&SCHEME) && self.lacks(&INTERNAL) {
            edits.set(SCHEME.key, names::scheme_word(self.nlb.scheme));
        }
        if let Some(group) = self.groups().next().filter(|_| self.lacks(&TARGET_TYPE)) {
            edits.set(TARGET_TYPE.key, group.target_type);
        }
        let mut existing = self.on.existing.iter();
        let tls = existing.find_map(|found| found.resource.listener()?.tls.as_ref());
        if let Some(tls) = tls.filter(|_| self.lacks(&TLS_POLICY)) {
            edits.set(TLS_POLICY.key, &tls.policy);
        }
    }

    fn stated_attributes(&self) -> Attributes {
        let stated = self.service.metadata.value(ATTRIBUTES.key);
        stated.and_then(tags::parse_pairs).unwrap_or_default()
    }

    async fn is_protected(&self) -> Result<bool, Problem> {
        let attributes = self
            .aws
            .api
            .elb
            .nlb_attributes(self.found.resource.id())
            .await?;
        Ok(has_protection(&attributes))
    }

    async fn set_protection(&self, is_on: bool) -> Result<(), Problem> {
        let change = [(DELETION_PROTECTION.to_owned(), is_on.to_string())];
        write::set_attributes(&self.aws.api.elb, &self.found.resource, change.into()).await?;
        Ok(())
    }

    /// Whether the vendor's controller fills any of the NLB's target groups.
    async fn is_bound(&self) -> Result<bool, Problems> {
        let bindings = bindings::list(self.on.client, self.service).await?;
        let mut bound = bindings
            .iter()
            .flat_map(|binding| &binding.spec.target_group_arn);
        Ok(bound.any(|arn| {
            self.on
                .existing
                .iter()
                .any(|found| found.resource.id() == arn)
        }))
    }

    /// The vendor's rules on the Nodes go with its bindings, so trimtab must write its own.
    async fn carry_node_rules_over(&self, route: &mut Route) -> Result<(), Problems> {
        let bindings = bindings::list(self.on.client, self.service).await?;
        if bindings
            .iter()
            .all(|binding| binding.spec.networking.is_none())
        {
            return Ok(());
        }
        if self.nlb.lacks_groups() {
            route.objections.push(rules_cannot_move());
            return Ok(());
        }
        let is_managed = match self.service.metadata.value(MANAGE_NODE_RULES.key) {
            Some(word) => !is_false(word),
            None => self.lacks(&SECURITY_GROUPS),
        };
        if !is_managed {
            route.after.set(MANAGE_NODE_RULES.key, true);
        }
        Ok(())
    }

    async fn to_trimtab(&self, mut route: Route) -> Result<Route, Problems> {
        let mut attributes = self.stated_attributes();
        if !has_protection(&attributes) {
            attributes.insert(DELETION_PROTECTION.to_owned(), "true".to_owned());
            let pairs = attributes
                .iter()
                .map(|(key, value)| format!("{key}={value}"));
            let value = Vec::from_iter(pairs).join(",");
            // Protection that someone has turned on by hand must not end with the guard.
            if self.is_protected().await? && !self.on.saved.touches(ATTRIBUTES.key) {
                route.before.set(ATTRIBUTES.key, value);
            } else {
                route.guards.set(ATTRIBUTES.key, value);
            }
        }
        self.keep_access_logs(&mut route.after);
        self.carry_node_rules_over(&mut route).await?;
        route.preparations = vec!["wait until the NLB has deletion protection".to_owned()];
        route.clean_ups = vec![
            "delete its TargetGroupBindings, but not their targets".to_owned(),
            "take the vendor's shared security group off the NLB".to_owned(),
        ];
        Ok(route)
    }

    /// The vendor's controller ignores a `false` here, and trimtab would end the logs for it.
    fn keep_access_logs(&self, edits: &mut Edits) {
        let stated = self.service.metadata.value(ACCESS_LOG.key);
        if stated.is_some_and(is_false) && attributes::is_on(&self.stated_attributes(), LOGS) {
            edits.set(ACCESS_LOG.key, true);
        }
    }

    async fn to_vendor(&self, mut route: Route) -> Result<Route, Problems> {
        let nlbs = self
            .on
            .existing
            .iter()
            .filter_map(|found| found.resource.nlb());
        if nlbs.count() > 1 {
            return Err(
                Problem::conflict("its NLB is being replaced: wait for that to end").into(),
            );
        }
        if self.found.used_by_others {
            return Err(Problem::conflict(format!(
                "others have listeners on its NLB, which {NAME} would delete: move those off it"
            ))
            .into());
        }
        if !self.lacks(&common::WEIGHTS) {
            return Err(Problem::conflict(format!(
                "{NAME} does not read {}, and would open every target as a port: remove it",
                common::WEIGHTS.key
            ))
            .into());
        }
        let stack = Stack::of(self.aws, self.on, self.found)?;
        let groups = self.aws.api.ec2.security_groups(self.on.context.as_of);
        let groups = groups.await.map_err(Problem::from)?;
        stack.check_cluster(self.nlb, groups.all())?;
        let manages_rules = self.service.metadata.value(MANAGE_NODE_RULES.key);
        if self.nlb.lacks_groups() && !manages_rules.is_some_and(is_false) {
            route.objections.push(rules_cannot_move());
        }
        route.class = Some(CLASS.to_owned());
        route.leases = vec![LEASE];
        route.needs_restart = stack.is_new_to_vendor();
        if route.needs_restart {
            route.preparations.push(format!(
                "tag its resources for {NAME}, whose --cluster-name must be {}",
                stack.cluster
            ));
        }
        if self.nlb.has_backend_group() {
            let preparation = "admit the NLB's own security group to the targets";
            route.preparations.push(preparation.to_owned());
            let clean_up = "take that rule out, once the vendor's own are in place";
            route.clean_ups.push(clean_up.to_owned());
        }
        if self.found.ownership.retention() != Retention::None {
            route.warnings.push(format!(
                "{NAME} deletes the NLB with the Service: to prevent that, set \
                 {DELETION_PROTECTION}=true in {}",
                ATTRIBUTES.key
            ));
        }
        if !self.lacks(&common::SCHEME) {
            route.after.remove(common::SCHEME.key);
        }
        translation::translate(self, &mut route);
        Ok(route)
    }

    /// That controller deletes its group after its last load balancer, and is stuck if it cannot.
    async fn detach_vendors_group(&self) -> Result<(), Problem> {
        let groups = self
            .aws
            .api
            .ec2
            .security_groups(self.on.context.as_of)
            .await?;
        let mut nlb = self.nlb.clone();
        for group in groups
            .all()
            .iter()
            .filter(|group| group.tags.is_vendors_backend_group())
        {
            nlb.other_groups.remove(&group.group_id);
        }
        if nlb.has_backend_group() && nlb.other_groups != self.nlb.other_groups {
            let resource = &self.found.resource;
            let mark = self.on.context.mark(self.found.ownership.retention());
            let detached = resource.with_spec(Spec::Nlb(nlb));
            write::update(self.aws, resource, &detached, Some(&mark)).await?;
        }
        Ok(())
    }

    /// After a move that was turned back: that controller leaves an attribute that is no longer
    /// stated.
    async fn lift_guard(&self) -> Result<(), Problem> {
        if self.on.saved.touches(ATTRIBUTES.key) && self.is_protected().await? {
            self.set_protection(false).await?;
        }
        Ok(())
    }
}

/// Both controllers would want the same rule. EC2 holds it only once, so it goes with the first.
fn rules_cannot_move() -> String {
    format!(
        "its NLB has no security groups, so the rules that admit it to the targets cannot pass \
         between controllers: add rules of your own for a wider range of ports, and set {} to \
         false until it has moved",
        MANAGE_NODE_RULES.key
    )
}

fn has_protection(attributes: &Attributes) -> bool {
    attributes
        .get(DELETION_PROTECTION)
        .is_some_and(|value| value == "true")
}
