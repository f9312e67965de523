//! The contract between the core and a cloud.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::annotation::{Annotation, Reader};
use crate::cloud::{CloudError, ErrorKind, RateLimiter};
use crate::cluster::endpoints::{Endpoints, PodTarget};
use crate::cluster::node::Node;
use crate::cluster::service::{Protocol, Service};
use crate::cluster::watch::Watches;
use crate::companion::Runner;
use crate::identity::{ClusterId, Digest, ObjectName, Owner};
use crate::inspection::{Backend, CompetingController, Permission};
use crate::ownership::{Desired, Mark, Observed, Proof};
use crate::problem::{Problem, Problems};
use crate::request::{IpFamily, Request, Scheme};
use crate::resource::{Resource, Role};

/// A cloud. It describes resources and does single operations on them.
///
/// It never orders steps, retries a pass, or talks to Kubernetes: the core does all that. Every
/// call to the cloud goes through the [`RateLimiter`].
#[async_trait]
pub trait Provider: Sized + Send + Sync + 'static {
    const PROFILE: &'static Profile;

    /// The provider's own command-line flags.
    type Options: Send;
    /// What its annotations say.
    type Config: Send + Sync;
    /// What the references in the annotations point at.
    type Resolved: Send + Sync;
    type Resource: Resource;

    /// Loads credentials and configuration. Writes nothing.
    async fn connect(options: Self::Options, gate: RateLimiter) -> Result<Self, SetupError>;

    /// Called once, when this process becomes the one that writes.
    async fn start(&self) -> Result<(), SetupError> {
        Ok(())
    }

    /// Runs the provider's other reconcilers, if it has any, until the runner returns.
    async fn run_companions(self: Arc<Self>, _runner: Runner) {}

    /// For a Service that asks for no scheme and has no load balancer yet.
    fn default_scheme(&self) -> Scheme {
        Self::PROFILE
            .capabilities
            .schemes
            .first()
            .copied()
            .unwrap_or(Scheme::Internal)
    }

    /// Reads the provider's annotations and checks the cloud's limits.
    ///
    /// A vendor's way of asking for a scheme is put into `request`.
    /// Faults go to `reader`, all of them. If there is any, the result is not used.
    fn parse(request: &mut Request, reader: &mut Reader<'_>) -> Self::Config;

    /// Everything that exists for this Service, oldest first: what is marked for it or adoptable,
    /// the borrowed parents of those, and the cluster's shared resources.
    ///
    /// It must work whatever the spec and the annotations say, since teardown relies on it. A
    /// failed read is an error, never an empty list.
    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Self::Resource>>, CloudError>;

    /// Looks up every reference, so that nothing is written for a Service that cannot work.
    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<Self::Resolved, Problems>;

    /// The resources that should exist. Pure.
    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Self::Resolved,
    ) -> Result<DesiredState<Self::Resource>, Problems>;

    /// While the configuration is frozen: the resources that hold backends, as `nodes` need them.
    fn follow_nodes(
        &self,
        _subject: &ServiceContext<'_>,
        _existing: &[Observed<Self::Resource>],
        _nodes: &[Arc<Node>],
    ) -> Vec<Self::Resource> {
        Vec::new()
    }

    /// Creates the resource and its mark in one call, and waits until it is usable.
    ///
    /// A shared resource that another pass has just made counts as created.
    async fn create(
        &self,
        desired: &Self::Resource,
        mark: &Mark,
    ) -> Result<Self::Resource, CloudError>;

    /// Sets the managed fields and the mark, or removes the mark. What others set survives.
    async fn update(
        &self,
        existing: &Self::Resource,
        desired: &Self::Resource,
        mark: Option<&Mark>,
    ) -> Result<Self::Resource, CloudError>;

    /// Deletes the resource and waits until it is gone. One that is gone already counts as deleted.
    async fn delete(&self, existing: &Self::Resource) -> Result<(), CloudError>;

    /// The cloud's view of the backends behind these resources.
    async fn health(&self, resources: &[&Self::Resource]) -> Result<Health, CloudError>;

    /// For `describe`: the backends that `resource`, which is among `all`, sends traffic to.
    async fn backends(
        &self,
        _resource: &Self::Resource,
        _all: &[&Self::Resource],
    ) -> Result<Vec<Backend>, CloudError> {
        Ok(Vec::new())
    }

    /// For `orphans`: the owners in all of the cloud's marks, repeats allowed.
    async fn owners(&self, _cluster: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Err(CloudError::new(
            ErrorKind::Rejected,
            "this provider cannot search for its marks",
        ))
    }

    /// For `check`: what its companions need in Kubernetes.
    fn permissions(&self) -> Vec<Permission> {
        Vec::new()
    }

    /// For `check`: the controllers that do the same work.
    fn rivals(&self) -> Vec<CompetingController> {
        Vec::new()
    }

    /// Whether a pod's readiness gate may open. `None` for a gate that is not this Service's.
    fn passes_gate(
        _service: &ObjectName,
        _resources: &[&Self::Resource],
        _pod: &PodTarget,
        _gate: &str,
    ) -> Option<bool> {
        None
    }
}

