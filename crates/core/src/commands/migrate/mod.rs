//! `migrate`: moves a Service between the vendor's controller and trimtab, keeping its address.
//!
//! ```text
//! propose    reads   checks everything, and describes the steps
//! prepare    writes  protects the address, and builds what can be built
//! let go     writes  on the way to the vendor: takes trimtab's marks off
//! switch     writes  LoadBalancer ─▶ NodePort ─▶ LoadBalancer with the other class
//! arrive     reads   waits until the next controller serves the same address
//! finish     writes  removes what is left of the previous controller and of the move
//! ```
//!
//! Each stage is stored on the Service before its first write, and can be repeated.

mod execute;
mod gitops;
mod live;
mod migrator;
mod outline;
mod propose;
mod resources;

pub use self::execute::Moved;
pub use self::migrator::Migrator;
pub use self::outline::MoveStep;
pub use self::propose::Proposal;
