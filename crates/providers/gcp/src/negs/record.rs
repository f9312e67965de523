//! Which backends are a Service's. The cloud may not be searched for them, so the Service says.
//!
//! trimtab's record is written before any write to the cloud. autoneg's status is read for
//! take-over, and kept up for the way back; it cannot hold a change that is half done.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_core::Problem;
use trimtab_core::companion::{Annotations, Object, Visit};

use super::attachment::Attachment;
use super::entry::Entry;
use super::exposure::GroupStatus;
use super::keys::{LEGACY_FORM, LEGACY_STATUS, RECORD, STATUS};
use super::request::Request;
use crate::api::json::text;
use crate::names::{Path, is_name};

/// Groups by backend service.
pub(super) type Held = BTreeMap<Path, BTreeSet<Path>>;

/// Stored format 1.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    /// `cluster/namespace/name`, so that a copy or a restore elsewhere cannot detach the original's groups.
    owner: String,
    backends: BTreeMap<String, BTreeSet<String>>,
}

pub(super) enum Claim {
    /// What the Service may have attached.
    Own(Held),
    /// The record came with a copied manifest, and names the original's groups.
    Copied {
        owner: String,
        groups: BTreeSet<Path>,
    },
}

fn owner(visit: &Visit) -> String {
    format!("{}/{}", visit.cluster_id, visit.object.name())
}

pub(super) fn claim(visit: &Visit, project: &str) -> Result<Claim, Problem> {
    let service = visit.object;
    let Some(json) = service.annotation(RECORD) else {
        return Ok(Claim::Own(autonegs(service, project)));
    };
    let record = serde_json::from_str(json).ok().filter(|record: &Record| record.format == 1).ok_or_else(|| {
        Problem::invalid(format!("{RECORD} is damaged, or from a later release: restore it, or remove it and detach by hand what it named"))
    })?;
    if record.owner != owner(visit) {
        return Ok(Claim::Copied {
            groups: record
                .backends
                .values()
                .flatten()
                .map(|group| Path::of(group))
                .collect(),
            owner: record.owner,
        });
    }
    // A user can edit the record, and its paths go into URLs.
    let is_sound = |path: &&String| {
        path.strip_prefix(&format!("projects/{project}/"))
            .is_some_and(|rest| rest.split('/').all(|it| is_name(&it.to_lowercase())))
    };
    let entries = record.backends.iter().filter(|(path, _)| {
        is_sound(path) && Path::of(path).collection().name() == "backendServices"
    });
    let mut held = autonegs(service, project);
    for (backend_service, groups) in entries {
        held.entry(Path::of(backend_service))
            .or_default()
            .extend(groups.iter().map(|group| Path::of(group)));
    }
    Ok(Claim::Own(held))
}

/// What was attached when autoneg's status was last written, which is only ever after the fact.
pub(super) fn autonegs(service: &Object, project: &str) -> Held {
    let mut held = Held::new();
    // The legacy status is written beside the new one, and only stands in for it.
    let (key, Some(json)) = service
        .annotation(STATUS)
        .map_or((LEGACY_STATUS, service.annotation(LEGACY_STATUS)), |json| {
            (STATUS, Some(json))
        })
    else {
        return held;
    };
    let (groups, status) = (
        GroupStatus::parse(key, json).unwrap_or_default(),
        serde_json::from_str::<Value>(json).unwrap_or_default(),
    );
    for port in groups.network_endpoint_groups.keys() {
        let entries = status["backend_services"][port.to_string()]
            .as_object()
            .into_iter()
            .flat_map(|by_name| by_name.values());
        for entry in entries.chain((key == LEGACY_STATUS).then_some(&status)) {
            let entry = Entry {
                name: text(&entry["name"]).to_owned(),
                region: text(&entry["region"]).to_owned(),
                ..Entry::default()
            };
            if is_name(&entry.name) && (entry.region.is_empty() || is_name(&entry.region)) {
                held.entry(entry.path(project))
                    .or_default()
                    .extend(groups.groups(project, *port));
            }
        }
    }
    held
}

pub(super) fn annotation(visit: &Visit, held: &Held) -> Option<String> {
    let entries = held.iter().filter(|(_, groups)| !groups.is_empty());
    let backends: BTreeMap<_, _> = entries
        .map(|(path, groups)| {
            (
                path.to_string(),
                groups.iter().map(Path::to_string).collect(),
            )
        })
        .collect();
    (!backends.is_empty()).then(|| {
        json!(Record {
            format: 1,
            owner: owner(visit),
            backends
        })
        .to_string()
    })
}

/// The record and autoneg's statuses, once the cloud is as `request` asks.
pub(super) fn settled<'a>(
    visit: &Visit,
    attachments: impl Iterator<Item = &'a Attachment>,
    request: Option<&Request>,
    groups: &GroupStatus,
) -> Annotations {
    let held = attachments
        .map(|it| (it.service.clone(), it.backends.keys().cloned().collect()))
        .collect();
    let request = request.filter(|request| !request.targets.is_empty());
    let with_groups = |mut status: Value| {
        (status["network_endpoint_groups"], status["zones"]) =
            (json!(groups.network_endpoint_groups), json!(groups.zones));
        status.to_string()
    };
    let status = request.map(|request| {
        let by_name = |entries: &[Entry]| json!(entries.iter().map(|entry| (&entry.name, entry)).collect::<BTreeMap<_, _>>());
        let mut status = json!({"backend_services": request.targets.iter().map(|(port, it)| (port, by_name(it))).collect::<BTreeMap<_, _>>()});
        if let Some(capacity_scaler) = request.syncs_scaler {
            status["sync"] = json!({"capacity_scaler": capacity_scaler});
        }
        with_groups(status)
    });
    let legacy = request
        .filter(|_| visit.object.annotation(LEGACY_FORM).is_some())
        .and_then(|request| request.targets.values().flatten().next());
    [
        (RECORD, annotation(visit, &held)),
        (STATUS, status),
        (LEGACY_STATUS, legacy.map(|entry| with_groups(json!(entry)))),
    ]
    .into()
}
