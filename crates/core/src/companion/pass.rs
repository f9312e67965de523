//! One pass over one object.

use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::task::{Next, concerns};
use super::terms::Terms;
use super::{Annotations, Companion, Conclusion, Object, Runner};
use crate::apply::Applier;
use crate::cluster::patch;
use crate::cluster::writer::KubeError;
use crate::identity::{Digest, ObjectName, Owner};
use crate::ownership::Observed;
use crate::pass::report::{LONGEST_MESSAGE, Verdict};
use crate::plan::Plan;
use crate::problem::{Problems, Reason};
use crate::request::parse::Pause;
use crate::text::{listed, shortened};

pub(super) struct Pass<'a, C> {
    pub(super) companion: &'a C,
    pub(super) runner: &'a Runner,
    /// The fingerprints that the object has had during this pass.
    pub(super) known: Vec<Digest>,
    /// A step of the latest plan has failed. Its retry keeps that in view, and backs off.
    pub(super) has_failed: bool,
}

impl<C: Companion> Pass<'_, C> {
    pub(super) async fn run(
        &mut self,
        name: &ObjectName,
        as_of: Instant,
    ) -> Result<Next, KubeError> {
        let (runner, companion) = (self.runner, self.companion);
        let live = runner.cluster.get(C::CHARTER.kind, name).await?;
        let Some(asked) = live.filter(|object| concerns(companion, object)) else {
            return Ok(Next::End);
        };
        self.known.push(asked.fingerprint());
        let (mut object, terms) = (asked.clone(), Terms::of(companion, &asked, runner));
        let (visit, mut problems) = (terms.visit(&asked, runner, as_of), terms.problems.clone());
        let (is_leaving, is_paused, pause) = (visit.is_leaving, visit.is_paused, terms.pause);
        let draft = match companion.survey(&visit).await {
            Ok(draft) => draft,
            Err(blind) => {
                problems.extend(blind);
                return self
                    .say(&mut object, &verdict::<C>(&problems, None), Map::new(), &[])
                    .await
                    .map(|()| Next::Retry);
            }
        };
        problems.extend(draft.problems);
        let (plan, waiting) = terms.plan(draft.existing, draft.desired, &mut problems);
        let (mut existing, mut changes) = (plan.existing.clone(), Vec::new());
        if !is_paused {
            let has_work = !plan.is_empty()
                || !existing.is_empty()
                || draft.first.values().any(Option::is_some);
            let needs_finalizer = has_work && !is_leaving;
            self.annotate(&mut object, &draft.first, needs_finalizer.then_some(true))
                .await?;
        }
        let is_retry = std::mem::take(&mut self.has_failed);
        if pause != Pause::Everything && !plan.is_empty() {
            if problems.is_empty() && !plan.is_routine() && !is_retry {
                let reason = if is_leaving {
                    Reason::Deleting
                } else {
                    Reason::Updating
                };
                self.say(
                    &mut object,
                    &Verdict {
                        reason,
                        message: format!("under way: {}", plan.headlines()),
                    },
                    Map::new(),
                    &[],
                )
                .await?;
            }
            let failures;
            (existing, changes, failures) = self.apply(name, &plan).await;
            self.has_failed = !failures.is_empty();
            problems.extend(failures);
        }

        let is_settled = problems.is_empty() && !is_paused;
        let Conclusion {
            annotations,
            status,
            look_again,
        } = companion
            .conclude(&visit, draft.notes, &existing, is_settled)
            .await;
        if is_leaving && is_settled {
            self.set_status(&mut object, None, Map::new()).await?;
            return self
                .annotate(&mut object, &annotations, Some(false))
                .await
                .map(|()| Next::End);
        }
        if !is_paused {
            self.annotate(&mut object, &annotations, None).await?;
        }
        self.say(
            &mut object,
            &verdict::<C>(&problems, is_paused.then_some(waiting)),
            status,
            &changes,
        )
        .await?;
        Ok(match problems.reason() {
            _ if look_again && !self.has_failed => Next::LookAgain,
            None | Some(Reason::InvalidConfiguration) => Next::Rest,
            Some(_) => Next::Retry,
        })
    }

    /// Returns what then exists, the steps that were carried out, and those that failed.
    async fn apply(
        &self,
        name: &ObjectName,
        plan: &Plan<C::Resource>,
    ) -> (Vec<Observed<C::Resource>>, Vec<String>, Problems) {
        let service = ObjectName {
            name: format!("{}{}", C::CHARTER.owner_prefix, name.name),
            ..name.clone()
        };
        let owner = Owner {
            cluster: self.runner.settings.cluster.clone(),
            object: service,
        };
        let applier = Applier {
            operations: self.companion,
            owner: &owner,
            lanes: &self.runner.lanes,
            stop: &self.runner.stop,
        };
        let applied = applier.apply(plan, watch::Sender::default()).await;
        let (changes, problems) = (applied.changes(plan), applied.problems(plan));
        (applied.existing, changes, problems)
    }

    /// `finalizer`: whether to hold the object or let it go, if either.
    async fn annotate(
        &mut self,
        object: &mut Object,
        annotations: &Annotations,
        finalizer: Option<bool>,
    ) -> Result<(), KubeError> {
        let charter = C::CHARTER;
        let mut metadata = Map::new();
        let changed: Annotations = annotations
            .clone()
            .into_iter()
            .filter(|(key, value)| object.annotation(key) != value.as_deref())
            .collect();
        if !changed.is_empty() {
            metadata.insert("annotations".to_owned(), json!(changed));
        }
        let mut finalizers: Vec<_> = object.finalizers().iter().map(String::as_str).collect();
        match finalizer {
            Some(true) if !finalizers.contains(&charter.finalizer) => {
                finalizers.push(charter.finalizer)
            }
            Some(false) => finalizers.retain(|name| {
                *name != charter.finalizer && !charter.inherited_finalizers.contains(name)
            }),
            _ => {}
        }
        if finalizers != object.finalizers() {
            metadata.insert("finalizers".to_owned(), json!(finalizers));
        }
        if !metadata.is_empty() {
            *object = self
                .runner
                .cluster
                .patch(charter.kind, object, json!({"metadata": metadata}))
                .await?;
            self.known.push(object.fingerprint());
        }
        Ok(())
    }

    /// Sets the condition, with one event if the reason or the cloud has changed.
    async fn say(
        &self,
        object: &mut Object,
        verdict: &Verdict,
        status: Map<String, Value>,
        changes: &[String],
    ) -> Result<(), KubeError> {
        let is_news = object
            .condition(C::CHARTER.condition)
            .is_none_or(|old| old["reason"] != verdict.reason.as_str());
        self.set_status(object, Some(verdict), status).await?;
        if is_news || !changes.is_empty() {
            let regarding = kube::Resource::object_ref(&object.0, &C::CHARTER.kind.resource());
            self.runner
                .cluster
                .writer
                .event(regarding, verdict.reason, &verdict.note(changes))
                .await;
        }
        Ok(())
    }

    async fn set_status(
        &self,
        object: &mut Object,
        verdict: Option<&Verdict>,
        mut status: Map<String, Value>,
    ) -> Result<(), KubeError> {
        let (kind, mut conditions) = (C::CHARTER.condition, object.conditions().to_vec());
        let position = conditions
            .iter()
            .position(|condition| condition["type"] == kind);
        let old = position.map(|position| conditions.remove(position));
        if let Some(verdict) = verdict {
            let since = old
                .filter(|old| old["status"] == verdict.status())
                .map(|old| old["lastTransitionTime"].clone());
            let new = json!({
                "type": kind,
                "status": verdict.status(),
                "reason": verdict.reason.as_str(),
                "message": shortened(&verdict.message, LONGEST_MESSAGE),
                "lastTransitionTime": since.unwrap_or_else(patch::now),
            });
            conditions.insert(position.unwrap_or(conditions.len()), new);
            status.extend(
                object
                    .generation()
                    .map(|generation| ("observedGeneration".to_owned(), json!(generation))),
            );
        }
        status.retain(|field, value| object.content()["status"][field] != *value);
        if conditions != object.conditions() {
            status.insert("conditions".to_owned(), json!(conditions));
        }
        if !status.is_empty() {
            *object = self
                .runner
                .cluster
                .patch(C::CHARTER.kind, object, json!({"status": status}))
                .await?;
        }
        Ok(())
    }
}

/// `waiting` is given while the object is paused.
fn verdict<C: Companion>(problems: &Problems, waiting: Option<String>) -> Verdict {
    match (waiting, problems.reason()) {
        (Some(waiting), _) => {
            let parts = [
                "paused, so nothing is changed".to_owned(),
                waiting,
                problems.to_string(),
            ];
            Verdict {
                reason: Reason::Paused,
                message: listed(parts.iter().filter(|part| !part.is_empty())),
            }
        }
        (None, Some(reason)) => Verdict {
            reason,
            message: problems.to_string(),
        },
        (None, None) => Verdict {
            reason: Reason::UpToDate,
            message: C::CHARTER.settled.to_owned(),
        },
    }
}
