//! Where the cluster is: from flags, and on Compute Engine from the instance itself.

use std::time::Duration;

use reqwest::Url;
use serde::de::DeserializeOwned;
use trimtab_core::SetupError;
use trimtab_core::cloud::{CloudError, ErrorKind, http_client};
use trimtab_core::text::{listed, with_causes};

use crate::api::Api;
use crate::api::compute::{Instance, Network, Object, Subnetwork};
use crate::flags::{CustomOptions, NegOptions};
use crate::names::{Path, is_name, project_id, region_of};

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
const COMPUTE_ENDPOINT: &str = "https://compute.googleapis.com";
const SECURITY_ENDPOINT: &str = "https://networksecurity.googleapis.com";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The project of the Nodes and load balancers [default: this instance's]
    #[arg(long, value_name = "ID", value_parser = project_id)]
    project: Option<String>,
    /// The cluster's region [default: this instance's]
    #[arg(long, value_name = "NAME", value_parser = name)]
    region: Option<String>,
    /// The network: a name, or for Shared VPC projects/HOST/global/networks/NAME
    /// [default: the subnet's]
    #[arg(long, value_name = "NAME", value_parser = name_or_path)]
    network: Option<String>,
    /// The cluster's subnet, by name or path
    /// [default: the network's only one, else this instance's]
    #[arg(long, value_name = "NAME", value_parser = name_or_path)]
    subnetwork: Option<String>,
    /// Network tags that firewall rules apply to [default: found on the Nodes' instances]
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = name)]
    pub(crate) node_tags: Vec<String>,
    /// Write firewall rules; otherwise each Service shows the commands that make them
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    pub(crate) manage_firewalls: bool,
    /// Replaces the scheme and host of the Compute API, as for Private Service Connect
    #[arg(long, value_name = "URL", default_value = COMPUTE_ENDPOINT, value_parser = endpoint)]
    pub(crate) compute_endpoint: Url,
    /// The same for the Network Security API
    #[arg(long, value_name = "URL", default_value = SECURITY_ENDPOINT, value_parser = endpoint)]
    pub(crate) network_security_endpoint: Url,
    #[command(flatten)]
    pub(crate) negs: NegOptions,
    #[command(flatten)]
    pub(crate) custom: CustomOptions,
}

impl Options {
    pub(crate) async fn find_project(&self) -> Result<String, SetupError> {
        match &self.project {
            Some(project) => Ok(project.clone()),
            None => metadata("project/project-id", "--project")
                .await
                .map_err(|error| SetupError(error.to_string())),
        }
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_lowercase();
    if is_name(&name) {
        Ok(name)
    } else {
        Err("use lower-case letters, digits and hyphens")
    }
}

fn name_or_path(text: &str) -> Result<String, &'static str> {
    let path = Path::of(text.trim()).to_string();
    let has_valid_segments = path.split('/').all(|segment| project_id(segment).is_ok());
    if has_valid_segments && (path.starts_with("projects/") || !path.contains('/')) {
        Ok(path.to_lowercase())
    } else {
        Err("use a name, or a path that starts with projects/")
    }
}

fn endpoint(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("use a URL such as https://compute.googleapis.com"),
    }
}

/// The cluster's place in the cloud.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) project: String,
    pub(crate) region: String,
    pub(crate) network: Path,
    pub(crate) subnet: Path,
}

impl Site {
    /// A failure that only another flag can mend has the kind `Rejected`.
    pub(crate) async fn discover(
        project: &str,
        options: &Options,
        api: &Api,
    ) -> Result<Self, CloudError> {
        let region = match &options.region {
            Some(region) => region.clone(),
            None => region_of(&own_zone("--region").await?).to_owned(),
        };
        let networks = format!("projects/{project}/global/networks");
        let network = options.network.as_ref().map(|name| within(&networks, name));
        let host = network.as_ref().and_then(|path| path.part("projects"));
        let host = host.unwrap_or(project);
        let subnets = format!("projects/{host}/regions/{region}/subnetworks");
        let subnet = match (&options.subnetwork, &network) {
            (Some(subnet), _) => within(&subnets, subnet),
            (None, Some(network)) => only_subnet(api, network, &region).await?,
            (None, None) => own_subnet(api, project).await?,
        };

        let flags = "--project, --region and --subnetwork";
        let actual = read::<Subnetwork>(api, &subnet, flags).await?.network;
        let is_elsewhere = subnet.part("regions") != Some(&region);
        if is_elsewhere || network.is_some_and(|network| network != actual) {
            return Err(misconfigured(format!(
                "the subnet {subnet} is in {actual}, which contradicts --network or --region: \
                 correct one of them"
            )));
        }
        Ok(Self {
            project: project.to_owned(),
            region,
            network: actual,
            subnet,
        })
    }

