//! The API's shapes. The description marks no reply field as required, so most are optional.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize};
use trimtab_core::Protocol;
use uuid::Uuid;

use crate::marks::Labels;

/// Reads `null` as absent.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<IpAddr>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.and_then(|text| text.parse().ok()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Id {
    pub(crate) id: Uuid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Creating,
    Updating,
    Deleting,
    Destroying,
    Error,
    /// Running, or in a state that carries traffic as well, such as migrating.
    #[default]
    #[serde(other)]
    Working,
}

impl State {
    pub(crate) fn is_in_flux(self) -> bool {
        matches!(self, Self::Creating | Self::Updating | Self::Deleting)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Nlb {
    pub(crate) id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) labels: Labels,
    #[serde(default, deserialize_with = "address")]
    pub(crate) ip: Option<IpAddr>,
    /// RFC 3339 in UTC, so it sorts as text.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) created_at: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) state: State,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) services: Vec<NlbService>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct NlbService {
    pub(crate) id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) description: String,
    #[serde(flatten)]
    pub(crate) settings: ListenerSettings,
    pub(crate) instance_pool: Option<Id>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) state: State,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) healthcheck_status: Vec<MemberStatus>,
}

/// The fields that read back as they are written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct ListenerSettings {
    pub(crate) name: String,
    pub(crate) protocol: Transport,
    pub(crate) port: u16,
    pub(crate) target_port: u16,
    pub(crate) strategy: Strategy,
    pub(crate) healthcheck: HealthCheck,
}

impl ListenerSettings {
    /// No two listeners of one NLB share this.
    pub(crate) fn socket(&self) -> (Transport, u16) {
        (self.protocol, self.port)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Transport {
    Tcp,
    Udp,
    /// One that the API has gained. A stranger's listener must not make the list unreadable.
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<Protocol> for Transport {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self::Tcp,
            Protocol::Udp => Self::Udp,
            Protocol::Sctp => Self::Unknown,
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&word(self).to_uppercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Strategy {
    #[default]
    RoundRobin,
    SourceHash,
    MaglevHash,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CheckMode {
    #[default]
    Tcp,
    Http,
    Https,
    #[serde(other)]
    Unknown,
}

/// The API's spelling of an enum value.
pub(crate) fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|it| it.as_str().map(str::to_owned))
        .unwrap_or_default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct HealthCheck {
    pub(crate) mode: CheckMode,
    pub(crate) port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) uri: Option<String>,
    /// No annotation sets it, so one that was set by hand is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tls_sni: Option<String>,
    pub(crate) interval: Option<u32>,
    pub(crate) timeout: Option<u32>,
    pub(crate) retries: Option<u32>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MemberStatus {
    #[serde(default, deserialize_with = "address")]
    pub(crate) public_ip: Option<IpAddr>,
    pub(crate) status: Option<CheckResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CheckResult {
    Success,
    Failure,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Operation {
    pub(crate) id: Option<Uuid>,
    #[serde(default)]
    pub(crate) state: OperationState,
    pub(crate) reason: Option<String>,
    pub(crate) message: Option<String>,
    pub(crate) reference: Option<OperationReference>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct OperationReference {
    pub(crate) id: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OperationState {
    Success,
    Failure,
    Timeout,
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Zone {
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) api_endpoint: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: Uuid,
    manager: Option<Manager>,
}

#[derive(Debug, Deserialize)]
struct Manager {
    id: Option<Uuid>,
    r#type: Option<String>,
}

impl Instance {
    pub(crate) fn pool(&self) -> Option<Uuid> {
        self.manager
            .as_ref()
            .filter(|manager| manager.r#type.as_deref() == Some("instance-pool"))?
            .id
    }
}

/// An instance pool, an SKS cluster or an SKS nodepool.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Group {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) state: State,
    /// Of a cluster.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) nodepools: Vec<Group>,
    /// Of a nodepool.
    pub(crate) instance_pool: Option<Id>,
}

impl Group {
    pub(crate) fn is_going(&self) -> bool {
        matches!(self.state, State::Deleting | State::Destroying)
    }
}

impl trimtab_core::Candidate for Group {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }
}
