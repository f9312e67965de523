//! Which instance pool a Service's listeners send traffic to, proven to exist.

use std::sync::Arc;

use trimtab_core::annotation::common;
use trimtab_core::cloud::{CloudError, ErrorKind, SharedRead, SharedReads};
use trimtab_core::text::{listed, quoted};
use trimtab_core::{DesireInput, Problem, Reason, Reference};
use uuid::Uuid;

use super::inference::Membership;
use crate::Exoscale;
use crate::annotations::{CLUSTER, NODEPOOL, POOL_ID};
use crate::api::model::Group;
use crate::api::{Api, Call};
use crate::observe::annotated_id;

/// The reads that all Services share.
#[derive(Default)]
pub(crate) struct Pools {
    clusters: SharedRead<Vec<Group>>,
    instance_pools: SharedRead<Vec<Group>>,
    by_id: SharedReads<Uuid, Option<Group>>,
    membership: Membership,
}

impl Pools {
    pub(super) async fn choose(
        &self,
        api: &Api,
        input: &DesireInput<'_, Exoscale>,
    ) -> Result<Uuid, Problem> {
        let search = Search {
            pools: self,
            api,
            input,
        };
        let vendors = match (&input.config.nodepool, input.config.pool_id) {
            (Some(name), _) => Some((name.clone(), search.nodepool(name).await?)),
            (None, Some(id)) => {
                let reference = Reference {
                    source: POOL_ID.key,
                    target: id.to_string(),
                };
                search.prove(&reference, id).await?;
                Some((reference, id))
            }
            (None, None) => None,
        };
        let Some(generic) = &input.request.pool else {
            return match vendors {
                Some((_, pool)) => Ok(pool),
                None => search.infer().await,
            };
        };
        let pool = search.any_pool(generic).await?;
        match vendors {
            Some((reference, other)) if other != pool => Err(generic.contradicts(&reference)),
            _ => Ok(pool),
        }
    }
}

struct Search<'a> {
    pools: &'a Pools,
    api: &'a Api,
    input: &'a DesireInput<'a, Exoscale>,
}

