//! Parse, observe, desire and plan: a pass up to its first write.

use std::sync::Arc;
use std::time::Duration;

use super::classes::Goal;
use super::report::in_use;
use crate::annotation::{Reader, common};
use crate::cluster::node::Node;
use crate::controller::Settings;
use crate::ownership::{Desired, Observed, Ownership};
use crate::plan::retention::{Policy, is_listed, mark_before_deleting};
use crate::plan::{Plan, Unlisted};
use crate::problem::{Problem, Problems};
use crate::provider::{DesireInput, DesiredState, Provider, ServiceContext};
use crate::request::parse::{self, Backends, Controls, Pause};
use crate::request::{Request, Scheme, exposure};
use crate::resource::{Key, Resource, Traffic};

/// What a survey starts from.
pub(crate) struct Surveyor<'a, P: Provider> {
    pub(crate) provider: &'a P,
    pub(crate) context: &'a ServiceContext<'a>,
    pub(crate) goal: Goal,
    pub(crate) nodes: &'a [Arc<Node>],
    pub(crate) settings: &'a Settings,
    /// An unmarked address that a teardown deletes in its second pass is shown as deleted at once.
    pub(crate) is_preview: bool,
    /// Set while a replacement that failed must not be tried again.
    pub(crate) hold: Option<&'a Problem>,
    /// What an unfinished replacement has deleted. It is put back if the pass cannot go forward.
    pub(crate) displaced: &'a [Desired<P::Resource>],
    /// Whether another pass is relying on, or deleting, a shared resource.
    pub(crate) is_contested: &'a (dyn Fn(&Key) -> bool + Sync),
}

pub(crate) struct Survey<R> {
    /// `None` if the cloud could not be read. With a fault in the request, it only follows backends.
    pub(crate) plan: Option<Plan<R>>,
    pub(crate) findings: Findings,
}

#[derive(Clone, Debug)]
pub(crate) struct Findings {
    pub(crate) problems: Problems,
    pub(crate) warnings: Vec<String>,
    pub(crate) pause: Pause,
    /// The provider has had its say, so a conflict with another owner would be among the problems.
    pub(crate) is_resolved: bool,
    pub(crate) look_again: Option<Duration>,
}

