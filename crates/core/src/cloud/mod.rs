//! What every cloud client needs: typed errors, one limiter, and shared reads.

mod error;
mod gate;
mod http;
mod pace;
mod shared_read;

pub use error::{CloudError, ErrorKind, optional};
pub(crate) use gate::Urgency;
pub use gate::{Access, Gate};
pub use http::{Reply, http_client};
pub use shared_read::{ReadLanes, SharedRead, SharedReads};
