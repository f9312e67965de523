//! Single writes. Each returns once it has succeeded and the list shows its effect.

use trimtab_core::Mark;
use trimtab_core::cloud::{CloudError, ErrorKind, optional};
use uuid::Uuid;

use crate::api::{Api, Call, if_allowed};
use crate::iam::{self, Action};
use crate::inventory::{Inventory, Lookup};
use crate::marks;
use crate::model::{CheckMode, DescriptionBody, Id, ListenerBody, NlbBody, Quota, State};
use crate::resource::{Item, Listener, LoadBalancer};

pub(crate) async fn create(api: &Api, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
    match desired {
        Item::LoadBalancer(balancer) => match create_nlb(api, balancer, mark).await {
            Ok(created) => Ok(Item::LoadBalancer(created)),
            Err(error) => Err(blame_quota(api, error).await),
        },
        Item::Listener(listener) => add_listener(api, listener, mark).await.map(Item::Listener),
    }
}

pub(crate) async fn update(
    api: &Api,
    existing: &Item,
    desired: &Item,
    mark: Option<&Mark>,
) -> Result<Item, CloudError> {
    match (existing, desired) {
        (Item::LoadBalancer(old), Item::LoadBalancer(new)) => {
            let updated = update_nlb(api, old, new, mark).await?;
            Ok(Item::LoadBalancer(updated))
        }
        (Item::Listener(old), Item::Listener(new)) => {
            let updated = update_listener(api, old, new, mark).await?;
            Ok(Item::Listener(updated))
        }
        _ => Err(CloudError::new(
            ErrorKind::Rejected,
            "an NLB and a listener cannot become each other",
        )),
    }
}

pub(crate) async fn delete(api: &Api, existing: &Item) -> Result<(), CloudError> {
    let nlb = known(existing.nlb().id)?;
    let deleted = match existing {
        Item::LoadBalancer(_) => delete_nlb(api, nlb).await,
        Item::Listener(listener) => delete_listener(api, nlb, known(listener.id)?).await,
    };
    optional(deleted).map(drop)
}

fn known(id: Option<Uuid>) -> Result<Uuid, CloudError> {
    let message = "an ID that it needs is not known yet";
    id.ok_or_else(|| CloudError::new(ErrorKind::Unavailable, message))
}

async fn create_nlb(
    api: &Api,
    desired: &LoadBalancer,
    mark: &Mark,
) -> Result<LoadBalancer, CloudError> {
    let body = NlbBody {
        name: &desired.name,
        description: &desired.description,
        labels: &marks::join_labels(&desired.labels, &desired.foreign_labels, Some(mark)),
    };
    let created = |inventory: &Inventory, id: Option<Uuid>| {
        let lookup = id.map_or(Lookup::Owner(mark.owner.digest()), Lookup::Id);
        let mut candidates = inventory.find([lookup]).into_iter();
        let newest = candidates.rfind(|marked| marked.marking.owner() == Some(&mark.owner))?;
        let is_usable = newest.nlb.state == State::Working && newest.nlb.ip.is_some();
        is_usable.then(|| LoadBalancer::own(newest))
    };
    let call = Call::post(iam::CREATE_NLB, "load-balancer", &body);
    api.write(&call, created).await
}

/// No status or code marks a refusal as one for lack of quota, so the quota itself is read.
async fn blame_quota(api: &Api, refusal: CloudError) -> CloudError {
    if !matches!(refusal.kind(), ErrorKind::Denied | ErrorKind::Rejected) {
        return refusal;
    }
    let call = Call::get(iam::GET_QUOTA, "quota/network-load-balancer");
    match api.request(&call).await {
        Ok(Quota { usage, limit }) if (0..=usage).contains(&limit) => {
            let message = format!(
                "{}: the quota is used up, with a limit of {limit} NLBs: have it raised, or share \
                 an NLB between Services",
                iam::CREATE_NLB.name
            );
            CloudError::new(ErrorKind::Quota, message)
        }
        _ => refusal,
    }
}

async fn update_nlb(
    api: &Api,
    old: &LoadBalancer,
    new: &LoadBalancer,
    mark: Option<&Mark>,
) -> Result<LoadBalancer, CloudError> {
    let id = known(old.nlb.id)?;
    let path = format!("load-balancer/{id}");
    if new.description.is_empty() && !old.description.is_empty() {
        let is_clear = |inventory: &Inventory| {
            let marked = inventory.get(id);
            marked.is_some_and(|marked| marked.nlb.description.trim().is_empty())
        };
        clear_description(api, &path, iam::RESET_NLB_FIELD, iam::UPDATE_NLB, is_clear).await?;
    }
    let body = NlbBody {
        name: &new.name,
        description: &new.description,
        // An update replaces all labels, so those of others are sent back.
        labels: &marks::join_labels(&new.labels, &old.foreign_labels, mark),
    };
    let updated = |inventory: &Inventory, _| {
        let marked = inventory.get(id)?;
        let is_updated = marked.nlb.name == body.name
            && marked.nlb.description.trim() == body.description
            && marked.nlb.labels == *body.labels;
        is_updated.then(|| LoadBalancer::own(marked))
    };
    let call = Call::put(iam::UPDATE_NLB, path, &body);
    api.write(&call, updated).await
}

