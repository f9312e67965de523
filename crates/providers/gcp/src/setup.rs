//! Where the cluster is: from flags, and on Compute Engine from the instance itself.

use std::time::Duration;

use reqwest::Url;
use serde_json::Value;
use trimtab_core::SetupError;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::text::{listed, with_causes};

use crate::api::Api;
use crate::api::json::{path, paths};
use crate::names::{Path, is_name};
use crate::{Gcp, negs};

const METADATA_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The project of the Nodes and load balancers [default: this instance's]
    #[arg(long, value_name = "ID", value_parser = project)]
    project: Option<String>,
    /// The cluster's region [default: this instance's]
    #[arg(long, value_name = "NAME", value_parser = name)]
    region: Option<String>,
    /// The network: a name, or for Shared VPC projects/HOST/global/networks/NAME [default: the subnet's]
    #[arg(long, value_name = "NAME", value_parser = name_or_path)]
    network: Option<String>,
    /// The cluster's subnet, by name or path [default: the network's only one, else this instance's]
    #[arg(long, value_name = "NAME", value_parser = name_or_path)]
    subnetwork: Option<String>,
    /// Network tags that firewall rules apply to [default: found on the Nodes' instances]
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = name)]
    node_tags: Vec<String>,
    /// Replaces the scheme and host of the Compute API, as for Private Service Connect
    #[arg(long, value_name = "URL", default_value = "https://compute.googleapis.com", value_parser = endpoint)]
    pub(crate) compute_endpoint: Url,
    /// The same for the Network Security API
    #[arg(long, value_name = "URL", default_value = "https://networksecurity.googleapis.com", value_parser = endpoint)]
    pub(crate) network_security_endpoint: Url,
    #[command(flatten)]
    pub(crate) negs: negs::Options,
}

fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_lowercase())
        .filter(|name| is_name(name))
        .ok_or("use lower-case letters, digits and hyphens")
}

/// Old projects have a domain and a colon before the name.
fn project(text: &str) -> Result<String, &'static str> {
    name(&text.replace(['.', ':'], "-")).map(|_| text.trim().to_lowercase())
}

fn name_or_path(text: &str) -> Result<String, &'static str> {
    let path = Path::of(text.trim()).to_string();
    let is_valid = path.split('/').all(|segment| project(segment).is_ok())
        && (path.starts_with("projects/") || !path.contains('/'));
    is_valid
        .then(|| path.to_lowercase())
        .ok_or("use a name, or a path that starts with projects/")
}

fn endpoint(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("use a URL such as https://compute.googleapis.com")
}

#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) project: String,
    pub(crate) region: String,
    pub(crate) network: Path,
    pub(crate) subnet: Path,
    /// Empty: find them on the instances.
    pub(crate) node_tags: Vec<String>,
    /// Why only the project is known.
    fault: Option<CloudError>,
}

enum Fault {
    /// A restart may help.
    Passing(String),
    Lasting(String),
}

impl From<SetupError> for Fault {
    fn from(error: SetupError) -> Self {
        Self::Lasting(error.0)
    }
}

impl Gcp {
    /// For work that needs more of the site than the project.
    pub(crate) fn site(&self) -> Result<&Site, CloudError> {
        self.site.fault.clone().map_or(Ok(&self.site), Err)
    }
}

impl Site {
    /// Attaching groups needs only the project, and autoneg's role may read no network.
    pub(crate) async fn discover(options: &Options, api: &Api) -> Result<Self, SetupError> {
        let project = match &options.project {
            Some(project) => project.clone(),
            None => metadata("project/project-id", "--project").await?,
        };
        match Self::within(project.clone(), options.clone(), api).await {
            Ok(site) => Ok(site),
            Err(Fault::Lasting(why))
                if options.negs.enable_autoneg && !options.negs.manage_negs =>
            {
                let fault = CloudError::new(
                    ErrorKind::Denied,
                    format!("load balancers are not served until a restart: {why}"),
                );
                tracing::warn!("{fault}");
                let (network, subnet) = Default::default();
                Ok(Self {
                    project,
                    region: String::new(),
                    network,
                    subnet,
                    node_tags: Vec::new(),
                    fault: Some(fault),
                })
            }
            Err(Fault::Lasting(why) | Fault::Passing(why)) => Err(SetupError(why)),
        }
    }

