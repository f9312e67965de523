//! Real machines and real clients for the live scenarios, inside namespaces of this process's own.
//!
//! ```text
//! clients ─▶ load balancer ─▶ bridge 10.0.0.0/24 ─▶ Node n, with kube-proxy ─▶ pods 10.64.n.0/24
//! ```

mod clients;
mod machines;
mod netns;

pub(super) use clients::{Clients, Tally};
pub(super) use machines::Machines;
pub(super) use netns::set_up_root;
