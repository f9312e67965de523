//! Which instance pools the Nodes are in. Each instance is looked up once, for all Services.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::Mutex;
use trimtab_core::Node;
use trimtab_core::cloud::{CloudError, ErrorKind};
use uuid::Uuid;

use crate::api::model::Instance;
use crate::api::{Api, Call};

/// From this many unknown instances on, one list is cheaper than a call for each.
const WORTH_A_LIST: usize = 4;
const LOOKUPS_AT_ONCE: usize = 16;

/// Each instance's pool; `None` for one outside any pool, or outside the account.
#[derive(Default)]
pub(super) struct Membership(Mutex<HashMap<Uuid, Option<Uuid>>>);

impl Membership {
    pub(super) async fn pools(
        &self,
        api: &Api,
        nodes: &[Arc<Node>],
    ) -> Result<BTreeSet<Uuid>, CloudError> {
        let instances: BTreeSet<Uuid> = nodes.iter().filter_map(|node| instance_id(node)).collect();
        let mut known = self.0.lock().await;
        let unknown = |known: &HashMap<_, _>| {
            Vec::from_iter(
                instances
                    .iter()
                    .copied()
                    .filter(|id| !known.contains_key(id)),
            )
        };
        let count = unknown(&known).len();
        if count >= WORTH_A_LIST {
            match api
                .list::<Instance>(&Call::get("list-instances", "instance"), "instances")
                .await
            {
                Ok(all) => known.extend(all.iter().map(|instance| (instance.id, instance.pool()))),
                // The vendor controller's role does not have this operation.
                Err(error) if error.kind() == ErrorKind::Denied => {}
                Err(error) => return Err(error),
            }
        }
        let look_up = async |id| {
            (
                id,
                api.find::<Instance>(&Call::get("get-instance", format!("instance/{id}")))
                    .await,
            )
        };
        let mut lookups = stream::iter(unknown(&known))
            .map(look_up)
            .buffer_unordered(LOOKUPS_AT_ONCE);
        while let Some((id, instance)) = lookups.next().await {
            known.insert(id, instance?.and_then(|instance| instance.pool()));
        }
        if count > 0 {
            known.retain(|id, _| instances.contains(id));
        }
        Ok(instances.iter().filter_map(|id| *known.get(id)?).collect())
    }
}

fn instance_id(node: &Node) -> Option<Uuid> {
    let from_provider = node
        .provider_id
        .as_deref()
        .and_then(|id| id.strip_prefix("exoscale://"));
    from_provider.or(node.system_uuid.as_deref())?.parse().ok()
}
