//! One list of security groups, indexed so that a reconcile need not look at them all.

use trimtab_core::Marking;
use trimtab_core::cloud::Indexed;

use super::SecurityGroup;
use crate::tags::Claimant;

/// A way to find security groups.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Id(String),
    Name(String),
    /// Whom the group's tags name, or the mark of one of its rules.
    Claimant(Claimant),
    /// Any Service may have a part in the group, whichever its marks name.
    Common,
}

impl Lookup {
    fn all_for(group: &SecurityGroup) -> Vec<Self> {
        let mut lookups = vec![
            Self::Id(group.group_id.clone()),
            Self::Name(group.group_name.clone()),
        ];
        lookups.extend(group.tags.claimants().into_iter().map(Self::Claimant));
        let of_group = group.tags.marking();
        if matches!(of_group, Marking::Shared(_)) {
            lookups.push(Self::Common);
        }
        for (_, of_rule) in group.rules() {
            lookups.extend(match of_rule {
                Marking::Unmarked | Marking::Unreadable => None,
                Marking::Shared(_) => Some(Self::Common),
                // A rule in a group of Nodes has one Service's mark, but may serve others too.
                Marking::Object { .. } if of_group == Marking::Unmarked => Some(Self::Common),
                Marking::Object { digest, .. } => Some(Self::Claimant(Claimant::Marked(digest))),
            });
        }
        lookups
    }
}

pub(crate) struct SecurityGroups(Indexed<SecurityGroup, Lookup>);

impl SecurityGroups {
    pub(super) fn new(all: Vec<SecurityGroup>) -> Self {
        Self(Indexed::new(all, Lookup::all_for))
    }

    pub(crate) fn all(&self) -> &[SecurityGroup] {
        self.0.all()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&SecurityGroup> {
        self.0.with(&Lookup::Id(id.to_owned())).next()
    }

    pub(crate) fn find(&self, lookups: impl IntoIterator<Item = Lookup>) -> Vec<&SecurityGroup> {
        self.0.with_any(lookups)
    }
}