/// The fixed facts about a cloud.
#[derive(Debug)]
pub struct Profile {
    /// As in the class `trimtab.dev/<name>` and the binary `trimtab-<name>`.
    pub name: &'static str,
    /// The parser, the spelling hints and the reference page all come from this table.
    pub annotations: &'static [&'static Annotation],
    /// A key that starts with one of these and is not in the table is reported as unknown.
    pub prefixes: &'static [&'static str],
    pub roles: &'static [Role],
    /// The reason of the conditions that show resources.
    pub role_reason: &'static str,
    pub capabilities: Capabilities,
    pub ip_mode: IpMode,
    /// Removed at teardown, since the vendor's controller no longer will.
    pub vendor_finalizers: &'static [&'static str],
    /// An annotation was written by the vendor's controller if its field manager contains one of these.
    pub vendor_managers: &'static [&'static str],
    /// Objects that the vendor's controller keeps beside a Service, let go at teardown.
    pub vendor_objects: &'static [VendorObjects],
    /// How long a create whose reply was lost may take to show up in a read.
    pub settling_time: Duration,
    pub pod_targets: Option<PodTargets>,
}

/// For a cloud that can send traffic straight to pods.
#[derive(Debug)]
pub struct PodTargets {
    /// Whether a change to this Service's pods calls for a pass.
    pub are_wanted_by: fn(&Service) -> bool,
    /// How the readiness gates start that [`Provider::passes_gate`] is asked about.
    pub gate_prefixes: &'static [&'static str],
}

/// A kind of object that a Service owns, and that only the vendor's controller would let go.
#[derive(Debug)]
pub struct VendorObjects {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// Picks those that belong to the load balancer.
    pub label_selector: &'static str,
    pub finalizer: &'static str,
}

/// What a cloud can honour. The core names everything else on the Service.
#[derive(Debug)]
pub struct Capabilities {
    pub protocols: &'static [Protocol],
    pub families: &'static [IpFamily],
    /// The first is the [default](Provider::default_scheme).
    pub schemes: &'static [Scheme],
    /// Traffic is sent to node ports, so every port needs one.
    pub needs_node_ports: bool,
    /// Backends depend on where the pods are, so EndpointSlices are watched.
    pub needs_endpoints: bool,
    pub source_ranges: bool,
    pub session_affinity: bool,
    /// `trimtab.dev/address` and `spec.loadBalancerIP`.
    pub static_addresses: bool,
    /// `trimtab.dev/load-balancer`.
    pub named_load_balancers: bool,
    /// `trimtab.dev/pool`.
    pub named_pools: bool,
    /// `trimtab.dev/node-selector`.
    pub node_selector: bool,
}

/// Whether kube-proxy may short-cut traffic from inside the cluster past the load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpMode {
    Vip,
    Proxy,
}

/// A flag, file or credential that the provider cannot start with, in one line that names the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub String);

