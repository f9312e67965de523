//! What every verb starts with: a cluster and a cloud that answer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config};
use tokio::time::timeout;
use trimtab_core::cloud::Gate;
use trimtab_core::engine::{Classes, Watches};
use trimtab_core::{ClusterId, Digest, Fence, Metrics, Provider};

use crate::flags::{Common, CommonFlags};

const FIRST_ANSWER: Duration = Duration::from_secs(15);

pub(crate) struct Session<P> {
    pub(crate) provider: P,
    pub(crate) client: Client,
    pub(crate) cluster: ClusterId,
    pub(crate) watches: Arc<Watches>,
    /// Controllers that serve other classes must not wait for each other, so they use another Lease.
    pub(crate) lease_name: String,
    pub(crate) fence: Fence,
    pub(crate) metrics: Metrics,
    pub(crate) flags: CommonFlags,
}

impl<P: Provider<Options: Args>> Session<P> {
    pub(crate) async fn open(Common { flags, cloud }: Common<P::Options>) -> anyhow::Result<Self> {
        let client = client(flags.kubeconfig.as_deref()).await?;
        let cluster = match &flags.cluster_id {
            Some(cluster) => cluster.clone(),
            None => cluster_id(&client).await?,
        };
        let (fence, metrics) = (Fence::open(), Metrics::default());
        let gate = Gate::new(flags.concurrency, fence.clone(), metrics.clone());
        let provider = P::connect(cloud, gate).await?;

        let own_class = format!("trimtab.dev/{}", P::PROFILE.name);
        let mut named = flags.load_balancer_class.clone();
        named.extend(named.is_empty().then(|| own_class.clone()));
        named.sort();
        let mut lease_name = format!("trimtab-{}", P::PROFILE.name);
        if !named.contains(&own_class) {
            lease_name = format!("{lease_name}-{}", Digest::of(&named.join(",")));
        }
        let classes = Classes { named, default: flags.default_class };
        let watches = Arc::new(Watches::new(P::PROFILE, classes));
        Ok(Self { provider, client, cluster, watches, lease_name, fence, metrics, flags })
    }
}

async fn client(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = config(kubeconfig).await?;
    // The client's own retries take minutes; every caller here has a deadline and a backoff.
    config.default_retry = false;
    let server = config.cluster_url.clone();
    let client = Client::try_from(config).context("the kubeconfig's credentials are unusable")?;
    let (services, one) = (Api::<Service>::all(client.clone()), ListParams::default().limit(1));
    answer(services.list_metadata(&one)).await.with_context(|| {
        format!("cannot list Services at {server} (check --kubeconfig and RBAC)")
    })?;
    Ok(client)
}

async fn config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    let (file, name) = match kubeconfig {
        Some(path) => (Kubeconfig::read_from(path), format!("--kubeconfig {}", path.display())),
        None => match Kubeconfig::read() {
            Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) => {
                let advice =
                    "found no kubeconfig, and this is no pod: pass --kubeconfig or set KUBECONFIG";
                return Config::incluster().map_err(|_| anyhow!(advice));
            }
            file => (file, "the kubeconfig".to_owned()),
        },
    };
    let file = file.map_err(|error| match error {
        KubeconfigError::ReadConfig(error, _) => anyhow!("cannot read {name}: {error}"),
        // The parser quotes the lines around a fault, and those may hold a token.
        _ => anyhow!("{name} is not a valid kubeconfig: `kubectl config view` shows the fault"),
    })?;
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    config.with_context(|| format!("cannot use {name}"))
}

async fn cluster_id(client: &Client) -> anyhow::Result<ClusterId> {
    let namespace = answer(Api::<Namespace>::all(client.clone()).get("kube-system"))
        .await
        .context("cannot read the namespace kube-system (allow that, or pass --cluster-id)")?;
    Ok(namespace.metadata.uid.unwrap_or_default().parse()?)
}

/// Bounds a call, and words its error for people.
pub(crate) async fn answer<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match timeout(FIRST_ANSWER, call).await {
        Ok(Err(kube::Error::Api(status))) => Err(anyhow!(status.message)),
        Ok(result) => Ok(result?),
        Err(_) => Err(anyhow!("no answer within {FIRST_ANSWER:?}")),
    }
}
