//! All that a Service asks for: groups for some of its ports, and their attachment.

use std::collections::BTreeSet;

use trimtab_core::{Annotations, Parsed, Problems, Service};

use super::exposure::{self, ExposedPorts, Exposure};
use super::forms::{Forms, asks_for_attachment};
use super::group_status::GroupStatus;
use super::keys::EXPOSED;
use super::ports::find_port;
use crate::flags::NegOptions;

pub(crate) struct Request {
    pub(super) forms: Forms,
    pub(super) ports: ExposedPorts,
    /// The groups that GKE says it has made. It is empty where trimtab makes them.
    pub(super) given_groups: GroupStatus,
    /// Set if trimtab writes `cloud.google.com/neg`, to its value so far.
    own_exposure: Option<Exposure>,
}

/// Whether the Service asks for groups or for their attachment, be it with a fault.
pub(super) fn asks(service: &Service, options: &NegOptions) -> bool {
    if asks_for_attachment(service) {
        return true;
    }
    let exposes_ports = Exposure::of(service).map_or(true, |exposure| exposure.has_ports());
    let is_binding = !exposure::is_trimtabs(service) || stays_attached(service, options);
    options.manage_negs && exposes_ports && is_binding
}

/// Whether the annotations are gone, and the groups are to stay exposed and attached all the same.
pub(super) fn stays_attached(service: &Service, options: &NegOptions) -> bool {
    !options.deregister_negs_on_annotation_removal
        && !service.metadata.is_deleting
        && !asks_for_attachment(service)
}

impl Request {
    pub(super) fn parse(service: &Service, options: &NegOptions, project: &str) -> Parsed<Self> {
        let mut parsed = Parsed::from(Self::validate(service, options, project));
        if let Some(request) = &parsed.request {
            parsed.warnings.clone_from(&request.forms.warnings);
        }
        if options.manage_negs {
            for key in Exposure::of(service).unwrap_or_default().other_keys() {
                let key = trimtab_core::text::quoted(key);
                parsed.warnings.push(format!(
                    "{EXPOSED}: {key} is not honoured: trimtab makes groups only for \
                     exposed_ports, in the zones that have Nodes"
                ));
            }
        }
        parsed
    }

    fn validate(service: &Service, options: &NegOptions, project: &str) -> Result<Self, Problems> {
        let forms = Forms::parse(service, options, project);
        let exposure = Exposure::of(service).map_err(Problems::from);
        let (forms, exposure) = Problems::both(forms, exposure)?;
        let needed: BTreeSet<u16> = forms.targets.keys().copied().collect();

        // Beside a long form alone the annotation is the user's business, whoever wrote it first.
        let is_own = if exposure::is_trimtabs(service) {
            forms.is_short || (needed.is_empty() && !stays_attached(service, options))
        } else {
            forms.is_short && exposure.is_default()
        };
        let ports = if is_own {
            Ok(needed.iter().map(|port| (*port, None)).collect())
        } else {
            exposure.validate(service, &needed)
        };
        let given_groups = if options.manage_negs {
            Ok(GroupStatus::default())
        } else {
            GroupStatus::of(service).map_err(Problems::from)
        };
        let (ports, given_groups) = Problems::both(ports, given_groups)?;
        Ok(Self {
            forms,
            ports,
            given_groups,
            own_exposure: Some(exposure).filter(|_| is_own),
        })
    }

    /// Exposes the new ports, and keeps the old ones for as long as they may be attached.
    pub(super) fn exposure_meanwhile(&self, service: &Service) -> Annotations {
        let Some(exposure) = &self.own_exposure else {
            return Annotations::new();
        };
        let mut ports = exposure.ports();
        // GKE refuses the whole annotation for one port that the Service lacks.
        ports.retain(|port| find_port(service, *port).is_some());
        ports.extend(self.ports.keys());
        Annotations::from([(EXPOSED, exposure.with_ports(ports))])
    }

    /// Exposes exactly the ports that are asked for.
    pub(super) fn exposure_when_settled(&self) -> Annotations {
        let Some(exposure) = &self.own_exposure else {
            return Annotations::new();
        };
        Annotations::from([(EXPOSED, exposure.with_ports(self.ports.keys().copied()))])
    }
}
