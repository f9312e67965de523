//! Decides which instance pool a Service's listeners send traffic to, and proves that it exists.

use std::sync::Arc;

use trimtab_core::annotation::common;
use trimtab_core::cloud::CloudError;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{DesireInput, EXCLUSION_LABEL, Loan, Marking, Problem, Reason, Reference};
use uuid::Uuid;

use crate::annotations::{CLUSTER, NODEPOOL, POOL_ID};
use crate::api::if_allowed;
use crate::cloud::Exoscale;
use crate::leads;
use crate::model::{Pool, SksCluster};
use crate::pointers::annotated_id;
use crate::pools::NodePools;

/// The instance pool for a Service's listeners.
pub(crate) struct PoolChoice {
    pub(crate) id: Uuid,
    pub(crate) warning: Option<String>,
}

pub(super) async fn choose(
    cloud: &Exoscale,
    input: &DesireInput<'_, Exoscale>,
) -> Result<PoolChoice, Problem> {
    let nodes = &input.backends.all_nodes;
    let search = Search {
        cloud,
        input,
        node_pools: cloud.pools.of_nodes(&cloud.api, nodes).await,
    };
    let node_pools = if_allowed(search.node_pools())?;
    let Some(NamedPool { reference, id }) = search.named().await? else {
        return Ok(PoolChoice {
            id: search.infer()?,
            warning: None,
        });
    };
    let lacks_nodes = node_pools.is_some_and(|pools| !pools.of_any_node.contains(&id));
    let warning = format!(
        "{reference} is a pool with no Node of this cluster, so traffic does not reach the pods: \
         add Nodes to it, or remove the annotation to use the Nodes' pool"
    );
    Ok(PoolChoice {
        id,
        warning: lacks_nodes.then_some(warning),
    })
}

/// An instance pool, and the annotation that asks for it.
struct NamedPool {
    reference: Reference,
    id: Uuid,
}

struct Search<'a> {
    cloud: &'a Exoscale,
    input: &'a DesireInput<'a, Exoscale>,
    /// A Service that names its pool can do without these, if the key may not read them.
    node_pools: Result<NodePools, CloudError>,
}

