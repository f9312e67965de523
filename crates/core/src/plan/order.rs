//! Turns decisions into steps, and says which step waits for which.

use std::collections::{BTreeMap, BTreeSet};

use super::decide::{Decision, Decisions, blockers, holders};
use super::{Action, ObservedIndex, Replacement, Step, StepIndex, Unlisted};
use crate::model::network::Address;
use crate::model::resource::{Key, Resource, Traffic};
use crate::model::state::{Desired, Observed};

/// Puts every resource after those that it links to, and otherwise keeps the order.
pub(super) fn links_first<R: Resource>(mut waiting: Vec<Desired<R>>) -> Vec<Desired<R>> {
    let mut sorted = Vec::new();
    while !waiting.is_empty() {
        let unsorted: BTreeSet<Key> = waiting
            .iter()
            .map(|desired| desired.resource.key())
            .collect();
        let is_free = |desired: &mut Desired<R>| {
            desired
                .resource
                .links()
                .iter()
                .all(|link| !unsorted.contains(&link.target))
        };
        let before = sorted.len();
        sorted.extend(waiting.extract_if(.., is_free));
        if sorted.len() == before {
            // A cycle is a provider's bug. Its steps never start, and apply reports that.
            sorted.append(&mut waiting);
        }
    }
    sorted
}

pub(super) fn steps<R: Resource>(
    existing: &[Observed<R>],
    Decisions {
        decisions,
        in_the_way,
    }: Decisions<R>,
    unlisted: Unlisted,
) -> Vec<Step<R>> {
    let survivors: BTreeSet<_> = decisions
        .iter()
        .filter_map(|(_, it)| it.survivor())
        .collect();
    let is_replaced = |index| {
        decisions
            .iter()
            .any(|(_, decision)| matches!(decision, Decision::Replace(old, _) if *old == index))
    };
    let goes = |index: &ObservedIndex| {
        let unwanted = unlisted == Unlisted::Delete && !survivors.contains(index);
        existing[*index].may_be_deleted()
            && (unwanted || in_the_way.contains(index) || is_replaced(*index))
    };

    let still_served: Vec<_> = decisions
        .iter()
        .flat_map(|(desired, _)| listened_on(&desired.resource))
        .collect();

    // Deletions stand first, so that in one lane they free quota before anything is created.
    let mut graph = Graph {
        steps: Vec::new(),
        deletes: BTreeMap::new(),
        puts: BTreeMap::new(),
    };
    for index in (0..existing.len()).filter(goes) {
        let step = graph.push(Action::Delete {
            existing: index,
            makes_way_for: BTreeSet::new(),
        });
        graph.deletes.insert(index, step);
    }
    for (desired, decision) in decisions {
        let mut must_be_gone = blockers(existing, &survivors, &desired, &decision);
        let key = desired.resource.key();
        let action = match decision {
            Decision::Borrow | Decision::Keep(_) => continue,
            Decision::Create => Action::Create {
                desired,
                replaces: None,
            },
            Decision::Update(existing, differences) => Action::Update {
                existing,
                desired,
                differences,
            },
            Decision::Replace(existing, differences) => {
                must_be_gone.extend(in_the_way.get(&existing));
                Action::Create {
                    desired,
                    replaces: Some(Replacement {
                        existing,
                        differences,
                    }),
                }
            }
        };
        let step = graph.push(action);
        graph.puts.insert(key, step);
        graph.steps[step]
            .after
            .extend(must_be_gone.iter().filter_map(|it| graph.deletes.get(it)));
    }

    graph.order_puts();
    graph.order_deletes(existing, &in_the_way, &still_served);
    graph.postpone_interruptions(&in_the_way);
    graph.steps
}

pub(super) fn listened_on(resource: &impl Resource) -> Vec<Address> {
    if let Traffic::Listens(addresses) = resource.traffic() {
        addresses
    } else {
        Vec::new()
    }
}

struct Graph<R> {
    steps: Vec<Step<R>>,
    deletes: BTreeMap<ObservedIndex, StepIndex>,
    /// Creates and updates.
    puts: BTreeMap<Key, StepIndex>,
}

impl<R: Resource> Graph<R> {
    fn push(&mut self, action: Action<R>) -> StepIndex {
        self.steps.push(Step {
            action,
            after: BTreeSet::new(),
        });
        self.steps.len() - 1
    }

    fn order_puts(&mut self) {
        for Step { action, after } in &mut self.steps {
            if let Action::Create { desired, .. } | Action::Update { desired, .. } = action {
                let links = desired.resource.links();
                after.extend(links.iter().filter_map(|link| self.puts.get(&link.target)));
            }
        }
    }

    fn order_deletes(
        &mut self,
        existing: &[Observed<R>],
        in_the_way: &BTreeSet<ObservedIndex>,
        still_served: &[Address],
    ) {
        for (index, step) in &self.deletes {
            let resource = &existing[*index].resource;
            let holders = holders(existing, &resource.key());
            let after = &mut self.steps[*step].after;
            after.extend(holders.iter().filter_map(|holder| self.deletes.get(holder)));
            if in_the_way.contains(index) {
                continue;
            }
            // Make before break: its successor exists, and what held it has let go.
            let keys = holders
                .iter()
                .map(|holder| existing[*holder].resource.key());
            after.extend(
                keys.chain([resource.key()])
                    .filter_map(|key| self.puts.get(&key)),
            );
            // An address may last only as long as what uses it, until its update has secured it.
            let is_address = |key: &Key| {
                existing.iter().any(|found| {
                    found.resource.key() == *key && found.resource.traffic().reserves()
                })
            };
            let addresses = resource
                .links()
                .into_iter()
                .map(|link| link.target)
                .filter(is_address);
            after.extend(addresses.filter_map(|key| self.puts.get(&key)));
            // An address is left only once the next one serves.
            let is_left = listened_on(resource)
                .iter()
                .any(|it| !still_served.contains(it));
            if resource.traffic().reserves() || resource.traffic() == Traffic::Attaches || is_left {
                after.extend(self.puts.values());
            }
        }
    }

    /// What is in the way goes as late as it can: after every put that does not need it gone.
    ///
    /// So whatever can fail without harm fails first, and replacements take turns, which lets a
    /// bad one cut a single port.
    fn postpone_interruptions(&mut self, in_the_way: &BTreeSet<ObservedIndex>) {
        let early: Vec<_> = in_the_way
            .iter()
            .filter_map(|it| self.deletes.get(it).copied())
            .collect();
        let puts: BTreeSet<_> = self.puts.values().copied().collect();
        for step in &early {
            let waiting = &self.waiting_for(*step) & &puts;
            if let Action::Delete { makes_way_for, .. } = &mut self.steps[*step].action {
                *makes_way_for = waiting;
            }
        }
        for step in early.into_iter().rev() {
            let independent = &puts - &self.waiting_for(step);
            self.steps[step].after.extend(independent);
        }
    }

    /// The steps that wait for `first`, however indirectly.
    fn waiting_for(&self, first: StepIndex) -> BTreeSet<StepIndex> {
        let (mut waiting, mut frontier) = (BTreeSet::new(), vec![first]);
        while let Some(earlier) = frontier.pop() {
            for (index, step) in self.steps.iter().enumerate() {
                if step.after.contains(&earlier) && waiting.insert(index) {
                    frontier.push(index);
                }
            }
        }
        waiting
    }
}
