//! The annotations and API operations that the cases speak of.

macro_rules! vendor_key {
    ($suffix:literal) => {
        concat!("service.beta.kubernetes.io/exoscale-loadbalancer-", $suffix)
    };
}

pub const ID: &str = vendor_key!("id");
pub const NAME: &str = vendor_key!("name");
pub const EXTERNAL: &str = vendor_key!("external");
pub const POOL_ID: &str = vendor_key!("service-instancepool-id");
pub const NODEPOOL: &str = vendor_key!("service-sks-nodepool-name");
pub const CLUSTER: &str = vendor_key!("sks-cluster-name");
pub const LISTENER_NAME: &str = vendor_key!("service-name");

pub const LOAD_BALANCER: &str = "trimtab.dev/load-balancer";
pub const LOAD_BALANCER_ID: &str = "trimtab.dev/load-balancer-id";
pub const POOL: &str = "trimtab.dev/pool";

pub const LIST: &str = "list-load-balancers";
pub const CREATE: &str = "create-load-balancer";
pub const ADD: &str = "add-service-to-load-balancer";
pub const UPDATE: &str = "update-load-balancer-service";
pub const DELETE: &str = "delete-load-balancer-service";

/// The key of any of the vendor's annotations.
pub fn key(suffix: &str) -> String {
    format!("{}{suffix}", vendor_key!(""))
}