impl Search<'_> {
    fn in_use(&self) -> impl Iterator<Item = Uuid> {
        self.input
            .existing
            .iter()
            .filter_map(|found| found.resource.as_listener()?.pool)
    }

    async fn clusters(&self) -> Result<Arc<Vec<Group>>, CloudError> {
        let call = Call::get("list-sks-clusters", "sks-cluster");
        self.pools
            .clusters
            .get(
                self.input.context.as_of,
                self.api.list(&call, "sks-clusters"),
            )
            .await
    }

    async fn nodepool(&self, name: &Reference) -> Result<Uuid, Problem> {
        let all = self.clusters().await?;
        let mut chosen: Option<(&Reference, &Group)> = None;
        for reference in &self.input.config.clusters {
            let cluster = reference.resolve("SKS cluster", all.iter())?;
            match chosen.replace((reference, cluster)) {
                Some((first, other)) if other.id != cluster.id => {
                    return Err(first.contradicts(reference));
                }
                _ => {}
            }
        }
        let clusters = chosen.map_or(&all[..], |(_, cluster)| std::slice::from_ref(cluster));
        let nodepool =
            name.resolve("SKS nodepool", nodepools(clusters))
                .map_err(|mut problem| {
                    if problem.reason == Reason::InvalidConfiguration && chosen.is_none() {
                        problem.message += &format!(", or set {}", CLUSTER.key);
                    }
                    problem
                })?;
        pool_of(name, nodepool)
    }

    /// An SKS nodepool or an instance pool, by name or ID.
    async fn any_pool(&self, reference: &Reference) -> Result<Uuid, Problem> {
        let id = reference.target.parse().ok();
        if let Some(id) = id.filter(|id| self.in_use().any(|pool| pool == *id)) {
            return Ok(id);
        }
        let clusters = if_allowed(self.clusters().await)?.unwrap_or_default();
        if let Some(id) = id {
            return match nodepools(&clusters).find(|nodepool| nodepool.id == id.to_string()) {
                Some(nodepool) => pool_of(reference, nodepool),
                None => self.prove(reference, id).await.map(|()| id),
            };
        }
        let missing = match reference.resolve("pool", nodepools(&clusters)) {
            Err(problem) if problem.reason == Reason::DependencyNotReady => problem,
            nodepool => return pool_of(reference, nodepool?),
        };
        let call = Call::get("list-instance-pools", "instance-pool");
        let list = self.pools.instance_pools.get(
            self.input.context.as_of,
            self.api.list(&call, "instance-pools"),
        );
        let Some(plain) = if_allowed(list.await)? else {
            let advice = "to name a pool outside SKS, allow the IAM operation list-instance-pools";
            return Err(Problem::missing(format!("{}; {advice}", missing.message)));
        };
        let staying = plain.iter().filter(|pool| !pool.is_going());
        let pool = reference.resolve("pool", staying.chain(nodepools(&clusters)))?;
        pool.id.parse().map_err(|_| missing)
    }

    /// A wrong pool must be caught here: later, it would be after the old listener has gone.
    async fn prove(&self, reference: &Reference, id: Uuid) -> Result<(), Problem> {
        // A pool that a listener uses cannot be deleted.
        if self.in_use().any(|pool| pool == id) {
            return Ok(());
        }
        let call = Call::get("get-instance-pool", format!("instance-pool/{id}"));
        let read = if_allowed(
            self.pools
                .by_id
                .get(id, self.input.context.as_of, self.api.find(&call))
                .await,
        )?;
        if read
            .as_deref()
            .and_then(Option::as_ref)
            .is_some_and(|pool| !pool.is_going())
        {
            return Ok(());
        }

        let clusters = if_allowed(self.clusters().await)?.unwrap_or_default();
        if let Some(nodepool) = nodepools(&clusters).find(|nodepool| nodepool.id == id.to_string())
        {
            return Err(Problem::missing(format!(
                "{reference} is the SKS nodepool {}, not an instance pool: put that name into {}",
                quoted(&nodepool.name),
                NODEPOOL.key
            )));
        }
        if read.is_some() {
            return Err(Problem::missing(format!(
                "{reference} matches no instance pool: create it, or correct the value"
            )));
        }
        let is_in_sks =
            nodepools(&clusters).any(|it| it.instance_pool.is_some_and(|pool| pool.id == id));
        if is_in_sks
            || self
                .pools
                .membership
                .pools(self.api, self.input.nodes)
                .await?
                .contains(&id)
        {
            return Ok(());
        }
        Err(Problem::missing(format!(
            "{reference} is no SKS nodepool's pool and holds no Node, so it cannot be proven to \
             exist: correct the value, or allow the IAM operation get-instance-pool"
        )))
    }

    async fn infer(&self) -> Result<Uuid, Problem> {
        let pools = self
            .pools
            .membership
            .pools(self.api, self.input.nodes)
            .await?;
        let mut so_far = self
            .in_use()
            .chain(annotated_id(self.input.context.service, &POOL_ID));
        if let Some(kept) = so_far.find(|pool| pools.contains(pool)) {
            return Ok(kept);
        }
        let advice = format!(
            "set {}, {} or {}",
            NODEPOOL.key,
            POOL_ID.key,
            common::POOL.key
        );
        match pools.first() {
            Some(only) if pools.len() == 1 => Ok(*only),
            Some(_) => Err(Problem::invalid(format!(
                "the Nodes are in the instance pools {}: {advice}",
                listed(&pools)
            ))),
            None => {
                let missing = || {
                    Problem::missing(format!(
                        "no Node is in an instance pool of this zone: {advice}"
                    ))
                };
                self.in_use().next().ok_or_else(missing)
            }
        }
    }
}

fn nodepools(clusters: &[Group]) -> impl Iterator<Item = &Group> {
    clusters
        .iter()
        .flat_map(|cluster| &cluster.nodepools)
        .filter(|nodepool| !nodepool.is_going())
}

fn pool_of(reference: &Reference, nodepool: &Group) -> Result<Uuid, Problem> {
    let missing = || {
        Problem::missing(format!(
            "{reference} has no instance pool yet: wait for the nodepool"
        ))
    };
    nodepool
        .instance_pool
        .map(|pool| pool.id)
        .ok_or_else(missing)
}

/// `None` if the key may not make the call.
fn if_allowed<T>(result: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match result {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        result => result.map(Some),
    }
}
