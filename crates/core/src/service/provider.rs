//! The contract between the core and a cloud.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::backends::Backends;
use super::migration::Migration;
use super::profile::{Profile, TlsAnnotations};
use super::reader::Reader;
use super::request::Request;
use crate::apply::CloudWriter;
use crate::cloud::{CloudError, RateLimiter, SetupError};
use crate::engine::context::Context;
use crate::engine::reconciler::Registry;
use crate::k8s::cluster::Cluster;
use crate::k8s::service::Service;
use crate::model::health::Health;
use crate::model::identity::ObjectName;
use crate::model::network::Scheme;
use crate::model::problem::Problems;
use crate::model::state::{DesiredState, Followed, Observed};

/// One reconcile of one Service.
pub type ServiceContext<'a> = Context<'a, Service>;

/// A cloud. It describes resources, and does single writes as a [`CloudWriter`].
///
/// It never orders steps, retries a reconcile, decides what may be deleted, or talks to
/// Kubernetes: the core does all of that. Every call to the cloud goes through the [`RateLimiter`].
///
/// # Example
///
/// A cloud with one kind of resource, which forwards one port:
///
/// ```
/// use async_trait::async_trait;
/// use trimtab_core::cloud::{CloudError, RateLimiter};
/// use trimtab_core::*;
///
/// #[derive(Clone, Debug)]
/// struct Forwarder {
///     port: Port,
///     nodes: Vec<String>,
///     marking: Marking,
/// }
///
/// impl Resource for Forwarder {
///     fn key(&self) -> Key {
///         Key::new(format!("forwarder {}", self.port))
///     }
///     fn label(&self) -> String {
///         self.port.to_string()
///     }
///     fn fields(&self) -> Vec<Field> {
///         vec![Field::set("nodes", &self.nodes, Change::Backends)]
///     }
///     fn traffic(&self) -> Traffic {
///         Traffic::Listens(Vec::new())
///     }
/// }
///
/// struct Cloud;
/// # impl Cloud {
/// #     async fn list(&self) -> Result<Vec<Forwarder>, CloudError> { Ok(Vec::new()) }
/// # }
/// # #[async_trait]
/// # impl CloudWriter for Cloud {
/// #     type Resource = Forwarder;
/// #     async fn create(&self, new: &Forwarder, _: &Mark) -> Result<Forwarder, CloudError> {
/// #         Ok(new.clone())
/// #     }
/// #     async fn update(
/// #         &self,
/// #         _: &Forwarder,
/// #         new: &Forwarder,
/// #         _: Option<&Mark>,
/// #     ) -> Result<Forwarder, CloudError> {
/// #         Ok(new.clone())
/// #     }
/// #     async fn delete(&self, _: &Forwarder) -> Result<(), CloudError> { Ok(()) }
/// #     async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> { Ok(Vec::new()) }
/// # }
///
/// #[async_trait]
/// impl Provider for Cloud {
///     const PROFILE: &'static Profile = &Profile {
///         name: "tiny",
///         annotations: &[],
///         prefixes: &[],
///         roles: &[],
///         role_reason: "Exists",
///         capabilities: Capabilities::BASIC,
///         ip_mode: IpMode::Vip,
///         vendor: Vendor::NONE,
///         settling_time: std::time::Duration::ZERO,
///         pod_gates: None,
///     };
///     type Options = ();
///     type Config = ();
///     type Resolved = ();
///
///     async fn connect((): (), _: RateLimiter) -> Result<Self, SetupError> {
///         Ok(Self)
///     }
///
///     fn parse(_: &mut Request, _: &mut Reader<'_>) {}
///
///     async fn observe(
///         &self,
///         context: &ServiceContext<'_>,
///     ) -> Result<Vec<Observed<Forwarder>>, CloudError> {
///         let mut observed = Vec::new();
///         for forwarder in self.list().await? {
///             let ownership = context.judge(&forwarder.marking, Proof::None);
///             if ownership.is_own() {
///                 observed.push(Observed::new(forwarder, ownership));
///             }
///         }
///         Ok(observed)
///     }
///
///     async fn resolve(&self, _: &DesireInput<'_, Self>) -> Result<(), Problems> {
///         Ok(())
///     }
///
///     fn desire(
///         input: &DesireInput<'_, Self>,
///         (): (),
///     ) -> Result<DesiredState<Forwarder>, Problems> {
///         let mut state = DesiredState::default();
///         for port in &input.request.ports {
///             state.resources.push(Desired::owned(Forwarder {
///                 port: *port,
///                 nodes: input.backends.nodes.iter().map(|node| node.name.clone()).collect(),
///                 marking: Marking::Unmarked,
///             }));
///         }
///         Ok(state)
///     }
///
///     async fn health(
///         &self,
///         _: &ServiceContext<'_>,
///         _: &[&Forwarder],
///     ) -> Result<Health, CloudError> {
///         Ok(Health::default())
///     }
/// }
///
/// let fixture = testing::Fixture::<Cloud>::new(serde_json::from_value(serde_json::json!({
///     "metadata": {"namespace": "shop", "name": "web"},
///     "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
/// }))?);
/// assert_eq!(fixture.plan(&[], ()), Ok(vec!["create forwarder TCP/80".to_owned()]));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[async_trait]
pub trait Provider: CloudWriter + Sized + 'static {
    /// The fixed facts about the cloud.
    const PROFILE: &'static Profile;

    /// The most backends that can [share](crate::Split) one port by weight, or 0 if none can.
    const WEIGHTED_BACKENDS: usize = 0;

    /// Set for a cloud whose annotations can send a port's traffic to other Services of the
    /// namespace. It gives their names.
    ///
    /// Their edits and endpoints then wake the Service, and their pods' gates wait for it.
    /// [`Caches::backend_service`](crate::Caches::backend_service) finds them.
    const BACKEND_SERVICES: Option<fn(&Service) -> Vec<String>> = None;

    /// Set for a cloud that can terminate TLS, which a Gateway's TLS listeners then use.
    const TLS: Option<&'static TlsAnnotations> = None;

    /// The flags whose values the leader publishes, and the commands take as their defaults.
    ///
    /// Never list a secret, a file of credentials or an endpoint.
    const PUBLISHED_FLAGS: &'static [&'static str] = &[];

    /// The provider's own command-line flags.
    type Options: Send;
    /// What its annotations say.
    type Config: Send + Sync;
    /// What the references in the annotations point at.
    type Resolved: Send + Sync;

    /// Asks the instance's metadata for what the flags leave out, before
    /// [`connect`](Self::connect).
    ///
    /// `run` tries again after a failure of the kind `Unavailable`. Other commands end at once.
    async fn locate(_options: &mut Self::Options) -> Result<(), CloudError> {
        Ok(())
    }

    /// Loads credentials and configuration. It writes nothing.
    async fn connect(options: Self::Options, limiter: RateLimiter) -> Result<Self, SetupError>;

    /// Is called once, when this process becomes the one that writes.
    async fn start(&self) -> Result<(), SetupError> {
        Ok(())
    }

    /// The values that it has found by itself for [published flags](Self::PUBLISHED_FLAGS).
    fn discovered_flags(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// A directory that all replicas share, for a cloud whose writes end with the process.
    ///
    /// A lock in it proves that a leader has died, so its successor need not wait for the Lease.
    fn lock_directory(&self) -> Option<PathBuf> {
        None
    }

    /// Adds the reconcilers for what the provider serves beside load balancers.
    fn register(self: &Arc<Self>, _cluster: &Arc<Cluster>, _registry: &mut impl Registry) {}

    /// The scheme for a Service that asks for none and has no load balancer yet.
    fn default_scheme(&self) -> Scheme {
        Self::PROFILE.capabilities.first_scheme()
    }

    /// Picks the Services without a class to serve, if a flag of the provider's asks for some.
    fn classless_filter(&self) -> Option<fn(&Service) -> bool> {
        None
    }

    /// Reads the provider's annotations, and checks the cloud's limits.
    ///
    /// The vendor's way of asking for a scheme is put into `request`. All faults go to `reader`.
    /// If there is any, the result is not used.
    fn parse(request: &mut Request, reader: &mut Reader<'_>) -> Self::Config;

    /// Reads everything that exists for this Service, the oldest first: what is marked for it or
    /// proven to be its own, the borrowed parents of those, and the cluster's shared resources.
    ///
    /// It must work whatever the spec and the annotations say, since teardown relies on it. A
    /// failed read is an error, and never an empty list.
    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Self::Resource>>, CloudError>;

    /// Looks up every reference, so that nothing is written for a Service that cannot work.
    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<Self::Resolved, Problems>;

    /// Says which resources should exist. It does no I/O.
    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Self::Resolved,
    ) -> Result<DesiredState<Self::Resource>, Problems>;

    /// The resources that hold backends, with today's members and their settings as they are.
    ///
    /// This takes the place of `desire` while the configuration is frozen.
    fn follow_backends(
        &self,
        _context: &ServiceContext<'_>,
        _observed: &[Observed<Self::Resource>],
        _backends: &Backends,
    ) -> Followed<Self::Resource> {
        Followed::default()
    }

    /// Reads the cloud's view of the backends behind the resources in use.
    async fn health(
        &self,
        context: &ServiceContext<'_>,
        resources: &[&Self::Resource],
    ) -> Result<Health, CloudError>;

    /// What a rollout can cost for the way in which these resources are set up, with the remedy.
    ///
    /// Only `describe` and `check` ask, and only on a cloud whose backends can be pods.
    async fn rollout_risks(
        &self,
        _context: &ServiceContext<'_>,
        _resources: &[&Self::Resource],
    ) -> Result<Vec<String>, CloudError> {
        Ok(Vec::new())
    }

    /// Narrows the profile's `is_gate_of`, for gates that are named after what the cloud holds.
    fn has_gate(&self, _service: &ObjectName, _gate: &str) -> bool {
        true
    }

    /// Whether a Node's label of this key matters to the Service, beside its zone and the selector.
    fn reads_node_label(&self, _service: &Service, _label: &str) -> bool {
        false
    }

    /// Whether the vendor's controller would leave this address alone when it deletes the Service.
    fn vendor_spares(_service: &Service, _address: &Observed<Self::Resource>) -> bool {
        false
    }

    /// How a Service moves between the vendor's controller and trimtab, if it can.
    fn migration(&self) -> Option<&dyn Migration<Self::Resource>> {
        None
    }

    /// The controllers that do the same work, which `check` looks for.
    fn competitors(&self) -> Vec<CompetingController> {
        Vec::new()
    }
}

