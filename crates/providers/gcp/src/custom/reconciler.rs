//! Serves the objects of one kind, each of which stands for one cloud resource.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, SharedRead};
use trimtab_core::text::{listed, quoted};
use trimtab_core::{
    Cache, CloudWriter, ClusterId, Context, Custom, Desired, DesiredState, Mark, Marking, Object,
    Observed, Owner, Parsed, Problem, Problems, Proof, Reconciler, Record, Registration, Report,
    Scope, Status, Triggers,
};

use super::adoptions::Adoptions;
use super::binding::{Binding, ObjectContext, Remote, Settings};
use super::projects::Projects;
use super::specs::common::Placed;
use crate::backend_services::{empty_if_forbidden, loan};
use crate::names::Path;

const ADOPT: &str = "trimtab.dev/adopt";

pub(super) struct CustomResources<B: Binding> {
    binding: B,
    projects: Arc<Projects>,
    adoptions: Adoptions,
    /// Every such resource in the allowed projects. Only `orphans` needs that.
    list: SharedRead<Vec<Remote<B::Settings>>>,
}

fn asks_to_adopt(object: &impl Object) -> bool {
    let value = object.metadata().value(ADOPT);
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

impl<B: Binding> CustomResources<B> {
    pub(super) fn new(binding: B, projects: &Arc<Projects>, adoptions: &Adoptions) -> Self {
        Self {
            binding,
            projects: Arc::clone(projects),
            adoptions: adoptions.clone(),
            list: SharedRead::default(),
        }
    }

    fn path(&self, object: &Custom<B::Kind>) -> Path {
        B::Kind::path(object, self.projects.home())
    }

    async fn list(
        &self,
        cluster: &ClusterId,
        as_of: Instant,
    ) -> Result<Arc<Vec<Remote<B::Settings>>>, CloudError> {
        let list = async {
            let mut all = Vec::new();
            for project in Vec::from_iter(self.projects.allowed()) {
                let listed = self.binding.list(cluster, project).await;
                all.extend(empty_if_forbidden(listed)?);
            }
            Ok(all)
        };
        self.list.get(as_of, list).await
    }

    /// Says why a resource must not be deleted yet. A failed read holds back only its deletion.
    async fn protection(&self, context: &Context<'_, ()>, path: &Path) -> Option<String> {
        let noun = B::Settings::NOUN;
        match self.binding.users(context, path).await {
            Ok(users) if users.is_empty() => None,
            Ok(users) => Some(format!(
                "the {noun} is deleted once it is no longer used by {}",
                listed(users)
            )),
            Err(error) => Some(format!("cannot tell whether the {noun} is in use: {error}")),
        }
    }

    /// Says why an existing resource is not the object's.
    fn conflict(context: &ObjectContext<'_, B>, existing: &Remote<B::Settings>) -> Problem {
        let Remote { path, marking, .. } = existing;
        if *marking == Marking::Unmarked && asks_to_adopt(context.object) {
            return context.refusal(path.name());
        }
        let is_namesake = |owner: &&Owner| owner.stored_name() == context.owner.stored_name();
        Problem::conflict(match marking.owner() {
            _ if *marking == Marking::Unmarked => format!(
                "{path} exists, and has no mark of trimtab's: to take it over, set {ADOPT} to \
                 \"true\""
            ),
            Some(owner) if is_namesake(&owner) => format!(
                "{path} belongs to {} of another cluster: if this cluster replaces that one, start \
                 trimtab with --cluster-id {}; otherwise choose another resourceID",
                owner.object, owner.cluster
            ),
            Some(owner) if !context.is_foreign(marking) => {
                format!(
                    "{path} is marked for {}: choose another resourceID",
                    owner.object
                )
            }
            _ => format!("{path} is marked for another object: choose another resourceID"),
        })
    }
}

#[async_trait]
impl<B: Binding> Reconciler for CustomResources<B> {
    const REGISTRATION: &'static Registration = B::REGISTRATION;

    type Object = Custom<B::Kind>;
    type Request = Path;

    fn cache(&self) -> &Arc<Cache<Self::Object>> {
        self.binding.cache()
    }

    fn scope(&self, _: &Self::Object, _: &Record) -> Scope {
        Scope::Asks
    }

    fn subscribe(&self, triggers: &Triggers) {
        self.binding.subscribe(triggers);
    }

    fn parse(&self, object: &Self::Object) -> Parsed<Path> {
        let path = self.path(object);
        let mut problems = Problems::default();
        problems.extend(self.projects.check("projectRef", &path).err());
        if !B::is_valid_name(path.name()) {
            problems.push(Problem::invalid(format!(
                "{} cannot name a {}: set resourceID to at most 63 {}",
                quoted(path.name()),
                B::Settings::NOUN,
                B::NAME_RULE
            )));
        }
        problems.or(path).into()
    }

    async fn observe(
        &self,
        context: &ObjectContext<'_, B>,
    ) -> Result<Vec<Observed<Self::Resource>>, Problems> {
        let object = context.object;
        let path = self.path(object);
        let is_allowed = self.projects.check("projectRef", &path).is_ok();
        // What was made in a project before that was refused must still go with its object.
        let may_exist = is_allowed || object.metadata.has_finalizer(B::REGISTRATION.finalizer);
        if !may_exist || !B::is_valid_name(path.name()) {
            return Ok(Vec::new());
        }
        let Some(mut remote) = self.binding.read(&context.owner.cluster, &path).await? else {
            return Ok(Vec::new());
        };

        // What was never marked is not deleted, whatever the object's annotations say.
        let is_lent = is_allowed
            && asks_to_adopt(object)
            && !context.is_tearing_down()
            && context.may_borrow(&loan(&path, Marking::Unmarked));
        let proof = if is_lent { Proof::Lent } else { Proof::None };
        let ownership = context.judge(&remote.marking, proof);

        let mut protection = None;
        if ownership.is_own() && context.is_tearing_down() {
            protection = self.protection(&context.with_object(&()), &path).await;
        } else if ownership.is_own() {
            self.binding.normalise(object, &mut remote.settings).await?;
        }
        Ok(vec![Observed {
            protection,
            ..Observed::new(remote, ownership)
        }])
    }

    async fn observe_orphan(
        &self,
        context: &Context<'_, ()>,
    ) -> Result<Vec<Observed<Self::Resource>>, Problems> {
        let all = self.list(&context.owner.cluster, context.as_of).await?;
        let mut observed = Vec::new();
        for remote in all.iter() {
            let ownership = context.judge(&remote.marking, Proof::None);
            if ownership.is_own() {
                observed.push(Observed {
                    protection: self.protection(context, &remote.path).await,
                    ..Observed::new(remote.clone(), ownership)
                });
            }
        }
        Ok(observed)
    }

    async fn desire(
        &self,
        context: &ObjectContext<'_, B>,
        path: &Path,
        observed: &[Observed<Self::Resource>],
    ) -> Result<DesiredState<Self::Resource>, Problems> {
        if let Some(found) = observed.first() {
            if !found.ownership.is_own() {
                return Err(Self::conflict(context, &found.resource).into());
            }
            if found.ownership.is_adoptable() {
                self.binding
                    .check_adoption(context, &self.adoptions, &found.resource)
                    .await?;
            }
        }
        let existing = observed.first().map(|found| &found.resource);
        let desired = Remote {
            path: path.clone(),
            settings: self.binding.desire(context, existing).await?,
            marking: Marking::Unmarked,
            status: None,
        };
        Ok(DesiredState {
            resources: vec![Desired::owned(desired)],
            ..DesiredState::default()
        })
    }

    fn status(
        &self,
        context: &ObjectContext<'_, B>,
        report: &Report<'_, Self>,
    ) -> Status<<Self::Object as Object>::Status> {
        let object = context.object;
        let fields = match report.observed {
            Some(observed) => {
                let own = observed.iter().find(|found| found.ownership.is_own());
                own.and_then(|found| found.resource.status.clone())
            }
            None => Some(object.status.fields.clone()),
        };
        Status {
            fields: Some(object.status_with(fields.unwrap_or_default())),
            ..Status::default()
        }
    }
}

#[async_trait]
impl<B: Binding> CloudWriter for CustomResources<B> {
    type Resource = Remote<B::Settings>;

    async fn create(
        &self,
        desired: &Self::Resource,
        mark: &Mark,
    ) -> Result<Self::Resource, CloudError> {
        self.binding.create(desired, mark).await
    }

    async fn update(
        &self,
        existing: &Self::Resource,
        desired: &Self::Resource,
        mark: Option<&Mark>,
    ) -> Result<Self::Resource, CloudError> {
        self.binding.update(existing, &desired.settings, mark).await
    }

    async fn delete(&self, existing: &Self::Resource) -> Result<(), CloudError> {
        self.binding.delete(&existing.path).await
    }

    async fn owners(&self, cluster: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        let all = self.list(cluster, Instant::now()).await?;
        let owners = all.iter().filter_map(|remote| remote.marking.owner());
        Ok(owners.cloned().collect())
    }
}
