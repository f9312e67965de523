//! Configuration from the variables and the file that the vendor's controller reads.

pub(crate) mod credentials;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use secrecy::SecretString;
use serde::Deserialize;
use trimtab_core::SetupError;
use trimtab_core::text::{quoted, with_causes};

use self::credentials::{CredentialSource, Credentials};

const ENDPOINT: &str = "https://api-ch-gva-2.exoscale.com/v2";
const PREPRODUCTION_ENDPOINT: &str = "https://ppapi-ch-gva-2.exoscale.com/v2";
const METADATA_PATIENCE: Duration = Duration::from_secs(3);
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The vendor controller's configuration file; EXOSCALE_* variables override its keys
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// Asked for the zone if neither EXOSCALE_API_ZONE nor EXOSCALE_ZONE is set
    #[arg(
        long,
        value_name = "URL",
        default_value = "http://metadata.exoscale.com"
    )]
    metadata_endpoint: Url,
}

/// Other keys belong to the vendor's controller. That includes `loadBalancer.disabled`, which is
/// how that controller makes room for trimtab when both read one file.
#[derive(Default, Deserialize)]
struct ConfigFile {
    global: Option<Global>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Global {
    api_key: Option<String>,
    api_secret: Option<String>,
    api_credentials_file: Option<String>,
    api_endpoint: Option<String>,
}

pub(crate) struct Setup {
    pub(crate) credentials: CredentialSource,
    /// Only asked for the list of zones.
    pub(crate) first_endpoint: Url,
    pub(crate) zone: String,
    pub(crate) http: reqwest::Client,
}

impl Setup {
    pub(crate) async fn load(options: &Options) -> Result<Self, SetupError> {
        let file = options
            .cloud_config
            .as_deref()
            .map(config_file)
            .transpose()?;
        let global = file.and_then(|file| file.global).unwrap_or_default();
        let key = setting("EXOSCALE_API_KEY", global.api_key);
        let secret = setting("EXOSCALE_API_SECRET", global.api_secret).map(SecretString::from);
        let credentials = match (key.zip(secret), setting("EXOSCALE_API_CREDENTIALS_FILE", global.api_credentials_file)) {
            (Some((key, secret)), _) => Credentials::new(&key, &secret).map(CredentialSource::fixed),
            (None, Some(path)) => CredentialSource::file(path.into()),
            (None, None) => Err("there are no credentials: set both EXOSCALE_API_KEY and \
                EXOSCALE_API_SECRET, or EXOSCALE_API_CREDENTIALS_FILE, or their keys in --cloud-config"
                .to_owned()),
        };
        let credentials = credentials.map_err(SetupError)?;
        let first_endpoint = first_endpoint(
            setting("EXOSCALE_API_ENVIRONMENT", None).as_deref(),
            |key| setting("EXOSCALE_API_ENDPOINT", key),
            global.api_endpoint,
        )?;
        let http = trimtab_core::cloud::http_client()?;
        let zone =
            match setting("EXOSCALE_API_ZONE", None).or_else(|| setting("EXOSCALE_ZONE", None)) {
                Some(zone) => zone,
                None => own_zone(&http, &options.metadata_endpoint).await?,
            };
        Ok(Self {
            credentials,
            first_endpoint,
            zone: zone.to_lowercase(),
            http,
        })
    }
}

/// A variable that is set overrides its key, even when it is empty.
fn setting(variable: &str, key: Option<String>) -> Option<String> {
    let value = std::env::var_os(variable)
        .map(|value| value.to_string_lossy().into_owned())
        .or(key)?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The variable wins over the environment's name, which wins over the file's key.
fn first_endpoint(
    environment: Option<&str>,
    variable_or: impl FnOnce(Option<String>) -> Option<String>,
    key: Option<String>,
) -> Result<Url, SetupError> {
    let key = if environment == Some("ppapi") {
        Some(PREPRODUCTION_ENDPOINT.to_owned())
    } else {
        key
    };
    let text = variable_or(key).unwrap_or_else(|| ENDPOINT.to_owned());
    Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            SetupError(format!(
                "EXOSCALE_API_ENDPOINT: {} is not allowed: use a URL such as {ENDPOINT}",
                quoted(&text)
            ))
        })
}

fn config_file(path: &Path) -> Result<ConfigFile, SetupError> {
    let failed = |fault| SetupError(format!("--cloud-config: {fault}"));
    let text = read_text(path).map_err(failed)?;
    // The parser's own message quotes the lines around the fault, which may hold the secret.
    let file: Option<ConfigFile> = serde_saphyr::from_str(&text).map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        failed(format!(
            "{} has a fault{place}: use YAML with the keys apiKey, apiSecret, apiCredentialsFile and apiEndpoint under `global:`",
            path.display()
        ))
    })?;
    Ok(file.unwrap_or_default())
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    let name = path.display();
    if read.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > LARGEST_FILE {
        return Err(format!("{name} is larger than 1 MiB: name the right file"));
    }
    let text =
        String::from_utf8(bytes).map_err(|_| format!("{name} is not UTF-8: save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

async fn own_zone(http: &reqwest::Client, metadata: &Url) -> Result<String, SetupError> {
    let mut url = metadata.clone();
    url.set_path("/latest/meta-data/availability-zone");
    let answer = async {
        http.get(url)
            .timeout(METADATA_PATIENCE)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await
    };
    answer.await.map(|zone| zone.trim().to_owned()).map_err(|error| {
        SetupError(format!(
            "there is no zone: set EXOSCALE_API_ZONE, such as ch-gva-2 (the instance metadata gave none: {})",
            with_causes(&error)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_environment_ppapi_selects_another_endpoint() {
        let endpoint = |environment| {
            first_endpoint(environment, |key| key, None)
                .unwrap()
                .to_string()
        };
        assert_eq!(endpoint(Some("ppapi")), PREPRODUCTION_ENDPOINT);
        assert_eq!([endpoint(Some("other")), endpoint(None)], [ENDPOINT; 2]);
    }
}
