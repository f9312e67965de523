//! What every cloud client needs: typed errors, one limiter, and shared reads.

mod error;
mod fence;
mod http;
mod in_use;
mod indexed;
mod limiter;
mod metadata;
mod pace;
mod priority;
mod shared_read;

pub use error::{CloudError, ErrorKind, SetupError, optional};
pub use fence::Fence;
pub use http::{Reply, http_client, http_client_from};
pub use in_use::InUse;
pub use indexed::Indexed;
pub use limiter::{Access, RateLimiter};
pub use metadata::instance_metadata;
pub use priority::Priority;
pub use shared_read::{ReadQueues, SharedRead, SharedReads};
