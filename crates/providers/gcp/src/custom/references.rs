//! Resolves a BackendService's references to objects and to cloud resources.

use std::time::Duration;

use tokio::time::timeout;
use trimtab_core::cloud::CloudError;
use trimtab_core::text::quoted;
use trimtab_core::{Context, Custom, Loan, Marking, Object, ObjectName, Problem, Problems};

use super::binding::{Binding, Settings};
use super::projects::Projects;
use super::specs::backend_service::BackendService;
use super::specs::common::{Placed, Reference};
use crate::api::Cause;
use crate::backend_services::loan;
use crate::names::{Path, is_name, project_id};

/// After a start, one kind may be listed this much later than another.
const FIRST_LIST: Duration = Duration::from_secs(15);

pub(super) struct Resolver<'a> {
    pub(super) context: &'a Context<'a, Custom<BackendService>>,
    pub(super) projects: &'a Projects,
}

impl Resolver<'_> {
    /// The resource that the reference in `field` means. `current` is the one that is in use.
    pub(super) async fn resolve<B: Binding>(
        &self,
        targets: &B,
        field: &str,
        reference: &Reference,
        current: Option<&Path>,
    ) -> Result<Path, Problems> {
        if let Some(name) = reference.object(&self.context.owner.object) {
            return Ok(self.object(targets, &name).await?);
        }
        let given = reference.external.as_deref().unwrap_or_default();
        let path = self.external(field, given, B::Kind::COLLECTION).await?;
        if current != Some(&path) {
            self.check_holder(targets, field, &path).await?;
        }
        Ok(path)
    }

    /// Checks a path that a user has given, since it goes into URLs, and normalises its project.
    pub(super) async fn external(
        &self,
        field: &str,
        given: &str,
        collection: &str,
    ) -> Result<Path, Problems> {
        let path = Path::of(given);
        if !is_in_collection(&path, collection) {
            return Err(Problems::from(Problem::invalid(format!(
                "{field}: {} is not allowed: use a URL or a path of the form \
                 projects/PROJECT/…/{collection}/NAME",
                quoted(given)
            ))));
        }
        let path = self.projects.normalised(&path).await?;
        self.projects.check(field, &path)?;
        Ok(path)
    }

    async fn object<B: Binding>(&self, targets: &B, name: &ObjectName) -> Result<Path, Problem> {
        let context = self.context;
        // This comes first, so that no message tells whether another namespace has such an object.
        let of_another_namespace = Loan {
            names: vec![name.to_string(), name.name.clone()],
            marking: Marking::Unreadable,
        };
        if name.namespace != context.owner.object.namespace
            && !context.may_borrow(&of_another_namespace)
        {
            return Err(context.refusal(&name.to_string()));
        }

        let kind = B::REGISTRATION.name;
        if timeout(FIRST_LIST, targets.cache().filled()).await.is_err() {
            let message =
                format!("cannot list the objects of the kind {kind}: check trimtab's RBAC");
            return Err(Problem::cloud(message));
        }
        let Some(target) = targets.cache().get(name) else {
            let message = format!("the {kind} {name} does not exist: create it");
            return Err(Problem::missing(message));
        };
        let condition = target.condition(B::REGISTRATION.condition);
        let is_ready = condition.is_some_and(|ready| ready.status == "True");
        // One that is being deleted waits for this object to let go of it.
        let is_leaving = target.metadata.is_deleting && target.status.fields != Default::default();
        let is_upcoming = context.is_from_file && condition.is_none();
        if !(is_ready || is_leaving || is_upcoming) {
            let message = format!("the {kind} {name} is not ready: see its Ready condition");
            return Err(Problem::missing(message));
        }
        Ok(B::Kind::path(&target, self.projects.home()))
    }

    /// Using another namespace's resource would borrow its identity, and hold back its deletion.
    async fn check_holder<B: Binding>(
        &self,
        targets: &B,
        field: &str,
        path: &Path,
    ) -> Result<(), Problems> {
        let context = self.context;
        let marking = match targets.read(&context.owner.cluster, path).await {
            Ok(Some(target)) => target.marking,
            Ok(None) => {
                let noun = B::Settings::NOUN;
                return Err(Problems::from(Problem::missing(format!(
                    "{field}: the {noun} {path} does not exist: create it, or name another"
                ))));
            }
            // A role that may not read such resources cannot have made one for any namespace.
            Err(error) if is_forbidden(&error) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if context.is_foreign(&marking) && !context.may_borrow(&loan(path, marking)) {
            return Err(context.refusal(path.name()).into());
        }
        Ok(())
    }
}

fn is_forbidden(error: &CloudError) -> bool {
    Cause::of(error) == Some(Cause::Forbidden)
}

fn is_in_collection(path: &Path, collection: &str) -> bool {
    let text = path.to_string();
    let segments: Vec<&str> = text.split('/').collect();
    let (project, kind, name) = match segments[..] {
        ["projects", project, "global", kind, name] => (project, kind, name),
        [
            "projects",
            project,
            "regions" | "locations",
            place,
            kind,
            name,
        ] if is_name(place) => (project, kind, name),
        _ => return false,
    };
    let consists_of =
        |text: &str, is_allowed: fn(char) -> bool| !text.is_empty() && text.chars().all(is_allowed);
    let is_project = consists_of(project, |c| c.is_ascii_digit()) || project_id(project).is_ok();
    let is_id = consists_of(name, |c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    is_project && kind == collection && is_id
}
