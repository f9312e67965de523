//! The reads about instance pools, which all Services share.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_core::Node;
use trimtab_core::cloud::{CloudError, SharedRead, SharedReads};
use uuid::Uuid;

use crate::api::{Api, Call, if_allowed};
use crate::iam;
use crate::model::{Instance, Pool, SksCluster};

/// From this many unknown instances on, one list is cheaper than a call for each.
const WORTH_A_LIST: usize = 4;
const LOOKUPS_AT_ONCE: usize = 16;

/// Each instance's pool, or `None` for one that is outside any pool or outside the account.
type Membership = HashMap<Uuid, Option<Uuid>>;

#[derive(Default)]
pub(crate) struct Pools {
    clusters: SharedRead<Vec<SksCluster>>,
    instance_pools: SharedRead<Vec<Pool>>,
    by_id: SharedReads<Uuid, Option<Pool>>,
    /// An instance never changes its pool, so each is looked up once.
    membership: Mutex<Membership>,
}

/// The instance pools that the cluster's Nodes are in.
#[derive(Debug, Default)]
pub(crate) struct NodePools {
    pub(crate) of_any_node: BTreeSet<Uuid>,
    pub(crate) of_eligible_nodes: BTreeSet<Uuid>,
}

impl Pools {
    pub(crate) async fn clusters(
        &self,
        api: &Api,
        as_of: Instant,
    ) -> Result<Arc<Vec<SksCluster>>, CloudError> {
        let call = Call::get(iam::LIST_CLUSTERS, "sks-cluster");
        let list = api.list(&call, "sks-clusters");
        self.clusters.get(as_of, list).await
    }

    pub(crate) async fn instance_pools(
        &self,
        api: &Api,
        as_of: Instant,
    ) -> Result<Arc<Vec<Pool>>, CloudError> {
        let call = Call::get(iam::LIST_POOLS, "instance-pool");
        let list = api.list(&call, "instance-pools");
        self.instance_pools.get(as_of, list).await
    }

    pub(crate) async fn instance_pool(
        &self,
        api: &Api,
        id: Uuid,
        as_of: Instant,
    ) -> Result<Arc<Option<Pool>>, CloudError> {
        let call = Call::get(iam::GET_POOL, format!("instance-pool/{id}"));
        self.by_id.get(id, as_of, api.find(&call)).await
    }

    /// `nodes` must be all Nodes of the cluster, since any others are forgotten.
    pub(crate) async fn of_nodes(
        &self,
        api: &Api,
        nodes: &[Arc<Node>],
    ) -> Result<NodePools, CloudError> {
        let instances: BTreeSet<Uuid> = nodes.iter().filter_map(|node| instance_id(node)).collect();
        let mut membership = self.membership.lock().await;
        if !unknown(&instances, &membership).is_empty() {
            look_up(api, &instances, &mut membership).await?;
            membership.retain(|instance, _| instances.contains(instance));
        }

        let mut pools = NodePools::default();
        for node in nodes {
            let pool = instance_id(node).and_then(|instance| *membership.get(&instance)?);
            pools.of_any_node.extend(pool);
            if node.is_eligible() {
                pools.of_eligible_nodes.extend(pool);
            }
        }
        Ok(pools)
    }
}

async fn look_up(
    api: &Api,
    instances: &BTreeSet<Uuid>,
    membership: &mut Membership,
) -> Result<(), CloudError> {
    if unknown(instances, membership).len() >= WORTH_A_LIST {
        let call = Call::get(iam::LIST_INSTANCES, "instance");
        let listed = if_allowed(api.list::<Instance>(&call, "instances").await)?;
        for instance in listed.unwrap_or_default() {
            membership.insert(instance.id, instance.pool());
        }
    }
    let mut lookups = stream::iter(unknown(instances, membership))
        .map(|id| async move { (id, pool_of_instance(api, id).await) })
        .buffer_unordered(LOOKUPS_AT_ONCE);
    while let Some((id, pool)) = lookups.next().await {
        membership.insert(id, pool?);
    }
    Ok(())
}

fn unknown(instances: &BTreeSet<Uuid>, membership: &Membership) -> Vec<Uuid> {
    let all = instances.iter().copied();
    all.filter(|id| !membership.contains_key(id)).collect()
}

async fn pool_of_instance(api: &Api, id: Uuid) -> Result<Option<Uuid>, CloudError> {
    let call = Call::get(iam::GET_INSTANCE, format!("instance/{id}"));
    let instance = api.find::<Instance>(&call).await?;
    Ok(instance.and_then(|instance| instance.pool()))
}

fn instance_id(node: &Node) -> Option<Uuid> {
    let provider_id = node.provider_id.as_deref();
    let id = provider_id.and_then(|id| id.strip_prefix("exoscale://"));
    id.or(node.system_uuid.as_deref())?.parse().ok()
}
