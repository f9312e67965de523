//! Finds the network tags by which firewall rules pick the Nodes' instances.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::Mutex;
use trimtab_core::cloud::CloudError;
use trimtab_core::{Eligibility, Node};

use crate::api::Api;
use crate::api::compute::{Instance, Object};
use crate::gke::POOL_LABEL;
use crate::names::Path;
use crate::setup::Site;
use crate::subset;

const LOOKUPS_AT_ONCE: usize = 16;

/// The tag of each instance that has been read, or `None` if it has no fitting one.
#[derive(Default)]
pub(crate) struct NodeTags(Mutex<HashMap<Path, Option<String>>>);

pub(crate) struct FoundTags {
    pub(crate) tags: BTreeSet<String>,
    /// Every pool has shown its tag, so a tag that is not among these can be dropped.
    pub(crate) is_complete: bool,
}

impl NodeTags {
    pub(crate) async fn find(
        &self,
        api: &Api,
        site: &Site,
        nodes: &[Arc<Node>],
    ) -> Result<FoundTags, CloudError> {
        let samples = samples(site, nodes);
        let mut known = self.0.lock().await;
        known.retain(|instance, _| samples.contains(instance));
        let mut unknown = samples.clone();
        unknown.retain(|instance| !known.contains_key(instance));

        let mut lookups = stream::iter(unknown)
            .map(|path| async move { api.get::<Object<Instance>>(&path).await })
            .buffer_unordered(LOOKUPS_AT_ONCE);
        // An instance that is gone is not remembered, since it may return under its name.
        while let Some(found) = lookups.next().await {
            if let Some(Object { metadata, spec }) = found? {
                let tag = node_tag(metadata.self_link.name(), &spec.tags.items);
                known.insert(metadata.self_link, tag.cloned());
            }
        }

        let tags: BTreeSet<String> = known.values().flatten().cloned().collect();
        let is_complete = !tags.is_empty() && known.values().flatten().count() == samples.len();
        if tags.is_empty() {
            // The instances are read again, so that a tag which is added later is found.
            known.clear();
        }
        Ok(FoundTags { tags, is_complete })
    }
}

/// One instance for each node pool, and each instance that is in none.
///
/// An excluded Node, such as one of the control plane, is no backend and must not be opened.
fn samples(site: &Site, nodes: &[Arc<Node>]) -> BTreeSet<Path> {
    let mut pools = BTreeSet::new();
    let mut samples = BTreeSet::new();
    for node in nodes {
        if node.eligibility != Eligibility::Excluded
            && let Some((group, name)) = subset::instance(site, node)
            && node
                .labels
                .get(POOL_LABEL)
                .is_none_or(|pool| pools.insert(pool))
        {
            samples.insert(site.zonal(&group.zone, "instances").join(name));
        }
    }
    samples
}

/// The longest tag that the instance's name starts with, or else GKE's tag for its cluster.
fn node_tag<'a>(instance: &str, tags: &'a [String]) -> Option<&'a String> {
    let shared_start = |tag: &&String| {
        let pairs = tag.bytes().zip(instance.bytes());
        pairs.take_while(|(left, right)| left == right).count()
    };
    let prefixes = tags.iter().filter(|tag| instance.starts_with(*tag));
    let of_gke = tags.iter().filter(|tag| is_gke_tag(tag));
    prefixes
        .max_by_key(shared_start)
        .or_else(|| of_gke.max_by_key(shared_start))
}

/// Whether a tag has the form `gke-<cluster>-<8 hexadecimal digits>-node`.
fn is_gke_tag(tag: &str) -> bool {
    match tag.split('-').collect::<Vec<_>>()[..] {
        ["gke", _, .., id, "node"] => id.len() == 8 && id.chars().all(|c| c.is_ascii_hexdigit()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tag_that_stands_for_the_cluster_is_taken() {
        let instance = "gke-shop-default-pool-671518f6-zsnm";
        let own = "gke-shop-c10b95be-node";
        for (tags, expected) in [
            (&["http-server", own][..], Some(own)),
            (&[own, "gke-bank-0123abcd-node"], Some(own)),
            (&["gke", "gke-shop-default"], Some("gke-shop-default")),
            (&["http-server", "gke-any-node"], None),
        ] {
            let tags: Vec<String> = tags.iter().map(ToString::to_string).collect();
            assert_eq!(node_tag(instance, &tags).map(String::as_str), expected);
        }
    }
}
