//! Hands a Service back: trimtab's traces go, and traffic goes on.

use tokio::time::Instant;

use super::{Console, VerbError};
use crate::cluster::writer::Part;
use crate::cluster::{FINALIZER, patch};
use crate::identity::ObjectName;
use crate::ownership::{Observed, Ownership, Retention};
use crate::pass::classes::Goal;
use crate::pass::report::Report;
use crate::provider::{Provider, ServiceContext};
use crate::resource::Resource;

#[derive(Debug, Default)]
pub struct Released {
    pub unmarked: Vec<String>,
    /// What trimtab would never have deleted. The next controller does not know that.
    pub unprotected: Vec<String>,
}

impl<P: Provider> Console<P> {
    /// The address and the vendor's annotations stay: the vendor's controller needs them to take over.
    pub async fn release(&self, name: &ObjectName) -> Result<Released, VerbError> {
        let (
            Self {
                provider, writer, ..
            },
            (service, goal),
        ) = (self, self.get(name).await?);
        if goal == Goal::TearDown {
            return Err(VerbError::Leaving);
        }
        let (owner, endpoints) = (self.owner(name), Default::default());
        let context = ServiceContext {
            as_of: Instant::now(),
            ..self.context(&service, &owner, &endpoints)
        };
        let mut marked = provider.observe(&context).await?;
        let describe = |found: &Observed<P::Resource>| {
            format!("{} {}", found.resource.key(), found.resource.label())
        };
        let is_protected = |found: &&Observed<P::Resource>| {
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
        marked.sort_by_key(|found| (!found.resource.traffic().listens(), found.resource.key()));
        for found in marked {
            provider
                .update(&found.resource, &found.resource, None)
                .await?;
            released.unmarked.push(describe(&found));
        }

        let status = patch::status(&service, &Report::nothing(), P::PROFILE.ip_mode);
        let change = patch::Metadata {
            remove_finalizers: vec![FINALIZER.to_owned()],
            ..Default::default()
        };
        if let Some(patch) = patch::together(status, &change) {
            writer.patch(&service, Part::Status, patch).await?;
        }
        Ok(released)
    }
}
