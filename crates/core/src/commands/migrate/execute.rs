//! Carries a move out. Each round reads the Service afresh, and does what its journal says is next.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::live::{Live, edits_of_handover};
use super::migrator::Migrator;
use super::propose::{Proposal, drop_our_annotations};
use crate::commands::inspector::CommandError;
use crate::engine::context::Goal;
use crate::engine::reconciler::Reconciler;
use crate::k8s::CLEANUP_FINALIZER;
use crate::k8s::FINALIZER;
use crate::k8s::client::KubeError;
use crate::k8s::object::Object;
use crate::k8s::service::Service;
use crate::model::identity::ObjectName;
use crate::model::network::Address;
use crate::model::problem::{Problem, Reason};
use crate::service::load_balancers::{LoadBalancers, READY};
use crate::service::migration::journal::{Journal, MOVE, Stage};
use crate::service::migration::{Departure, Edits, Handover, Move, Party, Progress};
use crate::service::provider::Provider;
use crate::text::listed;

/// How often a stage looks again that reads only the Service. Traffic may be cut meanwhile.
const SERVICE_POLL: Duration = Duration::from_millis(100);
/// How often a stage looks again that reads the cloud.
const CLOUD_POLL: Duration = Duration::from_secs(1);
/// A stage needs only a few, so more mean that someone undoes them.
const MOST_WRITES_IN_A_STAGE: usize = 100;

/// A move that is complete.
#[derive(Debug)]
pub struct Moved {
    /// For how long nothing may have listened on the address.
    pub cut: Option<Duration>,
    /// For how long the Nodes may not have answered the checks of a load balancer that stayed.
    pub closed_checks: Option<Duration>,
}

/// How one round has ended.
enum Round {
    /// It has written, so the next round has something else to do.
    Advanced,
    /// The text completes "waiting for".
    Waiting(String),
    Complete(Moved),
}

