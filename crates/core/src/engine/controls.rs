//! The two annotations that steer the engine itself. They hold on every kind of object.

use super::settings::Settings;
use crate::k8s::metadata::Metadata;
use crate::model::annotation::common::{DELETION_POLICY, PAUSED};
use crate::model::ownership::DeletionPolicy;
use crate::model::problem::{Problem, Problems};
use crate::plan::retention::Policy;
use crate::text::quoted;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Pause {
    #[default]
    No,
    /// Only backends follow.
    Config,
    Everything,
}

#[derive(Clone, Debug)]
pub(crate) struct Controls {
    pub(crate) pause: Pause,
    pub(crate) policy: Policy,
    /// The values that cannot be read.
    pub(crate) problems: Problems,
    /// The one fault that holds back a deletion, since the pause may have been meant to prevent it.
    pub(crate) misspelt_pause: Option<Problem>,
}

impl Controls {
    pub(crate) fn of(metadata: &Metadata, settings: &Settings) -> Self {
        let mut controls = Self {
            pause: Pause::No,
            policy: Policy {
                explicit: None,
                default: settings.default_policy,
            },
            problems: Problems::default(),
            misspelt_pause: None,
        };
        controls.read_pause(metadata);
        controls.read_policy(metadata);
        if settings.paused {
            controls.pause = Pause::Everything;
        }
        controls
    }

    fn read_pause(&mut self, metadata: &Metadata) {
        let Some(value) = metadata.value(PAUSED.key) else {
            return;
        };
        match PAUSED.syntax.normalise(value).as_deref() {
            Some("true") => self.pause = Pause::Everything,
            Some("config") => self.pause = Pause::Config,
            Some(_) => {}
            None => {
                self.problems.push(PAUSED.syntax.refusal(PAUSED.key, value));
                self.misspelt_pause = Some(Problem::invalid(format!(
                    "deletion waits, since {}: {} is not {}: remove it to go on",
                    PAUSED.key,
                    quoted(value),
                    PAUSED.syntax
                )));
            }
        }
    }

    /// Neither a misspelt value nor a misspelt key may cost the address.
    fn read_policy(&mut self, metadata: &Metadata) {
        if let Some(value) = metadata.value(DELETION_POLICY.key) {
            let policy = value.parse().ok();
            if policy.is_none() {
                self.problems
                    .push(DELETION_POLICY.syntax.refusal(DELETION_POLICY.key, value));
            }
            self.policy.explicit = Some(policy.unwrap_or(DeletionPolicy::Retain));
            return;
        }
        let mut given = metadata.user_annotations().into_iter();
        let means_retain = |(key, value): (&str, &str)| {
            DELETION_POLICY.is_misspelt_as(key) && value.parse() == Ok(DeletionPolicy::Retain)
        };
        if given.any(means_retain) {
            self.policy.explicit = Some(DeletionPolicy::Retain);
        }
    }
}
