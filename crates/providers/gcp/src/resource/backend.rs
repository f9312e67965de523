use std::collections::BTreeSet;

use serde_json::{Value, json};
use trimtab_core::request::Scheme;
use trimtab_core::text::listed;
use trimtab_core::{Change, Field, Key};

use super::rule::Transport;
use super::scheme_word;
use crate::api::json::{items, number, path, text};
use crate::names::Path;

const SPILL_ACROSS_ZONES: &str = "ZONAL_AFFINITY_SPILL_CROSS_ZONE";

#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub(crate) scheme: Scheme,
    pub(crate) transport: Transport,
    pub(crate) check: Path,
    /// In a Service's view, only its own groups: other backends are left as they are.
    pub(crate) groups: BTreeSet<Path>,
    pub(crate) client_affinity: bool,
    pub(crate) is_weighted: bool,
    pub(crate) zonal_affinity: bool,
    pub(crate) draining_seconds: u32,
}

pub(crate) fn key() -> Key {
    Key::new("backend service")
}

impl Backend {
    pub(crate) fn read(json: &Value) -> Self {
        let spillover =
            text(&json["networkPassThroughLbTrafficPolicy"]["zonalAffinity"]["spillover"]);
        Self {
            scheme: if json["loadBalancingScheme"] == "INTERNAL" {
                Scheme::Internal
            } else {
                Scheme::External
            },
            transport: Transport::read(text(&json["protocol"])),
            check: path(&json["healthChecks"][0]),
            groups: items(&json["backends"])
                .map(|backend| path(&backend["group"]))
                .collect(),
            client_affinity: !matches!(text(&json["sessionAffinity"]), "" | "NONE"),
            is_weighted: text(&json["localityLbPolicy"]).starts_with("WEIGHTED_"),
            zonal_affinity: !matches!(spillover, "" | "ZONAL_AFFINITY_DISABLED"),
            draining_seconds: number(&json["connectionDraining"]["drainingTimeoutSec"]),
        }
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let groups = self.groups.iter().map(|group| {
            format!(
                "{}/{}",
                group.part("zones").unwrap_or_default(),
                group.name()
            )
        });
        vec![
            Field::new(
                "loadBalancingScheme",
                scheme_word(self.scheme),
                Change::Replace,
            ),
            Field::new(
                "protocol",
                self.transport.word("UNSPECIFIED"),
                Change::WhileUnused,
            ),
            Field::new("healthCheck", &self.check, Change::InPlace),
            Field::new("backends", listed(groups), Change::Backends),
            Field::new("sessionAffinity", self.client_affinity, Change::InPlace),
            Field::new("weighted", self.is_weighted, Change::InPlace),
            Field::new("zonalAffinity", self.zonal_affinity, Change::InPlace),
            Field::new("drainingTimeoutSec", self.draining_seconds, Change::InPlace),
        ]
    }

    /// The body of an insert, or with the resource as it is and our view of it, of a patch.
    pub(crate) fn body(&self, old: Option<(&Value, &Self)>) -> Value {
        // A patch replaces the list, so others' backends and others' fields on ours are sent back.
        let (live, ours) = old.map_or((&Value::Null, &self.groups), |(live, old)| {
            (live, &old.groups)
        });
        let stays = |group: &Path| self.groups.contains(group) || !ours.contains(group);
        let mut backends: Vec<_> = items(&live["backends"])
            .filter(|it| stays(&path(&it["group"])))
            .cloned()
            .collect();
        let present: BTreeSet<_> = backends
            .iter()
            .map(|backend| path(&backend["group"]))
            .collect();
        backends.extend(
            self.groups
                .difference(&present)
                .map(|it| json!({"group": it.url(), "balancingMode": "CONNECTION"})),
        );

        let mut body = json!({
            "loadBalancingScheme": scheme_word(self.scheme),
            "protocol": self.transport.word("UNSPECIFIED"),
            "healthChecks": [self.check.url()],
            "backends": backends,
            "connectionDraining": {"drainingTimeoutSec": self.draining_seconds},
        });
        // These are sent only when they change, since each has hand-set values that count as ours.
        let was = |field: fn(&Self) -> bool| old.is_some_and(|(_, old)| field(old));
        if self.client_affinity != was(|it| it.client_affinity) {
            body["sessionAffinity"] = json!(if self.client_affinity {
                "CLIENT_IP"
            } else {
                "NONE"
            });
        }
        if self.is_weighted != was(|it| it.is_weighted) {
            let policy = if self.scheme == Scheme::Internal {
                "WEIGHTED_GCP_RENDEZVOUS"
            } else {
                "WEIGHTED_MAGLEV"
            };
            body["localityLbPolicy"] = json!(self.is_weighted.then_some(policy));
        }
        if self.zonal_affinity != was(|it| it.zonal_affinity) {
            let affinity = if self.zonal_affinity {
                json!({"spillover": SPILL_ACROSS_ZONES, "spilloverRatio": 0})
            } else {
                json!({"spillover": "ZONAL_AFFINITY_DISABLED", "spilloverRatio": null})
            };
            body["networkPassThroughLbTrafficPolicy"] = json!({"zonalAffinity": affinity});
        }
        body
    }

    /// GKE's form, in which an L4 load balancer's groups stand under port 0.
    pub(crate) fn group_status(&self) -> Option<String> {
        let name = self
            .groups
            .iter()
            .map(Path::name)
            .min_by_key(|name| name.len())?;
        let zones: BTreeSet<_> = self
            .groups
            .iter()
            .filter_map(|group| group.part("zones"))
            .collect();
        Some(json!({"network_endpoint_groups": {"0": name}, "zones": zones}).to_string())
    }
}
