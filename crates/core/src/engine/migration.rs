//! Reads an object's record, also from the form in which format 1 stored it.
//!
//! Format 1 had no record of its own. It ended the message of `Ready` with the seal of a held
//! change, as `(attempt <digest>)`, and then with `[served by <cloud> for <class>]`. This is the
//! only place that reads state from a message. The next reconcile stores it in today's form.

use super::reconciler::Registration;
use super::record::{ControllerId, Hold, Record};
use crate::k8s::object::Object;

const CONTROLLER_OPENING: &str = " [served by ";
const NO_CLASS: &str = "the default class";
const SEAL_OPENING: &str = " (attempt ";
const AFTER_FAILURE: &str = "; the change is rolled back";

impl Record {
    /// The record of an object under a reconciler.
    pub(crate) fn of(object: &impl Object, registration: &Registration) -> Self {
        match registration
            .record_condition
            .and_then(|kind| object.condition(kind))
        {
            Some(condition) => Self::from_condition(condition),
            None => Self::infer(object, registration),
        }
    }

    fn infer(object: &impl Object, registration: &Registration) -> Self {
        let Some(condition) = object.condition(registration.condition) else {
            return Self::default();
        };
        let (message, controller) = split_controller(&condition.message);
        // The seal's digest cannot be made again, and there is no applied request to go back to.
        // So the change that the object asks for now is held until the next edit.
        let hold = sealed_failure(message).map(|failure| Hold {
            request: object.request_digest(),
            failure: failure.to_owned(),
            until: None,
            round: 0,
        });
        Self {
            controller,
            hold,
            is_inferred: object.metadata().has_finalizer(registration.finalizer),
            ..Self::default()
        }
    }
}

/// Splits a message of format 1 into its text and the controller that it names.
pub(crate) fn split_controller(message: &str) -> (&str, Option<ControllerId>) {
    let split = || {
        let (text, suffix) = message.rsplit_once(CONTROLLER_OPENING)?;
        let (cloud, class) = suffix.strip_suffix(']')?.split_once(" for ")?;
        let controller = ControllerId {
            cloud: cloud.to_owned(),
            class: (class != NO_CLASS).then(|| class.to_owned()),
        };
        Some((text, Some(controller)))
    };
    split().unwrap_or((message, None))
}

fn sealed_failure(message: &str) -> Option<&str> {
    let (text, _) = message.strip_suffix(')')?.rsplit_once(SEAL_OPENING)?;
    text.rsplit_once(AFTER_FAILURE).map(|(failure, _)| failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_names_its_controller() {
        let class_of = |message| {
            split_controller(message)
                .1
                .map(|controller| controller.class)
        };
        assert_eq!(
            class_of("fine [served by gcp for example.com/a]"),
            Some(Some("example.com/a".to_owned()))
        );
        assert_eq!(
            class_of("fine [served by gcp for the default class]"),
            Some(None)
        );
        assert_eq!(class_of("fine"), None);
    }

    #[test]
    fn format_1_seals_a_held_change() {
        let message = "cannot replace listener TCP/80: no; the change is rolled back, and is tried \
            again after the next edit of the Service or in an hour (attempt ba7816bf8f01cfea) \
            [served by exoscale for trimtab.dev/exoscale]";
        let (text, _) = split_controller(message);
        assert_eq!(
            sealed_failure(text),
            Some("cannot replace listener TCP/80: no")
        );
        assert_eq!(sealed_failure("cannot read the cloud (attempt 1)"), None);
    }
}
