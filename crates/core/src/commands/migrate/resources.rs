//! trimtab's own resources in a move: built ahead on the way in, and given up on the way out.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::migrator::Migrator;
use crate::apply::{Applier, CloudWriter};
use crate::engine::context::Goal;
use crate::engine::controls::Controls;
use crate::engine::reconciler::Reconciler;
use crate::k8s::service::Service;
use crate::keyed_locks::KeyedLocks;
use crate::model::ownership::Ownership;
use crate::model::problem::{Problem, Problems};
use crate::model::resource::Resource;
use crate::model::state::{Desired, Observed};
use crate::plan::outline::Step;
use crate::plan::{Plan, Unlisted};
use crate::service::migration::Handover;
use crate::service::provider::{Provider, ServiceContext};

/// What the controller would find and desire for a Service, once that has its class.
pub(super) struct Forecast<R> {
    existing: Vec<Observed<R>>,
    desired: Vec<Desired<R>>,
    pub(super) warnings: Vec<String>,
}

impl<R: Resource> Forecast<R> {
    pub(super) fn steps(&self) -> Vec<Step> {
        Plan::new(
            self.existing.clone(),
            self.desired.clone(),
            Unlisted::Delete,
        )
        .outline()
    }

    /// All that can exist while the vendor's load balancer still listens on the address.
    pub(super) fn groundwork(&self) -> Plan<R> {
        let mut desired = self.desired.clone();
        desired.retain(|desired| !desired.resource.traffic().listens());
        Plan::new(self.existing.clone(), desired, Unlisted::Keep)
    }

    /// Whether each address is marked as the Service's, or is someone's who keeps it.
    pub(super) fn are_addresses_held(&self) -> bool {
        let is_loose = |found: &Observed<R>| {
            found.resource.traffic().reserves() && found.ownership.is_adoptable()
        };
        !self.existing.iter().any(is_loose)
    }

    fn check_addresses_stay(&self, service: &Service) -> Result<(), Problems> {
        let is_changed = self.steps().iter().any(|step| step.changes_address);
        let mut problems = Problems::default();
        for address in service.addresses() {
            let keeps_it = |found: &Observed<R>| {
                let traffic = found.resource.traffic();
                let mut desired = self.desired.iter();
                traffic.reserves()
                    && traffic.addresses().contains(&address)
                    && desired.any(|desired| desired.resource.key() == found.resource.key())
            };
            if is_changed || !self.existing.iter().any(keeps_it) {
                problems.push(Problem::conflict(format!(
                    "trimtab would not keep the address {address}: make the Service ask for the \
                     load balancer that it has now"
                )));
            }
        }
        problems.or(())
    }
}

impl<P: Provider> Migrator<'_, P> {
    pub(super) fn context<'c>(&'c self, service: &'c Service, goal: Goal) -> ServiceContext<'c> {
        self.evaluator().context(service, goal, Instant::now())
    }

    /// What exists for a Service, whether it is marked or could be adopted.
    pub(super) async fn existing(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<P::Resource>>, Problems> {
        match self.migration.inheritance(context).await? {
            Some(existing) => Ok(existing),
            None => self.reconciler.observe(context).await,
        }
    }

    /// Fails unless trimtab could serve this Service on the addresses in its status.
    pub(super) async fn forecast(
        &self,
        service: &Service,
    ) -> Result<Forecast<P::Resource>, Problems> {
        let controls = Controls::of(&service.metadata, &self.settings);
        let mut parsed = self.reconciler.parse(service);
        parsed.problems.extend(controls.problems);
        let Some(request) = parsed.request.filter(|_| parsed.problems.is_empty()) else {
            return Err(parsed.problems);
        };
        let mut context = self.context(service, Goal::Serve);
        context.is_forecast = true;
        let existing = self.existing(&context).await?;
        let mut state = self
            .evaluator()
            .desire(&context, &request, &existing)
            .await?;
        state.problems.or(())?;
        controls.policy.apply(&existing, &mut state.resources);
        let forecast = Forecast {
            existing,
            desired: state.resources,
            warnings: [parsed.warnings, state.warnings].concat(),
        };
        forecast.check_addresses_stay(service)?;
        Ok(forecast)
    }

    pub(super) async fn apply(
        &self,
        service: &Service,
        plan: &Plan<P::Resource>,
    ) -> Result<(), Problems> {
        let applier = Applier {
            writer: &self.reconciler,
            owner: &self.context(service, Goal::Serve).owner,
            locks: &KeyedLocks::default(),
            stop: &CancellationToken::new(),
        };
        applier.apply(plan).await.problems(plan).or(())
    }

    /// A teardown adopts nothing for a Service that has no record, so none of this is the vendor's.
    async fn marked(&self, service: &Service) -> Result<Vec<Observed<P::Resource>>, Problems> {
        let context = self.context(service, Goal::TearDown);
        self.reconciler.observe(&context).await
    }

    fn is_passed_on(&self, found: &Observed<P::Resource>) -> bool {
        matches!(found.ownership, Ownership::Owned(_))
            && (self.vendor().handover == Handover::InPlace || found.resource.traffic().reserves())
    }

    /// Takes the marks off what the vendor's controller is to get, and reads that back.
    ///
    /// Returns what exists afterwards. None of it that trimtab may delete holds an address.
    async fn unmark(&self, service: &Service) -> Result<Vec<Observed<P::Resource>>, Problems> {
        let marked = self.marked(service).await?;
        let mut passed_on: Vec<&P::Resource> = Vec::new();
        for found in marked.iter().filter(|found| self.is_passed_on(found)) {
            passed_on.push(&found.resource);
        }
        if passed_on.is_empty() {
            return Ok(marked);
        }
        // Listeners go first, since marked ones on an unmarked load balancer would make it look
        // borrowed.
        passed_on.sort_by_key(|resource| (!resource.traffic().listens(), resource.key()));
        for resource in passed_on {
            self.reconciler.update(resource, resource, None).await?;
        }

        let marked = self.marked(service).await?;
        if let Some(found) = marked.iter().find(|found| self.is_passed_on(found)) {
            let key = found.resource.key();
            return Err(Problem::cloud(format!("the {key} still has trimtab's mark")).into());
        }
        Ok(marked)
    }

    /// Makes way for the vendor's controller.
    pub(super) async fn vacate(&self, service: &Service) -> Result<(), Problems> {
        let mut listeners = self.unmark(service).await?;
        listeners.retain(|found| found.ownership.is_own() && found.resource.traffic().listens());
        let plan = Plan::new(listeners, Vec::new(), Unlisted::Delete);
        self.apply(service, &plan).await
    }

    /// Deletes what is still marked for the Service, and the shared resources that it was last to
    /// use.
    pub(super) async fn delete_leftovers(&self, service: &Service) -> Result<(), Problems> {
        let plan = Plan::new(self.unmark(service).await?, Vec::new(), Unlisted::Delete);
        self.apply(service, &plan).await
    }
}
