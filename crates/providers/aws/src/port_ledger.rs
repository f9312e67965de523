//! Which ports the cluster's Services use on their targets, so that the shared rules can narrow.
//!
//! A Service widens a rule for itself. To narrow one takes the ports of all, and reading those
//! would cost a call for each target group. So every reconcile notes here what it has read anyway.
//! Memory is enough: nothing narrows while a listener is unaccounted for, as after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;
use trimtab_core::{FINALIZER, ObjectName, ServiceContext};

use crate::port_ranges::PortRanges;
use crate::resource::NodeRule;

#[derive(Default)]
pub(crate) struct PortLedger {
    state: Mutex<State>,
    /// Writes of the rules take turns.
    pub(crate) turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    services: BTreeMap<ObjectName, Usage>,
    /// The ARNs of all listeners, by that of their NLB.
    listeners: BTreeMap<String, BTreeSet<String>>,
    /// By the ID of the security group.
    writes: BTreeMap<String, Writes>,
    /// When the Services that have gone were last dropped.
    pruned_at: Option<Instant>,
    findings: Findings,
}

#[derive(Clone, Default, PartialEq)]
struct Usage {
    /// The ports of the targets that AWS lists, draining ones included.
    listed: PortRanges,
    /// The ports of the targets that the Service should have.
    wanted: PortRanges,
    /// The security groups of its targets. With `None`, they may be in any.
    groups: Option<BTreeSet<String>>,
    listeners: BTreeSet<String>,
    had_finalizer: bool,
    /// It has left a port or a group, and no reconcile has found the rules narrow enough since.
    has_let_go: bool,
}

impl Usage {
    fn ports(&self) -> PortRanges {
        let mut ports = self.listed.clone();
        ports.add(&self.wanted);
        ports
    }
}

/// What the reconciles of one resync would otherwise each work out from all Services.
#[derive(Default)]
struct Findings {
    /// For each group, what its rule admitted and what that narrows to.
    narrowed: BTreeMap<String, (PortRanges, PortRanges)>,
    has_unknown_listener: bool,
}

#[derive(Default)]
struct Writes {
    /// What those who wait for their turn need, so that one write serves them all.
    requested: PortRanges,
    /// What the latest write leaves admitted.
    admitted: Option<PortRanges>,
    /// When that write succeeded.
    ended: Option<Instant>,
    /// The group had no room for narrower rules beside the old ones.
    is_full: bool,
}

impl State {
    fn edit(&mut self, service: &ObjectName, edit: impl FnOnce(&mut Usage)) {
        let usage = self.services.entry(service.clone()).or_default();
        let before = usage.clone();
        edit(usage);
        if *usage != before {
            let may_have_left_a_group = usage.groups.is_some() && usage.groups != before.groups;
            usage.has_let_go |= may_have_left_a_group || !usage.ports().covers(&before.ports());
            self.findings = Findings::default();
        }
    }

    fn writes(&mut self, group: &str) -> &mut Writes {
        self.writes.entry(group.to_owned()).or_default()
    }

    fn in_use(&self, group: &str) -> PortRanges {
        let mut ports = PortRanges::default();
        for usage in self.services.values() {
            if usage.groups.as_ref().is_none_or(|all| all.contains(group)) {
                ports.add(&usage.listed);
                ports.add(&usage.wanted);
            }
        }
        ports
    }

    /// Drops the Services that have been deleted or handed over. Listeners that they have left
    /// behind are unaccounted for from then on.
    fn prune(&mut self, context: &ServiceContext) {
        if self.pruned_at.is_some_and(|at| at >= context.as_of) {
            return;
        }
        self.pruned_at = Some(Instant::now());
        self.findings = Findings::default();
        self.services.retain(|name, usage| {
            let Some(service) = context.caches.services.get(name) else {
                return false;
            };
            let has_finalizer = service.metadata.has_finalizer(FINALIZER);
            usage.had_finalizer |= has_finalizer;
            has_finalizer || !usage.had_finalizer
        });
    }
}

impl PortLedger {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn note_nlb(&self, arn: &str, listeners: BTreeSet<String>) {
        let mut state = self.lock();
        if state.listeners.get(arn) != Some(&listeners) {
            state.listeners.insert(arn.to_owned(), listeners);
            state.findings = Findings::default();
        }
    }

    pub(crate) fn note_observed(
        &self,
        context: &ServiceContext,
        ports: PortRanges,
        listeners: BTreeSet<String>,
    ) {
        self.lock().edit(&context.owner.object, |usage| {
            usage.listed = ports;
            usage.listeners = listeners;
            if context.is_tearing_down() {
                usage.wanted = PortRanges::default();
            }
        });
    }

