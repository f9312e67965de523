//! Which resources are a Service's, and on what proof.

use std::collections::BTreeMap;

use trimtab_core::{Address, Digest, Ownership, Proof, Retention, ServiceContext};

use crate::inventory::{Entry, Inventory, Lead};
use crate::marks::Marking;
use crate::names::{self, Path};
use crate::resource::Spec;

pub(super) struct Claim<'a> {
    entries: BTreeMap<&'a Path, (&'a Entry, Ownership)>,
}

impl<'a> Claim<'a> {
    pub(super) fn new(context: &ServiceContext, inventory: &'a Inventory) -> Self {
        let mut claim = Self {
            entries: BTreeMap::new(),
        };
        claim.add_ours(context, inventory);
        claim.add_gkes(context, inventory);
        if context.is_leaving {
            claim.spare_what_others_rules_need(inventory);
        }
        // A group's mark cannot be removed, so one that only others use counts as theirs.
        let is_others = |group: &Entry| {
            let users: Vec<_> = inventory.follow(Lead::Uses(group.path.clone())).collect();
            group.spec.group().is_some()
                && !users.is_empty()
                && users.iter().all(|user| !claim.holds(&user.path))
        };
        let lost: Vec<_> = claim
            .entries()
            .map(|(entry, _)| entry)
            .filter(|entry| is_others(entry))
            .collect();
        for group in lost {
            claim.entries.remove(&group.path);
        }
        claim
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&'a Entry, Ownership)> {
        self.entries.values().copied()
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        self.entries.contains_key(path)
    }

    pub(super) fn is_shared(&self, entry: &Entry) -> bool {
        self.entries
            .get(&entry.path)
            .is_some_and(|(_, ownership)| *ownership == Ownership::Shared)
    }

    pub(super) fn is_gkes_shared(&self, entry: &Entry) -> bool {
        self.is_shared(entry) && entry.marking == Marking::Unmarked
    }

    /// A backend service that someone else's forwarding rule uses stays, with its check.
    fn spare_what_others_rules_need(&mut self, inventory: &Inventory) {
        let serves_others = |entry: &Entry| {
            entry.spec.backend().is_some()
                && inventory
                    .follow(Lead::Uses(entry.path.clone()))
                    .any(|rule| !self.holds(&rule.path))
        };
        if self.entries().any(|(entry, _)| serves_others(entry)) {
            self.entries.retain(|_, (entry, ownership)| {
                let is_needed = matches!(entry.spec, Spec::Backend(_) | Spec::Check(_))
                    || entry.is_probe_firewall();
                !is_needed || *ownership == Ownership::Shared
            });
        }
    }

    fn add(&mut self, entry: &'a Entry, ownership: Ownership) {
        // A group cannot be marked after its creation, so proof has to stand for the mark.
        let is_unmarkable = entry.spec.group().is_some() && ownership == Ownership::Adoptable;
        self.entries.insert(
            &entry.path,
            (
                entry,
                if is_unmarkable {
                    Ownership::Owned(Retention::None)
                } else {
                    ownership
                },
            ),
        );
    }

    fn add_ours(&mut self, context: &ServiceContext, inventory: &'a Inventory) {
        let (own, cluster) = (context.owner.digest(), &context.owner.cluster);
        let candidates = || inventory.follow(Lead::Stem(names::stem(own)));
        // A mark that was released or edited away: the name, with the address in the status, proves it.
        let is_proven = candidates()
            .filter_map(|entry| entry.spec.rule()?.ip)
            .any(|ip| {
                context.is_proven_by(Proof {
                    annotated_address: Some(&Address::Ip(ip)),
                    ..Proof::default()
                })
            });
        for entry in candidates() {
            match entry.marking {
                Marking::Service {
                    digest, retention, ..
                } if digest == own => self.add(entry, Ownership::Owned(retention)),
                Marking::Unmarked if is_proven => self.add(entry, Ownership::Adoptable),
                _ => {}
            }
        }
        let shared = inventory.follow(Lead::Stem(names::stem(Digest::of(&cluster.to_string()))));
        for entry in shared.filter(|entry| entry.marking == Marking::Shared(cluster.clone())) {
            self.add(entry, Ownership::Shared);
        }
    }

    /// GKE's controller puts the cluster into a resource's name and the Service into its description.
    fn add_gkes(&mut self, context: &ServiceContext, inventory: &'a Inventory) {
        let Some(uid) = context.system_uid.filter(|_| context.may_adopt) else {
            return;
        };
        let names = names::gke_names(uid, &context.owner.object, context.service.uid());
        let prefix = format!("k8s2-{}-", names::gke_hash(uid));
        let is_proven = |entry: &&Entry| {
            let derived_name = match entry.spec {
                Spec::Group(_) => {
                    entry.path.name().starts_with(&prefix)
                        && entry.gke_cluster_uid.as_deref() == Some(uid)
                }
                _ => names.iter().any(|name| name == entry.path.name()),
            };
            entry.marking == Marking::Unmarked
                && context.is_proven_by(Proof {
                    derived_name,
                    ..Proof::default()
                })
        };
        let gkes: Vec<_> = inventory
            .follow(Lead::GkeService(context.owner.object.to_string()))
            .filter(is_proven)
            .collect();

        // Load balancers on instance groups or target pools are built differently, and are left whole.
        let is_legacy = |entry: &&Entry| match &entry.spec {
            Spec::Backend(backend) => backend
                .groups
                .iter()
                .any(|group| group.collection().name() != "networkEndpointGroups"),
            Spec::Rule(rule) => {
                !self.holds(&rule.backend) && gkes.iter().all(|other| other.path != rule.backend)
            }
            _ => false,
        };
        if gkes.iter().any(is_legacy) {
            return;
        }
        gkes.into_iter()
            .for_each(|entry| self.add(entry, Ownership::Adoptable));
        // Only Services that were taken over clear away GKE's shared resources: for those, its
        // controller has been stopped.
        if context.service.has_vendor_finalizer() {
            let prefix = format!("{prefix}l4-shared-hc");
            let shared = inventory
                .follow(Lead::GkeService(String::new()))
                .filter(|it| it.path.name().starts_with(&prefix));
            shared
                .filter(|entry| entry.marking == Marking::Unmarked)
                .for_each(|entry| self.add(entry, Ownership::Shared));
        }
    }
}
