//! Where to look for a Service's backends, since autoneg's role may not search the cloud for them.
//!
//! A lead only says where to look. Users can write most of them, so none is proof of anything.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use trimtab_core::{Record, Service};

use super::autoneg_status;
use super::forms::MOST_BACKEND_SERVICES;
use super::json::parse_json;
use super::keys::FORMAT_1_RECORD;
use crate::names::{Path, is_name};

/// Backend services, each with the groups whose backends may be the Service's without a mark.
#[derive(Debug, Default)]
pub(super) struct Leads(pub(super) BTreeMap<Path, BTreeSet<Path>>);

#[derive(Deserialize)]
struct Format1Record {
    backends: BTreeMap<String, Vec<String>>,
}

/// A lead as the record stores it: a backend service's path, and perhaps a space and a group's.
pub(super) fn stored(backend_service: &Path, group: Option<&Path>) -> String {
    match group {
        Some(group) => format!("{backend_service} {group}"),
        None => backend_service.to_string(),
    }
}

impl Leads {
    pub(super) fn of(service: &Service, record: &Record, project: &str) -> Self {
        let mut leads = Self::default();
        let annotated = format_1(service, project)
            .into_iter()
            .chain(autoneg_status::read(service, project));
        // Format 1 named each backend service in both annotations.
        for (backend_service, groups) in annotated.take(2 * MOST_BACKEND_SERVICES) {
            leads.add(backend_service, groups);
        }
        for lead in &record.leads {
            let mut paths = lead.split(' ').map(Path::of);
            if let Some(backend_service) = paths.next() {
                leads.add(backend_service, paths);
            }
        }
        leads
    }

    pub(super) fn add(&mut self, backend_service: Path, groups: impl IntoIterator<Item = Path>) {
        self.0.entry(backend_service).or_default().extend(groups);
    }
}

fn format_1(service: &Service, project: &str) -> Vec<(Path, Vec<Path>)> {
    let json = service.metadata.value(FORMAT_1_RECORD).unwrap_or_default();
    let Ok(record) = parse_json::<Format1Record>(FORMAT_1_RECORD, json) else {
        return Vec::new();
    };
    let mut attached = Vec::new();
    for (backend_service, groups) in record.backends {
        if is_backend_service(&backend_service, project) {
            let groups = groups.iter().map(|group| Path::of(group));
            attached.push((Path::of(&backend_service), groups.collect()));
        }
    }
    attached
}

/// The path goes into a URL, so it must have exactly the form of one in this project.
fn is_backend_service(path: &str, project: &str) -> bool {
    let segments: Vec<&str> = path.split('/').collect();
    match segments[..] {
        ["projects", given, "global", "backendServices", name] => given == project && is_name(name),
        [
            "projects",
            given,
            "regions",
            region,
            "backendServices",
            name,
        ] => given == project && is_name(region) && is_name(name),
        _ => false,
    }
}