async fn delete_nlb(api: &Api, id: Uuid) -> Result<(), CloudError> {
    // Another Service may have put a listener on it since the plan was made.
    let live = api.nlb(id).await?;
    if live.is_some_and(|marked| !marked.nlb.services.is_empty()) {
        return Err(CloudError::new(ErrorKind::Busy, "it still has listeners"));
    }
    let gone = |inventory: &Inventory, _| inventory.get(id).is_none().then_some(());
    let call = Call::delete(iam::DELETE_NLB, format!("load-balancer/{id}"));
    api.write(&call, gone).await
}

async fn add_listener(api: &Api, desired: &Listener, mark: &Mark) -> Result<Listener, CloudError> {
    let description = stored_description(desired, Some(mark));
    let pool = known(desired.pool)?;
    let body = ListenerBody {
        settings: &desired.settings,
        description: &description,
        instance_pool: Some(Id { id: pool }),
    };
    let path = format!("load-balancer/{}/service", known(desired.nlb.id)?);
    let added = |inventory: &Inventory, _| running(inventory, desired, &description);
    let call = Call::post(iam::ADD_LISTENER, path, &body);
    api.write(&call, added).await
}

async fn update_listener(
    api: &Api,
    old: &Listener,
    new: &Listener,
    mark: Option<&Mark>,
) -> Result<Listener, CloudError> {
    let path = listener_path(known(old.nlb.id)?, known(old.id)?);
    let description = stored_description(new, mark);
    if description.is_empty() {
        let is_clear = |inventory: &Inventory| running(inventory, old, "").is_some();
        let reset = iam::RESET_LISTENER_FIELD;
        clear_description(api, &path, reset, iam::UPDATE_LISTENER, is_clear).await?;
    }
    let mut settings = new.settings.clone();
    if settings.healthcheck.mode == CheckMode::Https {
        settings.healthcheck.tls_sni = old.settings.healthcheck.tls_sni.clone();
    }
    let body = ListenerBody {
        settings: &settings,
        description: &description,
        instance_pool: None,
    };
    let updated = |inventory: &Inventory, _| running(inventory, new, &description);
    let call = Call::put(iam::UPDATE_LISTENER, path, &body);
    api.write(&call, updated).await
}

async fn delete_listener(api: &Api, nlb: Uuid, id: Uuid) -> Result<(), CloudError> {
    let gone = |inventory: &Inventory, _| {
        let marked = inventory.get(nlb);
        let mut listeners = marked.iter().flat_map(|marked| &marked.nlb.services);
        listeners.all(|listener| listener.id != id).then_some(())
    };
    let call = Call::delete(iam::DELETE_LISTENER, listener_path(nlb, id));
    api.write(&call, gone).await
}

fn listener_path(nlb: Uuid, id: Uuid) -> String {
    format!("load-balancer/{nlb}/service/{id}")
}

fn stored_description(listener: &Listener, mark: Option<&Mark>) -> String {
    let overruled_name = listener.overruled_name.as_deref();
    match mark {
        Some(mark) => marks::marked_description(&listener.description, &mark.owner, overruled_name),
        None => listener.description.clone(),
    }
}

/// Finds the listener in the list, once it runs as desired and with this stored description.
fn running(inventory: &Inventory, desired: &Listener, description: &str) -> Option<Listener> {
    let mut services = inventory.get(desired.nlb.id?)?.nlb.services.iter();
    let service = services.find(|service| service.settings.has_port_of(&desired.settings))?;
    let listener = Listener {
        // It is a part of the mark, which the description is compared for.
        overruled_name: desired.overruled_name.clone(),
        // It is no state of the cloud's, but the fields that are compared below carry it.
        follows_new_policy: desired.follows_new_policy,
        ..Listener::of(service, desired.nlb)
    };
    let is_as_desired = service.state == State::Working
        && service.description.trim() == description
        && listener.fields() == desired.fields();
    is_as_desired.then_some(listener)
}

/// The role of the vendor's controller may not reset a field. One space then stands for nothing.
async fn clear_description(
    api: &Api,
    path: &str,
    reset: Action,
    update: Action,
    is_clear: impl Fn(&Inventory) -> bool,
) -> Result<(), CloudError> {
    let cleared = |inventory: &Inventory, _| is_clear(inventory).then_some(());
    let call = Call::delete(reset, format!("{path}/description"));
    if if_allowed(api.write(&call, cleared).await)?.is_none() {
        let call = Call::put(update, path, &DescriptionBody { description: " " });
        api.write(&call, cleared).await?;
    }
    Ok(())
}
