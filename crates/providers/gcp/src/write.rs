//! Single writes. Each returns once it has taken effect.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::{CloudWriter, ClusterId, Mark, Marking, Owner};

use crate::api::Cause;
use crate::api::compute::{self, Insert, Metadata, NetworkEndpoint, Object, Patch};
use crate::cloud::Gcp;
use crate::error_cache::Fact;
use crate::gcloud;
use crate::marks::{self, Description};
use crate::names::Path;
use crate::resource::address::{Address, Reservation};
use crate::resource::group::{Group, Members};
use crate::resource::{Item, Spec};

#[async_trait]
impl CloudWriter for Gcp {
    type Resource = Item;

    async fn create(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        let just_created = Fact::JustCreated(desired.path.clone());
        if self.error_cache.knows(&just_created) {
            return Ok(desired.clone());
        }
        let network = &self.site()?.network;
        let outcome = match &desired.spec {
            Spec::Address(address) => self.insert(desired, mark, address.body()).await,
            Spec::Rule(rule) => self.insert(desired, mark, rule.body(network)).await,
            Spec::Backend(backend) => self.insert(desired, mark, backend.body()).await,
            Spec::Group(group) => self.insert(desired, mark, group.body(network)).await,
            Spec::Members(members) => self.set_members(desired, &BTreeSet::new(), members).await,
            Spec::Check(check) => self.insert(desired, mark, check.body()).await,
            Spec::Firewall(firewall) => {
                let write = self.insert(desired, mark, firewall.body(network));
                let command = gcloud::write(network, None, desired, Some(mark));
                self.write_firewall(Box::pin(write), command, None).await
            }
        };
        outcome?;
        if desired.is_shared {
            self.error_cache.learn(just_created);
        }
        // It exists now, so a later failure must not pass for a create that had no effect.
        let created = self.finish_create(desired, mark).await;
        created.map_err(|error| error.with_kind(ErrorKind::Uncertain))
    }

    async fn update(
        &self,
        existing: &Item,
        desired: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        let mut item = Item {
            path: existing.path.clone(),
            ..desired.clone()
        };
        match (&existing.spec, &desired.spec) {
            (Spec::Address(address), _) if address.reservation == Reservation::Ephemeral => {
                if let Some(mark) = mark {
                    item.spec = existing.spec.clone();
                    return self.create(&item, mark).await;
                }
            }
            (Spec::Address(_), _) => self.set_labels(&item, mark).await?,
            (Spec::Rule(old), Spec::Rule(new)) => {
                if old.global_access != new.global_access {
                    let patch = |live: Metadata| Some(new.patch(live.fingerprint));
                    self.api.patch(&item.path, patch).await?;
                }
                self.set_labels(&item, mark).await?;
            }
            (Spec::Backend(old), Spec::Backend(new)) => {
                self.patch(&item, mark, |live| new.patch(old, live)).await?;
            }
            (Spec::Members(old), Spec::Members(new)) => {
                self.set_members(&item, &old.instances, new).await?;
            }
            (_, Spec::Check(new)) => self.patch(&item, mark, |live| new.patch(&live)).await?,
            (Spec::Firewall(old), Spec::Firewall(new)) => {
                let network = &self.site()?.network;
                let write = self.patch(&item, mark, |live| new.patch(network, old, live));
                let command = gcloud::write(network, Some(existing), desired, mark);
                self.write_firewall(Box::pin(write), command, None).await?;
            }
            // Nothing of a group can change, not even its mark.
            _ => {}
        }
        Ok(item)
    }