    pub(crate) fn regional(&self, collection: &str) -> Path {
        self.scoped(&format!("regions/{}", self.region), collection)
    }

    pub(crate) fn zonal(&self, zone: &str, collection: &str) -> Path {
        self.scoped(&format!("zones/{zone}"), collection)
    }

    /// `scope` is the part after the project, such as `global` or `aggregated`.
    pub(crate) fn scoped(&self, scope: &str, collection: &str) -> Path {
        Path::of(&format!("projects/{}/{scope}/{collection}", self.project))
    }

    /// With Shared VPC they are in the host project.
    pub(crate) fn firewalls(&self) -> Path {
        self.network.collection().collection().join("firewalls")
    }

    pub(crate) fn has_zone(&self, zone: &str) -> bool {
        region_of(zone) == self.region
    }

    pub(crate) fn is_shared_vpc(&self) -> bool {
        self.network.part("projects") != Some(&self.project)
    }
}

fn misconfigured(message: String) -> CloudError {
    CloudError::new(ErrorKind::Rejected, message)
}

fn within(collection: &str, name_or_path: &str) -> Path {
    if name_or_path.contains('/') {
        Path::of(name_or_path)
    } else {
        Path::of(collection).join(name_or_path)
    }
}

async fn read<T: DeserializeOwned>(api: &Api, path: &Path, flags: &str) -> Result<T, CloudError> {
    match api.get::<Object<T>>(path).await? {
        Some(object) => Ok(object.spec),
        None => Err(misconfigured(format!(
            "{path} does not exist: check {flags}"
        ))),
    }
}

async fn only_subnet(api: &Api, network: &Path, region: &str) -> Result<Path, CloudError> {
    let found: Network = read(api, network, "--project and --network").await?;
    let mut subnets = found.subnetworks;
    subnets.retain(|subnet| subnet.part("regions") == Some(region));
    match &subnets[..] {
        [only] => Ok(only.clone()),
        [] => Err(misconfigured(format!(
            "{network} has no subnet in {region}: check --region"
        ))),
        _ => Err(misconfigured(format!(
            "pass --subnetwork: {network} has {} in {region}",
            listed(subnets.iter().map(Path::name))
        ))),
    }
}

async fn own_subnet(api: &Api, project: &str) -> Result<Path, CloudError> {
    let zone = own_zone("--subnetwork").await?;
    let name = metadata("instance/name", "--subnetwork").await?;
    let path = Path::of(&format!("projects/{project}/zones/{zone}/instances/{name}"));
    let instance: Instance = read(api, &path, "--project").await?;
    match instance.network_interfaces.into_iter().next() {
        Some(interface) => Ok(interface.subnetwork),
        None => Err(misconfigured(format!(
            "pass --subnetwork: {path} has no network interface"
        ))),
    }
}

async fn own_zone(flag: &str) -> Result<String, CloudError> {
    let path = Path::of(&metadata("instance/zone", flag).await?);
    Ok(path.name().to_owned())
}

/// `GCE_METADATA_HOST` moves the server, as it does for Google's libraries.
async fn metadata(entry: &str, flag: &str) -> Result<String, CloudError> {
    let host = std::env::var("GCE_METADATA_HOST");
    let host = host.as_deref().unwrap_or("metadata.google.internal");
    let request = http_client()
        .map_err(|error| misconfigured(error.0))?
        .get(format!("http://{host}/computeMetadata/v1/{entry}"))
        .header("Metadata-Flavor", "Google")
        .timeout(METADATA_TIMEOUT);
    let reply = async { request.send().await?.error_for_status()?.text().await };
    match reply.await {
        Ok(text) => Ok(text.trim().to_owned()),
        Err(error) => Err(misconfigured(format!(
            "pass {flag}, since the instance metadata does not give it ({})",
            with_causes(&error)
        ))),
    }
}
