//! One look at all Gateways. It writes only what differs, so at rest it writes nothing.

use crate::kind::Kind;
use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use trimtab_core::ObjectName;

use crate::api::{Class, Gateway, SLICE, items, label, name_of, owning_gateway};
use crate::binding::{self, Port};
use crate::cache::Snapshot;
use crate::service::{self, CLOUD_LABEL, Order};
use crate::status::{self, Provision, Refusal};
use crate::writer::{Failure, Writer};
use crate::{Settings, slices};

const WRITES_AT_ONCE: usize = 8;

pub(crate) struct Round<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) snapshot: &'a Snapshot<'a>,
    pub(crate) writer: &'a Writer,
}

/// One failure keeps no other write from being tried.
async fn all(
    work: impl IntoIterator<Item = impl Future<Output = Result<(), Failure>>>,
) -> Result<(), Failure> {
    stream::iter(work)
        .buffer_unordered(WRITES_AT_ONCE)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect()
}

impl Round<'_> {
    pub(crate) async fn run(&self) -> Result<(), Failure> {
        let Self {
            snapshot,
            writer,
            settings,
        } = self;
        let gateways = snapshot
            .gateways
            .iter()
            .filter(|it| self.class_of(it).is_some_and(|class| self.serves(class)));
        let gateways: Vec<_> = gateways
            .map(|it| (it, binding::ports(it, snapshot)))
            .collect();
        let (classes, controller) = (
            snapshot.classes.iter().filter(|class| self.serves(class)),
            settings.controller_name(),
        );
        let outcomes = [
            all(gateways
                .iter()
                .map(|(gateway, ports)| self.serve(gateway, ports)))
            .await,
            all(classes.map(|class| writer.set_status(class, status::of_class(class, snapshot))))
                .await,
            all(snapshot.routes.iter().map(|route| {
                writer.set_status(
                    route,
                    status::of_route(route, &gateways, &controller, snapshot),
                )
            }))
            .await,
            all(snapshot
                .services
                .all()
                .iter()
                .map(|it| self.sweep(Kind::SERVICE, it)))
            .await,
            all(snapshot
                .slices
                .values()
                .flatten()
                .map(|it| self.sweep(SLICE, it)))
            .await,
        ];
        outcomes.into_iter().collect()
    }

    fn class_of(&self, gateway: &Gateway) -> Option<&Class> {
        self.snapshot
            .classes
            .iter()
            .find(|class| class.name.name == gateway.spec.gateway_class_name)
    }

    fn serves(&self, class: &Class) -> bool {
        class.spec.controller_name == self.settings.controller_name()
    }

    async fn serve(&self, gateway: &Gateway, ports: &[Port<'_>]) -> Result<(), Failure> {
        let Self {
            snapshot,
            writer,
            settings,
        } = self;
        let Some(class) = self
            .class_of(gateway)
            .filter(|_| gateway.metadata.deletion_timestamp.is_none())
        else {
            return Ok(());
        };
        let name = service::name(&gateway.name);
        let found = snapshot.services.get(&name);
        let live = found
            .as_deref()
            .filter(|it| service::is_gateways(it, gateway, settings));
        let provision = match (Order {
            settings,
            class,
            gateway,
            ports,
            live,
        })
        .desire(snapshot)
        {
            Err(refusal) => Provision::Invalid(refusal),
            Ok(_) if found.is_some() && live.is_none() => Provision::Hindered(Refusal::new(
                "Conflict",
                format!(
                    "the Service {name} is not this Gateway's: delete it, or rename the Gateway"
                ),
            )),
            Ok(desired) => match writer.apply(Kind::SERVICE, &name, desired, live).await {
                Ok(()) => Provision::Applied,
                Err(Failure::Refused(why)) => Provision::Invalid(Refusal::new(
                    "InvalidParameters",
                    format!("Kubernetes refuses the Service: {why}"),
                )),
                Err(Failure::Forbidden(why)) => Provision::Hindered(Refusal::new(
                    "NoResources",
                    format!("Kubernetes refuses the Service: {why}"),
                )),
                Err(Failure::Passing) => return Err(Failure::Passing),
            },
        };
        // Endpoints are followed also while the Service stays as it was.
        let mirrored = match live {
            Some(live) => self.mirror(gateway, ports, live).await,
            None => Ok(()),
        };
        if writer.has_just_changed(Kind::SERVICE, &name).await {
            // The Service's condition is still about what it asked for before.
            return Err(Failure::Passing);
        }
        writer
            .set_status(
                gateway,
                status::of_gateway(gateway, ports, &provision, live),
            )
            .await
            .and(mirrored)
    }

    /// New slices come before old ones go, so that a listener is not left without endpoints.
    async fn mirror(
        &self,
        gateway: &Gateway,
        ports: &[Port<'_>],
        live: &DynamicObject,
    ) -> Result<(), Failure> {
        let (
            Self {
                snapshot,
                writer,
                settings,
            },
            service,
        ) = (self, &name_of(&live.metadata));
        let desired = slices::desire(gateway, ports, settings, snapshot);
        let existing = || {
            snapshot
                .slices
                .get(service)
                .into_iter()
                .flatten()
                .filter(|it| service::is_gateways(it, gateway, settings))
        };
        let apply = async |(name, slice): (&String, &Value)| {
            let live = existing()
                .find(|it| it.name_any() == *name)
                .map(AsRef::as_ref);
            writer
                .apply(
                    SLICE,
                    &ObjectName {
                        name: name.clone(),
                        ..service.clone()
                    },
                    slice.clone(),
                    live,
                )
                .await
        };
        let applied = all(desired.iter().map(apply)).await;
        // A port that the Service keeps after an edit that was refused keeps its endpoints too.
        let is_left_as_it_was = |port: &Value| {
            items(&live.data["spec"]["ports"])
                .iter()
                .any(|it| it["name"] == *port)
                && ports
                    .iter()
                    .all(|it| !it.is_valid() || *port != it.listener.port_name())
        };
        let stale = existing().filter(|it| {
            !desired.contains_key(&it.name_any())
                && !is_left_as_it_was(&it.data["ports"][0]["name"])
        });
        applied.and(all(stale.map(|it| writer.delete(SLICE, it))).await)
    }

    /// Deletes an object of ours whose Gateway is gone, or is another controller's. A class that is merely missing costs no address.
    async fn sweep(&self, kind: Kind, object: &DynamicObject) -> Result<(), Failure> {
        let is_ours = label(&object.metadata, CLOUD_LABEL) == Some(self.settings.cloud)
            && object.metadata.deletion_timestamp.is_none();
        let Some(owner) = owning_gateway(&object.metadata).filter(|_| is_ours) else {
            return Ok(());
        };
        let is_unwanted = match self
            .snapshot
            .gateways
            .iter()
            .find(|it| it.metadata.uid.as_ref() == Some(&owner.uid))
        {
            Some(gateway) => self
                .class_of(gateway)
                .is_some_and(|class| !self.serves(class)),
            None => {
                !self
                    .writer
                    .has_gateway(&name_of(&object.metadata), &owner.uid)
                    .await?
            }
        };
        if is_unwanted {
            self.writer.delete(kind, object).await
        } else {
            Ok(())
        }
    }
}
