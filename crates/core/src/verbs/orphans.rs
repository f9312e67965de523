//! `orphans`: what is marked for a Service that is gone.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use k8s_openapi::api::core::v1 as api;
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Console, VerbError};
use crate::apply::{Applier, KeyedLocks, Operations};
use crate::cloud::{CloudError, ErrorKind};
use crate::cluster::service::Service;
use crate::cluster::watch::Watches;
use crate::cluster::writer::KubeError;
use crate::controller::Settings;
use crate::identity::ObjectName;
use crate::ownership::{Mark, Observed, Ownership, Retention};
use crate::pass::survey::Survey;
use crate::plan::{Action, Plan};
use crate::problem::Problems;
use crate::provider::{Provider, ServiceContext};
use crate::request::DeletionPolicy;
use crate::resource::Resource;

/// Its JSON form is public interface.
#[derive(Debug, Serialize)]
pub struct Orphan {
    #[serde(flatten)]
    pub name: ObjectName,
    pub resources: Vec<Leftover>,
    /// Why none of them can be deleted.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Leftover {
    pub resource: String,
    /// Its name and ID.
    pub label: String,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Orphaned,
    /// The cluster's. It goes with its last user.
    Shared,
    Retained,
    Deleted,
}

impl Leftover {
    pub fn is_deletable(&self) -> bool {
        matches!(self.fate, Fate::Orphaned | Fate::Shared)
    }

    fn stands_for(&self, resource: &impl Resource) -> bool {
        self.resource == resource.key().to_string() && self.label == resource.label()
    }
}

impl<P: Provider> Console<P> {
    /// The owners that the cloud's marks name for this cluster.
    pub async fn owners(&self) -> Result<BTreeSet<ObjectName>, CloudError> {
        let all = self.provider.owners(&self.settings.cluster).await?;
        Ok(all
            .into_iter()
            .filter(|it| it.cluster == self.settings.cluster)
            .map(|it| it.object)
            .collect())
    }

    pub async fn orphans(&self) -> Result<Vec<Orphan>, VerbError> {
        let (owners, everyone, mut orphans) =
            (self.owners().await?, self.everyone().await?, Vec::new());
        let is_alone = !self.serves_any(&everyone);
        for name in owners.difference(&BTreeSet::from_iter(everyone.names())) {
            if !self.is_gone(name).await? {
                continue;
            }
            let (plan, problems) = self.teardown(name, &everyone, self.opened).await?;
            let goes = |index| {
                plan.steps.iter().any(
                    |it| matches!(it.action, Action::Delete { existing, .. } if existing == index),
                )
            };
            let leftover = |(index, found): (usize, &Observed<P::Resource>)| {
                let fate = match found.ownership {
                    // Beside served Services, only the controller can tell that no new user is on its way.
                    Ownership::Shared if is_alone && problems.is_empty() => Fate::Shared,
                    Ownership::Owned(_) if goes(index) => Fate::Orphaned,
                    Ownership::Owned(Retention::None) if !problems.is_empty() => Fate::Orphaned,
                    Ownership::Owned(_) => Fate::Retained,
                    _ => return None,
                };
                Some(Leftover {
                    resource: found.resource.key().to_string(),
                    label: found.resource.label(),
                    fate,
                })
            };
            let mut resources: Vec<_> = plan
                .existing
                .iter()
                .enumerate()
                .filter_map(leftover)
                .collect();
            resources.sort_by(|a, b| a.resource.cmp(&b.resource));
            let problems = problems.into_iter().map(|it| it.message).collect();
            orphans.push(Orphan {
                name: name.clone(),
                resources,
                problems,
            });
        }
        Ok(orphans)
    }

    /// Deletes those of the listed resources that a fresh read still finds orphaned, and notes their fate.
    pub async fn delete(&self, orphan: &mut Orphan) -> Result<(), VerbError> {
        let everyone = self.everyone().await?;
        if self.serves_any(&everyone) {
            orphan.resources.retain(|it| it.fate != Fate::Shared);
        }
        let (plan, mut problems) = self
            .teardown(&orphan.name, &everyone, Instant::now())
            .await?;
        let sweep = Sweep {
            console: self,
            orphan,
            plan: &plan,
            deleted: Mutex::default(),
        };
        let applier = Applier {
            operations: &sweep,
            owner: &self.owner(&orphan.name),
            lanes: &KeyedLocks::default(),
            stop: &CancellationToken::new(),
        };
        problems.extend(
            applier
                .apply(&plan, watch::Sender::default())
                .await
                .problems(&plan),
        );
        for position in sweep
            .deleted
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
        {
            orphan.resources[position].fate = Fate::Deleted;
        }
        problems.or(()).map_err(VerbError::Hindered)
    }

