//! Regional backend services.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use trimtab_core::{Change, Field, Key, Scheme};

use super::words::{Transport, read_scheme, scheme_word};
use crate::api::compute::{
    self, BackendService, ConnectionDraining, ConnectionTracking, LogConfig, OtherFields,
    PassThroughPolicy, ZonalAffinity,
};
use crate::marks::Description;
use crate::names::Path;

const LOGGING: &str = "logConfig";
const STRONG_AFFINITY: &str = "connectionTrackingPolicy";
const NO_ZONAL_AFFINITY: &str = "ZONAL_AFFINITY_DISABLED";
/// The only idle timeout that an external load balancer takes without strong affinity.
const DEFAULT_IDLE_SECONDS: u32 = 60;

#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub(crate) scheme: Scheme,
    pub(crate) transport: Transport,
    pub(crate) check: Path,
    /// Whether the Service asks for the policy `Local`. It is not read from the cloud.
    pub(crate) is_local: bool,
    /// A Service sees only its own groups, and leaves other backends as they are.
    pub(crate) groups: BTreeSet<Path>,
    pub(crate) client_affinity: bool,
    pub(crate) is_weighted: bool,
    pub(crate) zonal_affinity: bool,
    pub(crate) draining_seconds: u32,
    pub(crate) log_sample_rate: Feature<f32>,
    pub(crate) strong_affinity_seconds: Feature<u32>,
    /// Whether the groups are listed in an annotation of the Service.
    pub(crate) shows_groups: bool,
}

/// A feature that either the Service turns on, or someone by hand.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feature<T> {
    /// `None` while the feature is off.
    value: Option<T>,
    is_ours: bool,
}

impl<T: ToString + Copy> Feature<T> {
    /// A Service that does not ask for the feature turns it off only if it has turned it on.
    pub(crate) fn desired(asked: Option<T>, old: Option<Self>) -> Self {
        match old {
            Some(old) if asked.is_none() && !old.is_ours => old,
            _ => Self {
                value: asked,
                is_ours: asked.is_some(),
            },
        }
    }

    fn field(self, name: &'static str) -> Field {
        let text = self.value.as_ref().map(T::to_string);
        Field::new(name, text.as_deref().unwrap_or("false"), Change::InPlace)
    }
}

/// The optional fields are sent only when they change, since each has values that can be set by
/// hand and that count as ours.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Body {
    load_balancing_scheme: &'static str,
    protocol: &'static str,
    health_checks: [Path; 1],
    backends: Vec<compute::Backend>,
    connection_draining: ConnectionDraining,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_affinity: Option<&'static str>,
    /// `Some(None)` clears the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    locality_lb_policy: Option<Option<&'static str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network_pass_through_lb_traffic_policy: Option<PassThroughPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log_config: Option<LogConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection_tracking_policy: Option<ConnectionTracking>,
}

/// GKE's form of `cloud.google.com/neg-status`.
#[derive(Serialize)]
struct GroupStatus<'a> {
    network_endpoint_groups: BTreeMap<u16, &'a str>,
    zones: BTreeSet<&'a str>,
}

pub(crate) fn key() -> Key {
    Key::new("backend service")
}

impl Backend {
    pub(crate) fn read(service: &BackendService, description: &Description) -> Self {
        let policy = service.locality_lb_policy.as_deref().unwrap_or_default();
        let affinity = &service
            .network_pass_through_lb_traffic_policy
            .zonal_affinity;
        let groups = service.backends.iter().map(|backend| backend.group.clone());
        let logging = &service.log_config;
        let tracking = &service.connection_tracking_policy;
        Self {
            scheme: read_scheme(&service.load_balancing_scheme),
            transport: Transport::read(&service.protocol),
            check: service.health_checks.first().cloned().unwrap_or_default(),
            is_local: false,
            groups: groups.collect(),
            client_affinity: !matches!(service.session_affinity.as_str(), "" | "NONE"),
            is_weighted: policy.starts_with("WEIGHTED_"),
            zonal_affinity: !matches!(affinity.spillover.as_str(), "" | NO_ZONAL_AFFINITY),
            draining_seconds: service.connection_draining.draining_timeout_sec,
            log_sample_rate: Feature {
                value: logging.enable.then(|| logging.sample_rate.unwrap_or(1.0)),
                is_ours: description.has_own_field(LOGGING),
            },
            strong_affinity_seconds: Feature {
                value: tracking
                    .enable_strong_affinity
                    .then_some(tracking.idle_timeout_sec),
                is_ours: description.has_own_field(STRONG_AFFINITY),
            },
            shows_groups: false,
        }
    }

