//! Keeps a Node in its pool after it has begun to leave, for as long as only it can serve.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;

use futures::{StreamExt, stream};
use trimtab_core::Eligibility;

use crate::format::{Entry, Spec};
use crate::forward::{LISTENERS_AT_ONCE, Route, Verdict};
use crate::observe::View;

/// The members whose Nodes are leaving or gone, and that pass a check which no other member passes.
pub(crate) async fn irreplaceable_members(view: View<'_>, pool: &Entry) -> BTreeSet<IpAddr> {
    let leaving = leaving_members(view, pool);
    if leaving.is_empty() {
        return leaving;
    }
    let checks = view
        .state
        .users(&pool.id)
        .filter_map(|listener| Route::of(view.state, listener))
        .map(|route| sole_servers(route.without_idle_targets(), &leaving));
    let servers = stream::iter(Vec::from_iter(checks)).buffer_unordered(LISTENERS_AT_ONCE);
    servers.flat_map(stream::iter).collect().await
}

/// An excluded Node does not count, since someone has asked that it get no traffic.
fn leaving_members(view: View<'_>, pool: &Entry) -> BTreeSet<IpAddr> {
    let Spec::Pool { members } = &pool.spec else {
        return BTreeSet::new();
    };
    let mut leaving = BTreeSet::from_iter(members.iter().copied());
    for node in view.context.caches.nodes.all() {
        if node.eligibility != Eligibility::Leaving {
            for ip in &node.addresses {
                leaving.remove(ip);
            }
        }
    }
    leaving
}

/// The leaving backends that pass, or none if a backend that stays passes too.
async fn sole_servers(route: Route, leaving: &BTreeSet<IpAddr>) -> Vec<IpAddr> {
    let is_leaving = |backend: SocketAddr| leaving.contains(&backend.ip());
    let mut servers = Vec::new();
    let mut verdicts = pin!(route.probe.check_all(route.backends));
    while let Some((backend, verdict)) = verdicts.next().await {
        match verdict {
            Verdict::Passing if is_leaving(backend) => servers.push(backend.ip()),
            Verdict::Passing => return Vec::new(),
            Verdict::Refused | Verdict::Failing | Verdict::Unreachable => {}
        }
    }
    servers
}
