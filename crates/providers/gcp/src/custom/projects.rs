//! The projects that objects may act in.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::Mutex;
use trimtab_core::Problem;
use trimtab_core::cloud::CloudError;
use trimtab_core::text::quoted;

use crate::cloud::Gcp;
use crate::names::Path;

pub(super) struct Projects {
    gcp: Arc<Gcp>,
    /// Projects' IDs by their numbers, which never change.
    ids: Mutex<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Project {
    /// Compute calls the project's ID its name.
    name: String,
}

impl Projects {
    pub(super) fn new(gcp: Arc<Gcp>) -> Self {
        Self {
            gcp,
            ids: Mutex::default(),
        }
    }

    /// The controller's own project.
    pub(super) fn home(&self) -> &str {
        &self.gcp.project
    }

    pub(super) fn allowed(&self) -> impl Iterator<Item = &str> {
        let further = self
            .gcp
            .options
            .custom
            .allow_project
            .iter()
            .map(String::as_str);
        std::iter::once(self.home()).chain(further)
    }

    /// Refuses a resource in a project that the operator has not named. `field` is what gives it.
    pub(super) fn check(&self, field: &str, path: &Path) -> Result<(), Problem> {
        let project = path.part("projects").unwrap_or_default();
        if self.allowed().any(|allowed| allowed == project) {
            return Ok(());
        }
        Err(Problem::invalid(format!(
            "{field}: the project {} is not allowed: use {}, or have it added to trimtab's \
             --allow-project",
            quoted(project),
            self.home()
        )))
    }

    /// The path with its project's ID. The API takes the number too, and reads either one back.
    pub(super) async fn normalised(&self, path: &Path) -> Result<Path, CloudError> {
        let number = path.part("projects").unwrap_or_default();
        if number.is_empty() || !number.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(path.clone());
        }
        let id = self.id_of(number).await?;
        Ok(Path::of(&path.to_string().replacen(number, &id, 1)))
    }

    async fn id_of(&self, number: &str) -> Result<String, CloudError> {
        if let Some(id) = self.ids.lock().await.get(number) {
            return Ok(id.clone());
        }
        let path = Path::of(&format!("projects/{number}"));
        let Project { name: id } = self.gcp.api.read(&path).await?;
        self.ids.lock().await.insert(number.to_owned(), id.clone());
        Ok(id)
    }
}
