//! The state that all reconciles of one process share.

use crate::api::Api;
use crate::gates::VendorGates;
use crate::options::Options;
use crate::targets::Membership;

/// The provider.
pub struct Aws {
    pub(crate) api: Api,
    pub(crate) options: Options,
    pub(crate) membership: Membership,
    pub(crate) vendor_gates: VendorGates,
}
