//! Hands a Service back: trimtab's traces go, and traffic goes on.

use kube::Client;
use tokio::time::Instant;

use crate::cloud::CloudError;
use crate::cluster::watch::Watches;
use crate::cluster::writer::{KubeError, Part, Writer};
use crate::cluster::{FINALIZER, patch};
use crate::fence::Fence;
use crate::identity::{ClusterId, Owner, ServiceName};
use crate::ownership::{Found, Ownership, Retention};
use crate::pass::classes::Goal;
use crate::pass::report::Report;
use crate::provider::{Provider, Subject};
use crate::resource::Resource;

#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error("it is not served by this controller: check --load-balancer-class and --default-class")]
    NotServed,
    #[error(
        "its load balancer is due to be deleted, and would be left behind: run the controller first"
    )]
    Leaving,
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

#[derive(Debug, Default)]
pub struct Released {
    pub unmarked: Vec<String>,
    /// What trimtab would never have deleted. The next controller does not know that.
    pub unprotected: Vec<String>,
}

/// The address and the vendor's annotations stay: the vendor's controller needs them to take over.
pub async fn release<P: Provider>(
    provider: &P,
    client: Client,
    watches: &Watches,
    (cluster, system_uid): (&ClusterId, Option<&str>),
    name: &ServiceName,
) -> Result<Released, ReleaseError> {
    let writer = Writer::new(client, P::PROFILE, Fence::open());
    let service = writer.get(name).await?;
    if watches.classes.goal(&service, P::PROFILE).ok_or(ReleaseError::NotServed)? == Goal::TearDown
    {
        return Err(ReleaseError::Leaving);
    }

    let owner = Owner { cluster: cluster.clone(), service: name.clone() };
    let subject = Subject {
        service: &service,
        owner: &owner,
        as_of: Instant::now(),
        endpoints: &Default::default(),
        system_uid,
        is_leaving: false,
        may_adopt: true,
        neighbours: &Vec::new,
    };
    let mut marked = provider.observe(&subject).await?;
    let describe =
        |found: &Found<P::Resource>| format!("{} {}", found.resource.key(), found.resource.label());
    let is_protected = |found: &&Found<P::Resource>| {
        found.resource.traffic().reserves()
            && (found.ownership == Ownership::Borrowed
                || found.ownership.retention() != Retention::None)
    };
    let mut released = Released {
        unprotected: marked.iter().filter(is_protected).map(describe).collect(),
        ..Released::default()
    };
    marked.retain(|found| matches!(found.ownership, Ownership::Owned(_)));
    // Listeners first: marked ones on an unmarked load balancer would make it look borrowed.
    marked.sort_by_key(|found| !found.resource.traffic().listens());
    for found in marked {
        provider.update(&found.resource, &found.resource, None).await?;
        released.unmarked.push(describe(&found));
    }

    let status = patch::status(&service, &Report::nothing(), P::PROFILE.ip_mode);
    let change =
        patch::Metadata { remove_finalizers: vec![FINALIZER.to_owned()], ..Default::default() };
    if let Some(patch) = patch::together(status, &change) {
        writer.patch(&service, Part::Status, patch).await?;
    }
    Ok(released)
}
