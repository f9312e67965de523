//! One request, and the reading of its reply.

use std::collections::HashMap;
use std::fmt::Display;

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use trimtab_core::cloud::{CloudError, ErrorKind};

use crate::iam::Action;

/// One request. Its path holds only fixed words and UUIDs, and never a user's text.
pub(crate) struct Call {
    pub(super) action: Action,
    pub(super) method: Method,
    pub(super) path: String,
    /// It is JSON, or empty for a request without a body.
    pub(super) body: String,
}

impl Call {
    pub(crate) fn get(action: Action, path: impl Into<String>) -> Self {
        Self {
            action,
            method: Method::GET,
            path: path.into(),
            body: String::new(),
        }
    }

    pub(crate) fn post(action: Action, path: impl Into<String>, body: &impl Serialize) -> Self {
        Self {
            method: Method::POST,
            // The bodies are plain structs, whose serialisation cannot fail.
            body: serde_json::to_string(body).unwrap_or_default(),
            ..Self::get(action, path)
        }
    }

    pub(crate) fn put(action: Action, path: impl Into<String>, body: &impl Serialize) -> Self {
        Self {
            method: Method::PUT,
            ..Self::post(action, path, body)
        }
    }

    pub(crate) fn delete(action: Action, path: impl Into<String>) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(action, path)
        }
    }

    pub(super) fn parse<'a, T: Deserialize<'a>>(&self, reply: &'a str) -> Result<T, CloudError> {
        serde_json::from_str(reply)
            .map_err(|error| self.uncertain(format!("cannot read the reply: {error}")))
    }

    /// A reply without the list is an error, since an empty list would mean that nothing exists.
    pub(super) fn parse_list<T: DeserializeOwned>(
        &self,
        reply: &str,
        key: &str,
    ) -> Result<Vec<T>, CloudError> {
        let fields: HashMap<&str, &RawValue> = self.parse(reply)?;
        match fields.get(key) {
            Some(list) => self.parse(list.get()),
            None => Err(self.uncertain(format!("cannot read the reply: it lacks {key}"))),
        }
    }

    /// The error of a call that may have taken effect.
    pub(super) fn uncertain(&self, why: impl Display) -> CloudError {
        CloudError::new(ErrorKind::Uncertain, format!("{}: {why}", self.action.name))
    }
}
