//! Parses and applies one patch.

use json_patch::{CopyOperation, MoveOperation, PatchOperation};
use serde::Deserialize;
use serde_json::Value;

use super::definition::{PatchEntry, PatchType};
use super::limits::{Budget, DEEPEST, LONGEST_PATCH, MOST_ALIASES, too_deep};
use super::strategic;

pub(super) enum Patch {
    StrategicMerge(Value),
    Merge(Value),
    Json(Vec<PatchOperation>),
}

impl Patch {
    pub(super) fn parse(entry: &PatchEntry, budget: &mut Budget) -> Result<Self, String> {
        let document = document(entry.patch.get())?;
        budget.spend_on_value(&document)?;
        match entry.r#type {
            PatchType::Json => {
                let operations =
                    Vec::<PatchOperation>::deserialize(&document).map_err(|error| {
                        format!("it is not a list of JSON patch operations: {error}")
                    })?;
                budget.spend_on_operations(operations.len())?;
                let is_too_deep = |operation: &PatchOperation| operation.path().count() > DEEPEST;
                if operations.iter().any(is_too_deep) {
                    return Err(too_deep());
                }
                Ok(Self::Json(operations))
            }
            _ if !document.is_object() => {
                Err("it is not a map: for a list of operations, set type to JSON".to_owned())
            }
            PatchType::Merge => Ok(Self::Merge(document)),
            PatchType::StrategicMerge => {
                budget.spend_on_operations(strategic::ports(&document).len())?;
                Ok(Self::StrategicMerge(document))
            }
        }
    }

    pub(super) fn apply(self, service: &mut Value, budget: &mut Budget) -> Result<(), String> {
        match self {
            Self::StrategicMerge(patch) => strategic::merge(service, patch),
            Self::Merge(patch) => json_patch::merge(service, &patch),
            Self::Json(operations) => {
                for (index, operation) in operations.into_iter().enumerate() {
                    if let Some(source) = source_of(&operation, service) {
                        budget.spend_on_value(source)?;
                    }
                    json_patch::patch(service, &[operation]).map_err(|error| {
                        format!("operation {index} fails at {}: {}", error.path, error.kind)
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// The patch as it is given, or what its text says.
fn document(json: &str) -> Result<Value, String> {
    let text = serde_json::from_str::<String>(json).ok();
    if text.as_deref().unwrap_or(json).len() > LONGEST_PATCH {
        return Err(format!("it is too long: use at most {LONGEST_PATCH} bytes"));
    }
    let Some(text) = text else {
        // The server has sent valid JSON, so only the parser's limit on nesting can refuse it.
        return serde_json::from_str(json).map_err(|_| too_deep());
    };
    let budget = serde_saphyr::budget! { max_aliases: MOST_ALIASES, max_depth: DEEPEST };
    let options = serde_saphyr::options! { budget: budget };
    let text = text.trim_start_matches('\u{feff}');
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let why = error.without_snippet();
        format!("it is not YAML with at most {DEEPEST} levels and {MOST_ALIASES} aliases: {why}")
    })
}

/// What an operation copies or moves. Such operations can grow a Service far beyond their own size.
fn source_of<'a>(operation: &PatchOperation, service: &'a Value) -> Option<&'a Value> {
    match operation {
        PatchOperation::Copy(CopyOperation { from, .. })
        | PatchOperation::Move(MoveOperation { from, .. }) => service.pointer(from.as_str()),
        _ => None,
    }
}