    /// From now on, no narrowing takes these ports out of these groups.
    pub(crate) fn want_only(
        &self,
        service: &ObjectName,
        ports: &PortRanges,
        groups: Option<&BTreeSet<String>>,
    ) {
        self.lock().edit(service, |usage| {
            usage.wanted = ports.clone();
            usage.groups = groups.cloned();
        });
    }

    /// From now on, no narrowing takes these ports or the earlier ones out of any group.
    pub(crate) fn want_too(&self, service: &ObjectName, ports: &PortRanges) {
        self.lock().edit(service, |usage| {
            usage.wanted.add(ports);
            usage.groups = None;
        });
    }

    /// Whether a write may have closed one of these ports since the caller read the rule.
    pub(crate) fn may_have_closed(&self, group: &str, ports: &PortRanges) -> bool {
        let mut state = self.lock();
        let admitted = state.writes(group).admitted.as_ref();
        admitted.is_some_and(|admitted| !admitted.covers(ports))
    }

    /// Whether the Service has left a port or a group since [`note_settled`](Self::note_settled).
    pub(crate) fn has_let_go(&self, service: &ObjectName) -> bool {
        let state = self.lock();
        let usage = state.services.get(service);
        usage.is_some_and(|usage| usage.has_let_go)
    }

    pub(crate) fn note_settled(&self, service: &ObjectName) {
        if let Some(usage) = self.lock().services.get_mut(service) {
            usage.has_let_go = false;
        }
    }

    /// What is left of a rule for the Services that are known, unless that cannot be all or be
    /// done.
    pub(crate) fn narrowed(&self, context: &ServiceContext, rule: &NodeRule) -> Option<PortRanges> {
        let mut state = self.lock();
        state.prune(context);
        if state.findings.has_unknown_listener || state.writes(&rule.group).is_full {
            return None;
        }
        if let Some((from, to)) = state.findings.narrowed.get(&rule.group)
            && *from == rule.ports
        {
            return Some(to.clone());
        }
        let in_use = state.in_use(&rule.group).within(&rule.ports);
        let narrowed = in_use.merged(rule.most_ranges);
        let finding = (rule.ports.clone(), narrowed.clone());
        state.findings.narrowed.insert(rule.group.clone(), finding);
        Some(narrowed)
    }

    /// Those of `nlbs` that have no listener as far as is known, and so need a read.
    ///
    /// Returns `None` if one has a listener that is no known Service's.
    pub(crate) fn unread<'a>(&self, nlbs: &[&'a str]) -> Option<Vec<&'a str>> {
        let mut state = self.lock();
        state.listeners.retain(|_, all| !all.is_empty());
        let of_services = state.services.values().flat_map(|usage| &usage.listeners);
        let known: BTreeSet<&String> = of_services.collect();
        let mut on_nlbs = nlbs.iter().filter_map(|arn| state.listeners.get(*arn));
        if on_nlbs.any(|all| all.iter().any(|listener| !known.contains(listener))) {
            state.findings.has_unknown_listener = true;
            return None;
        }
        let mut unread = nlbs.to_vec();
        unread.retain(|arn| !state.listeners.contains_key(*arn));
        Some(unread)
    }

    /// Asks whoever writes the rule next to admit what it needs.
    pub(crate) fn request(&self, rule: &NodeRule) {
        self.lock().writes(&rule.group).requested.add(&rule.needed);
    }

    /// What a group admits, if a write to it has succeeded since then.
    pub(crate) fn written_since(&self, group: &str, since: Instant) -> Option<PortRanges> {
        let mut state = self.lock();
        let writes = state.writes(group);
        let is_recent = writes.ended.is_some_and(|ended| ended > since);
        writes.admitted.clone().filter(|_| is_recent)
    }

    /// The ports to write in place of `present`, with all that others have come to want since
    /// `desired` was planned.
    pub(crate) fn begin_write(&self, desired: &NodeRule, present: &NodeRule) -> PortRanges {
        let mut state = self.lock();
        let mut needed = mem::take(&mut state.writes(&desired.group).requested);
        needed.add(&desired.needed);
        let next = if desired.narrows {
            needed.add(&desired.ports);
            needed.add(&state.in_use(&desired.group).within(&present.ports));
            needed.merged(present.most_ranges)
        } else {
            present.ports.widened(&needed, present.most_ranges)
        };
        let writes = state.writes(&desired.group);
        writes.admitted = Some(next.clone());
        writes.ended = None;
        next
    }

    pub(crate) fn end_write(&self, group: &str) {
        let mut state = self.lock();
        let writes = state.writes(group);
        writes.ended = Some(Instant::now());
        writes.is_full = false;
    }

    pub(crate) fn note_full(&self, group: &str) {
        self.lock().writes(group).is_full = true;
    }
}