    async fn delete(&self, existing: &Item) -> Result<(), CloudError> {
        let path = &existing.path;
        self.error_cache.forget(&Fact::JustCreated(path.clone()));
        let outcome = match &existing.spec {
            // Endpoints go with their group, and an ephemeral address with its rule.
            Spec::Members(_) => Ok(()),
            Spec::Address(address) if address.reservation == Reservation::Ephemeral => Ok(()),
            Spec::Firewall(_) => {
                let command = Some(gcloud::delete(path));
                let write = self.api.delete(path);
                self.write_firewall(Box::pin(write), command, Some(path))
                    .await
            }
            _ => self.api.delete(path).await,
        };
        match outcome {
            Err(error) if existing.is_shared && Cause::of(&error) == Some(Cause::InUse) => {
                self.error_cache.learn(Fact::InUse(path.clone()));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        let inventory = self.inventory(Instant::now()).await?;
        Ok(inventory.owners().cloned().collect())
    }
}

impl Gcp {
    async fn insert(
        &self,
        item: &Item,
        mark: &Mark,
        spec: impl Serialize,
    ) -> Result<(), CloudError> {
        let body = Insert {
            name: item.path.name(),
            description: item.description(Description::default(), Some(mark)),
            spec,
        };
        let taken = match self.api.insert(&item.path.collection(), &body).await {
            Err(error) if Cause::of(&error) == Some(Cause::AlreadyExists) => error,
            outcome => return outcome,
        };
        let live: Metadata = self.api.read(&item.path).await?;
        match marks::read(&Description::parse(&live.description), &live.labels) {
            // Another Service has just created it.
            Marking::Shared(cluster) if item.is_shared && cluster == mark.owner.cluster => Ok(()),
            // The plan was made from a list that lagged, and has to be made again.
            marking if marking.digest() == Some(mark.owner.digest()) => {
                Err(taken.with_kind(ErrorKind::Uncertain))
            }
            _ => Err(taken),
        }
    }

    /// An insert ignores labels, and does not say which IP it has reserved.
    async fn finish_create(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        if !desired.labels.is_empty() {
            self.set_labels(desired, Some(mark)).await?;
        }
        let mut created = desired.clone();
        if let Spec::Address(address) = &mut created.spec {
            let live: Object<compute::Address> = self.api.read(&desired.path).await?;
            *address = Address::read(&live.spec);
        }
        Ok(created)
    }

    /// Sends the managed fields and the mark, so that what others have set survives.
    async fn patch<Live: DeserializeOwned, Body: Serialize>(
        &self,
        item: &Item,
        mark: Option<&Mark>,
        body: impl Fn(Live) -> Body,
    ) -> Result<(), CloudError> {
        let patch = |live: Object<Live>| {
            let description = Description::parse(&live.metadata.description);
            Some(Patch {
                fingerprint: live.metadata.fingerprint,
                description: Some(item.description(description, mark)),
                spec: body(live.spec),
            })
        };
        self.api.patch(&item.path, patch).await
    }

    async fn set_labels(&self, item: &Item, mark: Option<&Mark>) -> Result<(), CloudError> {
        let labels = |live: &Metadata| {
            let description = Description::parse(&live.description);
            marks::labels(&live.labels, &item.labels, &description, mark)
        };
        self.api.set_labels(&item.path, labels).await
    }

    /// Carries out `write`, or if it is not ours to do, fails with the command that does it.
    ///
    /// The next plan then leaves the rule alone, so that the rest of the work goes on.
    async fn write_firewall(
        &self,
        write: impl Future<Output = Result<(), CloudError>>,
        command: Option<String>,
        deleted: Option<&Path>,
    ) -> Result<(), CloudError> {
        if self.options.manage_firewalls {
            let is_shared_vpc = self.site()?.is_shared_vpc();
            match write.await {
                Err(error) if is_shared_vpc && Cause::of(&error) == Some(Cause::Forbidden) => {
                    self.error_cache.learn(Fact::FirewallsForbidden);
                }
                outcome => return outcome,
            }
        }
        if let Some(path) = deleted {
            self.error_cache.learn(Fact::Undeletable(path.clone()));
        }
        let command = command.unwrap_or_default();
        let message = format!("only the network's administrators may: {command}");
        Err(CloudError::new(ErrorKind::Unavailable, message))
    }

    /// Attaches before it detaches. If an instance is refused, nothing is detached, and the next
    /// plan chooses another in its place.
    async fn set_members(
        &self,
        item: &Item,
        old: &BTreeSet<String>,
        new: &Members,
    ) -> Result<(), CloudError> {
        let joining: Vec<_> = new.instances.difference(old).map(endpoint).collect();
        let leaving: Vec<_> = old.difference(&new.instances).map(endpoint).collect();
        if !joining.is_empty() {
            self.attaches.note(&item.path);
        }
        let mut outcome = Ok(());
        for refused in self.api.attach_endpoints(&item.path, &joining).await? {
            let retry = self.attach_again(&item.path, &new.group, refused.endpoint);
            if !retry.await? {
                outcome = Err(refused.error.with_kind(ErrorKind::Unavailable));
            }
        }
        outcome?;
        self.api.detach_endpoints(&item.path, &leaving).await
    }

    /// Finds out which instance a refusal is about, and remembers it. Returns whether the instance
    /// has come back meanwhile, and is attached after all.
    async fn attach_again(
        &self,
        path: &Path,
        group: &Group,
        endpoint: NetworkEndpoint,
    ) -> Result<bool, CloudError> {
        // The endpoint may be refused only until its earlier connections have drained.
        if self.api.is_draining(path, &endpoint) {
            return Ok(false);
        }
        let name = endpoint.instance.clone();
        let instance = self.site()?.zonal(&group.zone, "instances").join(&name);
        let id = self.id_of(&instance, Instant::now()).await.ok().flatten();
        if id.is_some()
            && self
                .api
                .attach_endpoints(path, &[endpoint])
                .await?
                .is_empty()
        {
            return Ok(true);
        }
        self.error_cache.refuse((group.clone(), name), id);
        Ok(false)
    }
}

fn endpoint(instance: impl ToString) -> NetworkEndpoint {
    NetworkEndpoint {
        instance: instance.to_string(),
        ..NetworkEndpoint::default()
    }
}