impl<P: Provider> Migrator<'_, P> {
    /// `patience` bounds each stage, and `report` is told each new thing that is waited for.
    pub async fn execute(
        &self,
        proposal: &Proposal,
        patience: Duration,
        report: impl Fn(&str),
    ) -> Result<Moved, CommandError> {
        let name = proposal.live.name();
        self.begin(proposal).await?;
        let mut stage = proposal.journal.stage;
        let mut began = Instant::now();
        let mut writes = 0;
        let mut awaited = String::new();
        loop {
            let known_stage = stage;
            let round = self.round(&name, proposal.journal.destination, &mut stage);
            let waiting = match round.await {
                Ok(Round::Complete(moved)) => return Ok(moved),
                Ok(Round::Advanced) | Err(CommandError::Kubernetes(KubeError::Stale)) => None,
                Ok(Round::Waiting(what)) => Some(what),
                Err(CommandError::Kubernetes(KubeError::Failed(why))) => {
                    Some(format!("Kubernetes to answer ({why})"))
                }
                Err(error) => return Err(error),
            };
            if stage != known_stage {
                began = Instant::now();
                writes = 0;
            }
            let Some(what) = waiting else {
                writes += 1;
                if writes > MOST_WRITES_IN_A_STAGE {
                    return Err(Problem::conflict("someone else keeps editing it").into());
                }
                continue;
            };
            if began.elapsed() > patience {
                return Err(Problem::missing(format!("gave up waiting for {what}")).into());
            }
            if what != awaited {
                report(&what);
                awaited = what;
            }
            let reads_cloud = match stage {
                Stage::Preparing | Stage::LettingGo | Stage::Finishing => true,
                Stage::Arriving => proposal.journal.destination == Party::Vendor,
                Stage::Switching => false,
            };
            sleep(if reads_cloud {
                CLOUD_POLL
            } else {
                SERVICE_POLL
            })
            .await;
        }
    }

    /// Stores the journal, unless someone has edited the Service since it was checked.
    async fn begin(&self, proposal: &Proposal) -> Result<(), CommandError> {
        let checked = Self::trim(&proposal.live);
        loop {
            let live = self.read(checked.name()).await?;
            let service = Self::trim(&live);
            let stored = Journal::of(&service)?;
            if stored.as_ref() == Some(&proposal.journal) {
                return Ok(());
            }
            if service.request_digest() != checked.request_digest()
                || stored != Journal::of(&checked)?
            {
                return Err(Problem::conflict("it has changed since it was checked").into());
            }
            match self.store(&live, &proposal.journal).await {
                Err(KubeError::Stale) => sleep(SERVICE_POLL).await,
                stored => return Ok(stored.map(drop)?),
            }
        }
    }

    async fn round(
        &self,
        name: &ObjectName,
        destination: Party,
        stage: &mut Stage,
    ) -> Result<Round, CommandError> {
        let live = self.read(name).await?;
        let service = Self::trim(&live);
        let journal = Journal::of(&service)?.filter(|journal| journal.destination == destination);
        let Some(journal) = journal else {
            return Err(Problem::conflict("another command has ended the move").into());
        };
        *stage = journal.stage;
        match journal.stage {
            Stage::Preparing => self.prepare(&live, journal).await,
            Stage::LettingGo => self.let_go(&live, &service, journal).await,
            Stage::Switching => self.switch(&live, &service, journal).await,
            _ if !live.is_handed_over(&journal) => Err(Problem::conflict(
                "someone has changed its type or class: put that back, or turn back",
            )
            .into()),
            Stage::Arriving => self.arrive(&live, &service, journal).await,
            Stage::Finishing => self.finish(&live, &service, &journal).await,
        }
    }

    async fn enter(
        &self,
        live: &Live,
        mut journal: Journal,
        stage: Stage,
    ) -> Result<Round, CommandError> {
        journal.stage = stage;
        if stage == Stage::Switching && journal.route.closes_checks {
            journal.checks_closed.get_or_insert_with(now);
        }
        self.store(live, &journal).await?;
        Ok(Round::Advanced)
    }

    async fn prepare(&self, live: &Live, mut journal: Journal) -> Result<Round, CommandError> {
        let protections = journal.route.before.then(&journal.route.guards);
        if !live.has(&protections) {
            self.edit(live, live.annotate(&protections, &[])).await?;
            return Ok(Round::Advanced);
        }
        let is_rebuilt = self.vendor().handover == Handover::Rebuild;
        if is_rebuilt && journal.destination == Party::Trimtab {
            let future = Self::as_handed_over(live, &journal);
            let groundwork = self.forecast(&future).await?.groundwork();
            self.apply(&future, &groundwork).await?;
            if !self.forecast(&future).await?.are_addresses_held() {
                return Ok(Round::Waiting("the address to show as reserved".to_owned()));
            }
        }
        if let Progress::Waiting(what) = self.provider_step(live, &journal).await? {
            return Ok(Round::Waiting(what));
        }

        if journal.route.needs_restart
            && let Some(leader) = self.vendor_leader().await?
        {
            if journal.stale_leader.is_none() {
                journal.stale_leader = Some(leader);
                return self.enter(live, journal, Stage::Preparing).await;
            }
            if journal.stale_leader.as_ref() == Some(&leader) {
                return Ok(Round::Waiting(format!(
                    "you to restart {}: the holder of its Lease, {leader}, has cached the load \
                     balancer as another's, and would build a second one",
                    self.vendor().name
                )));
            }
        }

        if is_rebuilt {
            journal.cut_began.get_or_insert_with(now);
        }
        let next = match journal.destination {
            Party::Trimtab => Stage::Switching,
            Party::Vendor => Stage::LettingGo,
        };
        self.enter(live, journal, next).await
    }

    /// Has the provider prepare or finish, as the stage demands.
    async fn provider_step(
        &self,
        live: &Live,
        journal: &Journal,
    ) -> Result<Progress, CommandError> {
        let service = Self::trim(&live.at_rest(journal));
        let context = self.context(&service, Goal::Serve);
        let on = Move {
            destination: journal.destination,
            context: &context,
            request: &Self::request(&service),
            existing: &self.existing(&context).await?,
            saved: &journal.saved,
            client: &self.cluster.client,
        };
        Ok(match journal.stage {
            Stage::Preparing => self.migration.prepare(&on).await?,
            _ => self.migration.finish(&on).await?,
        })
    }

    /// The controller keeps away by now, so it neither tears down nor marks again.
    async fn let_go(
        &self,
        live: &Live,
        service: &Service,
        mut journal: Journal,
    ) -> Result<Round, CommandError> {
        let mut conditions: Vec<_> = LoadBalancers::<P>::REGISTRATION.conditions().collect();
        conditions.retain(|kind| service.condition(kind).is_some());
        if service.metadata.has_finalizer(FINALIZER) || !conditions.is_empty() {
            let patch = json!({
                "metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]},
                "status": {"conditions": deletions(&conditions)},
            });
            self.edit_status(live, patch).await?;
            return Ok(Round::Advanced);
        }
        self.vacate(&Self::trim(&live.at_rest(&journal))).await?;
        if !journal.is_called_off {
            // The controller may have written more of them since the route was worked out.
            drop_our_annotations(service, P::PROFILE, &mut journal.route);
        }
        self.enter(live, journal, Stage::Switching).await
    }

    async fn switch(
        &self,
        live: &Live,
        service: &Service,
        mut journal: Journal,
    ) -> Result<Round, CommandError> {
        let finalizers = self.lost_finalizers(&journal);
        if live.is_handed_over(&journal) {
            return self.admit(live, journal).await;
        }
        if live.is_load_balancer() {
            if journal.withheld != live.withheld() {
                journal.withheld = live.withheld();
                return self.enter(live, journal, Stage::Switching).await;
            }
            self.check_release(live, &journal).await?;
            self.edit(live, live.release(&journal, finalizers)).await?;
            return Ok(Round::Advanced);
        }

        let mut awaited = vec![CLEANUP_FINALIZER];
        if self.vendor().departure == Departure::ByItself {
            awaited.extend(self.vendor().finalizers);
        }
        if let Some(name) = awaited
            .iter()
            .find(|name| service.metadata.has_finalizer(name))
        {
            return Ok(Round::Waiting(format!("the finalizer {name} to go")));
        }
        match self.edit(live, live.hand_over(&journal, finalizers)).await {
            // Another Service may have been given the port meanwhile, and any other will do.
            Err(KubeError::Invalid(_)) if journal.withheld.health_check_node_port.is_some() => {
                journal.withheld.health_check_node_port = None;
                self.edit(live, live.hand_over(&journal, finalizers))
                    .await?
            }
            handed_over => handed_over?,
        };
        Ok(Round::Advanced)
    }

    /// Ends the transit. trimtab's controller gets its proof in the patch that lets it in.
    async fn admit(&self, live: &Live, mut journal: Journal) -> Result<Round, CommandError> {
        let edits = edits_of_handover(&journal);
        if journal.is_called_off && !live.has(&edits) {
            self.edit(live, live.annotate(&edits, &[])).await?;
            return Ok(Round::Advanced);
        }
        if journal.stage == Stage::Switching {
            journal.checks_reopened = journal.checks_closed.map(|_| now());
        }
        journal.stage = Stage::Arriving;
        let mut patch = json!({"status": {"conditions": [journal.to_condition()]}});
        if self.is_adopted(&journal) {
            patch["metadata"] = json!({"annotations": journal.route.outputs});
            patch["status"]["loadBalancer"] = json!({"ingress": journal.ingress});
        }
        self.edit_status(live, patch).await?;
        Ok(Round::Advanced)
    }

    fn is_adopted(&self, journal: &Journal) -> bool {
        journal.destination == Party::Trimtab && self.vendor().handover == Handover::InPlace
    }

    async fn arrive(
        &self,
        live: &Live,
        service: &Service,
        mut journal: Journal,
    ) -> Result<Round, CommandError> {
        // A late retry of the vendor's controller wipes the status, and with it the proof.
        if self.is_adopted(&journal) && service.ingress.is_empty() {
            return self.admit(live, journal).await;
        }
        if let Some(what) = self.awaited_arrival(live, service, &journal)? {
            if journal.destination == Party::Vendor && self.vendor().handover == Handover::Rebuild {
                // A write that trimtab's controller had under way may have made a listener since.
                self.vacate(service).await?;
            }
            return Ok(Round::Waiting(what));
        }
        journal.cut_ended = journal.cut_began.map(|_| now());
        self.enter(live, journal, Stage::Finishing).await
    }

    /// Returns `None` once the destination serves the Service on its addresses.
    fn awaited_arrival(
        &self,
        live: &Live,
        service: &Service,
        journal: &Journal,
    ) -> Result<Option<String>, Problem> {
        let name = self.name_of(journal.destination);
        let ready = service
            .condition(READY)
            .filter(|_| service.is_status_current());
        let is_served = match (journal.destination, ready) {
            (Party::Vendor, _) => self.has_vendor_finalizer(service),
            (Party::Trimtab, None) => false,
            (Party::Trimtab, Some(ready)) => match Reason::parse(&ready.reason) {
                Some(reason) if reason.is_problem() => {
                    return Ok(Some(format!("{name}, which reports: {}", ready.message)));
                }
                reason => reason == Some(Reason::UpToDate),
            },
        };
        if !is_served || service.ingress.is_empty() {
            return Ok(Some(format!("{name} to serve it")));
        }
        let kept: Vec<Address> = Self::trim(&live.at_rest(journal)).addresses().collect();
        if kept.iter().all(|address| service.shows(address)) {
            return Ok(None);
        }
        Err(Problem::conflict(format!(
            "{name} serves it on {} in place of {}",
            listed(service.addresses()),
            listed(kept)
        )))
    }

    async fn finish(
        &self,
        live: &Live,
        service: &Service,
        journal: &Journal,
    ) -> Result<Round, CommandError> {
        // A reconcile that the vendor's controller began before the release puts its finalizer
        // back.
        let finalizers = self.lost_finalizers(journal);
        if !finalizers.is_empty() && self.has_vendor_finalizer(service) {
            self.edit(live, live.annotate(&Edits::default(), finalizers))
                .await?;
            return Ok(Round::Advanced);
        }
        if let Some(what) = self.awaited_arrival(live, service, journal)? {
            return Ok(Round::Waiting(what));
        }
        if let Progress::Waiting(what) = self.provider_step(live, journal).await? {
            return Ok(Round::Waiting(what));
        }
        if journal.destination == Party::Vendor {
            self.delete_leftovers(service).await?;
        }
        let restorations = live.restorations(journal);
        if !live.has(&restorations) {
            self.edit(live, live.annotate(&restorations, &[])).await?;
            return Ok(Round::Advanced);
        }

        let patch = json!({"status": {"conditions": deletions(&[MOVE])}});
        self.edit_status(live, patch).await?;
        Ok(Round::Complete(Moved {
            cut: between(journal.cut_began, journal.cut_ended),
            closed_checks: between(journal.checks_closed, journal.checks_reopened),
        }))
    }
}

/// The items of a strategic merge patch that remove these conditions.
fn deletions(conditions: &[&str]) -> serde_json::Value {
    let deletion = |kind| json!({"type": kind, "$patch": "delete"});
    conditions.iter().map(deletion).collect()
}

fn between(began: Option<i64>, ended: Option<i64>) -> Option<Duration> {
    Some(Duration::from_millis(ended?.abs_diff(began?)))
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
