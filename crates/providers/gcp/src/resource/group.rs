use std::collections::BTreeSet;

use serde_json::{Value, json};
use trimtab_core::text::listed;
use trimtab_core::{Change, Field, Key};

use crate::api::json::{path, text};
use crate::names::Path;

/// A zonal `GCE_VM_IP` network endpoint group, which holds instances of one zone and subnet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    pub(crate) zone: String,
    pub(crate) subnet: Path,
}

impl Group {
    /// `None` for a group of another type.
    pub(crate) fn read(json: &Value) -> Option<Self> {
        let zone = path(&json["selfLink"]).part("zones")?.to_owned();
        (text(&json["networkEndpointType"]) == "GCE_VM_IP").then(|| Self {
            zone,
            subnet: path(&json["subnetwork"]),
        })
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(format!(
            "endpoint group in {}/{}",
            self.zone,
            self.subnet.name()
        ))
    }

    pub(crate) fn members_key(&self) -> Key {
        Key::new(format!("endpoints in {}/{}", self.zone, self.subnet.name()))
    }

    pub(crate) fn body(&self, network: &Path) -> Value {
        json!({"networkEndpointType": "GCE_VM_IP", "network": network.url(), "subnetwork": self.subnet.url()})
    }
}

/// Instance names. One that is draining after a detach is not among them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members(pub(crate) BTreeSet<String>);

impl Members {
    pub(crate) fn fields(&self) -> Vec<Field> {
        vec![Field::new("instances", listed(&self.0), Change::Backends)]
    }
}
