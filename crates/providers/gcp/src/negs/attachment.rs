//! A Service's backends in one backend service.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;
use trimtab_core::cloud::CloudError;
use trimtab_core::companion::{Draft, Visit};
use trimtab_core::text::{listed, quoted};
use trimtab_core::{Change, Desired, Field, Observed, Ownership, Problem, Problems, Retention};

use super::batch::{Edit, operation};
use super::entry::{CONNECTION, Settings};
use super::keys::{EXPOSED, GROUP_STATUS, LEGACY_STATUS, RECORD, STATUS};
use super::record::Claim;
use super::{Negs, Notes, Part, record};
use crate::api::json::{items, path, text};
use crate::names::Path;

#[derive(Clone, Debug)]
pub(crate) struct Attachment {
    pub(super) service: Path,
    /// By group.
    pub(super) backends: BTreeMap<Path, Settings>,
    /// Otherwise the scaler is set only on a new backend, so that one drained by hand stays drained.
    pub(super) syncs_scaler: bool,
}

impl Attachment {
    pub(super) fn fields(&self) -> Vec<Field> {
        let backend = |(group, settings): (&Path, _)| {
            format!(
                "{}/{} {settings}",
                group.part("zones").unwrap_or_default(),
                group.name()
            )
        };
        vec![Field::new(
            "backends",
            listed(self.backends.iter().map(backend)),
            Change::InPlace,
        )]
    }
}

impl Negs {
    pub(super) async fn survey_attachments(
        &self,
        visit: &Visit<'_>,
        draft: &mut Draft<Part, Notes>,
    ) -> Result<(), Problems> {
        let mut desired = self.desired(draft);
        let (mut held, is_copy) = match record::claim(visit, &self.gcp.project)? {
            Claim::Own(held) => (held, false),
            Claim::Copied { owner, groups } => {
                if desired
                    .values()
                    .flat_map(|attachment| attachment.backends.keys())
                    .any(|group| groups.contains(group))
                {
                    desired.clear();
                    draft.problems.push(Problem::conflict(format!(
                        "{GROUP_STATUS} names the groups that {RECORD} records for {}: if this is a copy, remove {GROUP_STATUS}; \
                         if it replaces that Service, remove {RECORD}",
                        quoted(&owner)
                    )));
                }
                (record::Held::new(), true)
            }
        };
        // The records are the user's to edit, so what may not be attached to is not detached from either.
        let refusals: Problems = desired
            .keys()
            .filter_map(|it| visit.refusal_to_lend(it.name()))
            .collect();
        draft.problems.extend(refusals);
        desired.retain(|service, _| visit.refusal_to_lend(service.name()).is_none());
        held.retain(|service, _| visit.refusal_to_lend(service.name()).is_none());
        let confirmed = record::autonegs(visit.object, &self.gcp.project);
        for (service, attachment) in &desired {
            held.entry(service.clone())
                .or_default()
                .extend(attachment.backends.keys().cloned());
        }
        let read = |service: &Path| {
            let (service, api) = (service.clone(), &self.gcp.api);
            async move {
                self.backend_services
                    .get(
                        service.clone(),
                        visit.as_of,
                        api.get(operation(&service, false), &service),
                    )
                    .await
            }
        };
        let all_live = try_join_all(held.keys().map(read)).await?;

        let mut recorded = record::Held::new();
        for ((service, groups), live) in held.iter().zip(all_live) {
            let backends = live
                .iter()
                .flat_map(|live| items(&live["backends"]))
                .map(|it| (path(&it["group"]), Settings::read(it)));
            let mut backends: BTreeMap<_, _> = backends
                .filter(|(group, _)| groups.contains(group))
                .collect();
            if visit.is_leaving && live.is_some() {
                // An attach that was cut off may yet land. Detaching it anyway waits for that.
                for group in groups
                    .iter()
                    .filter(|group| !confirmed.get(service).is_some_and(|it| it.contains(*group)))
                {
                    backends.entry(group.clone()).or_default();
                }
            }
            let mut ours: Vec<_> = backends.keys().cloned().collect();
            match desired
                .get(service)
                .map(|desired| fit(desired.clone(), live.as_ref().as_ref(), &backends))
            {
                Some(Ok(attachment)) => {
                    ours.extend(attachment.backends.keys().cloned());
                    draft
                        .desired
                        .push(Desired::owned(Part::Attachment(attachment)));
                }
                Some(Err(problem)) => draft.problems.push(problem),
                None => {}
            }
            recorded.insert(service.clone(), ours.into_iter().collect());
            if !backends.is_empty() {
                let attachment = Attachment {
                    service: service.clone(),
                    backends,
                    syncs_scaler: false,
                };
                draft.existing.push(Observed::new(
                    Part::Attachment(attachment),
                    Ownership::Owned(Retention::None),
                ));
            }
        }
        if let Some(value) = record::annotation(visit, &recorded).filter(|_| !visit.is_leaving) {
            draft.first.insert(RECORD, Some(value));
            draft.first.extend(
                [(STATUS, None), (LEGACY_STATUS, None)]
                    .into_iter()
                    .filter(|_| is_copy),
            );
        }
        Ok(())
    }