/// The Service that a pass is about.
pub struct ServiceContext<'a> {
    pub service: &'a Service,
    pub owner: &'a Owner,
    /// A read of the cloud that began at this time or later is fresh enough.
    pub as_of: Instant,
    /// Where the Service's pods are. Empty unless the profile asks for them.
    pub endpoints: &'a Endpoints,
    /// The UID of `kube-system`, from which vendors derive names. `None` if it may not be read.
    pub system_uid: Option<&'a str>,
    /// The Service is being torn down.
    pub is_leaving: bool,
    /// False for a Service that has become another controller's: unmarked resources are then its.
    pub may_adopt: bool,
    pub(crate) watches: &'a Watches,
}

impl ServiceContext<'_> {
    /// The rule of take-over: the vendor's name for this very Service, or its ID annotation
    /// together with the address in its status. A copied manifest has neither.
    pub fn is_proven_by(&self, proof: Proof<'_>) -> bool {
        proof.derived_name
            || proof
                .annotated_address
                .is_some_and(|address| self.service.shows(address))
    }

    /// The served Service that a short mark stands for.
    pub fn neighbour(&self, digest: Digest) -> Option<ObjectName> {
        let owner = |service: Arc<Service>| Owner {
            cluster: self.owner.cluster.clone(),
            object: service.name.clone(),
        };
        let mut owners = self.watches.served().into_iter().map(owner);
        owners
            .find(|owner| owner.digest() == digest)
            .map(|owner| owner.object)
    }

    /// Whether a resource is [named](Observed::named), given a test of one Service's annotations.
    ///
    /// Other Services are asked only at teardown, where one may be waiting for a port to be free.
    pub fn is_named(&self, by_itself: bool, names_it: impl Fn(&Service) -> bool) -> bool {
        let is_other = |other: &Service| other.name != self.service.name && !other.deleting;
        by_itself
            || (self.is_leaving
                && self
                    .watches
                    .served()
                    .iter()
                    .any(|it| is_other(it) && names_it(it)))
    }

    /// Checks the owner of a resource that this Service's outputs point at.
    ///
    /// The same name under another cluster ID means a restored cluster or a wrong flag. Going on
    /// would build a second load balancer with another address.
    pub fn check_cluster(&self, resource: &str, marked_for: &Owner) -> Result<(), Problem> {
        if marked_for.object != self.owner.object || marked_for.cluster == self.owner.cluster {
            return Ok(());
        }
        Err(Problem::conflict(format!(
            "{resource} belongs to {} of another cluster: if this cluster replaces that one, start \
             trimtab with --cluster-id {}; otherwise create the Service anew, without the \
             annotations that controllers wrote",
            marked_for.object, marked_for.cluster
        )))
    }
}

/// A valid request, and what exists for it.
pub struct DesireInput<'a, P: Provider> {
    pub context: &'a ServiceContext<'a>,
    pub request: &'a Request,
    pub config: &'a P::Config,
    /// The scheme asked for, else the one in use, else the cloud's default.
    pub scheme: Scheme,
    /// The backends. Where a node selector matches none, `desire` is not reached.
    pub nodes: &'a [Arc<Node>],
    /// Before any selector, for what all Services share.
    pub all_nodes: &'a [Arc<Node>],
    /// Of several with one key, the one to keep comes first.
    pub existing: &'a [Observed<P::Resource>],
}

/// The warning for a borrowed resource whose annotation is gone. It stays, or the address would change.
pub fn still_borrowed(resource: &str, key: &str) -> String {
    format!("the Service stays on {resource}, although nothing names it: set {key} again")
}

pub struct DesiredState<R> {
    pub resources: Vec<Desired<R>>,
    /// Shown in the `Warnings` condition.
    pub warnings: Vec<String>,
    /// What keeps the Service from being ready, although the rest is carried out.
    pub problems: Problems,
    /// What is wanted changes by itself after this long, with no event to say so.
    pub look_again: Option<Duration>,
}

impl<R> Default for DesiredState<R> {
    fn default() -> Self {
        Self {
            resources: Vec::new(),
            warnings: Vec::new(),
            problems: Problems::default(),
            look_again: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// Every listener has a backend that passes its check.
    Passing,
    /// Some listener has none. The text gives the likely cause, in words that hold no counts.
    Failing(String),
    /// The cloud has not checked yet.
    Unknown,
}
