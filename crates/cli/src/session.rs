//! What every verb starts with: a cluster and a cloud that answer.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config};
use tokio::time::timeout;
use trimtab_core::cloud::RateLimiter;
use trimtab_core::engine::{Borrowing, Classes, Console, Settings, Watches};
use trimtab_core::text::quoted;
use trimtab_core::{Digest, Fence, Metrics, Profile, Provider};

use crate::election::apparent_leader;
use crate::flags::{Common, CommonFlags};

const FIRST_ANSWER: Duration = Duration::from_secs(15);

/// The cluster, and this controller's part in it.
pub(crate) struct Site {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) classes: Classes,
    pub(crate) watches: Arc<Watches>,
    /// One for each class, so that two controllers exclude each other exactly if their classes overlap.
    pub(crate) lease_names: BTreeSet<String>,
    pub(crate) serves_gateways: bool,
}

pub(crate) struct Session<P> {
    pub(crate) provider: P,
    pub(crate) site: Site,
    pub(crate) fence: Fence,
    pub(crate) metrics: Metrics,
}

impl<P: Provider<Options: Args>> Session<P> {
    pub(crate) async fn open(Common { flags, cloud }: Common<P::Options>) -> anyhow::Result<Self> {
        let site = Site::open(&flags, P::PROFILE).await?;
        let (fence, metrics) = (Fence::open(), Metrics::default());
        let limiter = RateLimiter::new(flags.concurrency, fence.clone(), metrics.clone());
        Ok(Self {
            provider: P::connect(cloud, limiter).await?,
            site,
            fence,
            metrics,
        })
    }

    pub(crate) async fn console(common: Common<P::Options>) -> anyhow::Result<(Console<P>, Site)> {
        let Self { provider, site, .. } = Self::open(common).await?;
        Ok((site.console(provider).await?, site))
    }
}

impl Site {
    pub(crate) async fn open(
        flags: &CommonFlags,
        profile: &'static Profile,
    ) -> anyhow::Result<Self> {
        let client = client(flags.kubeconfig.as_deref()).await?;
        let system_uid = system_uid(&client).await?;
        let cluster = match (&flags.cluster_id, &system_uid) {
            (Some(cluster), _) => cluster.clone(),
            (None, Some(uid)) => uid.parse()?,
            (None, None) => {
                bail!("may not read the namespace kube-system: allow that, or pass --cluster-id")
            }
        };
        let settings = Settings {
            cluster,
            system_uid,
            default_policy: flags.default_deletion_policy,
            show_resources: flags.enable_l4lb_svc_conditions,
            borrowing: Borrowing(flags.allow_borrow.clone()),
            paused: false,
            resync: Duration::MAX,
        };

        let own_class = format!("trimtab.dev/{}", profile.name);
        let mut named = flags.load_balancer_class.clone();
        named.extend(named.is_empty().then(|| own_class.clone()));
        let stem = format!("trimtab-{}", profile.name);
        let lease_name = |class: &String| {
            if *class == own_class {
                stem.clone()
            } else {
                format!("{stem}-{}", Digest::of(class))
            }
        };
        let lease_names = named
            .iter()
            .map(lease_name)
            .chain(flags.default_class.then(|| format!("{stem}-default")))
            .collect();
        let classes = Classes {
            named,
            default: flags.default_class,
        };
        let watches = Arc::new(Watches::new(profile, classes.clone()));
        Ok(Self {
            client,
            settings,
            classes,
            watches,
            lease_names,
            serves_gateways: flags.enable_gateway,
        })
    }

    /// Lists the cluster once, for a verb other than `run`.
    pub(crate) async fn console<P: Provider>(&self, provider: P) -> anyhow::Result<Console<P>> {
        self.watches
            .fill(self.client.clone())
            .await
            .map_err(anyhow::Error::msg)?;
        Ok(Console::new(
            provider,
            self.settings.clone(),
            self.client.clone(),
            Arc::clone(&self.watches),
        ))
    }

    /// Who seems to hold a Lease of this name, in any namespace.
    pub(crate) async fn holder_of(&self, lease: &str) -> anyhow::Result<Option<String>> {
        let by_name = ListParams::default().fields(&format!("metadata.name={lease}"));
        let found = answer(Api::<Lease>::all(self.client.clone()).list(&by_name)).await?;
        Ok(found.iter().find_map(apparent_leader).map(quoted))
    }
}

async fn client(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = config(kubeconfig).await?;
    // The client's own retries take minutes; every caller here has a deadline and a backoff.
    config.default_retry = false;
    let server = config.cluster_url.clone();
    let client = Client::try_from(config).context("the kubeconfig's credentials are unusable")?;
    let (services, one) = (
        Api::<Service>::all(client.clone()),
        ListParams::default().limit(1),
    );
    answer(services.list_metadata(&one))
        .await
        .with_context(|| {
            format!("cannot list Services at {server} (check --kubeconfig and RBAC)")
        })?;
    Ok(client)
}

async fn config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    let (file, name) = match kubeconfig {
        Some(path) => (
            Kubeconfig::read_from(path),
            format!("--kubeconfig {}", path.display()),
        ),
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

/// `None` only if it may not be read. A passing failure must not turn take-over off.
async fn system_uid(client: &Client) -> anyhow::Result<Option<String>> {
    let read = async {
        match Api::<Namespace>::all(client.clone())
            .get("kube-system")
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            namespace => namespace.map(|namespace| namespace.metadata.uid),
        }
    };
    answer(read)
        .await
        .context("cannot read the namespace kube-system")
}

/// Bounds a call, and words its error for people.
pub(crate) async fn answer<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match timeout(FIRST_ANSWER, call).await {
        Ok(Err(kube::Error::Api(status))) => Err(anyhow!(status.message)),
        Ok(result) => Ok(result?),
        Err(_) => Err(anyhow!("no answer within {FIRST_ANSWER:?}")),
    }
}
