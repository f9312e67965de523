//! The API's shapes. The description marks no reply field as required, so most are optional.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize};
use trimtab_core::{Candidate, Protocol};
use uuid::Uuid;

/// How many listeners one NLB takes.
pub(crate) const MOST_LISTENERS: usize = 10;

pub(crate) type Labels = BTreeMap<String, String>;

/// Reads `null` as absent.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Reads anything but an IP address as absent.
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
    /// It is running, or in a state that carries traffic as well, such as migrating.
    #[default]
    #[serde(other)]
    Working,
}

impl State {
    pub(crate) fn is_busy(self) -> bool {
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
    /// It is RFC 3339 in UTC, so it sorts as text.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) created_at: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) state: State,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) services: Vec<NlbService>,
}

/// The body that creates or updates an NLB.
#[derive(Serialize)]
pub(crate) struct NlbBody<'a> {
    pub(crate) name: &'a str,
    /// The API has refused empty strings, so an empty description is left out.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) description: &'a str,
    pub(crate) labels: &'a Labels,
}

/// The body that creates or updates a listener.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ListenerBody<'a> {
    #[serde(flatten)]
    pub(crate) settings: &'a ListenerSettings,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) description: &'a str,
    /// An update must leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) instance_pool: Option<Id>,
}

/// The body that updates only the description of an NLB or a listener.
#[derive(Serialize)]
pub(crate) struct DescriptionBody<'a> {
    pub(crate) description: &'a str,
}

/// A listener, which the API calls a service.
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
    /// No two listeners of one NLB may have the same protocol and port.
    pub(crate) fn has_port_of(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.port == other.port
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Transport {
    Tcp,
    Udp,
    /// A protocol that is new to the API. Another's listener must not make the list unreadable.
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
    let json = serde_json::to_string(value).unwrap_or_default();
    json.trim_matches('"').to_owned()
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
    pub(crate) reason: Option<FailureReason>,
    pub(crate) message: Option<String>,
    reference: Option<OperationReference>,
}

impl Operation {
    /// The ID of the NLB that it acts on, also where it acts on one of that NLB's listeners.
    pub(crate) fn subject(&self) -> Option<Uuid> {
        self.reference.as_ref()?.id
    }
}

#[derive(Debug, Deserialize)]
struct OperationReference {
    id: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FailureReason {
    Busy,
    Conflict,
    Fault,
    Forbidden,
    Incorrect,
    Interrupted,
    NotFound,
    Partial,
    Unavailable,
    Unsupported,
    #[serde(other)]
    Unknown,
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
pub(crate) struct Quota {
    pub(crate) usage: i64,
    /// It is negative if there is no limit.
    pub(crate) limit: i64,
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

#[derive(Debug, Deserialize)]
pub(crate) struct SksCluster {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "or_default")]
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    nodepools: Vec<Pool>,
}

impl SksCluster {
    /// Leaves out those that are being deleted, since a successor may have the same name.
    pub(crate) fn nodepools(&self) -> impl Iterator<Item = &Pool> {
        self.nodepools.iter().filter(|pool| !pool.is_deleting())
    }
}

impl Candidate for SksCluster {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// An instance pool, or an SKS nodepool.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Pool {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) name: String,
    #[serde(default, deserialize_with = "or_default")]
    state: State,
    instance_pool: Option<Id>,
}

impl Pool {
    pub(crate) fn is_deleting(&self) -> bool {
        matches!(self.state, State::Deleting | State::Destroying)
    }

    /// The instance pool that a nodepool stands on, once it has one.
    pub(crate) fn instance_pool(&self) -> Option<Uuid> {
        self.instance_pool.map(|pool| pool.id)
    }
}

impl Candidate for Pool {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }
}
