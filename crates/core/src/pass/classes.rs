//! Which Services are this controller's business.

use super::report::READY;
use crate::cluster::service::Service;
use crate::provider::Profile;

/// Starts the record at the end of the `Ready` message. It is stored on Services: never change it.
const RECORD_OPENING: &str = " [served by ";
/// Stands for "no class" in the record. No class can be called this.
const NO_CLASS: &str = "the default class";

#[derive(Clone, Debug)]
pub struct Classes {
    pub named: Vec<String>,
    /// Also serve Services without a class.
    pub default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Serve,
    TearDown,
}

impl Classes {
    /// `None` for a Service that must be left alone.
    pub(crate) fn goal(&self, service: &Service, profile: &Profile) -> Option<Goal> {
        let bears_our_traces = service.has_our_finalizer() || !service.conditions.is_empty();
        let in_class = self.serves(service.spec.class.as_deref());
        if service.spec.is_load_balancer && in_class {
            let has_work = bears_our_traces || !service.finalizers.is_empty();
            return if service.deleting {
                has_work.then_some(Goal::TearDown)
            } else {
                Some(Goal::Serve)
            };
        }
        let is_ours = match self.is_recorded_as_ours(service, profile) {
            Some(recorded) => recorded && bears_our_traces,
            // With no record, a load balancer of another class is most likely a sibling's.
            None if service.spec.is_load_balancer => false,
            None => bears_our_traces || (in_class && !service.finalizers.is_empty()),
        };
        is_ours.then_some(Goal::TearDown)
    }

    /// Whether it is a load balancer that some other controller serves.
    pub(crate) fn is_anothers(&self, service: &Service) -> bool {
        service.spec.is_load_balancer && !self.serves(service.class())
    }

    fn serves(&self, class: Option<&str>) -> bool {
        class.map_or(self.default, |class| {
            self.named.iter().any(|named| named == class)
        })
    }

    /// All trimtab controllers share one finalizer name, and the server wipes the class when the
    /// type changes. The record tells whose finalizer it is. It also keeps a class that was dropped
    /// from the flags from costing its Services their addresses.
    fn is_recorded_as_ours(&self, service: &Service, profile: &Profile) -> Option<bool> {
        let (cloud, class) = recorded(service)?
            .strip_prefix(RECORD_OPENING)?
            .strip_suffix(']')?
            .split_once(" for ")?;
        Some(cloud == profile.name && self.serves((class != NO_CLASS).then_some(class)))
    }
}

/// What ends the `Ready` message of a Service that is being served. The status holds it, since
/// annotations get wiped.
pub(crate) fn record(service: &Service, profile: &Profile) -> String {
    format!(
        "{RECORD_OPENING}{} for {}]",
        profile.name,
        service.class().unwrap_or(NO_CLASS)
    )
}

pub(crate) fn recorded(service: &Service) -> Option<&str> {
    let message = &service.condition(READY)?.message;
    message.rfind(RECORD_OPENING).map(|start| &message[start..])
}