    /// The fields of the features that the Service has turned on, for the description to record.
    pub(crate) fn own_fields(&self) -> Vec<&'static str> {
        let mut fields = Vec::new();
        if self.log_sample_rate.is_ours {
            fields.push(LOGGING);
        }
        if self.strong_affinity_seconds.is_ours {
            fields.push(STRONG_AFFINITY);
        }
        fields
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let scheme = scheme_word(self.scheme);
        let protocol = self.transport.word("UNSPECIFIED");
        let groups = self.groups.iter().map(Path::zonal_name);
        // Under `Local`, Nodes without a pod drop connections until the new check has failed them.
        let change_of_check = if self.is_local {
            Change::Disruptive
        } else {
            Change::InPlace
        };
        vec![
            Field::new("loadBalancingScheme", scheme, Change::Replace),
            Field::new("protocol", protocol, Change::WhileUnused),
            Field::new("healthCheck", &self.check, change_of_check),
            Field::set("backends", groups, Change::Backends),
            Field::new("sessionAffinity", self.client_affinity, Change::InPlace),
            Field::new("weighted", self.is_weighted, Change::InPlace),
            Field::new("zonalAffinity", self.zonal_affinity, Change::InPlace),
            Field::new("drainingTimeoutSec", self.draining_seconds, Change::InPlace),
            self.log_sample_rate.field("logSampleRate"),
            self.strong_affinity_seconds.field("strongAffinitySec"),
        ]
    }

    pub(crate) fn body(&self) -> Body {
        let live = BackendService::default();
        self.patch(&Self::read(&live, &Description::default()), live)
    }

    /// `old` is the Service's view of the resource, and `live` the whole of it.
    pub(crate) fn patch(&self, old: &Self, live: BackendService) -> Body {
        let has_new_affinity = self.client_affinity != old.client_affinity;
        let has_new_weights = self.is_weighted != old.is_weighted;
        let has_new_zones = self.zonal_affinity != old.zonal_affinity;
        let has_new_logging = self.log_sample_rate.value != old.log_sample_rate.value;
        let has_new_tracking =
            self.strong_affinity_seconds.value != old.strong_affinity_seconds.value;
        Body {
            load_balancing_scheme: scheme_word(self.scheme),
            protocol: self.transport.word("UNSPECIFIED"),
            health_checks: [self.check.clone()],
            backends: self.backends(old, live.backends),
            connection_draining: ConnectionDraining {
                draining_timeout_sec: self.draining_seconds,
            },
            session_affinity: has_new_affinity.then(|| self.session_affinity()),
            locality_lb_policy: has_new_weights.then(|| self.locality_policy()),
            network_pass_through_lb_traffic_policy: has_new_zones.then(|| self.zonal_policy()),
            log_config: has_new_logging.then(|| self.log_config(live.log_config)),
            connection_tracking_policy: has_new_tracking.then(|| self.connection_tracking()),
        }
    }

    /// A patch replaces the list, so others' backends, and others' fields on ours, are sent back.
    fn backends(&self, old: &Self, mut backends: Vec<compute::Backend>) -> Vec<compute::Backend> {
        let leaving = &old.groups - &self.groups;
        backends.retain(|backend| !leaving.contains(&backend.group));
        for group in &self.groups {
            if !backends.iter().any(|backend| backend.group == *group) {
                let mode = ("balancingMode".to_owned(), "CONNECTION".into());
                backends.push(compute::Backend {
                    group: group.clone(),
                    settings: OtherFields::from_iter([mode]),
                });
            }
        }
        backends
    }

    fn session_affinity(&self) -> &'static str {
        if self.client_affinity {
            "CLIENT_IP"
        } else {
            "NONE"
        }
    }

    /// An external backend service that has had weights cannot go back to no policy.
    fn locality_policy(&self) -> Option<&'static str> {
        match (self.scheme, self.is_weighted) {
            (Scheme::Internal, true) => Some("WEIGHTED_GCP_RENDEZVOUS"),
            (Scheme::Internal, false) => None,
            (Scheme::External, true) => Some("WEIGHTED_MAGLEV"),
            (Scheme::External, false) => Some("MAGLEV"),
        }
    }

    fn zonal_policy(&self) -> PassThroughPolicy {
        let spillover = if self.zonal_affinity {
            "ZONAL_AFFINITY_SPILL_CROSS_ZONE"
        } else {
            NO_ZONAL_AFFINITY
        };
        let zonal_affinity = ZonalAffinity {
            spillover: spillover.to_owned(),
            spillover_ratio: self.zonal_affinity.then_some(0.0),
        };
        PassThroughPolicy { zonal_affinity }
    }

    /// The API allows the other settings of logging only while it is on, so they go with it.
    fn log_config(&self, live: LogConfig) -> LogConfig {
        let sample_rate = self.log_sample_rate.value;
        let mut other = live.other;
        if sample_rate.is_none() {
            for value in other.values_mut() {
                value.take();
            }
        }
        LogConfig {
            enable: sample_rate.is_some(),
            sample_rate,
            other,
        }
    }

    fn connection_tracking(&self) -> ConnectionTracking {
        let seconds = self.strong_affinity_seconds.value;
        let mode = seconds.map_or("PER_CONNECTION", |_| "PER_SESSION");
        ConnectionTracking {
            enable_strong_affinity: seconds.is_some(),
            tracking_mode: mode.to_owned(),
            idle_timeout_sec: seconds.unwrap_or(DEFAULT_IDLE_SECONDS),
        }
    }

    /// The groups of an L4 load balancer stand under port 0.
    pub(crate) fn group_status(&self) -> Option<String> {
        let names = self.groups.iter().map(Path::name);
        let zones = self.groups.iter().filter_map(|group| group.part("zones"));
        let status = GroupStatus {
            network_endpoint_groups: [(0, names.min_by_key(|name| name.len())?)].into(),
            zones: zones.collect(),
        };
        serde_json::to_string(&status).ok()
    }
}
