//! The configuration file, which trimtab can share with the vendor's controller.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

const LARGEST_FILE: u64 = 1 << 20;

/// The keys that trimtab reads. Any others belong to the vendor's controller.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ConfigFile {
    pub(super) global: Option<Global>,
    load_balancer: Option<LoadBalancer>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Global {
    pub(super) api_key: Option<String>,
    pub(super) api_secret: Option<String>,
    pub(super) api_credentials_file: Option<String>,
    pub(super) api_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct LoadBalancer {
    disabled: Option<bool>,
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        match serde_saphyr::from_str::<Option<Self>>(&read_text(path)?) {
            Ok(file) => Ok(file.unwrap_or_default()),
            // The parser's message quotes the lines around the fault, which may hold the secret.
            Err(error) => {
                let place = error.location().map(|at| format!(" at line {}", at.line()));
                Err(format!(
                    "{} has a fault{}: use YAML with the keys apiKey, apiSecret, \
                     apiCredentialsFile and apiEndpoint under `global:`",
                    path.display(),
                    place.unwrap_or_default()
                ))
            }
        }
    }

    /// Whether the vendor's controller leaves load balancers alone. This never turns trimtab off.
    pub(super) fn disables_vendor(&self) -> bool {
        let section = self.load_balancer.as_ref();
        section.is_some_and(|section| section.disabled == Some(true))
    }
}

/// Reads a small UTF-8 file, without its byte-order mark.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(format!("{name} is larger than 1 MiB: name the right file"));
    }
    let text =
        String::from_utf8(bytes).map_err(|_| format!("{name} is not UTF-8: save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
