//! AWS Network Load Balancers (NLBs).
//!
//! ```text
//! target group ◀── listener ──▶ NLB ──▶ its security group, which holds the source ranges
//!                                └────▶ the cluster's backend group ◀── a rule in the Nodes' group
//! ```
//!
//! The address is the NLB's DNS name, which no other NLB can have. So only a new scheme replaces an
//! NLB, and the old one goes on serving while DNS follows.

mod annotations;
mod api;
mod attributes;
mod config;
mod desire;
mod health;
mod marks;
mod names;
mod observe;
mod options;
mod resolve;
mod resource;
mod targets;
mod write;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use trimtab_core::annotation::{Reader, pairs};
use trimtab_core::cloud::{CloudError, ErrorKind, RateLimiter};
use trimtab_core::request::{IpFamily, Request, Scheme};
use trimtab_core::{
    Backend, Capabilities, ClusterId, CompetingController, DesireInput, DesiredState, Health,
    IpMode, Mark, Node, ObjectName, Observed, Owner, PodTarget, PodTargets, Problems, Profile,
    Protocol, Provider, ServiceContext, SetupError,
};

use crate::api::Api;
use crate::config::Config;
pub use crate::options::Options;
use crate::resolve::Resolved;
use crate::resource::Item;
use crate::targets::Roster;

pub struct Aws {
    api: Api,
    options: Options,
    roster: Roster,
}

#[async_trait]
impl Provider for Aws {
    const PROFILE: &'static Profile = &Profile {
        name: "aws",
        annotations: annotations::ALL,
        prefixes: &[
            "service.beta.kubernetes.io/aws-",
            "service.beta.kubernetes.io/actions.",
        ],
        roles: resource::ROLES,
        role_reason: "Exists",
        capabilities: Capabilities {
            protocols: &[Protocol::Tcp, Protocol::Udp],
            families: &[IpFamily::IPv4, IpFamily::IPv6],
            schemes: &[Scheme::Internal, Scheme::External],
            // That depends on the target type, so `Config` checks it.
            needs_node_ports: false,
            needs_endpoints: true,
            source_ranges: true,
            session_affinity: true,
            static_addresses: true,
            named_load_balancers: true,
            named_pools: false,
            node_selector: true,
        },
        ip_mode: IpMode::Proxy,
        vendor_finalizers: &["service.k8s.aws/resources"],
        vendor_managers: &[],
        vendor_objects: &[],
        settling_time: Duration::from_secs(2),
        pod_targets: Some(PodTargets {
            are_wanted_by: config::may_have_pod_targets,
            gate_prefixes: names::GATE_PREFIXES,
        }),
    };

    type Options = Options;
    type Config = Config;
    type Resolved = Resolved;
    type Resource = Item;

    async fn connect(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        let api = Api::connect(options.vpc_id.clone(), limiter).await?;
        match api.balancers(Instant::now()).await {
            Err(error) if error.kind() == ErrorKind::Denied => {
                return Err(SetupError(error.to_string()));
            }
            // An outage must not keep the controller from saying so on the Services.
            Err(error) => tracing::warn!("AWS does not answer yet: {error}"),
            Ok(_) => {}
        }
        Ok(Self {
            api,
            roster: Roster::new(options.target_handover),
            options,
        })
    }

    fn default_scheme(&self) -> Scheme {
        self.options.default_scheme.unwrap_or(Scheme::Internal)
    }

    fn parse(request: &mut Request, reader: &mut Reader<'_>) -> Config {
        Config::parse(request, reader)
    }

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        self.existing(context).await
    }

    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<Resolved, Problems> {
        self.look_up(input).await
    }

    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Resolved,
    ) -> Result<DesiredState<Item>, Problems> {
        Ok(desire::desire(input, resolved))
    }

    fn follow_nodes(
        &self,
        context: &ServiceContext<'_>,
        existing: &[Observed<Item>],
        nodes: &[Arc<Node>],
    ) -> Vec<Item> {
        let labels = context.service.annotation(&annotations::NODE_LABELS);
        let labels = labels.map_or(Some(Default::default()), |it| pairs(&it.value));
        let instances =
            targets::instance_ids(labels.iter().flat_map(|it| targets::labelled(nodes, it)));
        // Labels that cannot be read, or match no Node, keep the current targets.
        if instances.is_empty()
            && labels.is_none_or(|it| !it.is_empty())
            && !config::asks_for_pods(context.service)
        {
            return Vec::new();
        }
        existing
            .iter()
            .filter_map(|it| self.roster.follow(context, &it.resource, &instances))
            .collect()
    }

    async fn create(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        self.make(desired, mark).await
    }

    async fn update(
        &self,
        existing: &Item,
        desired: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        self.change(existing, desired, mark).await
    }

    async fn delete(&self, existing: &Item) -> Result<(), CloudError> {
        self.remove(existing).await
    }

    async fn health(&self, resources: &[&Item]) -> Result<Health, CloudError> {
        Ok(health::health(resources))
    }

    async fn backends(&self, item: &Item, _: &[&Item]) -> Result<Vec<Backend>, CloudError> {
        Ok(health::backends(item))
    }

    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        self.all_owners().await
    }

    fn rivals(&self) -> Vec<CompetingController> {
        vec![
            CompetingController {
                name: "the AWS Load Balancer Controller",
                lease: "aws-load-balancer-controller-leader",
                classes: Some(&["service.k8s.aws/nlb"]),
                fix: "run it with --feature-gates=EnableServiceController=false",
            },
            CompetingController {
                name: "AWS's cloud controller",
                lease: "cloud-controller-manager",
                classes: Some(&[]),
                fix: "run it with --controllers=*,-service",
            },
        ]
    }

    fn passes_gate(
        service: &ObjectName,
        resources: &[&Item],
        pod: &PodTarget,
        limiter: &str,
    ) -> Option<bool> {
        names::is_gate_of(service, limiter).then(|| health::passes(resources, pod.ip))?
    }
}
