//! The listener of one port, and each of its target groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use trimtab_core::text::{listed, quoted};
use trimtab_core::{DesireInput, IpFamily, Key, Observed, Port, Problem, Problems, Resource};

use super::backends::{KEPT_TARGET_TYPE, ResolvedBackends};
use super::health_check;
use super::kept::Keeper;
use super::notes::Notes;
use crate::annotations::{CERTIFICATES, IP_ADDRESS_TYPE, TARGET_TYPE, TLS_POLICY};
use crate::aws::Aws;
use crate::config::{PortConfig, TlsConfig};
use crate::names;
use crate::observe::KEPT_TARGETS;
use crate::resource::{
    AwsResource, HealthCheck, Listener, Members, NlbPort, Spec, TargetGroup, TargetType, Tls,
    Transport,
};
use crate::targets::{SERVER_ID_POLL, TargetSource, missing_server_ids};

const KEPT_POLICY: &str = "tls-policy";

pub(super) struct PortResolver<'a> {
    pub(super) aws: &'a Aws,
    pub(super) input: &'a DesireInput<'a, Aws>,
    pub(super) backends: &'a ResolvedBackends<'a>,
    pub(super) is_dual_stack: bool,
    pub(super) config: &'a PortConfig,
    pub(super) port: NlbPort,
}

impl<'a> PortResolver<'a> {
    fn existing(&self, key: Key) -> impl Iterator<Item = &'a Observed<AwsResource>> + use<'a> {
        self.input
            .existing
            .iter()
            .filter(move |found| found.resource.key() == key)
    }

    pub(super) fn listener(&self) -> AwsResource {
        let existing = self.existing(self.port.listener_key()).next();
        let found = existing.and_then(|found| found.resource.listener()?.tls.as_ref());
        let mut keeper = Keeper::of(existing);
        let service = self.input.context.service();
        let tls = match &self.config.tls {
            Some(config) => Some(self.tls(config, found, &mut keeper)),
            None if self.config.transport == Transport::Tcp
                && service.annotation(&CERTIFICATES).is_none() =>
            {
                keeper.choose("tls", None, Some(found.cloned()), None)
            }
            None => None,
        };
        let transport = match tls {
            Some(_) => Transport::Tls,
            None => self.config.transport,
        };
        let listener = Listener::new(self.port.clone(), transport, tls);
        let mut resource = AwsResource::unnamed(Spec::Listener(listener));
        resource.kept = keeper.kept;
        if transport.has_idle_timeout() {
            resource
                .attributes
                .clone_from(&self.config.listener_attributes);
        }
        resource
    }

    fn tls(&self, config: &TlsConfig, found: Option<&Tls>, keeper: &mut Keeper) -> Tls {
        // A port that is new to TLS gets the policy that was taken over for the others.
        let mut default_policy = &self.aws.options.default_ssl_policy;
        if found.is_none()
            && config.policy.is_none()
            && let Some(inherited) = self.kept_policy()
        {
            default_policy = inherited;
            keeper.kept.insert(KEPT_POLICY.to_owned());
        }
        Tls {
            certificate: config.certificate.clone(),
            sni_certificates: config.sni_certificates.clone(),
            policy: keeper.choose(
                KEPT_POLICY,
                config.policy.clone(),
                found.map(|tls| tls.policy.clone()),
                default_policy.clone(),
            ),
            alpn: keeper.choose(
                "alpn",
                config.alpn.clone(),
                found.map(|tls| tls.alpn.clone()),
                Tls::NO_ALPN.to_owned(),
            ),
        }
    }

