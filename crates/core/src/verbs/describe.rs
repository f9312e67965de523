//! `describe`: the resources behind a Service, as a tree from its address to its backends.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::Serialize;

use super::{Console, VerbError};
use crate::identity::ObjectName;
use crate::inspection::Backend;
use crate::ownership::{Observed, Ownership, Retention};
use crate::pass::classes;
use crate::pass::report::{READY, in_use};
use crate::pass::survey::Survey;
use crate::plan::with_links;
use crate::problem::Problem;
use crate::provider::{Health, Provider};
use crate::resource::{Resource, Traffic};

/// Its JSON form is public interface.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    #[serde(flatten)]
    pub name: ObjectName,
    /// Those in the Service's status.
    pub addresses: Vec<String>,
    /// The reason and message of the controller's last word, if it has said one.
    pub reason: Option<String>,
    pub message: Option<String>,
    pub resources: Vec<Branch>,
    /// Why a port has no healthy backend.
    pub unhealthy: Option<String>,
    /// The steps that `run` has yet to carry out.
    pub pending: Vec<String>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Branch {
    pub resource: String,
    /// Its name and ID.
    pub label: String,
    pub ownership: &'static str,
    pub address: Option<String>,
    pub backends: Vec<Backend>,
    /// Empty where the resource has appeared before.
    pub children: Vec<Branch>,
}

impl<P: Provider> Console<P> {
    pub async fn describe(&self, name: &ObjectName) -> Result<Description, VerbError> {
        let (service, goal) = self.get(name).await?;
        let Survey { plan, findings } = self.survey(&service, goal).await;
        let Some(plan) = plan else {
            return Err(VerbError::Hindered(findings.problems));
        };
        let mut warnings = findings.warnings;
        let mut note = |error| warnings.push(format!("cannot read health: {error}"));

        let own = plan
            .existing
            .iter()
            .filter(|found| found.ownership.is_own())
            .collect();
        let mut shown = with_links(own, &plan.existing);
        shown.sort_by_key(|found| found.resource.key());
        let serving = in_use(&plan.existing);
        let health = match serving.iter().any(|it| it.traffic().listens()) {
            true => self.provider.health(&serving).await.map_err(&mut note).ok(),
            false => None,
        };
        let backends = join_all(
            shown
                .iter()
                .map(|found| self.provider.backends(&found.resource, &serving)),
        )
        .await;
        let backends = backends
            .into_iter()
            .map(|all| all.map_err(&mut note).unwrap_or_default())
            .collect();
        warnings.dedup();

        let (ready, record) = (
            service.condition(READY),
            classes::recorded(&service).unwrap_or_default(),
        );
        Ok(Description {
            name: name.clone(),
            addresses: service.addresses().map(|it| it.to_string()).collect(),
            reason: ready.map(|it| it.reason.clone()),
            message: ready.map(|it| it.message.trim_end_matches(record).to_owned()),
            resources: Tree {
                all: shown,
                backends,
                drawn: BTreeSet::new(),
            }
            .roots(),
            unhealthy: if let Some(Health::Failing(cause)) = health {
                Some(cause)
            } else {
                None
            },
            pending: plan
                .outline()
                .into_iter()
                .map(|step| step.summary)
                .collect(),
            problems: findings.problems.into_iter().collect(),
            warnings,
        })
    }
}

/// Resources are known by their position in `all`.
struct Tree<'a, R> {
    all: Vec<&'a Observed<R>>,
    backends: Vec<Vec<Backend>>,
    drawn: BTreeSet<usize>,
}

impl<R: Resource> Tree<'_, R> {
    /// The addresses, and then whatever they do not lead to.
    fn roots(mut self) -> Vec<Branch> {
        let mut order = Vec::from_iter(0..self.all.len());
        order.sort_by_key(|it| (!self.is_address(*it), self.has_user(*it)));
        let mut roots = Vec::new();
        for root in order {
            if !self.drawn.contains(&root) {
                roots.push(self.branch(root, None, self.is_address(root)));
            }
        }
        roots
    }

    /// `is_front`: it lies on the way from an address to a listener, where links point backwards.
    fn branch(&mut self, node: usize, parent: Option<usize>, is_front: bool) -> Branch {
        let Observed {
            resource,
            ownership,
            ..
        } = self.all[node];
        let mut children = Vec::new();
        if self.drawn.insert(node) {
            let others = Vec::from_iter((0..self.all.len()).filter(|other| Some(*other) != parent));
            let hangs_on = |user: &usize| {
                let is_side_branch = !self.listens(*user) && !self.has_user(*user);
                self.links(*user, node)
                    && (is_side_branch || (is_front && !self.is_detour(*user, node)))
            };
            let users: Vec<_> = others
                .iter()
                .copied()
                .filter(hangs_on)
                .map(|it| (it, is_front && !self.listens(it)))
                .collect();
            let targets = others
                .iter()
                .filter(|it| self.links(node, **it) && !self.is_address(**it));
            for (child, is_front) in [users, targets.map(|it| (*it, false)).collect()].concat() {
                children.push(self.branch(child, Some(node), is_front));
            }
        }
        let mut backends = std::mem::take(&mut self.backends[node]);
        backends.sort();
        Branch {
            resource: resource.key().to_string(),
            label: resource.label(),
            ownership: match ownership {
                Ownership::Owned(Retention::None) => "owned",
                Ownership::Owned(_) => "retained",
                Ownership::Adoptable => "adoptable",
                Ownership::Shared => "shared",
                Ownership::Borrowed => "borrowed",
            },
            address: match resource.traffic() {
                Traffic::Reserves {
                    address: Some(address),
                    ..
                }
                | Traffic::Retired(address) => Some(address.to_string()),
                _ => None,
            },
            backends,
            children,
        }
    }

    fn links(&self, from: usize, to: usize) -> bool {
        let key = self.all[to].resource.key();
        self.all[from]
            .resource
            .links()
            .iter()
            .any(|link| link.target == key)
    }

    fn has_user(&self, node: usize) -> bool {
        (0..self.all.len()).any(|user| self.links(user, node))
    }

    /// Whether something that uses `node` also links straight to `target`.
    fn is_detour(&self, node: usize, target: usize) -> bool {
        (0..self.all.len()).any(|user| self.links(user, node) && self.links(user, target))
    }

    fn listens(&self, node: usize) -> bool {
        self.all[node].resource.traffic().listens()
    }

    fn is_address(&self, node: usize) -> bool {
        matches!(
            self.all[node].resource.traffic(),
            Traffic::Reserves { .. } | Traffic::Retired(_)
        )
    }
}
