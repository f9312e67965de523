//! Decides which NLB a Service's listeners belong on.

use std::sync::Arc;

use trimtab_core::annotation::common::LOAD_BALANCER;
use trimtab_core::{
    DesireInput, Lendable, Marking, Problem, Reference, ServiceContext, still_borrowed,
};
use uuid::Uuid;

use crate::annotations::{EXTERNAL, ID, NAME};
use crate::api::Api;
use crate::cloud::Exoscale;
use crate::inventory::{Inventory, Lookup, MarkedNlb};
use crate::marks::short_digest;
use crate::pointers::{ID_OUTPUTS, annotated_id, default_name, nlb_ids};
use crate::resource::{Listener, NlbRef};

/// The NLB for a Service's listeners.
#[derive(Default)]
pub(crate) struct Placement {
    /// It is `None` if one has to be made.
    pub(crate) nlb: Option<Arc<MarkedNlb>>,
    /// The NLB is used as it is. If it is the Service's own, it only gains the mark that pins it.
    pub(crate) is_external: bool,
    /// The short digest of a name that is not followed, since that would change the address.
    pub(crate) overruled_name: Option<String>,
    pub(crate) warning: Option<String>,
}

pub(super) async fn place(
    api: &Api,
    input: &DesireInput<'_, Exoscale>,
) -> Result<Placement, Problem> {
    let inventory = api.inventory(input.context.as_of).await?;
    let search = Search {
        api,
        input,
        context: input.context,
        inventory: &inventory,
    };
    if input.config.wants_existing(input.request) {
        return search.existing().await;
    }
    match search.still_borrowed().await? {
        Some(placement) => Ok(placement),
        None => search.own().await,
    }
}

struct Search<'a> {
    api: &'a Api,
    input: &'a DesireInput<'a, Exoscale>,
    context: &'a ServiceContext<'a>,
    inventory: &'a Inventory,
}