impl<P: Provider> Surveyor<'_, P> {
    pub(crate) async fn survey(&self) -> Survey<P::Resource> {
        let mut reader = Reader::new(self.context.service);
        let controls = parse::controls(P::PROFILE, &mut reader);
        let (parsed, (problems, warnings)) = match self.goal {
            Goal::Serve => {
                let mut request = parse::request(self.context.service, P::PROFILE, &mut reader);
                let config = P::parse(&mut request, &mut reader);
                if request.scheme.is_none() {
                    exposure::refuse_foreign_markers(P::PROFILE, &mut reader);
                }
                (Some((request, config)), reader.finish())
            }
            // A fault in the request must not stand in the way of a deletion.
            Goal::TearDown => (None, Default::default()),
        };
        let mut findings = Findings {
            problems,
            warnings,
            pause: controls.pause,
            is_resolved: false,
            look_again: None,
        };
        let plan = match self.observe().await {
            Ok(existing) => Some(self.plan(existing, parsed, &controls, &mut findings).await),
            Err(problem) => {
                findings.problems.push(problem);
                None
            }
        };
        Survey { plan, findings }
    }

    async fn observe(&self) -> Result<Vec<Observed<P::Resource>>, Problem> {
        let observed = self.provider.observe(self.context).await;
        let mut existing =
            observed.map_err(|error| Problem::cloud(format!("cannot read the cloud: {error}")))?;
        existing.retain(|found| self.context.may_adopt || found.ownership != Ownership::Adoptable);
        // Of duplicates, the one in the status is kept, else the oldest.
        existing.sort_by_key(|found| !self.is_shown(&found.resource));
        for found in existing
            .iter_mut()
            .filter(|found| found.ownership == Ownership::Shared)
        {
            found.used_by_others |= (self.is_contested)(&found.resource.key());
        }
        Ok(existing)
    }

    fn is_shown(&self, resource: &P::Resource) -> bool {
        let addresses = match resource.traffic() {
            Traffic::Reserves { address, .. } => Vec::from_iter(address),
            Traffic::Listens(addresses) => addresses,
            Traffic::Retired(address) => vec![address],
            Traffic::Supports => Vec::new(),
        };
        addresses
            .iter()
            .any(|address| self.context.service.shows(address))
    }

    async fn plan(
        &self,
        existing: Vec<Observed<P::Resource>>,
        parsed: Option<(Request, P::Config)>,
        controls: &Controls,
        findings: &mut Findings,
    ) -> Plan<P::Resource> {
        let nodes = self.backends(&controls.backends, findings);
        findings.problems.extend(self.hold.cloned());
        let desired = match (&parsed, &nodes) {
            _ if !findings.problems.is_empty() || controls.pause == Pause::Config => None,
            (Some((request, config)), Some(nodes)) => {
                self.desire(request, config, nodes, &existing, findings)
                    .await
            }
            (Some(_), None) => None,
            (None, _) => Some(Vec::new()),
        };
        let policy = Policy {
            explicit: controls.deletion_policy,
            default: self.settings.default_policy,
        };
        let Some(mut desired) = desired else {
            let mut kept = match nodes {
                _ if !self.displaced.is_empty() => self.displaced.to_vec(),
                Some(nodes) => self.follow(&existing, &nodes),
                None => Vec::new(),
            };
            if controls.pause == Pause::No {
                policy.protect(&existing, &mut kept);
            }
            return Plan::new(existing, kept, Unlisted::Keep);
        };
        policy.apply(&existing, &mut desired);
        match self.goal {
            Goal::Serve => Plan::new(existing, desired, Unlisted::Delete),
            Goal::TearDown => self.tear_down(existing, desired, &mut findings.problems),
        }
    }

    /// Deletes all but `wanted`, unless a protection or a misspelt pause holds that back.
    fn tear_down(
        &self,
        existing: Vec<Observed<P::Resource>>,
        mut desired: Vec<Desired<P::Resource>>,
        problems: &mut Problems,
    ) -> Plan<P::Resource> {
        let doomed = existing
            .iter()
            .filter(|found| found.may_be_deleted() && !is_listed(&desired, found));
        problems.extend(
            doomed
                .filter_map(|it| it.protection.clone())
                .map(Problem::missing),
        );
        if !problems.is_empty() {
            return Plan::idle(existing);
        }
        if !self.is_preview {
            mark_before_deleting(&existing, &mut desired);
        }
        let plan = Plan::new(existing, desired, Unlisted::Delete);
        let pause = self
            .context
            .service
            .annotation(&common::PAUSED)
            .map(|it| &*it.value);
        match parse::misspelt_pause(pause) {
            Some(problem) if !plan.is_routine() => {
                problems.push(problem);
                Plan::idle(plan.existing)
            }
            _ => plan,
        }
    }

    /// `None`: keep the current backends.
    fn backends(&self, backends: &Backends, findings: &mut Findings) -> Option<Vec<Arc<Node>>> {
        let staying = self.nodes.iter().filter(|node| !node.leaving);
        let nodes: Vec<_> = match backends {
            _ if self.goal == Goal::TearDown => return None,
            Backends::Unknown => return None,
            Backends::AllNodes => staying.cloned().collect(),
            Backends::Selected(selector) => staying
                .filter(|node| selector.matches(&node.labels))
                .cloned()
                .collect(),
        };
        match (nodes.is_empty(), backends) {
            (true, Backends::Selected(_)) => {
                findings.problems.push(Problem::missing(format!(
                    "{} matches no Node, so the current backends stay: label a Node, or correct the selector",
                    common::NODE_SELECTOR.key
                )));
                return None;
            }
            (true, _) => findings
                .warnings
                .push("no Node is eligible as a backend".to_owned()),
            (false, _) => {}
        }
        Some(nodes)
    }

    async fn desire(
        &self,
        request: &Request,
        config: &P::Config,
        nodes: &[Arc<Node>],
        existing: &[Observed<P::Resource>],
        findings: &mut Findings,
    ) -> Option<Vec<Desired<P::Resource>>> {
        let scheme = scheme::<P>(self.provider.default_scheme(), request, existing, findings);
        let input = DesireInput {
            context: self.context,
            request,
            config,
            scheme,
            nodes,
            all_nodes: self.nodes,
            existing,
        };
        let resolved = self.provider.resolve(&input).await;
        findings.is_resolved = true;
        let allowed = |desired: DesiredState<P::Resource>| {
            let namespace = &self.context.owner.object.namespace;
            self.settings
                .borrowing
                .refusals(namespace, &desired.resources)
                .or(desired)
        };
        match resolved
            .and_then(|resolved| P::desire(&input, resolved))
            .and_then(allowed)
        {
            Ok(desired) => {
                findings.warnings.extend(desired.warnings);
                findings.problems = desired.problems;
                findings.look_again = desired.look_again;
                Some(desired.resources)
            }
            Err(problems) => {
                findings.problems = problems;
                None
            }
        }
    }

    fn follow(
        &self,
        existing: &[Observed<P::Resource>],
        nodes: &[Arc<Node>],
    ) -> Vec<Desired<P::Resource>> {
        let as_marked = |resource: P::Resource| match existing
            .iter()
            .find(|found| found.resource.key() == resource.key())
        {
            Some(found) => Desired {
                resource,
                ownership: found.ownership,
            },
            None => Desired::owned(resource),
        };
        self.provider
            .follow_nodes(self.context, existing, nodes)
            .into_iter()
            .map(as_marked)
            .collect()
    }
}

/// A lost annotation must neither expose a load balancer nor cost it its address.
fn scheme<P: Provider>(
    default: Scheme,
    request: &Request,
    existing: &[Observed<P::Resource>],
    findings: &mut Findings,
) -> Scheme {
    if let Some(scheme) = request.scheme {
        return scheme;
    }
    let scheme_of = |resource: &P::Resource| match resource.traffic() {
        Traffic::Reserves { scheme, .. } => Some(scheme),
        Traffic::Listens(_) | Traffic::Retired(_) | Traffic::Supports => None,
    };
    // Of a retained internal and a retained external address, the one that exposes less.
    let least_exposed = |resources: Vec<&P::Resource>| {
        resources
            .into_iter()
            .filter_map(scheme_of)
            .max_by_key(|it| *it == Scheme::Internal)
    };
    let in_use = least_exposed(in_use(existing))
        .or_else(|| least_exposed(existing.iter().map(|found| &found.resource).collect()));
    let is_named = request.load_balancer.is_some() || !request.addresses.is_empty();
    let scheme = in_use.unwrap_or(default);
    if scheme != default && !is_named {
        findings.warnings.push(format!(
            "the load balancer stays {scheme}, although nothing asks for that: set {} to {scheme} or {default}",
            common::SCHEME.key
        ));
    }
    scheme
}
