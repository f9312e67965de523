//! The one cloud resource behind an object, and whose it is.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use trimtab_core::companion::{Annotations, Charter, Conclusion, Draft, Object, Visit};
use trimtab_core::request::Scheme;
use trimtab_core::text::quoted;
use trimtab_core::{
    Change, Desired, Field, Key, ObjectName, Observed, Owner, Ownership, Problem, Problems,
    Resource, Role, Traffic,
};

use super::specs::Place;
use crate::marks::Marking;
use crate::names::Path;

const ADOPT: &str = "trimtab.dev/adopt";

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub(super) path: Path,
    /// The managed fields by their names in the API, normalised.
    pub(super) fields: Vec<(&'static str, Value)>,
    /// To send for a wanted resource, and as it was read for an existing one.
    pub(super) json: Value,
}

impl Resource for Remote {
    fn key(&self) -> Key {
        Key::new(self.path.to_string())
    }

    fn role(&self) -> Role {
        Role("Ready")
    }

    fn label(&self) -> String {
        self.path.name().to_owned()
    }

    fn fields(&self) -> Vec<Field> {
        let field = |(name, value): &(&'static str, Value)| {
            Field::new(
                name,
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
                Change::InPlace,
            )
        };
        self.fields.iter().map(field).collect()
    }

    /// It holds no address, but is what the deletion policy is about.
    fn traffic(&self) -> Traffic {
        Traffic::Reserves {
            address: None,
            scheme: Scheme::Internal,
        }
    }
}

pub(super) fn spec<T: DeserializeOwned>(object: &Object) -> Result<T, Problem> {
    T::deserialize(&object.content()["spec"])
        .map_err(|error| Problem::invalid(format!("spec is not valid: {error}: update the CRDs")))
}

impl Place {
    pub(super) fn project<'a>(&'a self, default: &'a str) -> &'a str {
        self.project_ref.as_ref().map_or(default, |project| {
            project.external.trim_start_matches("projects/")
        })
    }

    pub(super) fn id(&self, object: &Object) -> String {
        self.resource_id.clone().unwrap_or(object.name().name)
    }
}

/// A draft for the resource at `wanted.path`. `live` is that resource and its marking, if it exists.
///
/// With `problems`, it is left as it is.
pub(super) fn draft(
    charter: &Charter,
    visit: &Visit,
    desired: Remote,
    live: Option<(Remote, Marking)>,
    mut problems: Problems,
) -> Draft<Remote, ()> {
    let name = visit.object.name();
    let service = ObjectName {
        name: format!("{}{}", charter.owner_prefix, name.name),
        ..name
    };
    let owner = Owner {
        cluster: visit.cluster_id.clone(),
        object: service,
    }
    .digest();
    let adopts = visit
        .object
        .annotation(ADOPT)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let existing = live.and_then(|(live, marking)| match marking {
        Marking::Service {
            digest, retention, ..
        } if digest == owner => Some(Observed::new(live, Ownership::Owned(retention))),
        // What was never ours is not deleted, and does not hold the object back.
        _ if visit.is_leaving => {
            problems = Problems::default();
            None
        }
        Marking::Unmarked if adopts => match visit.refusal_to_lend(live.path.name()) {
            None => Some(Observed::new(live, Ownership::Adoptable)),
            Some(refusal) => {
                problems.push(refusal);
                None
            }
        },
        Marking::Unmarked => {
            problems.push(Problem::conflict(format!(
                "{} exists, and has no mark of trimtab's: to take it over, set {ADOPT} to \"true\"",
                live.path
            )));
            None
        }
        other => {
            let whose = other.owner().map_or("another object".to_owned(), |it| {
                format!(
                    "{} in cluster {}",
                    quoted(&it.object.to_string()),
                    it.cluster
                )
            });
            problems.push(Problem::conflict(format!(
                "{} is marked for {whose}: choose another resourceID",
                live.path
            )));
            None
        }
    });
    let is_wanted = problems.is_empty() && !visit.is_leaving;
    Draft {
        existing: Vec::from_iter(existing),
        desired: Vec::from_iter(is_wanted.then(|| Desired::owned(desired))),
        problems,
        first: Annotations::new(),
        notes: (),
    }
}

/// The status that `of` makes from the resource as it was last read.
pub(super) fn conclusion<S: Serialize + Default>(
    existing: &[Observed<Remote>],
    of: impl Fn(&Value) -> S,
) -> Conclusion {
    let status = existing
        .first()
        .map_or_else(S::default, |found| of(&found.resource.json));
    Conclusion {
        status: json!(status).as_object().cloned().unwrap_or_else(Map::new),
        ..Conclusion::default()
    }
}
