//! The desired state while it is being worked out.

use std::collections::BTreeMap;

use trimtab_core::{DesireInput, Desired, DesiredState, Key, Problem, Problems, Protocol};

use crate::cloud::Gcp;
use crate::names::{self, Path};
use crate::resolve::Resolved;
use crate::resource::ports::Ports;
use crate::resource::{Item, Transport};

pub(super) struct Draft<'a> {
    pub(super) input: &'a DesireInput<'a, Gcp>,
    pub(super) resolved: &'a Resolved,
    pub(super) desired: DesiredState<Item>,
    /// If there is any, nothing is changed.
    pub(super) faults: Problems,
}

impl<'a> Draft<'a> {
    pub(super) fn new(input: &'a DesireInput<'a, Gcp>, resolved: &'a Resolved) -> Self {
        Self {
            input,
            resolved,
            desired: DesiredState::default(),
            faults: Problems::default(),
        }
    }

    /// Everything that exists for the Service.
    pub(super) fn items(&self) -> impl Iterator<Item = &'a Item> + use<'a> {
        self.input.existing.iter().map(|found| &found.resource)
    }

    pub(super) fn existing(&self, key: &Key) -> Option<&'a Item> {
        self.items().find(|item| item.key == *key)
    }

    pub(super) fn is_ours(&self, path: &Path) -> bool {
        self.items().any(|item| item.path == *path)
    }

    /// The name of a resource of this Service.
    pub(super) fn own_name(&self, suffix: &str) -> String {
        names::own(&self.input.context.owner, suffix)
    }

    /// The name of a resource of this Service, or of the whole cluster.
    pub(super) fn name(&self, suffix: &str, is_shared: bool) -> String {
        if is_shared {
            names::shared(&self.input.context.owner.cluster, suffix)
        } else {
            self.own_name(suffix)
        }
    }

    pub(super) fn want(&mut self, item: Item) {
        if self.resolved.inventory.get(&item.path).is_some() && !self.is_ours(&item.path) {
            self.faults.push(Problem::conflict(format!(
                "the {} needs the name of {}, which is not marked as this Service's: \
                 delete that resource, or rename the Service",
                item.key, item.path
            )));
        }
        let desired = if item.is_shared {
            Desired::shared(item)
        } else {
            Desired::owned(item)
        };
        self.desired.resources.push(desired);
    }

    pub(super) fn not_honoured(&mut self, name: &str, why: &str) {
        if !self.input.config.ignored.contains(&name) {
            let warning = format!("{name} is not honoured: {why}");
            self.desired.warnings.push(warning);
        }
    }

    /// The Service's ports, for each protocol that it has.
    pub(super) fn ports(&self) -> BTreeMap<Transport, Ports> {
        let mut all: BTreeMap<Transport, Ports> = BTreeMap::new();
        for port in &self.input.request.ports {
            let transport = match port.protocol {
                Protocol::Udp => Transport::Udp,
                _ => Transport::Tcp,
            };
            let ports = all.entry(transport).or_default();
            *ports = ports.union(&Ports::of([port.number..=port.number]));
        }
        all
    }
}
