//! Finds out who else in the cluster is behind a target group.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};

use k8s_openapi::api::core::v1 as api;
use kube::api::{Api, ListParams};
use trimtab_core::{KubeClient, KubeError, Object, ObjectName, Record, ServiceContext};

use super::attachment::Attachment;
use super::request::{self, Entry};
use crate::resource::{Members, SHARE_LEAD, Target};
use crate::tags::Tags;
use crate::targets;

/// Lists the targets that the Service has in groups that trimtab does not own.
pub(super) const RECORD: &str = "trimtab.dev/TargetsRecord";

/// The groups that Services have been let into, which their records may not show yet.
///
/// Memory is enough, since one process writes at a time, and stores the record before any target.
#[derive(Default)]
pub(crate) struct Claims(Mutex<BTreeSet<Claim>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    group: String,
    service: ObjectName,
}

impl Claims {
    /// Claims all groups or none, so that two Services never keep each other out.
    ///
    /// Fails with a group that another namespace has claimed, and that is not lent.
    pub(super) fn take<'a>(
        &self,
        context: &ServiceContext,
        joining: &[(&'a Entry, Attachment)],
    ) -> Result<(), &'a Entry> {
        if joining.is_empty() {
            return Ok(());
        }
        let service = &context.owner.object;
        let mut claims = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        claims.retain(|claim| claim.is_wanted(context));
        for (entry, attachment) in joining {
            let is_taken = claims.iter().any(|claim| {
                claim.group == attachment.name && claim.service.namespace != service.namespace
            });
            if is_taken && !attachment.is_lent(context, true) {
                return Err(entry);
            }
        }
        claims.extend(joining.iter().map(|(_, attachment)| Claim {
            group: attachment.name.clone(),
            service: service.clone(),
        }));
        Ok(())
    }
}

impl Claim {
    fn is_wanted(&self, context: &ServiceContext) -> bool {
        let service = context.caches.services.get(&self.service);
        let entries = service.and_then(|service| request::parse(&service).ok());
        entries
            .iter()
            .flatten()
            .any(|entry| entry.name.eq_ignore_ascii_case(&self.group))
    }
}

/// The leads in the records of the Services that pass a test.
pub(super) fn leads_of(
    context: &ServiceContext,
    test: impl Fn(&ObjectName) -> bool,
) -> BTreeSet<String> {
    let services = context.caches.services.all();
    services
        .iter()
        .filter(|service| test(service.name()))
        .filter_map(|service| service.condition(RECORD))
        .flat_map(|condition| Record::from_condition(condition).leads)
        .collect()
}

/// Whether an unmarked group is another controller's, or another namespace has it in a record, or
/// has pods or node ports among its `members`.
pub(crate) async fn is_taken(
    context: &ServiceContext<'_>,
    client: &KubeClient,
    name: &str,
    tags: &Tags,
    members: &Members,
) -> Result<bool, KubeError> {
    let namespace = &context.owner.object.namespace;
    let leads = leads_of(context, |other| other.namespace != *namespace);
    Ok(tags.is_vendors()
        || tags.is_legacy_providers()
        || Attachment::groups_in(&leads).contains_key(name)
        || has_foreign_share(context, name)
        || has_foreign_pod(context, members)
        || has_foreign_node_port(context, client, members).await?)
}

/// Whether a load balancer of another namespace sends a share of its traffic to the group.
fn has_foreign_share(context: &ServiceContext, name: &str) -> bool {
    let lead = format!("{SHARE_LEAD}{name}");
    context.caches.services.all().iter().any(|other| {
        other.name().namespace != context.owner.object.namespace && other.leads().contains(&lead)
    })
}

fn has_foreign_pod(context: &ServiceContext, members: &Members) -> bool {
    let ips: BTreeSet<IpAddr> = members.keys().filter_map(Target::ip).collect();
    if ips.is_empty() {
        return false;
    }
    let node_ips = node_ips(context);
    let slices = context.caches.slices.select(|_| true);
    let services: BTreeSet<ObjectName> = slices
        .iter()
        .map(|(name, slice)| ObjectName::new(&*name.namespace, &*slice.service))
        .collect();
    services
        .iter()
        .flat_map(|service| context.caches.endpoints(service).targets)
        // Pods on the host's network share its address, so that says nothing of a namespace.
        .filter(|target| ips.contains(&target.ip) && !node_ips.contains(&target.ip))
        .filter_map(|target| target.pod)
        .any(|pod| pod.namespace != context.owner.object.namespace)
}

async fn has_foreign_node_port(
    context: &ServiceContext<'_>,
    client: &KubeClient,
    members: &Members,
) -> Result<bool, KubeError> {
    let instances = targets::instance_ids(&context.caches.nodes.all());
    let node_ips = node_ips(context);
    let is_node = |target: &&Target| match target.ip() {
        Some(ip) => node_ips.contains(&ip),
        None => instances.contains(&target.id),
    };
    let on_nodes = members.keys().filter(is_node);
    let ports: BTreeSet<i32> = on_nodes.map(|target| target.port.into()).collect();
    if ports.is_empty() {
        return Ok(false);
    }
    // The cache does not keep plain NodePort Services.
    let api = Api::<api::Service>::all(client.inner());
    let services = client.call(api.list(&ListParams::default())).await?;
    let namespace = Some(&*context.owner.object.namespace);
    Ok(services
        .into_iter()
        .filter(|service| service.metadata.namespace.as_deref() != namespace)
        .filter_map(|service| service.spec?.ports)
        .flatten()
        .filter_map(|port| port.node_port)
        .any(|port| ports.contains(&port)))
}

fn node_ips(context: &ServiceContext) -> BTreeSet<IpAddr> {
    let nodes = context.caches.nodes.all();
    let addresses = nodes.iter().flat_map(|node| &node.addresses);
    addresses.copied().collect()
}
