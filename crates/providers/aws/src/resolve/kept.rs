//! Keeps the settings of a resource that was taken over, until the Service states them.
//!
//! The vendor's controller may have had them from its flags, so a default could weaken them.

use std::collections::BTreeSet;

use trimtab_core::Observed;

use crate::resource::AwsResource;

/// Chooses the settings of one resource, and notes which of them are kept.
#[derive(Default)]
pub(super) struct Keeper {
    is_being_adopted: bool,
    kept_before: BTreeSet<String>,
    /// The names of the settings that are kept. They are stored, so they must never change.
    pub(super) kept: BTreeSet<String>,
}

impl Keeper {
    pub(super) fn of(existing: Option<&Observed<AwsResource>>) -> Self {
        let Some(existing) = existing else {
            return Self::default();
        };
        Self {
            is_being_adopted: existing.ownership.is_adoptable(),
            kept_before: existing.resource.kept.clone(),
            kept: BTreeSet::new(),
        }
    }

    pub(super) fn may_keep(&self, setting: &str) -> bool {
        self.is_being_adopted || self.kept_before.contains(setting)
    }

    /// The value that is stated, or else the one that was taken over, or else the default.
    pub(super) fn choose<T: PartialEq>(
        &mut self,
        setting: &str,
        stated: Option<T>,
        found: Option<T>,
        default: T,
    ) -> T {
        match (stated, found) {
            (Some(stated), _) => stated,
            (None, Some(found)) if found != default && self.may_keep(setting) => {
                self.kept.insert(setting.to_owned());
                found
            }
            (None, _) => default,
        }
    }
}