    fn kept_policy(&self) -> Option<&'a String> {
        self.input
            .existing
            .iter()
            .filter(|found| Keeper::of(Some(found)).may_keep(KEPT_POLICY))
            .find_map(|found| Some(&found.resource.listener()?.tls.as_ref()?.policy))
    }

    /// The group of the listener's own port. It exists even while it gets no share.
    pub(super) fn own_group(
        &self,
        listener: &AwsResource,
        notes: &mut Notes,
    ) -> Result<(AwsResource, TargetGroup), Problem> {
        let in_use = self.existing(self.port.group_key()).next();
        let found = in_use.and_then(|found| found.resource.target_group());
        let mut keeper = Keeper::of(in_use);
        let blank = TargetGroup {
            port: Some(self.port.clone()),
            backend: None,
            target_type: self.backends.target_type,
            transport: self.transport(listener, found, &mut keeper),
            family: self.family(found)?,
            check: HealthCheck::default(),
            is_local: self.backends.target_type == TargetType::Instance
                && self.input.context.service().has_local_traffic(),
            members: Arc::default(),
            is_shared: self.input.config.is_multi_cluster,
            has_foreign_targets: false,
            has_healthy_foreign_targets: false,
            is_draining: false,
        };
        let source = &self.backends.source;
        self.group(blank, keeper.kept, source, &self.config.ports, notes)
    }

    /// The one that exists in a group's place, if it need not be replaced.
    pub(super) fn existing_group(&self, group: &TargetGroup) -> Option<&'a Observed<AwsResource>> {
        let fixed = self.fixed_settings(group);
        self.existing(group.key()?).find(|found| {
            let other = found.resource.target_group();
            other.is_some_and(|other| self.fixed_settings(other) == fixed)
        })
    }

    /// Gives a group its name, its check, and the targets that `source` has for `ports`.
    pub(super) fn group(
        &self,
        mut group: TargetGroup,
        kept: BTreeSet<String>,
        source: &TargetSource,
        ports: &[Port],
        notes: &mut Notes,
    ) -> Result<(AwsResource, TargetGroup), Problem> {
        let existing = self.existing_group(&group);
        let name = match existing {
            Some(existing) => existing.resource.name.clone(),
            None => {
                let fixed = self.fixed_settings(&group);
                names::group(&self.input.context.owner, self.port.number, &fixed)
            }
        };
        let found = existing.and_then(|found| found.resource.target_group());
        let mut keeper = Keeper::of(existing);
        keeper.kept = kept;
        group.check = health_check::resolve(source, self.config, &group, found, &mut keeper, notes);
        if self.input.config.target_type.is_none() && group.target_type == TargetType::Ip {
            keeper.kept.insert(KEPT_TARGET_TYPE.to_owned());
        }
        if found.is_some_and(|found| found.has_foreign_targets) && !group.is_shared {
            group.is_shared = true;
            keeper.kept.insert(KEPT_TARGETS.to_owned());
        }
        if let Some(found) = found {
            group.members.clone_from(&found.members);
            group.has_healthy_foreign_targets = found.has_healthy_foreign_targets;
        }
        group.members = Arc::new(self.members(&name, &group, source, ports, notes)?);

        let mut resource = AwsResource::new(name, Spec::TargetGroup(group.clone()));
        resource.kept = keeper.kept;
        resource
            .attributes
            .clone_from(&self.config.group_attributes);
        Ok((resource, group))
    }

    /// All that a group cannot change. Its name is derived from this text, which must never change.
    fn fixed_settings(&self, group: &TargetGroup) -> String {
        let fixed = format!(
            "{}/{}/{}/{}",
            self.port.nlb, group.target_type, group.transport, group.family
        );
        match &group.backend {
            Some(backend) => format!("{fixed}/{backend}"),
            None => fixed,
        }
    }

    fn transport(
        &self,
        listener: &AwsResource,
        found: Option<&TargetGroup>,
        keeper: &mut Keeper,
    ) -> Transport {
        if listener
            .listener()
            .is_none_or(|listener| listener.tls.is_none())
        {
            return self.config.transport;
        }
        let found = found.map(|group| group.transport == Transport::Tls);
        if keeper.choose("protocol", self.config.has_tls_targets, found, false) {
            Transport::Tls
        } else {
            Transport::Tcp
        }
    }

    /// A group keeps its family for as long as the Service has it.
    fn family(&self, found: Option<&TargetGroup>) -> Result<IpFamily, Problem> {
        let families = &self.input.request.families;
        let mut allowed = families.clone();
        let mut need = "";
        if !self.is_dual_stack {
            allowed.retain(|family| *family == IpFamily::IPv4);
            need = "an IPv4 NLB needs IPv4 targets";
        } else if self.config.transport.has_udp() {
            allowed.retain(|family| *family == IpFamily::IPv6);
            need = "UDP on a dual-stack NLB needs IPv6 targets";
        }
        if allowed.is_empty() {
            return Err(Problem::invalid(format!(
                "spec.ipFamilies: {} is not allowed: {need}; change it or {}",
                listed(families),
                IP_ADDRESS_TYPE.key
            )));
        }
        if self.backends.lacks_ipv6 {
            allowed.retain(|family| *family == IpFamily::IPv4);
        }
        let kept = found
            .map(|group| group.family)
            .filter(|family| allowed.contains(family));
        kept.or(allowed.first().copied()).ok_or_else(|| {
            Problem::invalid(format!(
                "IPv6 instance targets need a primary IPv6 address, and no Node has one: set {} \
                 to ip, or give the instances one",
                TARGET_TYPE.key
            ))
        })
    }

    /// `group` has the members that it has now.
    fn members(
        &self,
        name: &str,
        group: &TargetGroup,
        source: &TargetSource,
        ports: &[Port],
        notes: &mut Notes,
    ) -> Result<Members, Problem> {
        let mut of_each_protocol = Vec::new();
        for port in ports {
            let Some(candidates) = source.candidates(port, group) else {
                return Err(Problem::invalid(format!(
                    "spec.ports: {port} has no node port to send traffic to: set its nodePort, \
                     or set {} to ip",
                    TARGET_TYPE.key
                )));
            };
            of_each_protocol.push(candidates);
        }
        if group.backend.is_none() {
            self.check_protocols_agree(group, &of_each_protocol)?;
        }

        let candidates = of_each_protocol.into_iter().next().unwrap_or_default();
        if candidates.lacks_server_ids {
            notes.warn(missing_server_ids(self.port.number));
            notes.look_again_within(SERVER_ID_POLL);
        }
        let next = self.aws.membership.next(name, &group.members, &candidates);
        notes.look_again_within(next.look_again());
        if let Some(warning) = next.warning(group) {
            notes.warn(warning);
        }
        Ok(next.members)
    }

    fn check_protocols_agree<T: PartialEq>(
        &self,
        group: &TargetGroup,
        targets: &[T],
    ) -> Result<(), Problem> {
        let [first, second] = self.config.ports[..] else {
            return Ok(());
        };
        match group.target_type {
            TargetType::Instance if first.node_port != second.node_port => {
                Err(Problem::invalid(format!(
                    "spec.ports: {first} and {second} have the node ports {} and {}, but share \
                     one target group: set both to one nodePort",
                    listed(first.node_port),
                    listed(second.node_port)
                )))
            }
            TargetType::Ip if targets.first() != targets.last() => Err(Problem::invalid(format!(
                "spec.ports: {first} and {second} lead to different ports of the pods, but share \
                 one target group: give both one targetPort"
            ))),
            _ => Ok(()),
        }
    }
}

