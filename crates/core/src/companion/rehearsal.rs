//! Collects what companions would do, and writes nothing.

use futures::future::join_all;
use k8s_openapi::api::core::v1 as api;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::task::concerns;
use super::terms::Terms;
use super::{Companion, Kind, Object, Runner};
use crate::identity::ObjectName;
use crate::problem::Problem;
use crate::request::parse::Pause;
use crate::verbs::preview::Preview;

pub(crate) struct Rehearsal {
    /// These Services stand in for all of the cluster's objects.
    given: Option<Vec<Object>>,
    as_of: Instant,
    previews: Mutex<Vec<Preview>>,
}

impl Rehearsal {
    pub(crate) fn new(given: Option<&[api::Service]>, as_of: Instant) -> Self {
        let object = |service| serde_json::from_value(json!(service)).ok().map(Object);
        Self {
            given: given.map(|all| all.iter().filter_map(object).collect()),
            as_of,
            previews: Mutex::default(),
        }
    }

    pub(crate) async fn previews(&self) -> Vec<Preview> {
        self.previews.lock().await.clone()
    }

    pub(super) async fn run<C: Companion>(&self, companion: &C, runner: &Runner) {
        let kind = C::CHARTER.kind;
        let objects = match &self.given {
            Some(given) if kind.kind == Kind::SERVICE.kind => Ok(given.clone()),
            Some(_) => return,
            None => runner.cluster.list(kind, None, "").await,
        };
        let previews = match objects {
            Ok(objects) => {
                let concerned = objects.iter().filter(|object| concerns(companion, object));
                join_all(concerned.map(|object| self.preview(companion, runner, object))).await
            }
            Err(error) => {
                let all = ObjectName {
                    namespace: "*".to_owned(),
                    name: "*".to_owned(),
                };
                vec![Preview {
                    problems: vec![Problem::cloud(error.to_string())],
                    ..Preview::empty(kind, all)
                }]
            }
        };
        self.previews.lock().await.extend(previews);
    }

    async fn preview<C: Companion>(
        &self,
        companion: &C,
        runner: &Runner,
        object: &Object,
    ) -> Preview {
        let terms = Terms::of(companion, object, runner);
        let (mut problems, mut steps) = (terms.problems.clone(), Vec::new());
        match companion
            .survey(&terms.visit(object, runner, self.as_of))
            .await
        {
            Ok(draft) => {
                problems.extend(draft.problems);
                steps = terms
                    .plan(draft.existing, draft.desired, &mut problems)
                    .0
                    .outline();
            }
            Err(blind) => problems.extend(blind),
        }
        Preview {
            steps,
            paused: terms.pause == Pause::Everything,
            problems: problems.into_iter().collect(),
            ..Preview::empty(C::CHARTER.kind, object.name())
        }
    }
}
