//! Which NLB a Service's listeners belong on.

use std::sync::Arc;

use trimtab_core::annotation::common;
use trimtab_core::text::quoted;
use trimtab_core::{DesireInput, Observed, Ownership, Problem, Reference, still_borrowed};
use uuid::Uuid;

use crate::Exoscale;
use crate::annotations::{EXTERNAL, ID, NAME};
use crate::api::Api;
use crate::inventory::{Inventory, Lead, MarkedNlb};
use crate::marks::{Marking, short_digest};
use crate::observe::annotated_id;
use crate::resource::{Item, Site};

#[derive(Default)]
pub(crate) struct Placement {
    /// `None`: one has to be made.
    pub(crate) nlb: Option<Arc<MarkedNlb>>,
    /// The NLB is used as it is. If it is our own, it only gains the mark that protects it.
    pub(crate) as_it_is: bool,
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
        inventory: &inventory,
    };
    let is_existing = input.config.external == Some(true) || input.request.load_balancer.is_some();
    if is_existing {
        search.existing().await
    } else {
        search.own().await
    }
}

struct Search<'a> {
    api: &'a Api,
    input: &'a DesireInput<'a, Exoscale>,
    inventory: &'a Inventory,
}

impl Search<'_> {
    async fn get(&self, id: Option<Uuid>) -> Result<Option<Arc<MarkedNlb>>, Problem> {
        let Some(id) = id else { return Ok(None) };
        match self.inventory.get(id) {
            Some(nlb) => Ok(Some(Arc::clone(nlb))),
            None => Ok(self.api.nlb(id).await?),
        }
    }

    fn listeners(&self) -> impl Iterator<Item = &Observed<Item>> {
        self.input
            .existing
            .iter()
            .filter(|found| found.resource.as_listener().is_some())
    }

    /// Where the listeners are, else the NLB that the Service has.
    fn current(&self) -> Option<Site> {
        self.listeners()
            .next()
            .or(self.input.existing.first())
            .map(|found| found.resource.site())
    }

    async fn existing(&self) -> Result<Placement, Problem> {
        let (config, generic) = (self.input.config, self.input.request.load_balancer.as_ref());
        let mut placement = Placement {
            as_it_is: true,
            ..Placement::default()
        };
        let id = match (generic, &config.name, &config.id) {
            (Some(generic), name, id) => {
                let chosen = self.find(generic)?;
                match name
                    .iter()
                    .chain(id)
                    .find(|other| self.find(other) != Ok(chosen))
                {
                    Some(other) => return Err(generic.contradicts(other)),
                    None => chosen,
                }
            }
            (None, Some(name), id) => match self.overruling(name) {
                Some(current) => {
                    placement.overruled_name = Some(short_digest(&name.target));
                    placement.warning = Some(format!(
                        "{name} is not honoured: the Service was taken over on NLB {current}, and \
                         stays there with its address until the name is edited"
                    ));
                    current
                }
                None => {
                    let named = self.find(name)?;
                    // An ID that is gone is only out of date.
                    match id
                        .as_ref()
                        .filter(|id| self.find(id).is_ok_and(|live| live != named))
                    {
                        Some(id) => return Err(name.contradicts(id)),
                        None => named,
                    }
                }
            },
            (None, None, Some(id)) => self.find(id)?,
            (None, None, None) => self.last_used()?,
        };
        placement.nlb = Some(self.get(Some(id)).await?.ok_or_else(|| {
            Problem::missing(format!("NLB {id} is gone: name another in {}", NAME.key))
        })?);
        Ok(placement)
    }

    fn find(&self, reference: &Reference) -> Result<Uuid, Problem> {
        let found = reference
            .resolve("NLB", self.inventory.all())
            .map(|marked| marked.nlb.id);
        // One that observe found by its ID exists, even if the list lags.
        let id = reference.target.parse().ok();
        let is_known = self
            .input
            .existing
            .iter()
            .any(|found| found.resource.site().id == id);
        found.or_else(|problem| id.filter(|_| is_known).ok_or(problem))
    }

    /// The vendor's controller lets the ID win over the name, and adoption never moves an address.
    fn overruling(&self, name: &Reference) -> Option<Uuid> {
        let current = self.current()?.id.filter(|id| self.find(name) != Ok(*id))?;
        let digest = Some(short_digest(&name.target));
        let holds = |found: &Observed<Item>| {
            found.ownership == Ownership::Adoptable
                || found
                    .resource
                    .as_listener()
                    .is_some_and(|listener| listener.overruled_name == digest)
        };
        // Without a listener there is no record, and the address in the status is the safer guess.
        let is_unrecorded = self.listeners().next().is_none() && self.is_shown(current);
        (is_unrecorded || self.listeners().any(holds)).then_some(current)
    }

    fn is_shown(&self, id: Uuid) -> bool {
        let address = self.inventory.get(id).and_then(|marked| marked.address());
        address.is_some_and(|address| self.input.context.service.shows(&address))
    }

    fn last_used(&self) -> Result<Uuid, Problem> {
        let written = || annotated_id(self.input.context.service, &ID);
        self.current()
            .and_then(|site| site.id)
            .or_else(written)
            .ok_or_else(|| {
                Problem::invalid(format!(
                    "{}: \"true\" needs an NLB: set {} or {}",
                    EXTERNAL.key, NAME.key, ID.key
                ))
            })
    }

    async fn own(&self) -> Result<Placement, Problem> {
        let borrowed = self
            .current()
            .filter(|site| site.is_borrowed && self.input.config.external.is_none());
        if let Some(marked) = self.get(borrowed.and_then(|site| site.id)).await? {
            let advice = format!("{} (or {})", EXTERNAL.key, common::LOAD_BALANCER.key);
            let warning = Some(still_borrowed(&description(&marked), &advice));
            // The record outlives the annotations, which may come back.
            let overruled_name = self
                .listeners()
                .find_map(|it| it.resource.as_listener()?.overruled_name.clone());
            return Ok(Placement {
                nlb: Some(marked),
                as_it_is: true,
                overruled_name,
                warning,
            });
        }
        let own = self
            .input
            .existing
            .iter()
            .map(|found| found.resource.site())
            .find(|site| !site.is_borrowed);
        let own = own.and_then(|site| site.id);
        if own.is_none() {
            self.refuse_a_second_nlb()?;
        }
        let annotated = annotated_id(self.input.context.service, &ID).filter(|id| Some(*id) != own);
        let warning = match self.get(annotated).await? {
            Some(stranger) => self.judge_stranger(&stranger)?,
            None => None,
        };
        Ok(Placement {
            nlb: self.get(own).await?,
            warning,
            ..Placement::default()
        })
    }

    /// A controller has served this Service from an NLB that cannot be proven to be its own.
    fn refuse_a_second_nlb(&self) -> Result<(), Problem> {
        let context = self.input.context;
        let written = annotated_id(context.service, &ID).filter(|_| self.input.config.id.is_none());
        let leads = context
            .service
            .addresses()
            .map(Lead::Address)
            .chain(written.map(Lead::Id));
        let is_known = |id| {
            self.input
                .existing
                .iter()
                .any(|found| found.resource.site().id == Some(id))
        };
        for marked in self
            .inventory
            .follow(leads)
            .into_iter()
            .filter(|marked| !is_known(marked.nlb.id))
        {
            let (nlb, external, id) = (description(marked), EXTERNAL.key, ID.key);
            let Some(mark) = marked.marking.mark() else {
                return Err(Problem::conflict(format!(
                    "the Service was served from {nlb}, which cannot be proven to be its own, and a \
                     new NLB would change the address: to stay there, set {external} to \"true\" and \
                     {id} to its ID; to get a new one, create the Service anew"
                )));
            };
            context.check_cluster(&nlb, &mark.owner)?;
        }
        Ok(())
    }

    /// The ID annotation points at an NLB that is not this Service's.
    fn judge_stranger(&self, stranger: &MarkedNlb) -> Result<Option<String>, Problem> {
        let description = description(stranger);
        if let Some(mark) = stranger.marking.mark() {
            self.input
                .context
                .check_cluster(&description, &mark.owner)?;
        }
        let Some(id) = &self.input.config.id else {
            return Ok(None);
        };
        let has_vendors_name = stranger
            .nlb
            .name
            .strip_prefix("k8s-")
            .is_some_and(|uid| Uuid::try_parse(uid).is_ok());
        if has_vendors_name || stranger.marking != Marking::Unmarked {
            // A copied manifest. The copy gets an NLB of its own.
            return Ok(Some(format!(
                "{id} is not honoured: that NLB is another Service's"
            )));
        }
        Err(Problem::conflict(format!(
            "{id} names {description}, which is not this Service's: set {} to \"true\" to put the \
             ports on it, or remove the ID to get a new NLB",
            EXTERNAL.key
        )))
    }
}

pub(crate) fn description(marked: &MarkedNlb) -> String {
    format!("NLB {} ({})", quoted(&marked.nlb.name), marked.nlb.id)
}
