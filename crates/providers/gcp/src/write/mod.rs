//! Single writes. Each returns once its operation has ended.

mod error_cache;

use serde_json::{Value, json};
use trimtab_core::Mark;
use trimtab_core::cloud::{CloudError, ErrorKind};

pub(crate) use self::error_cache::ErrorCache;
use self::error_cache::Lesson;
use crate::Gcp;
use crate::api::json::{items, text};
use crate::api::{Call, Cause, Refusal};
use crate::desire::firewalls::command;
use crate::inventory::{Entry, labels_of};
use crate::marks::{self, Marking};
use crate::resource::firewall::OTHER_SOURCES;
use crate::resource::group::Members;
use crate::resource::{Item, Spec};

/// The API's names for the methods of one kind of resource.
struct Methods {
    get: &'static str,
    insert: &'static str,
    patch: &'static str,
    set_labels: &'static str,
    delete: &'static str,
}

fn methods(item: &Item) -> Methods {
    macro_rules! of {
        ($kind:literal) => {
            Methods {
                get: concat!($kind, ".get"),
                insert: concat!($kind, ".insert"),
                patch: concat!($kind, ".patch"),
                set_labels: concat!($kind, ".setLabels"),
                delete: concat!($kind, ".delete"),
            }
        };
    }
    match item.spec {
        Spec::Address(_) => of!("addresses"),
        Spec::Rule(_) => of!("forwardingRules"),
        Spec::Backend(_) => of!("regionBackendServices"),
        Spec::Group(_) | Spec::Members(_) => of!("networkEndpointGroups"),
        Spec::Check(_) if item.path.part("regions").is_some() => of!("regionHealthChecks"),
        Spec::Check(_) => of!("healthChecks"),
        Spec::Firewall(_) => of!("firewalls"),
    }
}

fn description(old: &str, item: &Item, mark: Option<&Mark>) -> Value {
    let tags = item
        .spec
        .firewall()
        .map_or(&[][..], |firewall| &firewall.tags);
    json!(marks::description(old, mark, item.is_shared, tags))
}

impl Gcp {
    pub(crate) async fn insert(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        let network = &self.site.network;
        let mut body = match &desired.spec {
            Spec::Members(members) => {
                return self
                    .set_members(desired, &Members::default(), members)
                    .await
                    .map(|()| desired.clone());
            }
            _ if desired.is_shared
                && self
                    .error_cache
                    .knows(&Lesson::JustMade(desired.path.clone())) =>
            {
                return Ok(desired.clone());
            }
            Spec::Address(address) => address.body(),
            Spec::Rule(rule) => rule.body(network),
            Spec::Backend(backend) => backend.body(None),
            Spec::Group(group) => group.body(network),
            Spec::Check(check) => check.body(&Value::Null),
            Spec::Firewall(firewall) => firewall.body(network, std::iter::empty()),
        };
        (body["name"], body["description"]) = (
            json!(desired.path.name()),
            description("", desired, Some(mark)),
        );
        match self
            .api
            .write(Call::post(
                methods(desired).insert,
                &desired.path.collection(),
                &body,
            ))
            .await
        {
            Err(Refusal {
                cause: Cause::AlreadyExists,
                error,
            }) => self.confirm_ours(desired, mark, error).await?,
            outcome => outcome?,
        }
        if desired.is_shared {
            self.error_cache
                .learn(Lesson::JustMade(desired.path.clone()));
        }
        // It exists now, so a later failure must not pass for a create that had no effect.
        self.finish_insert(desired, mark)
            .await
            .map_err(|error| CloudError::new(ErrorKind::Uncertain, error.to_string()))
    }

    /// A shared resource that another pass has made will do. One of our own means that the plan was
    /// made from a list that lagged, and has to be made again.
    async fn confirm_ours(
        &self,
        desired: &Item,
        mark: &Mark,
        taken: CloudError,
    ) -> Result<(), CloudError> {
        match Entry::read(&self.live(desired).await?).map(|entry| entry.marking) {
            Some(Marking::Shared(cluster))
                if desired.is_shared && cluster == mark.owner.cluster =>
            {
                Ok(())
            }
            Some(Marking::Service { digest, .. }) if digest == mark.owner.digest() => {
                Err(CloudError::new(ErrorKind::Uncertain, taken.to_string()))
            }
            _ => Err(taken),
        }
    }

    async fn finish_insert(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        // An insert ignores labels.
        if !desired.labels.is_empty() {
            self.with_fingerprint(desired, |live| {
                self.set_labels(desired, desired, live, Some(mark))
            })
            .await?;
        }
        let mut made = desired.clone();
        if desired.spec.address().is_some() {
            made.spec =
                Entry::read(&self.live(desired).await?).map_or(made.spec, |entry| entry.spec);
        }
        Ok(made)
    }

    pub(crate) async fn change(
        &self,
        old: &Item,
        new: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        let changed = Item {
            path: old.path.clone(),
            ..new.clone()
        };
        match (&old.spec, &new.spec, mark) {
            (Spec::Address(address), _, Some(mark)) if address.is_ephemeral => {
                return self
                    .insert(
                        &Item {
                            spec: old.spec.clone(),
                            ..changed
                        },
                        mark,
                    )
                    .await;
            }
            (Spec::Members(before), Spec::Members(after), _) => {
                self.set_members(old, before, after).await?
            }
            (Spec::Group(_), ..) => {}
            (Spec::Address(_), ..) => {
                self.with_fingerprint(old, |live| self.set_labels(old, new, live, mark))
                    .await?
            }
            (Spec::Rule(before), Spec::Rule(after), _) => {
                if before.global_access != after.global_access {
                    self.with_fingerprint(old, |live| self.patch(old, new, live, mark))
                        .await?;
                }
                self.with_fingerprint(old, |live| self.set_labels(old, new, live, mark))
                    .await?;
            }
            _ => {
                self.with_fingerprint(old, |live| self.patch(old, new, live, mark))
                    .await?
            }
        }
        Ok(changed)
    }