/// Looks up the certificates and the policy, apart from what a listener has already.
pub(super) async fn check_tls(aws: &Aws, input: &DesireInput<'_, Aws>) -> Result<(), Problems> {
    let Some(config) = input.config.ports.iter().find_map(|port| port.tls.as_ref()) else {
        return Ok(());
    };
    let in_use: Vec<&Tls> = input
        .existing
        .iter()
        .filter_map(|found| found.resource.listener()?.tls.as_ref())
        .collect();
    let known: BTreeSet<&String> = in_use.iter().flat_map(|tls| tls.certificates()).collect();

    let mut problems = Problems::default();
    for arn in [&config.certificate]
        .into_iter()
        .chain(&config.sni_certificates)
    {
        if !known.contains(arn) && !aws.api.certificates.exists(arn).await? {
            problems.push(Problem::missing(format!(
                "{}: {} matches no certificate in this region: create it, or correct the ARN",
                CERTIFICATES.key,
                quoted(arn.rsplit(':').next().unwrap_or_default())
            )));
        }
    }
    let (source, policy) = match &config.policy {
        Some(policy) => (TLS_POLICY.key, policy),
        None => (
            "trimtab's --default-ssl-policy",
            &aws.options.default_ssl_policy,
        ),
    };
    let is_known = in_use.iter().any(|tls| tls.policy == *policy);
    if !is_known && !aws.api.elb.has_tls_policy(policy).await? {
        problems.push(Problem::invalid(format!(
            "{source}: {} is not a policy: use one that `aws elbv2 describe-ssl-policies` lists",
            quoted(policy)
        )));
    }
    problems.or(())
}
