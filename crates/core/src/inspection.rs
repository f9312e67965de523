//! What a provider tells the verbs that only look.

use serde::Serialize;

/// An instance or a pod behind a load balancer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Backend {
    pub name: String,
    /// Whether it passes the cloud's check. `None` if there is no result.
    pub healthy: Option<bool>,
}

/// A rule of RBAC that holds in all namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub group: &'static str,
    /// As a role names it, such as `services/status`.
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
}

impl Permission {
    pub const fn new(
        group: &'static str,
        resource: &'static str,
        verbs: &'static [&'static str],
    ) -> Self {
        Self {
            group,
            resource,
            verbs,
        }
    }
}

/// Another controller, known by the Lease that it holds while it runs.
#[derive(Clone, Copy, Debug)]
pub struct CompetingController {
    pub name: &'static str,
    pub lease: &'static str,
    /// What it serves beside Services without a class. `None` if classes do not keep it away.
    pub classes: Option<&'static [&'static str]>,
    pub fix: &'static str,
}
