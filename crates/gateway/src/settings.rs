//! What the operator and the provider decide for all Gateways.

use trimtab_core::{Profile, TlsAnnotations};

use crate::api::GatewayClass;

/// How the controller name of every cloud's controller starts.
pub(crate) const CONTROLLER_PREFIX: &str = "trimtab.dev/";

/// What the operator and the provider decide for all Gateways.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The cloud, whose name is that of the controller `trimtab.dev/<name>`.
    pub profile: &'static Profile,
    /// The most backends that the cloud can give a weight on one port.
    pub weighted_backends: usize,
    /// Set if the cloud can terminate TLS.
    pub tls: Option<&'static TlsAnnotations>,
    /// Whether the controller reads an annotation of this key on a Service.
    pub reads_annotation: fn(&str) -> bool,
    /// The class of the Services that are made.
    pub load_balancer_class: String,
    /// Whether Services must stay as they are.
    pub paused: bool,
}

impl Settings {
    pub(crate) fn controller_name(&self) -> String {
        format!("{CONTROLLER_PREFIX}{}", self.profile.name)
    }

    pub(crate) fn serves(&self, class: &GatewayClass) -> bool {
        class.spec.controller_name == self.controller_name()
    }
}
