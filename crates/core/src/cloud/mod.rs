//! What every cloud client needs: typed errors, one limiter, and shared reads.

mod error;
mod http;
mod limiter;
mod pace;
mod shared_read;

pub use error::{CloudError, ErrorKind, optional};
pub use http::{Reply, http_client};
pub(crate) use limiter::Priority;
pub use limiter::{Access, RateLimiter};
pub use shared_read::{ReadQueues, SharedRead, SharedReads};
