//! The target groups among which a listener's connections are shared.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use trimtab_core::text::{listed, quoted};
use trimtab_core::{Problem, Resource};

use super::backends::{self, Backend};
use super::forward::Share;
use super::named_groups::NamedGroups;
use super::notes::Notes;
use super::ports::PortResolver;
use crate::annotations::{BACKEND_PROTOCOL, TARGET_TYPE};
use crate::config::{Destination, Origin, SplitConfig};
use crate::resource::{
    AwsResource, BackendPort, Spec, TargetGroup, TargetType, Transport, WeightedGroup,
};

/// A target that has drained sends no event.
const DRAINING_POLL: Duration = Duration::from_secs(5);

/// Works out the groups of one listener.
pub(super) struct ShareResolver<'a> {
    pub(super) port: &'a PortResolver<'a>,
    pub(super) named: &'a NamedGroups,
    pub(super) listener: Transport,
    /// The group of the listener's own port. All others must be of its kind.
    pub(super) own: &'a TargetGroup,
    /// The groups that should exist, that one first.
    pub(super) groups: Vec<AwsResource>,
}

impl ShareResolver<'_> {
    pub(super) fn shares(&mut self, notes: &mut Notes) -> Result<Vec<Share>, Problem> {
        let Some(split) = &self.port.config.split else {
            return Ok(vec![self.share_of(self.own, 1)]);
        };
        let key = split.origin.key();
        let mut shares: Vec<Share> = Vec::new();
        for config in &split.shares {
            let share = self.share(split, &config.destination, config.weight, notes);
            let share = share.map_err(|fault| Problem {
                message: format!("{key}: {}", fault.message),
                ..fault
            })?;
            if shares
                .iter()
                .any(|other| other.weighted.is(&share.weighted))
            {
                return Err(Problem::invalid(format!(
                    "{key}: {} comes twice: give it one weight",
                    share.weighted.label()
                )));
            }
            shares.push(share);
        }
        Ok(shares)
    }

    fn share(
        &mut self,
        split: &SplitConfig,
        destination: &Destination,
        weight: u16,
        notes: &mut Notes,
    ) -> Result<Share, Problem> {
        let (name, word) = match destination {
            Destination::OwnPort => return Ok(self.share_of(self.own, weight)),
            Destination::Group(given) => return self.named_share(given, weight),
            Destination::Service {
                name,
                port,
                decrypts,
            } => {
                self.check_decryption(name, *decrypts)?;
                (name, port)
            }
        };
        let backend = Backend::find(self.port.input.context, name).ok_or_else(|| {
            Problem::missing(format!(
                "serviceName: {} matches no Service of this namespace: create it, or correct the \
                 name",
                quoted(name)
            ))
        })?;
        let port = backend.port(word, self.own.transport).ok_or_else(|| {
            Problem::missing(format!(
                "servicePort: {} is not a port of {name} that {} can go to: it has {}",
                quoted(word),
                self.listener,
                listed(backend.service.ports())
            ))
        })?;

        let is_own_port = backend.service.name() == self.port.input.context.service().name()
            && port.number == self.port.config.number;
        let mut share = if is_own_port {
            self.share_of(self.own, weight)
        } else {
            self.check_targets(&backend, port.node_port)?;
            let blank = TargetGroup {
                backend: Some(BackendPort {
                    service: backend.service.name().clone(),
                    number: port.number,
                }),
                is_local: self.own.target_type == TargetType::Instance
                    && backend.service.has_local_traffic(),
                has_healthy_foreign_targets: false,
                members: Arc::default(),
                is_shared: self.port.input.config.is_multi_cluster,
                ..self.own.clone()
            };
            let source = backend.source(&self.port.backends.source);
            let (resource, group) =
                self.port
                    .group(blank, BTreeSet::new(), &source, &[port], notes)?;
            self.groups.push(resource);
            self.share_of(&group, weight)
        };
        share.is_refused = split.origin == Origin::Weights && !backend.has_endpoints(&port);
        Ok(share)
    }

    fn share_of(&self, group: &TargetGroup, weight: u16) -> Share {
        let existing = self.port.existing_group(group);
        Share {
            weighted: WeightedGroup {
                key: group.key(),
                arn: existing.and_then(|found| found.resource.id.clone()),
                weight,
            },
            group: group.clone(),
            is_refused: false,
        }
    }

    fn named_share(&self, given: &str, weight: u16) -> Result<Share, Problem> {
        let own = self.own;
        let fits =
            |group: &TargetGroup| group.transport == own.transport && group.family == own.family;
        let named = self.named.get(given).filter(|named| fits(&named.group));
        let named = named.ok_or_else(|| {
            Problem::invalid(format!(
                "{} is not allowed, since a listener's groups must be alike: name one for {} \
                 and {}",
                quoted(given.rsplit(':').next().unwrap_or(given)),
                own.transport,
                own.family
            ))
        })?;
        Ok(Share {
            weighted: WeightedGroup {
                key: None,
                arn: Some(named.arn.clone()),
                weight,
            },
            group: named.group.clone(),
            is_refused: false,
        })
    }

    /// Going by the listener's own group instead could send in the clear what is to be encrypted.
    fn check_decryption(&self, name: &str, decrypts: Option<bool>) -> Result<(), Problem> {
        let own_decrypts = self.own.transport != Transport::Tls;
        if self.listener != Transport::Tls || decrypts.is_none_or(|given| given == own_decrypts) {
            return Ok(());
        }
        Err(Problem::invalid(format!(
            "decrypt: \"{}\" for {name} is not allowed, since all groups of a listener speak one \
             protocol, here {}: set it to {own_decrypts}, or change {}",
            !own_decrypts, self.own.transport, BACKEND_PROTOCOL.key
        )))
    }

    fn check_targets(&self, backend: &Backend, node_port: Option<u16>) -> Result<(), Problem> {
        let name = &backend.service.name().name;
        if !backend.service.families().contains(&self.own.family) {
            return Err(Problem::invalid(format!(
                "{name} has no {}, which all groups of the listener need: add it to its \
                 spec.ipFamilies",
                self.own.family
            )));
        }
        if self.own.target_type == TargetType::Instance && node_port.is_none() {
            return Err(Problem::invalid(format!(
                "{name} has no node port to send traffic to: make it a NodePort, or set {} to ip",
                TARGET_TYPE.key
            )));
        }
        Ok(())
    }

    /// Adds the groups that are no longer asked for, but may still have connections.
    ///
    /// One serves until it has left its listener. Its targets then drain, and only then does it go.
    pub(super) fn add_leaving_groups(&mut self, notes: &mut Notes) {
        let input = self.port.input;
        for found in input.existing {
            let resource = &found.resource;
            let Some(group) = resource.target_group() else {
                continue;
            };
            let is_wanted = self
                .groups
                .iter()
                .any(|other| other.key() == resource.key());
            if group.port != self.own.port || is_wanted {
                continue;
            }
            let leaving = if backends::is_forwarded_to(input.existing, resource) {
                let source = &self.port.backends.source;
                let followed = backends::follow(self.port.aws, input.context, source, resource);
                followed.map_or_else(|| resource.clone(), |(group, _)| group)
            } else if group.is_draining || !group.members.is_empty() {
                resource.with_spec(Spec::TargetGroup(TargetGroup {
                    members: Arc::default(),
                    ..group.clone()
                }))
            } else {
                continue;
            };
            self.groups.push(leaving);
            notes.look_again_within(DRAINING_POLL);
        }
    }
}
