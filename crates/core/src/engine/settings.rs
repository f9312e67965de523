//! What the operator has set for the whole process.

use crate::model::identity::ClusterId;
use crate::model::lending::Lending;
use crate::model::ownership::DeletionPolicy;

/// The flags that the engine and the commands obey.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Goes into every mark.
    pub cluster: ClusterId,
    /// The UID of `kube-system`, from which vendors derive names. `None` if it may not be read.
    pub system_uid: Option<String>,
    /// The deletion policy of objects that set none.
    pub default_policy: DeletionPolicy,
    /// Whether each role that a cloud resource has gets a condition.
    pub show_resources: bool,
    /// What each namespace may borrow.
    pub lending: Lending,
    /// Whether nothing may be changed in the cloud.
    pub paused: bool,
}
