//! Single writes, as changes of the document.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::text::listed;
use trimtab_core::{Candidate, IpFamily};

use crate::format::{Document, Entry, Spec};

/// Steers which free IP a new address gets.
#[derive(Clone, Debug, Default)]
pub(crate) struct IpPreference {
    /// These are tried first.
    pub(crate) preferred: BTreeSet<IpAddr>,
    /// These are taken only if no other is free.
    pub(crate) avoided: BTreeSet<IpAddr>,
}

/// A write to one entry.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Create(Entry, IpPreference),
    /// The entry has the ID of the one that it replaces.
    Update(Entry),
    Delete(Entry),
}

impl Write {
    /// Returns the entry as it is stored, or as it was. Only a change counts as a revision.
    pub(crate) fn apply(
        &self,
        document: &mut Document,
        address_pool: &[IpNet],
    ) -> Result<Entry, CloudError> {
        let revision = document.revision.wrapping_add(1);
        let entries = &mut document.resources;
        let written = match self {
            Self::Create(new, preference) => {
                if let Some(twin) = shared_twin(entries, new) {
                    return Ok(twin.clone());
                }
                let mut entry = new.clone();
                entry.id = format!("{}-{revision}", entry.kind().as_str().replace(' ', "-"));
                if let Spec::Address { ip, .. } = &mut entry.spec {
                    *ip = free_ip(entries, address_pool, IpFamily::of(*ip), preference)?;
                }
                entries.push(entry.clone());
                entry
            }
            Self::Update(new) => {
                let Some(stored) = entries.iter_mut().find(|entry| entry.id == new.id) else {
                    let message = format!("{} is gone", new.id);
                    return Err(CloudError::new(ErrorKind::NotFound, message));
                };
                let entry = updated(stored, new.clone());
                if entry == *stored {
                    return Ok(entry);
                }
                stored.clone_from(&entry);
                entry
            }
            Self::Delete(old) => match entries.iter().position(|entry| entry.id == old.id) {
                Some(position) => entries.remove(position),
                None => return Ok(old.clone()),
            },
        };
        document.revision = revision;
        Ok(written)
    }
}

/// The shared resource that another Service has just created.
fn shared_twin<'a>(entries: &'a [Entry], new: &Entry) -> Option<&'a Entry> {
    let cluster = new.shared_by.as_ref()?;
    entries
        .iter()
        .find(|entry| entry.shared_by.as_ref() == Some(cluster) && entry.spec == new.spec)
}

fn free_ip(
    entries: &[Entry],
    address_pool: &[IpNet],
    family: IpFamily,
    preference: &IpPreference,
) -> Result<IpAddr, CloudError> {
    let taken: BTreeSet<IpAddr> = entries.iter().filter_map(Entry::ip).collect();
    let ranges = address_pool
        .iter()
        .filter(|range| IpFamily::of(range.addr()) == family);
    let is_in_pool = |ip: &IpAddr| ranges.clone().any(|range| range.contains(ip));

    let preferred = preference.preferred.iter().copied().filter(is_in_pool);
    let hosts = ranges.clone().flat_map(IpNet::hosts);
    let unclaimed = hosts.clone().filter(|ip| !preference.avoided.contains(ip));
    let mut candidates = preferred.chain(unclaimed).chain(hosts);
    let free = candidates.find(|ip| !ip.is_unspecified() && !taken.contains(ip));
    free.ok_or_else(|| {
        let pool = listed(address_pool);
        let message = format!("--address-pool {pool} has no free {family} address");
        CloudError::new(ErrorKind::Quota, message)
    })
}

/// An update keeps the IP of an address, and the labels that others have set.
fn updated(old: &Entry, mut new: Entry) -> Entry {
    if let Spec::Address { .. } = old.spec {
        new.spec = old.spec.clone();
    }
    for (key, value) in &old.labels {
        if !old.own_labels.contains(key) && !new.labels.contains_key(key) {
            new.labels.insert(key.clone(), value.clone());
        }
    }
    new
}
