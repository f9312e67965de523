//! Attaches a Service's standalone network endpoint groups (NEGs) to backend services, in place of
//! gke-autoneg-controller. With `--manage-negs` it also makes the groups.
//!
//! ```text
//! backend service (borrowed) ◀── attachment ──▶ groups ◀── their endpoints
//! ```

mod attachment;
mod batch;
mod entry;
mod exposure;
mod gates;
mod groups;
mod keys;
mod options;
mod part;
mod record;
mod request;
mod template;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use trimtab_core::cloud::{CloudError, SharedRead, SharedReads};
use trimtab_core::companion::{
    Annotations, Charter, Companion, Conclusion, Draft, Kind, Object, Operations, Related, Visit,
};
use trimtab_core::{Mark, ObjectName, Observed, Problems};

use self::batch::Batches;
pub(crate) use self::batch::operation as backend_service_operation;
use self::exposure::{Exposure, GroupStatus};
use self::groups::{Endpoints, ListedGroup, SLICES};
pub(crate) use self::options::Options;
use self::part::Part;
use self::request::Request;
use crate::Gcp;
use crate::custom::BACKEND_SERVICE;
use crate::names::Path;

pub(crate) struct Negs {
    gcp: Arc<Gcp>,
    backend_services: SharedReads<Path, Option<Value>>,
    groups: SharedRead<Vec<ListedGroup>>,
    batches: Batches,
}

/// What the survey has learnt that the conclusion needs.
#[derive(Default)]
pub(crate) struct Notes {
    request: Option<Request>,
    exposure: Option<Exposure>,
    status: GroupStatus,
    /// The endpoints as they were read, with their health.
    observed: Vec<Endpoints>,
    /// Pods that are not ready, by their IP.
    waiting_pods: BTreeMap<String, String>,
}

impl Negs {
    pub(crate) fn new(gcp: Arc<Gcp>) -> Self {
        Self {
            gcp,
            backend_services: SharedReads::default(),
            groups: SharedRead::default(),
            batches: Batches::default(),
        }
    }

    /// Whether the annotations are gone, and the groups are to stay exposed and attached all the same.
    fn leaves_attached(&self, service: &Object) -> bool {
        !service.is_deleting()
            && !request::is_asked_by(service)
            && !self.options().deregister_negs_on_annotation_removal
    }

    fn options(&self) -> &Options {
        &self.gcp.negs
    }
}

