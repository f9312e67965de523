//! Whether groups that a Service's annotations name are really that Service's.
//!
//! A group's description says so. Where it cannot be read or names nobody, GKE's reports do.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use trimtab_core::{KubeClient, ObjectName, Problem, Problems, ServiceContext};

use crate::api::Api;
use crate::backend_services::GroupHolder;
use crate::group_reports::{GroupReports, cannot_tell};
use crate::names::Path;

/// How a group stands to the Service that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    Own,
    /// It is another Service's, in this cluster or in another.
    Foreign,
    /// Another namespace reports it. If this one does too, either report may be forged.
    Disputed,
    /// It was made by hand or by another tool.
    Nobodys,
    /// It does not exist, or GKE does not report it yet.
    Awaited,
}

pub(super) async fn provenances(
    context: &ServiceContext<'_>,
    api: &Api,
    client: &KubeClient,
    groups: Vec<&Path>,
) -> Result<BTreeMap<Path, Provenance>, Problems> {
    let service = context.service().name();
    let mut reads = Vec::new();
    for group in &groups {
        reads.push(GroupHolder::read(api, context.settings, group));
    }
    let holders = try_join_all(reads).await?;

    let mut reports = None;
    if holders.iter().any(GroupHolder::is_undecided) {
        reports = GroupReports::read(client).await?;
    }
    let mut provenances = BTreeMap::new();
    for (group, holder) in groups.into_iter().zip(holders) {
        let provenance = provenance(service, group, holder, reports.as_ref())?;
        provenances.insert(group.clone(), provenance);
    }
    Ok(provenances)
}

fn provenance(
    service: &ObjectName,
    group: &Path,
    holder: GroupHolder,
    reports: Option<&GroupReports>,
) -> Result<Provenance, Problem> {
    Ok(match (holder, reports) {
        (GroupHolder::Service(name), _) if name == *service => Provenance::Own,
        (GroupHolder::Service(_) | GroupHolder::OtherCluster, _) => Provenance::Foreign,
        (GroupHolder::Nobody | GroupHolder::Unknown, Some(reports))
            if reports.is_outside(group, &service.namespace) =>
        {
            Provenance::Disputed
        }
        (GroupHolder::Nobody | GroupHolder::Unknown, Some(reports))
            if reports.is_for(group, service) =>
        {
            Provenance::Own
        }
        (GroupHolder::Nobody, _) => Provenance::Nobodys,
        (GroupHolder::Missing, _) | (GroupHolder::Unknown, Some(_)) => Provenance::Awaited,
        (GroupHolder::Unknown, None) => return Err(cannot_tell()),
    })
}
