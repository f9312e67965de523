//! Listeners that terminate TLS, on a cloud that can.

use std::collections::BTreeMap;

use trimtab_core::TlsAnnotations;
use trimtab_core::text::quoted;

use crate::api::{Gateway, Listener};
use crate::refusal::{Reason, Refusal};

impl Listener {
    pub(crate) fn terminates_tls(&self) -> bool {
        self.protocol == "TLS" && self.tls.mode.as_deref().unwrap_or("Terminate") == "Terminate"
    }

    pub(crate) fn certificates(&self, cloud: &TlsAnnotations) -> Option<&String> {
        let value = self.tls.options.get(cloud.certificates.key);
        value.filter(|value| self.terminates_tls() && !value.trim().is_empty())
    }

    /// Why the certificates of a listener that terminates TLS cannot be used.
    pub(crate) fn invalid_certificates(&self, cloud: &TlsAnnotations) -> Option<Refusal> {
        let is_valid = self.tls.certificate_refs.is_empty() && self.certificates(cloud).is_some();
        if is_valid || !self.terminates_tls() {
            return None;
        }
        Some(Reason::InvalidCertificateRef.because(format!(
            "the load balancer cannot read Secrets: give no certificateRefs, and name the cloud's \
             certificates in tls.options under {}",
            cloud.certificates.key
        )))
    }

    /// What a listener that terminates TLS asks for, and a load balancer cannot do.
    pub(crate) fn tls_refusal(&self, gateway: &Gateway, cloud: &TlsAnnotations) -> Option<Refusal> {
        let key = cloud.certificates.key;
        let mut listeners = gateway.spec.listeners.iter();
        let first_certificates = listeners.find_map(|listener| listener.certificates(cloud));
        let message = if let Some(refusal) = self.invalid_certificates(cloud) {
            refusal.message
        } else if self.hostname.is_some() {
            "an L4 load balancer cannot choose by SNI: remove hostname".to_owned()
        } else if let Some(unknown) = self.tls.options.keys().find(|option| *option != key) {
            format!(
                "tls.options: {} is not allowed: use only {key}",
                quoted(unknown)
            )
        } else if self.certificates(cloud) != first_certificates {
            format!("a Gateway's TLS listeners share their certificates: give each the same {key}")
        } else {
            return None;
        };
        Some(Reason::UnsupportedValue.because(message))
    }
}

/// Adds the annotations for the TLS listeners among `valid`.
///
/// A port in `held` goes on terminating TLS if it does so by `applied`, the annotations so far.
pub(crate) fn annotate(
    annotations: &mut BTreeMap<String, String>,
    valid: &[&Listener],
    held: &[u16],
    applied: &BTreeMap<String, String>,
    cloud: &TlsAnnotations,
) -> Result<(), Refusal> {
    let mut certificates = valid
        .iter()
        .find_map(|listener| listener.certificates(cloud));
    let keys = [cloud.certificates.key, cloud.ports.key];
    if let Some(key) = keys.iter().find(|key| annotations.contains_key(**key)) {
        return match certificates {
            None => Ok(()),
            Some(_) => Err(Reason::InvalidParameters.because(format!(
                "spec.infrastructure.annotations: {key} contradicts the TLS listeners: remove it"
            ))),
        };
    }
    let terminating = valid.iter().filter(|listener| listener.terminates_tls());
    let mut ports: Vec<String> = terminating
        .map(|listener| listener.port.to_string())
        .collect();
    let applied_ports = applied.get(cloud.ports.key).map_or("", String::as_str);
    for port in held.iter().map(u16::to_string) {
        if applied_ports.split(',').any(|applied| applied == port) {
            ports.push(port);
            certificates = certificates.or(applied.get(cloud.certificates.key));
        }
    }
    if let Some(certificates) = certificates {
        annotations.insert(cloud.certificates.key.to_owned(), certificates.clone());
        annotations.insert(cloud.ports.key.to_owned(), ports.join(","));
    }
    Ok(())
}
