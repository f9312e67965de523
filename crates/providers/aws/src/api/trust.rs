//! `AWS_CA_BUNDLE`, which the SDK for Rust does not read by itself.

use aws_config::ConfigLoader;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use reqwest::{Certificate, Client};
use trimtab_core::SetupError;
use trimtab_core::cloud::http_client_from;
use trimtab_core::text::quoted;

const VARIABLE: &str = "AWS_CA_BUNDLE";

/// The roots to trust in place of the system's.
pub(super) struct CaBundle {
    pem: Vec<u8>,
    roots: Vec<Certificate>,
}

fn refusal(why: impl std::fmt::Display) -> SetupError {
    SetupError(format!(
        "{VARIABLE}: {why}: name a file of PEM certificates"
    ))
}

impl CaBundle {
    pub(super) fn from_environment() -> Result<Option<Self>, SetupError> {
        let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        let shown = quoted(&path.to_string_lossy());
        let pem = std::fs::read(&path)
            .map_err(|error| refusal(format!("cannot read {shown}: {error}")))?;
        match Certificate::from_pem_bundle(&pem) {
            Ok(roots) if !roots.is_empty() => Ok(Some(Self { pem, roots })),
            _ => Err(refusal(format!("{shown} holds no certificate"))),
        }
    }

    /// The SDK panics on a root that it cannot parse, so [`http_client`] must come first.
    pub(super) fn apply_to(self, loader: ConfigLoader) -> Result<ConfigLoader, SetupError> {
        let context = TlsContext::builder()
            .with_trust_store(TrustStore::empty().with_pem_certificate(self.pem))
            .build()
            .map_err(refusal)?;
        let client = Builder::new().build_with_connector_fn(move |settings, components| {
            let mut connector = Connector::builder()
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .tls_context(context.clone())
                .proxy_config(ProxyConfig::from_env());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector.build()
        });
        Ok(loader.http_client(client))
    }
}

pub(super) fn http_client(bundle: Option<&CaBundle>) -> Result<Client, SetupError> {
    let Some(bundle) = bundle else {
        return http_client_from(Client::builder());
    };
    http_client_from(Client::builder().tls_certs_only(bundle.roots.clone())).map_err(refusal)
}
