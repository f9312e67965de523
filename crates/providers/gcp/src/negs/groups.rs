//! With `--manage-negs`: the `GCE_VM_IP_PORT` groups, and their endpoints from EndpointSlices.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use futures::future::try_join_all;
use serde_json::{Value, json};
use trimtab_core::cloud::CloudError;
use trimtab_core::companion::{Companion, Draft, Kind, Object, Visit};
use trimtab_core::text::listed;
use trimtab_core::{
    Change, Desired, Field, Mark, ObjectName, Observed, Owner, Ownership, Problem, Problems,
    Retention,
};

use super::exposure::GroupStatus;
use super::{Negs, Notes, Part, request};
use crate::api::Call;
use crate::api::json::{items, number, path, text};
use crate::marks::{self, Labels, Marking};
use crate::names::{self, Path};
use crate::subset;

pub(super) const SLICES: Kind = Kind {
    group: "discovery.k8s.io",
    version: "v1",
    kind: "EndpointSlice",
    plural: "endpointslices",
};
pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const TYPE: &str = "GCE_VM_IP_PORT";

pub(super) struct ListedGroup {
    path: Path,
    marking: Marking,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Endpoint {
    pub(super) ip: String,
    port: u16,
    instance: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Endpoints {
    pub(super) group: Path,
    /// Each with its health in every backend service that checks it.
    pub(super) members: BTreeMap<Endpoint, Vec<String>>,
}

impl Endpoints {
    pub(super) fn fields(&self) -> Vec<Field> {
        let members = self
            .members
            .keys()
            .map(|it| format!("{}:{} on {}", it.ip, it.port, it.instance));
        vec![Field::new("endpoints", listed(members), Change::Backends)]
    }
}

impl Negs {
    pub(super) async fn survey_groups(
        &self,
        visit: &Visit<'_>,
        draft: &mut Draft<Part, Notes>,
    ) -> Result<(), Problems> {
        let (site, name) = (self.gcp.site()?, visit.object.name());
        let service = ObjectName {
            name: format!("{}{}", Self::CHARTER.owner_prefix, name.name),
            ..name.clone()
        };
        let owner = Owner {
            cluster: visit.cluster_id.clone(),
            object: service,
        };
        let everywhere = site.scoped("aggregated", "networkEndpointGroups");
        let keep = |json: &Value| {
            let marking = Marking::read(
                &marks::parse_description(text(&json["description"])),
                &Labels::new(),
            );
            Some(ListedGroup {
                path: path(&json["selfLink"]),
                marking,
            })
        };
        let list = self.gcp.api.list(
            Call::get("networkEndpointGroups.aggregatedList", &everywhere),
            keep,
        );
        let all = self.groups.get(visit.as_of, list).await?;
        let ours: Vec<_> = all
            .iter()
            .filter(|group| group.marking.owner() == Some(&owner))
            .map(|group| &group.path)
            .collect();
        for endpoints in try_join_all(ours.iter().map(|group| self.endpoints(group))).await? {
            draft.notes.observed.push(endpoints.clone());
            let parts = [
                Part::Group(endpoints.group.clone()),
                Part::Endpoints(endpoints),
            ];
            draft
                .existing
                .extend(parts.map(|part| Observed::new(part, Ownership::Owned(Retention::None))));
        }
        let ports = match &draft.notes.exposure {
            _ if visit.is_leaving => return Ok(()),
            Some(exposure) => exposure.ports.clone(),
            // The annotation has a fault. The groups that exist still follow the pods.
            None => {
                let last = GroupStatus::of(visit.object)
                    .unwrap_or_default()
                    .network_endpoint_groups;
                let exists =
                    |(_, name): &(u16, String)| ours.iter().any(|group| group.name() == name);
                last.into_iter()
                    .filter(exists)
                    .map(|(port, name)| (port, Some(name)))
                    .collect()
            }
        };

        // A zone that has lost its Nodes keeps its group, so that backend services need no change.
        let places: BTreeMap<_, _> = visit
            .nodes
            .iter()
            .filter_map(|node| Some((&*node.name, subset::instance(site, node)?)))
            .collect();
        let zones = places
            .values()
            .map(|(group, _)| &*group.zone)
            .chain(ours.iter().filter_map(|group| group.part("zones")));
        let status = &mut draft.notes.status;
        status.zones = zones.map(str::to_owned).collect();
        let slices = visit
            .cluster
            .list(
                SLICES,
                Some(&name.namespace),
                &format!("{SERVICE_LABEL}={}", name.name),
            )
            .await?;
        for (port, custom) in &ports {
            let derived = || names::own(&owner, &port.to_string()).replace('.', "-");
            status
                .network_endpoint_groups
                .insert(*port, custom.clone().unwrap_or_else(derived));
            let pods = pods(visit.object, *port, &slices);
            for group in status.groups(&site.project, *port) {
                if all.iter().any(|other| other.path == group) && !ours.contains(&&group) {
                    draft.problems.push(Problem::conflict(format!(
                        "{group} exists, and is not marked as this Service's: choose another name"
                    )));
                    continue;
                }
                let member = |pod: &Pod| {
                    let (_, instance) = places
                        .get(pod.node)
                        .filter(|(place, _)| Some(&*place.zone) == group.part("zones"))?;
                    Some((
                        Endpoint {
                            ip: pod.ip.to_string(),
                            port: pod.port,
                            instance: instance.to_string(),
                        },
                        Vec::new(),
                    ))
                };
                let endpoints = Endpoints {
                    members: pods.iter().filter_map(member).collect(),
                    group: group.clone(),
                };
                draft
                    .desired
                    .extend([Part::Group(group), Part::Endpoints(endpoints)].map(Desired::owned));
            }
            draft.notes.waiting_pods.extend(
                pods.iter()
                    .filter_map(|pod| Some((pod.ip.to_string(), pod.waiting_as?.to_owned()))),
            );
        }
        Ok(())
    }

    async fn endpoints(&self, group: &Path) -> Result<Endpoints, CloudError> {
        let member = |json: &Value| {
            let at = &json["networkEndpoint"];
            let endpoint = Endpoint {
                ip: text(&at["ipAddress"]).to_owned(),
                port: number(&at["port"]),
                instance: path(&at["instance"]).name().to_owned(),
            };
            Some((
                endpoint,
                items(&json["healths"])
                    .map(|health| text(&health["healthState"]).to_owned())
                    .collect(),
            ))
        };
        Ok(Endpoints {
            group: group.clone(),
            members: self
                .gcp
                .api
                .endpoints(group, member)
                .await?
                .into_iter()
                .collect(),
        })
    }

    pub(super) async fn create_group(&self, group: &Path, mark: &Mark) -> Result<(), CloudError> {
        let site = self.gcp.site()?;
        let body = json!({
            "name": group.name(),
            "description": marks::description("", Some(mark), false, &[]),
            "networkEndpointType": TYPE,
            "network": site.network.url(),
            "subnetwork": site.subnet.url(),
        });
        Ok(self
            .gcp
            .api
            .write(Call::post(
                "networkEndpointGroups.insert",
                &group.collection(),
                &body,
            ))
            .await?)
    }

    pub(super) async fn set_endpoints(
        &self,
        old: Option<&Endpoints>,
        new: &Endpoints,
    ) -> Result<(), CloudError> {
        let before: BTreeSet<_> = old.into_iter().flat_map(|old| old.members.keys()).collect();
        let after: BTreeSet<_> = new.members.keys().collect();
        let as_json =
            |it: &&Endpoint| json!({"instance": it.instance, "ipAddress": it.ip, "port": it.port});
        // An IP that has moved to another Node can be attached only once it is detached.
        let has_moved = |gone: &&&Endpoint| {
            after
                .iter()
                .any(|it| (&it.ip, it.port) == (&gone.ip, gone.port))
        };
        let (moved, gone): (Vec<_>, Vec<_>) = before.difference(&after).partition(has_moved);
        let api = &self.gcp.api;
        api.move_endpoints(
            &new.group,
            Vec::new(),
            moved.into_iter().map(as_json).collect(),
        )
        .await?;
        api.move_endpoints(
            &new.group,
            after.difference(&before).map(as_json).collect(),
            gone.into_iter().map(as_json).collect(),
        )
        .await
    }
}

struct Pod<'a> {
    ip: Ipv4Addr,
    port: u16,
    node: &'a str,
    /// Its name, if it is not ready.
    waiting_as: Option<&'a str>,
}

/// Unready pods stay in, or a readiness gate could never open. Terminating ones leave.
fn pods<'a>(service: &Object, port: u16, slices: &'a [Object]) -> Vec<Pod<'a>> {
    let name = request::ports(service)
        .into_iter()
        .find(|(number, _)| *number == port)
        .map_or("", |(_, name)| name);
    let mut pods = Vec::new();
    for slice in slices.iter().map(Object::content) {
        let Some(port) = items(&slice["ports"])
            .find(|it| text(&it["name"]) == name)
            .map(|it| number(&it["port"]))
        else {
            continue;
        };
        pods.extend(
            items(&slice["endpoints"])
                .filter(|it| it["conditions"]["terminating"] != true)
                .filter_map(|endpoint| {
                    let name = endpoint["targetRef"]["name"].as_str()?;
                    // `ready` can be forced; `serving` always follows the pod.
                    let is_waiting = ["ready", "serving"]
                        .iter()
                        .any(|condition| endpoint["conditions"][condition] == false);
                    Some(Pod {
                        ip: text(&endpoint["addresses"][0]).parse().ok()?,
                        port,
                        node: endpoint["nodeName"].as_str()?,
                        waiting_as: is_waiting.then_some(name),
                    })
                }),
        );
    }
    pods
}
