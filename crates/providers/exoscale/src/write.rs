//! Single writes. Each returns once the list shows its effect.

use serde_json::{Value, json};
use trimtab_core::cloud::{CloudError, ErrorKind, optional};
use trimtab_core::{Mark, Resource};
use uuid::Uuid;

use crate::api::model::{CheckMode, Id, State};
use crate::api::{Api, Call};
use crate::inventory::{Inventory, Lead};
use crate::marks::{self, ListenerMark};
use crate::resource::{Balancer, Item, Listener};

pub(crate) async fn create(api: &Api, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
    match desired {
        Item::Balancer(balancer) => create_nlb(api, balancer, mark).await.map(Item::Balancer),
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
        (Item::Balancer(old), Item::Balancer(new)) => {
            update_nlb(api, old, new, mark).await.map(Item::Balancer)
        }
        (Item::Listener(old), Item::Listener(new)) => update_listener(api, old, new, mark)
            .await
            .map(Item::Listener),
        _ => Err(CloudError::new(
            ErrorKind::Rejected,
            "an NLB and a listener cannot become each other",
        )),
    }
}

pub(crate) async fn delete(api: &Api, existing: &Item) -> Result<(), CloudError> {
    let nlb = known(existing.site().id)?;
    let deleted = match existing {
        Item::Balancer(_) => delete_nlb(api, nlb).await,
        Item::Listener(listener) => {
            let id = known(listener.id)?;
            let call = Call::delete(
                "delete-load-balancer-service",
                format!("load-balancer/{nlb}/service/{id}"),
            );
            let remains = |all: &Inventory| {
                all.get(nlb)
                    .is_some_and(|it| it.nlb.services.iter().any(|it| it.id == id))
            };
            api.write(&call, |all, _| (!remains(all)).then_some(()))
                .await
        }
    };
    optional(deleted).map(drop)
}

fn known(id: Option<Uuid>) -> Result<Uuid, CloudError> {
    id.ok_or_else(|| {
        CloudError::new(
            ErrorKind::Unavailable,
            "an ID that it needs is not known yet",
        )
    })
}

/// The API has refused empty strings, so an empty description is left out.
fn described(mut body: Value, description: &str) -> Value {
    if !description.is_empty() {
        body["description"] = description.into();
    }
    body
}

async fn create_nlb(api: &Api, desired: &Balancer, mark: &Mark) -> Result<Balancer, CloudError> {
    let labels = marks::join_labels(&desired.labels, &desired.foreign_labels, Some(mark));
    let body = described(
        json!({"name": desired.name, "labels": labels}),
        &desired.description,
    );
    let call = Call::post("create-load-balancer", "load-balancer", body);
    api.write(&call, |all, reference| {
        let lead = reference.map_or_else(|| Lead::Owner(mark.owner.digest()), Lead::Id);
        let made = all
            .follow([lead])
            .into_iter()
            .rfind(|it| it.marking.mark() == Some(mark))?;
        (made.nlb.state == State::Working && made.nlb.ip.is_some())
            .then(|| Balancer::of(&made.nlb, false))
    })
    .await
}

async fn update_nlb(
    api: &Api,
    old: &Balancer,
    new: &Balancer,
    mark: Option<&Mark>,
) -> Result<Balancer, CloudError> {
    let id = known(old.site.id)?;
    let path = format!("load-balancer/{id}");
    let read = |all: &Inventory| all.get(id).map(|marked| Balancer::of(&marked.nlb, false));
    if new.description.is_empty() && !old.description.is_empty() {
        let is_clear = |all: &Inventory| read(all).is_some_and(|now| now.description.is_empty());
        clear_description(
            api,
            &path,
            ["reset-load-balancer-field", "update-load-balancer"],
            is_clear,
        )
        .await?;
    }
    // An update replaces all labels, so others' are sent back.
    let labels = marks::join_labels(&new.labels, &old.foreign_labels, mark);
    let body = described(
        json!({"name": new.name, "labels": labels}),
        &new.description,
    );
    api.write(&Call::put("update-load-balancer", path, body), |all, _| {
        let now = read(all)
            .filter(|now| (&now.name, &now.description) == (&new.name, &new.description))?;
        (all.get(id)?.nlb.labels == labels).then_some(now)
    })
    .await
}