    async fn within(project: String, options: Options, api: &Api) -> Result<Self, Fault> {
        let region = match options.region {
            Some(region) => region,
            None => own_zone("--region")
                .await?
                .rsplit_once('-')
                .unwrap_or_default()
                .0
                .to_owned(),
        };
        let within = |given: &str, parent: String| {
            Path::of(&if given.contains('/') {
                given.to_owned()
            } else {
                format!("{parent}/{given}")
            })
        };
        let network = options
            .network
            .map(|network| within(&network, format!("projects/{project}/global/networks")));
        let host = network
            .as_ref()
            .and_then(|network| network.part("projects"))
            .unwrap_or(&project);
        let subnet = match (options.subnetwork, &network) {
            (Some(subnet), _) => within(
                &subnet,
                format!("projects/{host}/regions/{region}/subnetworks"),
            ),
            (None, Some(network)) => only_subnet(api, network, &region).await?,
            (None, None) => own_subnet(api, &project).await?,
        };
        let actual = path(
            &read(
                api,
                "subnetworks.get",
                &subnet,
                "--project, --region and --subnetwork",
            )
            .await?["network"],
        );
        if network.is_some_and(|network| network != actual)
            || subnet.part("regions") != Some(&region)
        {
            return Err(Fault::Lasting(format!(
                "the subnet {subnet} is in {actual}, which contradicts --network or --region: correct one of them"
            )));
        }
        let mut node_tags = options.node_tags;
        node_tags.sort();
        node_tags.dedup();
        Ok(Self {
            project,
            region,
            network: actual,
            subnet,
            node_tags,
            fault: None,
        })
    }

    pub(crate) fn regional(&self, collection: &str) -> Path {
        Path::of(&format!(
            "projects/{}/regions/{}/{collection}",
            self.project, self.region
        ))
    }

    /// `scope` is `global`, `aggregated` or `zones/<zone>`.
    pub(crate) fn scoped(&self, scope: &str, collection: &str) -> Path {
        Path::of(&format!("projects/{}/{scope}/{collection}", self.project))
    }

    /// With Shared VPC they are in the host project.
    pub(crate) fn firewalls(&self) -> Path {
        self.network.collection().collection().join("firewalls")
    }

    pub(crate) fn has_zone(&self, zone: &str) -> bool {
        zone.rsplit_once('-')
            .is_some_and(|(region, _)| region == self.region)
    }

    pub(crate) fn is_shared_vpc(&self) -> bool {
        self.network.part("projects") != Some(&self.project)
    }
}

async fn read(
    api: &Api,
    operation: &'static str,
    path: &Path,
    flags: &str,
) -> Result<Value, Fault> {
    let found = api
        .get(operation, path)
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::Denied | ErrorKind::Rejected => Fault::Lasting(error.to_string()),
            _ => Fault::Passing(error.to_string()),
        })?;
    found.ok_or_else(|| Fault::Lasting(format!("{path} does not exist: check {flags}")))
}

async fn only_subnet(api: &Api, network: &Path, region: &str) -> Result<Path, Fault> {
    let mut subnets =
        paths(&read(api, "networks.get", network, "--project and --network").await?["subnetworks"]);
    subnets.retain(|subnet| subnet.part("regions") == Some(region));
    match &subnets[..] {
        [only] => Ok(only.clone()),
        [] => Err(Fault::Lasting(format!(
            "{network} has no subnet in {region}: check --region"
        ))),
        _ => Err(Fault::Lasting(format!(
            "pass --subnetwork: {network} has {} in {region}",
            listed(subnets.iter().map(Path::name))
        ))),
    }
}

async fn own_subnet(api: &Api, project: &str) -> Result<Path, Fault> {
    const FLAG: &str = "--subnetwork";
    let (zone, name) = (
        own_zone(FLAG).await?,
        metadata("instance/name", FLAG).await?,
    );
    let instance = Path::of(&format!("projects/{project}/zones/{zone}/instances/{name}"));
    Ok(path(
        &read(api, "instances.get", &instance, "--project").await?["networkInterfaces"][0]["subnetwork"],
    ))
}

async fn own_zone(flag: &str) -> Result<String, SetupError> {
    Ok(Path::of(&metadata("instance/zone", flag).await?)
        .name()
        .to_owned())
}

/// `GCE_METADATA_HOST` moves the server, as it does for Google's libraries.
async fn metadata(entry: &str, flag: &str) -> Result<String, SetupError> {
    let host = std::env::var("GCE_METADATA_HOST")
        .unwrap_or_else(|_| "metadata.google.internal".to_owned());
    let request = trimtab_core::cloud::http_client()?
        .get(format!("http://{host}/computeMetadata/v1/{entry}"));
    let request = request
        .header("Metadata-Flavor", "Google")
        .timeout(METADATA_PATIENCE);
    let answer = async { request.send().await?.error_for_status()?.text().await };
    answer
        .await
        .map(|text| text.trim().to_owned())
        .map_err(|error| {
            SetupError(format!(
                "pass {flag}, since the instance metadata does not give it ({})",
                with_causes(&error)
            ))
        })
}