    /// The load balancers of every class as they are now, since any of them may name what an orphan left.
    async fn everyone(&self) -> Result<Watches, KubeError> {
        let all = self
            .writer
            .call(Api::<api::Service>::all(self.client.clone()).list(&ListParams::default()))
            .await?;
        let everyone = Watches::new(P::PROFILE, self.watches.classes.clone());
        for service in all
            .into_iter()
            .map(|it| Service::from_api(it, P::PROFILE))
            .filter(|it| it.spec.is_load_balancer)
        {
            everyone.store(service.name.clone(), Some(Arc::new(service)));
        }
        Ok(everyone)
    }

    fn serves_any(&self, among: &Watches) -> bool {
        among
            .served()
            .iter()
            .any(|it| among.classes.goal(it, P::PROFILE).is_some())
    }

    async fn is_gone(&self, name: &ObjectName) -> Result<bool, KubeError> {
        // Anyone may write a mark, and its text would go into a URL.
        let is_label = |text: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        };
        if !is_label(&name.namespace) || !is_label(&name.name) {
            return Ok(false);
        }
        match self.writer.get(name).await {
            Err(KubeError::Gone) => Ok(true),
            found => found.map(|_| false),
        }
    }

    /// The plan for a Service that says nothing, so that the marks alone decide what is retained.
    async fn teardown(
        &self,
        name: &ObjectName,
        watches: &Watches,
        as_of: Instant,
    ) -> Result<(Plan<P::Resource>, Problems), VerbError> {
        let (owner, endpoints) = (self.owner(name), Default::default());
        let blank = Service::from_api(api::Service::default(), P::PROFILE);
        let service = Service {
            name: name.clone(),
            uid: "gone".to_owned(),
            deleting: true,
            ..blank
        };
        let context = ServiceContext {
            as_of,
            watches,
            is_leaving: true,
            may_adopt: false,
            ..self.context(&service, &owner, &endpoints)
        };
        let settings = Settings {
            default_policy: DeletionPolicy::Delete,
            ..self.settings.clone()
        };
        match self.survey_with(&context, &settings).await {
            Survey {
                plan: Some(plan),
                findings,
            } => Ok((plan, findings.problems)),
            Survey { findings, .. } => Err(VerbError::Hindered(findings.problems)),
        }
    }
}

/// Lets through nothing but the deletion of what was listed, while its Service is still gone.
struct Sweep<'a, P: Provider> {
    console: &'a Console<P>,
    orphan: &'a Orphan,
    plan: &'a Plan<P::Resource>,
    deleted: Mutex<Vec<usize>>,
}

fn refusal(why: impl AsRef<str>) -> CloudError {
    CloudError::new(ErrorKind::Rejected, why)
}

#[async_trait]
impl<P: Provider> Operations for Sweep<'_, P> {
    type Resource = P::Resource;

    async fn create(&self, _: &P::Resource, _: &Mark) -> Result<P::Resource, CloudError> {
        Err(refusal("orphans creates nothing"))
    }

    /// Only the mark of something retained would change, and what is retained is not touched.
    async fn update(
        &self,
        existing: &P::Resource,
        _: &P::Resource,
        _: Option<&Mark>,
    ) -> Result<P::Resource, CloudError> {
        Ok(existing.clone())
    }

    async fn delete(&self, existing: &P::Resource) -> Result<(), CloudError> {
        let Orphan {
            name, resources, ..
        } = self.orphan;
        let Some(position) = resources
            .iter()
            .position(|it| it.is_deletable() && it.stands_for(existing))
        else {
            let is_shared = |it: &Observed<P::Resource>| {
                it.ownership == Ownership::Shared && it.resource.key() == existing.key()
            };
            return self
                .plan
                .existing
                .iter()
                .any(is_shared)
                .then_some(())
                .ok_or_else(|| refusal("it was not in the list: look again"));
        };
        if !self
            .console
            .is_gone(name)
            .await
            .map_err(|error| refusal(error.to_string()))?
        {
            return Err(refusal("the Service exists again"));
        }
        self.console.provider.delete(existing).await?;
        self.deleted
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(position);
        Ok(())
    }
}