    pub(crate) async fn remove(&self, old: &Item) -> Result<(), CloudError> {
        // Endpoints go with their group, and an ephemeral address with its rule.
        if old.spec.members().is_some()
            || old
                .spec
                .address()
                .is_some_and(|address| address.is_ephemeral)
        {
            return Ok(());
        }
        self.error_cache.forget(&Lesson::JustMade(old.path.clone()));
        match self.api.delete(methods(old).delete, &old.path).await {
            Err(refusal) if refusal.cause == Cause::InUse && old.is_shared => {
                self.error_cache.learn(Lesson::InUse(old.path.clone()));
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    /// Turns a refused write of a host project's firewall rule into the command for its admins.
    pub(crate) fn explain(
        &self,
        error: CloudError,
        old: Option<&Item>,
        new: Option<(&Item, Option<&Mark>)>,
    ) -> CloudError {
        let is_firewall = old
            .or(new.map(|(new, _)| new))
            .is_some_and(|item| item.spec.firewall().is_some());
        if !(is_firewall
            && error.kind() == ErrorKind::Denied
            && error.to_string().contains(": 403 ")
            && self.site.is_shared_vpc())
        {
            return error;
        }
        self.error_cache.learn(Lesson::FirewallsOutOfReach);
        if let (Some(old), None) = (old, new) {
            self.error_cache
                .learn(Lesson::Undeletable(old.path.clone()));
        }
        let command = command(&self.site.network, old, new).unwrap_or_default();
        CloudError::new(
            ErrorKind::Unavailable,
            format!("only the host project may: {command}"),
        )
    }

    async fn live(&self, item: &Item) -> Result<Value, CloudError> {
        self.api
            .read(Call::get(methods(item).get, &item.path))
            .await
    }

    async fn with_fingerprint<F>(
        &self,
        item: &Item,
        write: impl Fn(Value) -> F,
    ) -> Result<(), CloudError>
    where
        F: Future<Output = Result<(), Refusal>>,
    {
        self.api
            .with_fingerprint(methods(item).get, &item.path, write)
            .await
    }

    /// A merge patch of the managed fields, so that what others set survives.
    async fn patch(
        &self,
        old: &Item,
        new: &Item,
        live: Value,
        mark: Option<&Mark>,
    ) -> Result<(), Refusal> {
        let mut body = match (&old.spec, &new.spec) {
            (_, Spec::Rule(rule)) => json!({"allowGlobalAccess": rule.global_access}),
            (Spec::Backend(before), Spec::Backend(after)) => after.body(Some((&live, before))),
            (_, Spec::Check(check)) => check.body(&live),
            (Spec::Firewall(before), Spec::Firewall(after)) => {
                let tags = items(&live["targetTags"]).map(|tag| text(tag).to_owned());
                let mut body = after.body(
                    &self.site.network,
                    tags.filter(|tag| !before.tags.contains(tag)),
                );
                OTHER_SOURCES
                    .iter()
                    .for_each(|field| body[field] = json!([]));
                body
            }
            _ => return Ok(()),
        };
        if new.spec.rule().is_none() {
            body["description"] = description(text(&live["description"]), new, mark);
        }
        if let Some(fingerprint) = live.get("fingerprint") {
            body["fingerprint"] = fingerprint.clone();
        }
        self.api
            .write(Call::patch(methods(old).patch, &old.path, &body))
            .await
    }

    async fn set_labels(
        &self,
        old: &Item,
        new: &Item,
        live: Value,
        mark: Option<&Mark>,
    ) -> Result<(), Refusal> {
        let before = labels_of(&live);
        let labels = marks::labels(
            &before,
            &new.labels,
            &marks::parse_description(text(&live["description"])),
            mark,
        );
        if labels == before {
            return Ok(());
        }
        let body = json!({"labels": labels, "labelFingerprint": live["labelFingerprint"]});
        self.api
            .write(Call::post(
                methods(old).set_labels,
                &old.path.join("setLabels"),
                &body,
            ))
            .await
    }

    /// One bad instance fails its whole batch. It is then found out, and left out of the next plan.
    async fn set_members(
        &self,
        Item {
            path: group, key, ..
        }: &Item,
        Members(old): &Members,
        Members(new): &Members,
    ) -> Result<(), CloudError> {
        let endpoint = |instance: &String| json!({"instance": instance});
        let is_refusal = |error: &CloudError| error.kind() == ErrorKind::Rejected;
        match self
            .api
            .move_endpoints(
                group,
                new.difference(old).map(endpoint).collect(),
                Vec::new(),
            )
            .await
        {
            Err(refusal) if is_refusal(&refusal) => {
                for instance in new.difference(old) {
                    if self
                        .api
                        .move_endpoints(group, vec![endpoint(instance)], Vec::new())
                        .await
                        .is_err_and(|it| is_refusal(&it))
                    {
                        self.error_cache
                            .learn(Lesson::Refused(key.clone(), instance.clone()));
                    }
                }
                Err(CloudError::new(ErrorKind::Unavailable, refusal.to_string()))
            }
            Err(error) => Err(error),
            Ok(()) => {
                self.api
                    .move_endpoints(
                        group,
                        Vec::new(),
                        old.difference(new).map(endpoint).collect(),
                    )
                    .await
            }
        }
    }
}