    /// Nothing while the request has a fault, or a port has no groups yet.
    fn desired(&self, draft: &mut Draft<Part, Notes>) -> BTreeMap<Path, Attachment> {
        let (
            mut desired,
            project,
            Notes {
                request, status, ..
            },
        ) = (BTreeMap::new(), &self.gcp.project, &draft.notes);
        let Some(request) = request.as_ref().filter(|_| draft.problems.is_empty()) else {
            return desired;
        };
        let lacking: Vec<_> = request
            .targets
            .keys()
            .filter(|port| status.groups(project, **port).next().is_none())
            .collect();
        if !lacking.is_empty() {
            draft.problems.push(Problem::missing(format!(
                "{GROUP_STATUS} names no groups for port {} yet: GKE makes them from {EXPOSED}, and elsewhere --manage-negs does",
                listed(lacking)
            )));
            return desired;
        }
        for (port, entry) in request
            .targets
            .iter()
            .flat_map(|(port, entries)| entries.iter().map(move |entry| (*port, entry)))
        {
            let (service, syncs_scaler) = (entry.path(project), request.syncs_scaler == Some(true));
            let attachment = desired.entry(service.clone()).or_insert(Attachment {
                service,
                backends: BTreeMap::new(),
                syncs_scaler,
            });
            attachment.backends.extend(
                status
                    .groups(project, port)
                    .map(|group| (group, entry.settings())),
            );
        }
        desired
    }

    /// Takes the backends from `old` to `new`, in one write with whatever else is waiting for that service.
    pub(super) async fn attach(
        &self,
        old: Option<&Attachment>,
        new: Option<&Attachment>,
    ) -> Result<(), CloudError> {
        let Some(service) = old.or(new).map(|attachment| &attachment.service) else {
            return Ok(());
        };
        let edit = Edit {
            remove: old
                .into_iter()
                .flat_map(|old| old.backends.keys().cloned())
                .collect(),
            set: new.cloned(),
        };
        self.batches.apply(&self.gcp.api, service, edit).await
    }
}

/// Checks an attachment against the backend service, and keeps the scalers that are not ours to set.
fn fit(
    mut desired: Attachment,
    live: Option<&Value>,
    existing: &BTreeMap<Path, Settings>,
) -> Result<Attachment, Problem> {
    let service = desired.service.clone();
    let live = live.ok_or_else(|| {
        Problem::missing(format!(
            "the backend service {service} does not exist: create it, or name another"
        ))
    })?;
    let protocol = text(&live["protocol"]);
    for (group, settings) in &mut desired.backends {
        if settings.mode == CONNECTION
            && matches!(protocol, "HTTP" | "HTTPS" | "HTTP2" | "H2C" | "GRPC")
        {
            return Err(Problem::invalid(format!(
                "the backend service {service} speaks {protocol}, which is balanced by rate: set max_rate_per_endpoint (max-rate-per-endpoint in the short form)"
            )));
        }
        if let Some(old) = existing.get(group).filter(|_| !desired.syncs_scaler) {
            settings.scaler = old.scaler;
        }
    }
    Ok(desired)
}
