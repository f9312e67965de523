//! The verbs other than `run`. They survey a Service exactly as a pass does.

pub(crate) mod describe;
pub(crate) mod orphans;
pub(crate) mod preview;
pub(crate) mod release;

use std::sync::Arc;

use kube::Client;
use tokio::time::Instant;

use crate::cloud::CloudError;
use crate::cluster::endpoints::Endpoints;
use crate::cluster::service::Service;
use crate::cluster::watch::Watches;
use crate::cluster::writer::{KubeError, Writer};
use crate::controller::Settings;
use crate::fence::Fence;
use crate::identity::{ObjectName, Owner};
use crate::pass::classes::Goal;
use crate::pass::survey::{Survey, Surveyor};
use crate::problem::Problems;
use crate::provider::{Provider, ServiceContext};

#[derive(Debug, thiserror::Error)]
pub enum VerbError {
    #[error("it is not served by this controller: check --load-balancer-class and --default-class")]
    NotServed,
    #[error(
        "its load balancer is due to be deleted, and would be left behind: run the controller first"
    )]
    Leaving,
    #[error("{0}")]
    Hindered(Problems),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

pub struct Console<P> {
    provider: Arc<P>,
    settings: Settings,
    watches: Arc<Watches>,
    client: Client,
    writer: Arc<Writer>,
    /// All surveys share the reads of the cloud that began since.
    opened: Instant,
}

impl<P: Provider> Console<P> {
    /// `watches` must have been filled.
    pub fn new(provider: P, settings: Settings, client: Client, watches: Arc<Watches>) -> Self {
        let writer = Arc::new(Writer::new(client.clone(), P::PROFILE, Fence::open()));
        Self {
            provider: Arc::new(provider),
            settings,
            watches,
            client,
            writer,
            opened: Instant::now(),
        }
    }

    pub fn served(&self) -> Vec<ObjectName> {
        self.watches.names()
    }

    fn owner(&self, name: &ObjectName) -> Owner {
        Owner {
            cluster: self.settings.cluster.clone(),
            object: name.clone(),
        }
    }

    /// A live copy, and what the controller is to do with it.
    async fn get(&self, name: &ObjectName) -> Result<(Service, Goal), VerbError> {
        let service = self.writer.get(name).await?;
        let goal = self
            .watches
            .classes
            .goal(&service, P::PROFILE)
            .ok_or(VerbError::NotServed)?;
        Ok((service, goal))
    }

    fn context<'a>(
        &'a self,
        service: &'a Service,
        owner: &'a Owner,
        endpoints: &'a Endpoints,
    ) -> ServiceContext<'a> {
        ServiceContext {
            service,
            owner,
            endpoints,
            as_of: self.opened,
            system_uid: self.settings.system_uid.as_deref(),
            is_leaving: false,
            may_adopt: !self.watches.classes.is_anothers(service),
            watches: &self.watches,
        }
    }

    async fn survey(&self, service: &Service, goal: Goal) -> Survey<P::Resource> {
        let (owner, endpoints) = (
            self.owner(&service.name),
            self.watches.endpoints(&service.name),
        );
        let context = ServiceContext {
            is_leaving: goal == Goal::TearDown,
            ..self.context(service, &owner, &endpoints)
        };
        self.survey_with(&context, &self.settings).await
    }

    async fn survey_with(
        &self,
        context: &ServiceContext<'_>,
        settings: &Settings,
    ) -> Survey<P::Resource> {
        let nodes = self.watches.nodes.borrow().clone();
        let surveyor = Surveyor {
            provider: &*self.provider,
            context,
            goal: if context.is_leaving {
                Goal::TearDown
            } else {
                Goal::Serve
            },
            nodes: &nodes,
            settings,
            is_preview: true,
            hold: None,
            displaced: &[],
            is_contested: &|_| false,
        };
        surveyor.survey().await
    }
}
