//! `plan`: the pass without its last two stages.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Console;
use crate::cluster::service::Service;
use crate::companion::{Cluster, Kind, Rehearsal, Runner};
use crate::identity::ObjectName;
use crate::pass::classes::Goal;
use crate::pass::survey::Survey;
use crate::plan::outline::Step;
use crate::problem::Problem;
use crate::provider::Provider;
use crate::request::parse::Pause;

const SURVEYS_AT_ONCE: usize = 64;

/// What `run` would do for one object. Its JSON form is public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Preview {
    pub kind: &'static str,
    #[serde(flatten)]
    pub name: ObjectName,
    pub steps: Vec<Step>,
    /// The steps wait until the pause ends.
    pub paused: bool,
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

impl Preview {
    pub(crate) fn empty(kind: Kind, name: ObjectName) -> Self {
        Self {
            kind: kind.kind,
            name,
            steps: Vec::new(),
            paused: false,
            problems: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// A Service may have a load balancer, and a companion's work too.
    fn absorb(&mut self, other: &mut Self) {
        self.steps.append(&mut other.steps);
        self.problems.append(&mut other.problems);
        self.warnings.append(&mut other.warnings);
        self.paused |= other.paused;
    }
}

impl<P: Provider> Console<P> {
    /// For these Services, or for all that the cluster has. What is not served is left out.
    pub async fn plan(&self, given: Option<&[api::Service]>) -> Vec<Preview> {
        let services = match given {
            Some(given) => given
                .iter()
                .map(|it| Arc::new(Service::from_api(it.clone(), P::PROFILE)))
                .collect(),
            None => self.watches.served(),
        };
        let goals = services
            .iter()
            .filter_map(|it| Some((it, self.watches.classes.goal(it, P::PROFILE)?)));
        let previews = stream::iter(goals).map(|(service, goal)| self.preview(service, goal));
        let mut all: Vec<_> = previews.buffered(SURVEYS_AT_ONCE).collect().await;
        all.extend(self.rehearse_companions(given).await);
        all.sort_by(|a, b| (&a.name, a.kind).cmp(&(&b.name, b.kind)));
        all.dedup_by(|next, first| {
            let is_same = (&next.name, next.kind) == (&first.name, first.kind);
            if is_same {
                first.absorb(next);
            }
            is_same
        });
        all
    }

    /// For a Service that need not exist, whatever its class.
    pub async fn try_out(&self, service: api::Service) -> Preview {
        self.preview(&Service::from_api(service, P::PROFILE), Goal::Serve)
            .await
    }

    async fn preview(&self, service: &Service, goal: Goal) -> Preview {
        let Survey { plan, findings } = self.survey(service, goal).await;
        let mut warnings = findings.warnings;
        if findings.pause == Pause::Config {
            warnings.push("its configuration is paused, so only backends follow".to_owned());
        }
        Preview {
            steps: plan.map(|plan| plan.outline()).unwrap_or_default(),
            paused: findings.pause == Pause::Everything,
            problems: findings.problems.into_iter().collect(),
            warnings,
            ..Preview::empty(Kind::SERVICE, service.name.clone())
        }
    }

    /// One for each object that a companion looks after.
    pub async fn rehearse_companions(&self, given: Option<&[api::Service]>) -> Vec<Preview> {
        let rehearsal = Arc::new(Rehearsal::new(given, self.opened));
        let runner = Runner {
            cluster: Cluster::new(self.client.clone(), Arc::clone(&self.writer)),
            settings: self.settings.clone(),
            watches: Arc::clone(&self.watches),
            lanes: Arc::default(),
            resyncs: watch::channel(self.opened).1,
            rehearsal: Some(Arc::clone(&rehearsal)),
            stop: CancellationToken::new(),
        };
        Arc::clone(&self.provider).run_companions(runner).await;
        rehearsal.previews().await
    }
}