/// Another Service may have put a listener on it since the plan was made.
async fn delete_nlb(api: &Api, id: Uuid) -> Result<(), CloudError> {
    if api
        .nlb(id)
        .await?
        .is_some_and(|marked| !marked.nlb.services.is_empty())
    {
        return Err(CloudError::new(ErrorKind::Busy, "it still has listeners"));
    }
    let call = Call::delete("delete-load-balancer", format!("load-balancer/{id}"));
    api.write(&call, |all, _| all.get(id).is_none().then_some(()))
        .await
}

fn marked_description(listener: &Listener, mark: Option<&Mark>) -> String {
    let Some(Mark { owner, .. }) = mark else {
        return listener.description.clone();
    };
    let mark = ListenerMark {
        owner: owner.digest(),
        overruled_name: listener.overruled_name.clone(),
    };
    marks::signed(
        marks::join_description(&listener.description, Some(&mark)),
        &owner.object,
    )
}

/// The listener in the list, once it runs as wanted.
fn running(all: &Inventory, desired: &Listener, description: &str) -> Option<Listener> {
    let nlb = &all.get(desired.site.id?)?.nlb;
    let service = nlb
        .services
        .iter()
        .find(|it| it.settings.socket() == desired.settings.socket())?;
    let now = Listener {
        overruled_name: desired.overruled_name.clone(),
        ..Listener::of(service, desired.site)
    };
    let is_as_wanted =
        Item::Listener(now.clone()).fields() == Item::Listener(desired.clone()).fields();
    (service.state == State::Working && service.description.trim() == description && is_as_wanted)
        .then_some(now)
}

async fn add_listener(api: &Api, desired: &Listener, mark: &Mark) -> Result<Listener, CloudError> {
    let description = marked_description(desired, Some(mark));
    let mut body = described(json!(desired.settings), &description);
    body["instance-pool"] = json!(Id {
        id: known(desired.pool)?
    });
    let path = format!("load-balancer/{}/service", known(desired.site.id)?);
    let call = Call::post("add-service-to-load-balancer", path, body);
    api.write(&call, |all, _| running(all, desired, &description))
        .await
}

async fn update_listener(
    api: &Api,
    old: &Listener,
    new: &Listener,
    mark: Option<&Mark>,
) -> Result<Listener, CloudError> {
    let path = format!(
        "load-balancer/{}/service/{}",
        known(old.site.id)?,
        known(old.id)?
    );
    let description = marked_description(new, mark);
    if description.is_empty() {
        let operations = [
            "reset-load-balancer-service-field",
            "update-load-balancer-service",
        ];
        clear_description(api, &path, operations, |all| {
            running(all, old, "").is_some()
        })
        .await?;
    }
    let mut settings = new.settings.clone();
    if settings.healthcheck.mode == CheckMode::Https {
        settings
            .healthcheck
            .tls_sni
            .clone_from(&old.settings.healthcheck.tls_sni);
    }
    let call = Call::put(
        "update-load-balancer-service",
        path,
        described(json!(settings), &description),
    );
    api.write(&call, |all, _| running(all, new, &description))
        .await
}

/// The vendor controller's role may not reset a field. A single space then stands for nothing.
async fn clear_description(
    api: &Api,
    path: &str,
    [reset, update]: [&'static str; 2],
    is_clear: impl Fn(&Inventory) -> bool,
) -> Result<(), CloudError> {
    let outcome = |all: &Inventory, _| is_clear(all).then_some(());
    match api
        .write(&Call::delete(reset, format!("{path}/description")), outcome)
        .await
    {
        Err(error) if error.kind() == ErrorKind::Denied => {
            api.write(
                &Call::put(update, path, json!({"description": " "})),
                outcome,
            )
            .await
        }
        result => result,
    }
}
