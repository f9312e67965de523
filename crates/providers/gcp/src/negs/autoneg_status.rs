//! autoneg's status annotations. They are read for a take-over, and kept up for the way back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trimtab_core::{Annotations, Service};

use super::entry::Entry;
use super::forms::{Forms, SyncOptions};
use super::group_status::GroupStatus;
use super::json::{null_as_empty, parse_json};
use super::keys::{LEGACY_FORM, LEGACY_STATUS, STATUS};
use crate::names::Path;

#[derive(Serialize)]
struct Status<'a> {
    backend_services: BTreeMap<u16, BTreeMap<&'a str, &'a Entry>>,
    #[serde(flatten)]
    groups: &'a GroupStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    sync: Option<SyncOptions>,
}

#[derive(Serialize)]
struct LegacyStatus<'a> {
    #[serde(flatten)]
    entry: &'a Entry,
    #[serde(flatten)]
    groups: &'a GroupStatus,
}

/// The part of a status that names backend services. Nothing else in it can make it unreadable.
#[derive(Deserialize)]
struct NamedServices {
    #[serde(default, deserialize_with = "null_as_empty")]
    backend_services: BTreeMap<u16, BTreeMap<String, NamedService>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedService {
    name: String,
    region: String,
}

impl NamedService {
    fn path(&self, project: &str) -> Option<Path> {
        let entry = Entry {
            name: self.name.clone(),
            region: self.region.clone(),
            ..Entry::default()
        };
        match entry.fault() {
            Some(_) => None,
            None => Some(entry.backend_service(project)),
        }
    }
}

/// The backend services that the Service's status names, each with the groups said to be in it.
///
/// The groups' paths are built only for the items that are taken.
pub(super) fn read(service: &Service, project: &str) -> impl Iterator<Item = (Path, Vec<Path>)> {
    // The legacy status is written beside the new one, and only stands in for it.
    let (key, json) = [STATUS, LEGACY_STATUS]
        .into_iter()
        .find_map(|key| Some((key, service.metadata.value(key)?)))
        .unwrap_or((STATUS, "{}"));
    let groups = GroupStatus::parse(key, json).unwrap_or_default();

    let mut attached = Vec::new();
    if key == LEGACY_STATUS {
        let named: NamedService = parse_json(key, json).unwrap_or_default();
        if let Some(path) = named.path(project) {
            attached.extend(groups.names.keys().map(|port| (path.clone(), *port)));
        }
    } else if let Ok(status) = parse_json::<NamedServices>(key, json) {
        for (port, by_name) in status.backend_services {
            let paths = by_name.values().filter_map(|named| named.path(project));
            attached.extend(paths.map(|path| (path, port)));
        }
    }
    attached
        .into_iter()
        .map(move |(path, port)| (path, groups.groups(project, port)))
}

/// Both statuses, once the cloud is as `forms` ask.
pub(super) fn settled(service: &Service, forms: &Forms, groups: &GroupStatus) -> Annotations {
    let mut annotations = removed();
    let Some((_, first_entry)) = forms.entries().next() else {
        return annotations;
    };
    let mut status = Status {
        backend_services: BTreeMap::new(),
        groups,
        sync: forms.sync,
    };
    for (port, entry) in forms.entries() {
        let by_name = status.backend_services.entry(port).or_default();
        by_name.insert(&entry.name, entry);
    }
    annotations.insert(STATUS, sorted_json(&status));

    if service.metadata.value(LEGACY_FORM).is_some() {
        let legacy = LegacyStatus {
            entry: first_entry,
            groups,
        };
        annotations.insert(LEGACY_STATUS, sorted_json(&legacy));
    }
    annotations
}

pub(super) fn removed() -> Annotations {
    Annotations::from([(STATUS, None), (LEGACY_STATUS, None)])
}

/// Format 1 sorted the keys, and another order would rewrite every Service after an upgrade.
pub(super) fn sorted_json(value: &impl Serialize) -> Option<String> {
    let sorted = serde_json::to_value(value).ok()?;
    Some(sorted.to_string())
}
