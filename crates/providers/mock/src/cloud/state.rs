//! The content of the state file, and the rules that it keeps. The format is public interface.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use trimtab_core::request::{IpFamily, Scheme, Sources};
use trimtab_core::text::quoted;
use trimtab_core::{Candidate, ClusterId, Mark, Owner, Protocol};

use crate::forward::{Probe, Route};

pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    pub(crate) version: u32,
    /// Counts writes. New IDs come from it, so none is used twice.
    #[serde(default)]
    pub(crate) revision: u64,
    /// Oldest first.
    #[serde(default)]
    pub(crate) resources: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Entry {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) spec: Spec,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: BTreeMap<String, String>,
    /// The keys that came from `trimtab.dev/labels`. The other labels are someone else's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) own_labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mark: Option<Mark>,
    /// The mark of a shared resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shared_by: Option<ClusterId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub(crate) enum Spec {
    /// In a request to create one, the unspecified address of the wanted family.
    Address {
        ip: IpAddr,
        scheme: Scheme,
    },
    LoadBalancer {
        address: String,
    },
    Pool {
        members: Vec<IpAddr>,
    },
    /// Without a port, a TCP connect to the listener's target port.
    HealthCheck {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        http_port: Option<u16>,
    },
    Listener(Listener),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Listener {
    pub(crate) load_balancer: String,
    pub(crate) protocol: Protocol,
    pub(crate) port: u16,
    pub(crate) target_port: u16,
    pub(crate) pool: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) health_check: Option<String>,
    #[serde(default = "everyone")]
    pub(crate) sources: Sources,
    #[serde(default)]
    pub(crate) client_affinity: bool,
}

fn everyone() -> Sources {
    Sources::Everyone
}

impl Spec {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Address { .. } => "address",
            Self::LoadBalancer { .. } => "load balancer",
            Self::Pool { .. } => "pool",
            Self::HealthCheck { .. } => "health check",
            Self::Listener(_) => "listener",
        }
    }

    /// The IDs that it refers to, each with the kind that it must have.
    pub(crate) fn references(&self) -> Vec<(&str, &'static str)> {
        match self {
            Self::Address { .. } | Self::Pool { .. } | Self::HealthCheck { .. } => Vec::new(),
            Self::LoadBalancer { address } => vec![(address, "address")],
            Self::Listener(listener) => {
                let mut all = vec![
                    (&*listener.load_balancer, "load balancer"),
                    (&listener.pool, "pool"),
                ];
                all.extend(
                    listener
                        .health_check
                        .as_deref()
                        .map(|check| (check, "health check")),
                );
                all
            }
        }
    }

    /// What no second resource may have.
    pub(crate) fn claim(&self) -> Option<String> {
        match self {
            Self::Address { ip, .. } => Some(format!("the IP {ip}")),
            Self::LoadBalancer { address } => Some(format!("the address {}", quoted(address))),
            Self::Listener(Listener {
                protocol,
                port,
                load_balancer,
                ..
            }) => Some(format!("{protocol}/{port} of {}", quoted(load_balancer))),
            Self::Pool { .. } | Self::HealthCheck { .. } => None,
        }
    }
}

impl Entry {
    pub(crate) fn owner(&self) -> Option<&Owner> {
        self.mark.as_ref().map(|mark| &mark.owner)
    }

    /// Its name and ID, and whose it is.
    pub(crate) fn description(&self) -> String {
        let owner = self
            .owner()
            .map(|owner| format!(" of Service {}", owner.object));
        format!(
            "{} {} ({}){}",
            self.spec.kind(),
            quoted(&self.name),
            self.id,
            owner.unwrap_or_default()
        )
    }
}

impl Candidate for Entry {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: VERSION,
            revision: 0,
            resources: Vec::new(),
        }
    }
}

impl State {
    pub(crate) fn get(&self, id: &str) -> Option<&Entry> {
        self.resources.iter().find(|entry| entry.id == id)
    }

    pub(crate) fn users<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Entry> {
        let uses =
            move |entry: &&Entry| entry.spec.references().iter().any(|(used, _)| *used == id);
        self.resources.iter().filter(uses)
    }

    /// The address entry of an address, a load balancer or a listener.
    pub(crate) fn address_of<'a>(
        &'a self,
        entry: &'a Entry,
    ) -> Option<(&'a Entry, IpAddr, Scheme)> {
        match &entry.spec {
            Spec::Address { ip, scheme } => Some((entry, *ip, *scheme)),
            Spec::LoadBalancer { address } => self.address_of(self.get(address)?),
            Spec::Listener(listener) => self.address_of(self.get(&listener.load_balancer)?),
            Spec::Pool { .. } | Spec::HealthCheck { .. } => None,
        }
    }

    /// What forwarding needs to know of a listener.
    pub(crate) fn route(&self, entry: &Entry) -> Option<Route> {
        let Spec::Listener(listener) = &entry.spec else {
            return None;
        };
        let (_, ip, scheme) = self.address_of(entry)?;
        let Spec::Pool { members } = &self.get(&listener.pool)?.spec else {
            return None;
        };
        let is_kin = |member: &&IpAddr| IpFamily::of(**member) == IpFamily::of(ip);
        let has_kin = members.iter().any(|member| is_kin(&member));
        let members = members.iter().filter(|member| !has_kin || is_kin(member));
        let check = listener.health_check.as_deref().and_then(|id| self.get(id));
        Some(Route {
            protocol: listener.protocol,
            front: SocketAddr::new(ip, listener.port),
            backends: members
                .map(|ip| SocketAddr::new(*ip, listener.target_port))
                .collect(),
            probe: match check.map(|check| &check.spec) {
                Some(Spec::HealthCheck {
                    http_port: Some(port),
                }) => Probe::Http(*port),
                Some(_) => Probe::Connect,
                None => Probe::None,
            },
            sources: listener.sources.clone(),
            client_affinity: listener.client_affinity,
            scheme,
        })
    }

    /// The first broken rule. Every write is checked, and so is every file that is read.
    pub(crate) fn check(&self) -> Result<(), String> {
        let (mut kinds, mut claims) = (BTreeMap::new(), BTreeSet::new());
        for Entry { id, spec, .. } in &self.resources {
            if id.is_empty() || !id.chars().all(|c| c.is_ascii_graphic()) {
                return Err(format!(
                    "the ID {} must be printable ASCII without spaces",
                    quoted(id)
                ));
            }
            if kinds.insert(id.as_str(), spec.kind()).is_some() {
                return Err(format!("the ID {id} is used twice"));
            }
            if let Some(claim) = spec.claim().filter(|claim| !claims.insert(claim.clone())) {
                return Err(format!("{claim} is used twice"));
            }
        }
        for entry in &self.resources {
            for (id, kind) in entry.spec.references() {
                if kinds.get(id) != Some(&kind) {
                    return Err(format!(
                        "{} needs the {kind} {}",
                        entry.description(),
                        quoted(id)
                    ));
                }
            }
        }
        Ok(())
    }
}
