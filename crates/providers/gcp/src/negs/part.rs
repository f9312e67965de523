//! The resources of an attachment, as the planner sees them.

use trimtab_core::companion::Companion;
use trimtab_core::{Field, Key, Link, Resource, Role, Traffic};

use super::Negs;
use super::attachment::Attachment;
use super::groups::Endpoints;
use crate::names::Path;

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Attachment(Attachment),
    Group(Path),
    Endpoints(Endpoints),
}

fn group_key(kind: &str, group: &Path) -> Key {
    Key::new(format!(
        "{kind} {}/{}",
        group.part("zones").unwrap_or_default(),
        group.name()
    ))
}

impl Part {
    pub(super) fn attachment(&self) -> Option<&Attachment> {
        if let Self::Attachment(attachment) = self {
            Some(attachment)
        } else {
            None
        }
    }
}

impl Resource for Part {
    fn key(&self) -> Key {
        match self {
            Self::Attachment(attachment) => Key::new(format!("backends of {}", attachment.service)),
            Self::Group(path) => group_key("endpoint group", path),
            Self::Endpoints(endpoints) => group_key("endpoints of", &endpoints.group),
        }
    }

    fn role(&self) -> Role {
        Role(Negs::CHARTER.condition)
    }

    fn label(&self) -> String {
        self.key().to_string()
    }

    fn fields(&self) -> Vec<Field> {
        match self {
            Self::Attachment(attachment) => attachment.fields(),
            Self::Group(_) => Vec::new(),
            Self::Endpoints(endpoints) => endpoints.fields(),
        }
    }

    fn traffic(&self) -> Traffic {
        Traffic::Supports
    }

    fn links(&self) -> Vec<Link> {
        let groups: Vec<_> = match self {
            Self::Attachment(attachment) => attachment.backends.keys().collect(),
            Self::Group(_) => Vec::new(),
            Self::Endpoints(endpoints) => vec![&endpoints.group],
        };
        groups
            .into_iter()
            .map(|group| Link::holds(group_key("endpoint group", group)))
            .collect()
    }
}