/// A valid request, and what exists for it.
pub struct DesireInput<'a, P: Provider> {
    /// The Service, and the core's judgement of what it owns and may borrow.
    pub context: &'a ServiceContext<'a>,
    /// What the Service asks for, in terms that hold on every cloud.
    pub request: &'a Request,
    /// What the provider's annotations say.
    pub config: &'a P::Config,
    /// The scheme that is asked for, or else the one in use, or else the cloud's default.
    pub scheme: Scheme,
    /// Where traffic should go.
    pub backends: &'a Backends,
    /// What `observe` has found. Of several with one key, the one to keep comes first.
    pub existing: &'a [Observed<P::Resource>],
}

/// Another controller, which is known by the Lease that it holds while it runs.
#[derive(Clone, Copy, Debug)]
pub struct CompetingController {
    /// What people call it.
    pub name: &'static str,
    /// The name of its Lease, in any namespace.
    pub lease: &'static str,
    /// What it serves beside Services without a class, or `None` if classes do not keep it away.
    pub classes: Option<&'static [&'static str]>,
    /// How to keep the two controllers apart.
    pub fix: &'static str,
}

/// The warning for a borrowed resource whose annotation is gone.
/// It stays, or the address would change.
pub fn still_borrowed(resource: &str, key: &str) -> String {
    format!("the Service stays on {resource}, although nothing names it: set {key} again")
}
