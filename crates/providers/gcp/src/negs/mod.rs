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
use trimtab_core::{Field, Found, Key, Link, Mark, Problems, Resource, Role, ServiceName, Traffic};

use self::attachment::Attachment;
use self::batch::Batches;
pub(crate) use self::batch::operation as backend_service_operation;
use self::exposure::{Exposure, GroupStatus};
use self::groups::{Endpoints, ListedGroup, SLICES};
use self::request::Request;
use self::template::Template;
use crate::Gcp;
use crate::custom::BACKEND_SERVICE;
use crate::names::Path;

/// The names and defaults are autoneg's.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "negs")]
pub(crate) struct Options {
    /// Attach network endpoint groups to the backend services that Services name
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub(crate) enable_autoneg: bool,
    /// Also make the groups and keep their endpoints, on a cluster that is not GKE
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub(crate) manage_negs: bool,
    /// Names a backend service that the Service does not: {namespace}, {name}, {port} and {hash}, joined by hyphens
    #[arg(long, value_name = "TEMPLATE", default_value = "{name}-{port}")]
    default_backendservice_name: Template,
    /// Let Services name their backend services; otherwise the template always does
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    enable_custom_service_names: bool,
    /// Detach the groups when the annotations go; otherwise they are left and forgotten
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    deregister_negs_on_annotation_removal: bool,
    /// For entries that give neither a rate nor connections
    #[arg(long, value_name = "RATE", default_value_t = 0.0, value_parser = entry::amount)]
    max_rate_per_endpoint: f64,
    /// For entries that give neither, if there is no default rate
    #[arg(long, value_name = "COUNT", default_value_t = 0.0, value_parser = entry::amount)]
    max_connections_per_endpoint: f64,
    /// Attach only for Services of these namespaces [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
}

pub(crate) struct Negs {
    gcp: Arc<Gcp>,
    backend_services: SharedReads<Path, Option<Value>>,
    groups: SharedRead<Vec<ListedGroup>>,
    batches: Batches,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Attachment(Attachment),
    Group(Path),
    Endpoints(Endpoints),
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
        namespaces.is_empty() || namespaces.iter().any(|it| it.trim() == service.name().namespace)
    }

    fn is_asked_by(&self, service: &Object) -> bool {
        request::is_asked_by(service)
            || (self.options().manage_negs
                && (exposure::is_users(service)
                    || (self.leaves_attached(service) && exposure::has_ports(service))))
    }

    fn related(&self) -> Vec<Related> {
        let concerns = |slice: &Object| {
            Some(ServiceName {
                name: slice.label(groups::SERVICE_LABEL).unwrap_or_default().to_owned(),
                ..slice.name()
            })
        };
        let slices = self.options().manage_negs.then_some(Related { kind: SLICES, concerns });
        slices.into_iter().chain([Related { kind: BACKEND_SERVICE, concerns: |_| None }]).collect()
    }

    async fn survey(&self, visit: &Visit<'_>) -> Result<Draft<Part, Notes>, Problems> {
        let service = visit.object;
        let mut draft = Draft {
            existing: Vec::new(),
            wanted: Vec::new(),
            problems: Problems::default(),
            first: Annotations::new(),
            notes: Notes::default(),
        };
        // Nothing that the annotations say may stand in the way of a deletion.
        if !visit.is_leaving {
            let request = Request::parse(service, self.options(), &self.gcp.project);
            let exposure = Exposure::of(
                service,
                request.as_ref().ok().filter(|_| !self.leaves_attached(service)),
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
            draft.first.extend(exposure.meanwhile().map(|value| (keys::EXPOSED, value)));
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
        existing: &[Found<Part>],
        is_settled: bool,
    ) -> Conclusion {
        let mut annotations = Annotations::new();
        if is_settled {
            let attachments = existing.iter().filter_map(|found| found.resource.attachment());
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
                    notes.status.annotation(visit.object).map(|value| (keys::GROUP_STATUS, value)),
                );
            }
            look_again = !visit.is_paused && self.open_gates(visit, &notes).await;
        }
        Conclusion { annotations, look_again, ..Conclusion::default() }
    }
}

#[async_trait]
impl Operations for Negs {
    type Resource = Part;

    async fn create(&self, wanted: &Part, mark: &Mark) -> Result<Part, CloudError> {
        match wanted {
            Part::Attachment(new) => self.attach(None, Some(new)).await,
            Part::Group(path) => self.create_group(path, mark).await,
            Part::Endpoints(new) => self.set_endpoints(None, new).await,
        }
        .map(|()| wanted.clone())
    }

    async fn update(
        &self,
        existing: &Part,
        wanted: &Part,
        _: Option<&Mark>,
    ) -> Result<Part, CloudError> {
        match (existing, wanted) {
            (Part::Attachment(old), Part::Attachment(new)) => {
                self.attach(Some(old), Some(new)).await
            }
            (Part::Endpoints(old), Part::Endpoints(new)) => {
                self.set_endpoints(Some(old), new).await
            }
            _ => Ok(()),
        }
        .map(|()| wanted.clone())
    }

    async fn delete(&self, existing: &Part) -> Result<(), CloudError> {
        match existing {
            Part::Attachment(old) => self.attach(Some(old), None).await,
            Part::Group(path) => {
                self.gcp.api.delete("networkEndpointGroups.delete", path).await.map_err(Into::into)
            }
            // The group may stay, if another tool has attached it, and must not keep dead pods.
            Part::Endpoints(old) => {
                self.set_endpoints(
                    Some(old),
                    &Endpoints { group: old.group.clone(), members: BTreeMap::new() },
                )
                .await
            }
        }
    }
}

fn group_key(kind: &str, group: &Path) -> Key {
    Key::new(format!("{kind} {}/{}", group.part("zones").unwrap_or_default(), group.name()))
}

impl Part {
    fn attachment(&self) -> Option<&Attachment> {
        if let Self::Attachment(attachment) = self { Some(attachment) } else { None }
    }
}

impl Resource for Part {
    fn key(&self) -> Key {
        match self {
            Self::Attachment(attachment) => Key::new(format!("backends of {}", attachment.service)),
            Self::Group(path) => group_key("endpoint group", path),
            Self::Endpoints(endpoints) => group_key("endpoints of", &endpoints.group),
        }
    }

    fn role(&self) -> Role {
        Role(Negs::CHARTER.condition)
    }

    fn label(&self) -> String {
        self.key().to_string()
    }

    fn fields(&self) -> Vec<Field> {
        match self {
            Self::Attachment(attachment) => attachment.fields(),
            Self::Group(_) => Vec::new(),
            Self::Endpoints(endpoints) => endpoints.fields(),
        }
    }

    fn traffic(&self) -> Traffic {
        Traffic::Supports
    }

    fn links(&self) -> Vec<Link> {
        let groups: Vec<_> = match self {
            Self::Attachment(attachment) => attachment.backends.keys().collect(),
            Self::Group(_) => Vec::new(),
            Self::Endpoints(endpoints) => vec![&endpoints.group],
        };
        groups.into_iter().map(|group| Link::holds(group_key("endpoint group", group))).collect()
    }
}