#[async_trait]
impl Companion for Negs {
    const CHARTER: &'static Charter = &Charter {
        kind: Kind::SERVICE,
        owner_prefix: "negs.",
        condition: "trimtab.dev/NEGsAttached",
        settled: "the endpoint groups are as the annotations ask",
        finalizer: "trimtab.dev/neg-cleanup",
        inherited_finalizers: &[keys::LONG_FORM, keys::LEGACY_FORM],
        follows_nodes: true,
    };

    type Notes = Notes;

    fn is_in_scope(&self, service: &Object) -> bool {
        let namespaces = &self.options().namespaces;
        namespaces.is_empty()
            || namespaces
                .iter()
                .any(|it| it.trim() == service.name().namespace)
    }

    fn is_asked_by(&self, service: &Object) -> bool {
        request::is_asked_by(service)
            || (self.options().manage_negs
                && (exposure::is_users(service)
                    || (self.leaves_attached(service) && exposure::has_ports(service))))
    }

    fn related(&self) -> Vec<Related> {
        let concerns = |slice: &Object| {
            Some(ObjectName {
                name: slice
                    .label(groups::SERVICE_LABEL)
                    .unwrap_or_default()
                    .to_owned(),
                ..slice.name()
            })
        };
        let slices = self.options().manage_negs.then_some(Related {
            kind: SLICES,
            concerns,
        });
        slices
            .into_iter()
            .chain([Related {
                kind: BACKEND_SERVICE,
                concerns: |_| None,
            }])
            .collect()
    }

    async fn survey(&self, visit: &Visit<'_>) -> Result<Draft<Part, Notes>, Problems> {
        let service = visit.object;
        let mut draft = Draft {
            existing: Vec::new(),
            desired: Vec::new(),
            problems: Problems::default(),
            first: Annotations::new(),
            notes: Notes::default(),
        };
        // A fault in the request must not stand in the way of a deletion.
        if !visit.is_leaving {
            let request = Request::parse(service, self.options(), &self.gcp.project);
            let exposure = Exposure::of(
                service,
                request
                    .as_ref()
                    .ok()
                    .filter(|_| !self.leaves_attached(service)),
            );
            draft.problems.extend(
                [request.as_ref().err(), exposure.as_ref().err()]
                    .into_iter()
                    .flatten()
                    .cloned()
                    .flatten(),
            );
            (draft.notes.request, draft.notes.exposure) = (request.ok(), exposure.ok());
        }
        if let Some(exposure) = &draft.notes.exposure {
            draft
                .first
                .extend(exposure.meanwhile().map(|value| (keys::EXPOSED, value)));
        }
        if self.options().manage_negs {
            self.survey_groups(visit, &mut draft).await?;
        } else if !visit.is_leaving {
            match GroupStatus::of(service) {
                Ok(status) => draft.notes.status = status,
                Err(problem) => draft.problems.push(problem),
            }
        }
        if !self.leaves_attached(service) {
            self.survey_attachments(visit, &mut draft).await?;
        }
        Ok(draft)
    }

    async fn conclude(
        &self,
        visit: &Visit<'_>,
        notes: Notes,
        existing: &[Observed<Part>],
        is_settled: bool,
    ) -> Conclusion {
        let mut annotations = Annotations::new();
        if is_settled {
            let attachments = existing
                .iter()
                .filter_map(|found| found.resource.attachment());
            annotations.extend(record::settled(
                visit,
                attachments,
                notes.request.as_ref(),
                &notes.status,
            ));
            let exposed = Exposure::settled(visit.object, notes.exposure.as_ref())
                .filter(|_| !self.leaves_attached(visit.object));
            annotations.extend(exposed.map(|value| (keys::EXPOSED, value)));
        }
        let mut look_again = false;
        if self.options().manage_negs {
            let exists = |group: Path| {
                existing
                    .iter()
                    .any(|found| matches!(&found.resource, Part::Group(path) if *path == group))
            };
            // Others read the status as proof, so it names only groups that exist.
            let all_exist = notes.status.paths(&self.gcp.project).all(exists);
            if all_exist && (is_settled || notes.exposure.is_some()) {
                annotations.extend(
                    notes
                        .status
                        .annotation(visit.object)
                        .map(|value| (keys::GROUP_STATUS, value)),
                );
            }
            look_again = !visit.is_paused && self.open_gates(visit, &notes).await;
        }
        Conclusion {
            annotations,
            look_again,
            ..Conclusion::default()
        }
    }
}

#[async_trait]
impl Operations for Negs {
    type Resource = Part;

    async fn create(&self, desired: &Part, mark: &Mark) -> Result<Part, CloudError> {
        match desired {
            Part::Attachment(new) => self.attach(None, Some(new)).await,
            Part::Group(path) => self.create_group(path, mark).await,
            Part::Endpoints(new) => self.set_endpoints(None, new).await,
        }
        .map(|()| desired.clone())
    }

    async fn update(
        &self,
        existing: &Part,
        desired: &Part,
        _: Option<&Mark>,
    ) -> Result<Part, CloudError> {
        match (existing, desired) {
            (Part::Attachment(old), Part::Attachment(new)) => {
                self.attach(Some(old), Some(new)).await
            }
            (Part::Endpoints(old), Part::Endpoints(new)) => {
                self.set_endpoints(Some(old), new).await
            }
            _ => Ok(()),
        }
        .map(|()| desired.clone())
    }

    async fn delete(&self, existing: &Part) -> Result<(), CloudError> {
        match existing {
            Part::Attachment(old) => self.attach(Some(old), None).await,
            Part::Group(path) => self
                .gcp
                .api
                .delete("networkEndpointGroups.delete", path)
                .await
                .map_err(Into::into),
            // The group may stay, if another tool has attached it, and must not keep dead pods.
            Part::Endpoints(old) => {
                self.set_endpoints(
                    Some(old),
                    &Endpoints {
                        group: old.group.clone(),
                        members: BTreeMap::new(),
                    },
                )
                .await
            }
        }
    }
}