impl Search<'_> {
    /// The vendor's annotations must agree with `trimtab.dev/pool`.
    async fn named(&self) -> Result<Option<NamedPool>, Problem> {
        let by_vendor = self.named_by_vendor().await?;
        let Some(reference) = self.input.request.pool.clone() else {
            return Ok(by_vendor);
        };
        let id = match reference.target.parse() {
            Ok(id) => self.any_pool_by_id(&reference, id).await?,
            Err(_) => self.any_pool_by_name(&reference).await?,
        };
        match by_vendor {
            Some(other) if other.id != id => Err(reference.contradicts(&other.reference)),
            _ => Ok(Some(NamedPool { reference, id })),
        }
    }

    async fn named_by_vendor(&self) -> Result<Option<NamedPool>, Problem> {
        let config = self.input.config;
        if let Some(reference) = config.nodepool.clone() {
            let id = self.nodepool(&reference).await?;
            return Ok(Some(NamedPool { reference, id }));
        }
        let Some(id) = config.pool_id else {
            return Ok(None);
        };
        let reference = Reference {
            source: POOL_ID.key,
            target: id.to_string(),
        };
        self.check_instance_pool(&reference, id).await?;
        Ok(Some(NamedPool { reference, id }))
    }

    async fn nodepool(&self, name: &Reference) -> Result<Uuid, Problem> {
        let clusters = self.clusters().await?;
        let cluster = self.named_cluster(&clusters)?;
        let candidates = nodepools(cluster.map_or(&clusters[..], std::slice::from_ref));
        let namesakes = candidates
            .iter()
            .filter(|nodepool| nodepool.name.eq_ignore_ascii_case(&name.target))
            .count();
        match self.borrow(name, "SKS nodepool", candidates) {
            Ok(nodepool) => instance_pool_of(name, nodepool),
            Err(mut problem) => {
                if namesakes > 1 && cluster.is_none() {
                    problem.message += &format!(", or set {}", CLUSTER.key);
                }
                Err(problem)
            }
        }
    }

    /// The two spellings of the cluster's annotation must agree.
    fn named_cluster<'c>(&self, all: &'c [SksCluster]) -> Result<Option<&'c SksCluster>, Problem> {
        let Some((first, others)) = self.input.config.clusters.split_first() else {
            return Ok(None);
        };
        let cluster = first.resolve("SKS cluster", all)?;
        for other in others {
            if other.resolve("SKS cluster", all)?.id != cluster.id {
                return Err(first.contradicts(other));
            }
        }
        Ok(Some(cluster))
    }

    /// Takes the ID of an SKS nodepool or of an instance pool.
    async fn any_pool_by_id(&self, reference: &Reference, id: Uuid) -> Result<Uuid, Problem> {
        if !self.is_in_use(id) {
            let clusters = self.clusters_if_allowed().await?;
            if let Some(nodepool) = nodepool_with_id(&clusters, id) {
                let nodepool = self.borrow(reference, "pool", vec![nodepool])?;
                return instance_pool_of(reference, nodepool);
            }
        }
        self.check_instance_pool(reference, id).await?;
        Ok(id)
    }

    /// Takes the name of an SKS nodepool, or else of an instance pool.
    async fn any_pool_by_name(&self, reference: &Reference) -> Result<Uuid, Problem> {
        let clusters = self.clusters_if_allowed().await?;
        let mut missing = match self.borrow(reference, "pool", nodepools(&clusters)) {
            Err(problem) if problem.reason == Reason::DependencyNotReady => problem,
            nodepool => return instance_pool_of(reference, nodepool?),
        };
        let Exoscale { api, pools, .. } = self.cloud;
        let list = pools.instance_pools(api, self.input.context.as_of).await;
        let Some(instance_pools) = if_allowed(list)? else {
            missing.message += "; to name a pool outside SKS, allow the IAM operation \
                                list-instance-pools";
            return Err(missing);
        };
        // The nodepools cannot match any more, but their names may be the nearest.
        let mut candidates = nodepools(&clusters);
        candidates.extend(instance_pools.iter().filter(|pool| !pool.is_deleting()));
        let pool = self.borrow(reference, "pool", candidates)?;
        pool.id.parse().map_err(|_| missing)
    }

    /// A wrong pool must be caught here, since the API refuses it only after the old listener went.
    async fn check_instance_pool(&self, reference: &Reference, id: Uuid) -> Result<(), Problem> {
        let is_allowed_by_id = self.may_use(Some(id), Vec::new());
        // A pool that a listener uses cannot be deleted, so it exists.
        if is_allowed_by_id && self.is_in_use(id) {
            return Ok(());
        }
        let Exoscale { api, pools, .. } = self.cloud;
        let read = if_allowed(pools.instance_pool(api, id, self.input.context.as_of).await)?;
        let pool = read.as_deref().and_then(Option::as_ref);
        let pool = pool.filter(|pool| !pool.is_deleting());
        if pool.is_some_and(|pool| self.may_use_pool(pool)) {
            return Ok(());
        }

        let clusters = self.clusters_if_allowed().await?;
        if let Some(nodepool) = nodepool_with_id(&clusters, id) {
            let nodepool = self.borrow(reference, "pool", vec![nodepool])?;
            return Err(Problem::missing(format!(
                "{reference} is the SKS nodepool {}, not an instance pool: put that name into {}",
                quoted(&nodepool.name),
                NODEPOOL.key
            )));
        }
        let mut nodepools = nodepools(&clusters).into_iter();
        let nodepool = nodepools.find(|nodepool| nodepool.instance_pool() == Some(id));
        if !is_allowed_by_id && !nodepool.is_some_and(|nodepool| self.may_use_pool(nodepool)) {
            return Err(self.refusal(reference));
        }
        if read.is_some() && pool.is_none() {
            return Err(Problem::missing(format!(
                "{reference} matches no instance pool: create it, or correct the value"
            )));
        }
        if nodepool.is_some() || self.node_pools()?.of_any_node.contains(&id) {
            return Ok(());
        }
        Err(Problem::missing(format!(
            "{reference} is no SKS nodepool's pool and holds no Node, so it cannot be proven to \
             exist: correct the value, or allow the IAM operation get-instance-pool"
        )))
    }

    /// A Service keeps its pool while an eligible Node is in it, or while none is in any pool.
    fn infer(&self) -> Result<Uuid, Problem> {
        let node_pools = self.node_pools()?;
        let eligible = &node_pools.of_eligible_nodes;
        if let Some(kept) = self.used_so_far().find(|pool| eligible.contains(pool)) {
            return Ok(kept);
        }
        let advice = format!(
            "set {}, {} or {}",
            NODEPOOL.key,
            POOL_ID.key,
            common::POOL.key
        );
        if eligible.len() > 1 {
            return Err(Problem::invalid(format!(
                "the Nodes are in the instance pools {}: {advice}",
                listed(eligible)
            )));
        }
        if let Some(pool) = eligible.first().copied().or(self.in_use().next()) {
            return Ok(pool);
        }
        Err(Problem::missing(if node_pools.of_any_node.is_empty() {
            format!("no Node is in an instance pool of this zone: {advice}")
        } else {
            format!(
                "every Node that is in an instance pool has the label {EXCLUSION_LABEL} or is \
                 being removed: take the label off, or {advice}"
            )
        }))
    }

    /// Resolves a reference among the pools that the Service may use, and suggests only those.
    fn borrow<'p>(
        &self,
        reference: &Reference,
        kind: &str,
        candidates: Vec<&'p Pool>,
    ) -> Result<&'p Pool, Problem> {
        let (allowed, refused): (Vec<&Pool>, Vec<&Pool>) = candidates
            .into_iter()
            .partition(|pool| self.may_use_pool(pool));
        match reference.resolve(kind, allowed) {
            Err(problem)
                if problem.reason == Reason::DependencyNotReady
                    && reference.resolve(kind, refused).is_ok() =>
            {
                Err(self.refusal(reference))
            }
            result => result,
        }
    }

    fn may_use_pool(&self, pool: &Pool) -> bool {
        let instance_pool = pool.instance_pool().or(pool.id.parse().ok());
        self.may_use(instance_pool, vec![pool.name.clone(), pool.id.clone()])
    }

    /// The pool that holds all Nodes needs no rule, since the Service would get it unasked.
    fn may_use(&self, instance_pool: Option<Uuid>, mut names: Vec<String>) -> bool {
        if let Some(id) = instance_pool {
            let node_pools = self.node_pools.as_ref();
            if node_pools.is_ok_and(|pools| pools.of_eligible_nodes.iter().eq([&id])) {
                return true;
            }
            names.push(id.to_string());
        }
        self.input.context.may_borrow(&Loan {
            names,
            marking: Marking::Unmarked,
        })
    }

    fn refusal(&self, reference: &Reference) -> Problem {
        let refusal = self.input.context.refusal(&reference.target);
        Problem::invalid(format!("{}: {}", reference.source, refusal.message))
    }

    fn node_pools(&self) -> Result<&NodePools, CloudError> {
        self.node_pools.as_ref().map_err(CloudError::clone)
    }

    fn in_use(&self) -> impl Iterator<Item = Uuid> {
        let existing = self.input.existing.iter();
        existing.filter_map(|found| found.resource.as_listener()?.pool)
    }

    /// What is stored comes first: in a rollback, the listeners may be gone or in the new pool.
    fn used_so_far(&self) -> impl Iterator<Item = Uuid> {
        let context = self.input.context;
        let written = annotated_id(context.service(), &POOL_ID);
        let recorded = leads::pools(&context.record);
        written.into_iter().chain(recorded).chain(self.in_use())
    }

    fn is_in_use(&self, id: Uuid) -> bool {
        self.in_use().any(|pool| pool == id)
    }

    async fn clusters(&self) -> Result<Arc<Vec<SksCluster>>, CloudError> {
        let Exoscale { api, pools, .. } = self.cloud;
        pools.clusters(api, self.input.context.as_of).await
    }

    async fn clusters_if_allowed(&self) -> Result<Arc<Vec<SksCluster>>, CloudError> {
        if_allowed(self.clusters().await).map(Option::unwrap_or_default)
    }
}

fn nodepools(clusters: &[SksCluster]) -> Vec<&Pool> {
    clusters.iter().flat_map(SksCluster::nodepools).collect()
}

fn nodepool_with_id(clusters: &[SksCluster], id: Uuid) -> Option<&Pool> {
    let mut nodepools = nodepools(clusters).into_iter();
    nodepools.find(|nodepool| nodepool.id.parse() == Ok(id))
}

fn instance_pool_of(reference: &Reference, nodepool: &Pool) -> Result<Uuid, Problem> {
    nodepool.instance_pool().ok_or_else(|| {
        Problem::missing(format!(
            "{reference} has no instance pool yet: wait for the nodepool"
        ))
    })
}