impl Search<'_> {
    /// Places a Service that asks for an existing NLB.
    async fn existing(&self) -> Result<Placement, Problem> {
        // A restored Service is refused its own NLB. The useful advice then is the cluster ID.
        for marked in self.inventory.find(self.pointers()) {
            if !self.context.may_borrow(&marked.loan()) {
                self.check_cluster(marked)?;
            }
        }

        let mut placement = Placement {
            is_external: true,
            ..Placement::default()
        };
        let config = self.input.config;
        let id = if let Some(named) = &self.input.request.load_balancer {
            self.find_by_common_annotation(named)?
        } else if let Some(name) = &config.name
            && let Some(current) = self.overruling(name)
        {
            placement.overruled_name = Some(short_digest(&name.target));
            placement.warning = Some(format!(
                "{name} is not honoured: the Service was taken over on NLB {current}, and stays \
                 there with its address until the name is edited"
            ));
            current
        } else if let Some(name) = &config.name {
            self.find_by_name(name)?
        } else if let Some(id) = &config.id {
            self.find(id)?
        } else {
            self.last_used()?
        };

        let Some(marked) = self.get(id).await? else {
            let message = format!("NLB {id} is gone: name another in {}", NAME.key);
            return Err(Problem::missing(message));
        };
        self.check_loan(&marked)?;
        placement.nlb = Some(marked);
        Ok(placement)
    }

    /// The vendor's annotations must agree with `trimtab.dev/load-balancer`.
    fn find_by_common_annotation(&self, named: &Reference) -> Result<Uuid, Problem> {
        let config = self.input.config;
        let chosen = self.find(named)?;
        for other in config.name.iter().chain(&config.id) {
            if self.find(other) != Ok(chosen) {
                return Err(named.contradicts(other));
            }
        }
        Ok(chosen)
    }

    /// An ID beside the name must agree with it, unless that ID's NLB is gone.
    fn find_by_name(&self, name: &Reference) -> Result<Uuid, Problem> {
        let named = self.find(name)?;
        match &self.input.config.id {
            Some(id) if self.find(id).is_ok_and(|live| live != named) => Err(name.contradicts(id)),
            _ => Ok(named),
        }
    }

    fn find(&self, reference: &Reference) -> Result<Uuid, Problem> {
        // An NLB that was observed by its ID exists, even if the list lags.
        if let Ok(id) = reference.target.parse()
            && self.is_observed(id)
        {
            return Ok(id);
        }
        let marked = self
            .context
            .borrow(reference, "NLB", self.inventory.all())?;
        Ok(marked.nlb.id)
    }

    /// The NLB in use, if the Service was taken over on it although `name` means another.
    ///
    /// The vendor's controller lets the ID win over the name, and take-over never moves an address.
    fn overruling(&self, name: &Reference) -> Option<Uuid> {
        let current = self.current()?.id?;
        if self.find(name) == Ok(current) {
            return None;
        }
        // Without a listener nothing is recorded, and the address in the status is the safer guess.
        if self.listeners().next().is_none() {
            let address = self.inventory.get(current)?.address()?;
            return self.context.service().shows(&address).then_some(current);
        }
        let digest = Some(short_digest(&name.target));
        let is_overruled = self.input.existing.iter().any(|found| {
            found.resource.as_listener().is_some_and(|listener| {
                found.ownership.is_adoptable() || listener.overruled_name == digest
            })
        });
        is_overruled.then_some(current)
    }

    fn last_used(&self) -> Result<Uuid, Problem> {
        let in_use = self.current().and_then(|nlb| nlb.id);
        let annotated = nlb_ids(self.context.service()).first().copied();
        in_use.or(annotated).ok_or_else(|| {
            Problem::invalid(format!(
                "{}: \"true\" needs an NLB: set {} or {}",
                EXTERNAL.key, NAME.key, ID.key
            ))
        })
    }

    /// Keeps a Service on a borrowed NLB that it no longer names, since moving changes the address.
    async fn still_borrowed(&self) -> Result<Option<Placement>, Problem> {
        let borrowed = self.current().filter(|nlb| nlb.is_borrowed);
        let marked = match borrowed.and_then(|nlb| nlb.id) {
            Some(id) if self.input.config.external.is_none() => self.get(id).await?,
            _ => None,
        };
        let Some(marked) = marked else {
            return Ok(None);
        };
        self.check_loan(&marked)?;
        let keys = format!("{} (or {})", EXTERNAL.key, LOAD_BALANCER.key);
        Ok(Some(Placement {
            warning: Some(still_borrowed(&marked.title(), &keys)),
            nlb: Some(marked),
            is_external: true,
            // The annotations may come back, so the record of an overruled name stays.
            overruled_name: self
                .listeners()
                .find_map(|listener| listener.overruled_name.clone()),
        }))
    }

    /// Places a Service on an NLB of its own.
    async fn own(&self) -> Result<Placement, Problem> {
        let own = self.own_ids().next();
        let mut placement = Placement::default();
        match own {
            Some(id) => placement.nlb = self.get(id).await?,
            None => self.refuse_a_second_nlb()?,
        }
        for id in nlb_ids(self.context.service()) {
            if Some(id) == own {
                placement.warning = placement.warning.or(self.risk_of_given_id(id));
            } else if let Some(other) = self.get(id).await? {
                self.check_cluster(&other)?;
                placement.warning = placement.warning.or(self.check_given_id(&other)?);
            }
        }
        self.check_name_is_free(placement.nlb.as_deref())?;
        Ok(placement)
    }

    /// Fails if a controller has served the Service from an NLB that is not proven to be its own.
    fn refuse_a_second_nlb(&self) -> Result<(), Problem> {
        let service = self.context.service();
        let mut lookups: Vec<Lookup> = service.addresses().map(Lookup::Address).collect();
        for output in ID_OUTPUTS {
            let annotated = service.annotation(output);
            if annotated.is_some_and(|annotated| !annotated.author.is_user()) {
                lookups.extend(annotated_id(service, output).map(Lookup::Id));
            }
        }
        for marked in self.inventory.find(lookups) {
            if self.is_observed(marked.nlb.id) {
                continue;
            }
            self.check_cluster(marked)?;
            if marked.marking.owner().is_none() {
                return Err(Problem::conflict(format!(
                    "the Service was served from {}, which cannot be proven to be its own, and a \
                     new NLB would change the address: to stay there, set {} to \"true\" and {} to \
                     its ID; to get a new one, create the Service anew",
                    self.describe(marked),
                    EXTERNAL.key,
                    ID.key
                )));
            }
        }
        Ok(())
    }

    /// Judges an ID that a user gave without `external`, and that is not of the Service's own NLB.
    ///
    /// A copied manifest gets an NLB of its own and a warning. Any other such ID is a mistake.
    fn check_given_id(&self, other: &MarkedNlb) -> Result<Option<String>, Problem> {
        let given = self.input.config.id.as_ref();
        let Some(id) = given.filter(|id| id.target.parse() == Ok(other.nlb.id)) else {
            return Ok(None);
        };
        let uid = other.nlb.name.strip_prefix("k8s-");
        let has_vendors_name = uid.is_some_and(|uid| Uuid::try_parse(uid).is_ok());
        if has_vendors_name || other.marking != Marking::Unmarked {
            let warning = format!("{id} is not honoured: that NLB is another Service's");
            return Ok(Some(warning));
        }
        Err(Problem::conflict(format!(
            "{id} names {}, which is not this Service's: set {} to \"true\" to put the ports on \
             it, or remove the ID to get a new NLB",
            other.title(),
            EXTERNAL.key
        )))
    }

    /// trimtab withdraws an ID that a controller wrote, but one in a manifest is not its to remove.
    fn risk_of_given_id(&self, own: Uuid) -> Option<String> {
        let given = self.input.config.id.as_ref()?;
        let is_at_risk =
            self.context.service().class().is_some() && given.target.parse() == Ok(own);
        is_at_risk.then(|| {
            format!("{given} lets the vendor's controller delete this NLB: remove the annotation")
        })
    }

    /// The names of NLBs are unique, so the API would refuse the create or the rename.
    fn check_name_is_free(&self, own: Option<&MarkedNlb>) -> Result<(), Problem> {
        let name = match &self.input.config.name {
            Some(name) => name.clone(),
            None => Reference {
                source: NAME.key,
                target: default_name(self.context.service()),
            },
        };
        if own.is_some_and(|own| own.nlb.name == name.target) {
            return Ok(());
        }
        let mut holders = self.inventory.find([Lookup::Name(name.target.clone())]);
        holders.retain(|holder| self.own_ids().all(|id| id != holder.nlb.id));
        let Some(holder) = holders.first() else {
            return Ok(());
        };
        self.check_cluster(holder)?;
        let mut message = format!(
            "{name} is the name of {}: choose another",
            self.describe(holder)
        );
        if self.context.may_borrow(&holder.loan()) {
            message += &format!(", or set {} to \"true\" to use that NLB", EXTERNAL.key);
        }
        Err(Problem::conflict(message))
    }

    /// The refusal gives only the ID, which the Service has on it already.
    fn check_loan(&self, marked: &MarkedNlb) -> Result<(), Problem> {
        let is_own = self.own_ids().any(|id| id == marked.nlb.id);
        if is_own || self.context.may_borrow(&marked.loan()) {
            return Ok(());
        }
        Err(self.context.refusal(&marked.nlb.id.to_string()))
    }

    fn check_cluster(&self, marked: &MarkedNlb) -> Result<(), Problem> {
        match marked.marking.owner() {
            Some(owner) => self.context.check_cluster(&marked.title(), owner),
            None => Ok(()),
        }
    }

    fn describe(&self, marked: &MarkedNlb) -> String {
        self.context
            .describe("an NLB", &marked.title(), &marked.marking)
    }

    async fn get(&self, id: Uuid) -> Result<Option<Arc<MarkedNlb>>, Problem> {
        match self.inventory.get(id) {
            Some(marked) => Ok(Some(Arc::clone(marked))),
            None => Ok(self.api.nlb(id).await?),
        }
    }

    /// Finds the NLBs that the Service's status and ID annotations point at.
    fn pointers(&self) -> impl Iterator<Item = Lookup> {
        let service = self.context.service();
        let ids = nlb_ids(service).into_iter().map(Lookup::Id);
        service.addresses().map(Lookup::Address).chain(ids)
    }

    fn observed_nlbs(&self) -> impl Iterator<Item = NlbRef> {
        self.input.existing.iter().map(|found| found.resource.nlb())
    }

    fn is_observed(&self, id: Uuid) -> bool {
        self.observed_nlbs().any(|nlb| nlb.id == Some(id))
    }

    fn own_ids(&self) -> impl Iterator<Item = Uuid> {
        let own = self.observed_nlbs().filter(|nlb| !nlb.is_borrowed);
        own.filter_map(|nlb| nlb.id)
    }

    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        let existing = self.input.existing.iter();
        existing.filter_map(|found| found.resource.as_listener())
    }

    /// The NLB that the listeners are on, or else the first that the Service has.
    fn current(&self) -> Option<NlbRef> {
        let with_listeners = self.listeners().map(|listener| listener.nlb);
        with_listeners.chain(self.observed_nlbs()).next()
    }
}
