//! The flags of NEG attachment.

use trimtab_core::Service;

use super::template::Template;

/// The names and defaults are autoneg's.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct NegOptions {
    /// Attach network endpoint groups to the backend services that Services name
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub(crate) enable_autoneg: bool,
    /// Also make the groups and keep their endpoints, on a cluster that is not GKE
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub(crate) manage_negs: bool,
    /// Names a backend service that the Service does not: {namespace}, {name}, {port} and {hash},
    /// joined by hyphens
    #[arg(long, value_name = "TEMPLATE", default_value = "{name}-{port}")]
    pub(crate) default_backendservice_name: Template,
    /// Let Services name their backend services; otherwise the template always does
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    pub(crate) enable_custom_service_names: bool,
    /// Detach the groups when the annotations go; otherwise they are left and forgotten
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    pub(crate) deregister_negs_on_annotation_removal: bool,
    /// For entries that give neither a rate nor connections
    #[arg(long, value_name = "RATE", default_value_t = 0.0, value_parser = amount)]
    pub(crate) max_rate_per_endpoint: f64,
    /// For entries that give neither, if there is no default rate
    #[arg(long, value_name = "COUNT", default_value_t = 0.0, value_parser = amount)]
    pub(crate) max_connections_per_endpoint: f64,
    /// Attach only for Services of these namespaces [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
}

impl NegOptions {
    pub(crate) fn is_enabled(&self) -> bool {
        self.enable_autoneg || self.manage_negs
    }

    pub(crate) fn covers(&self, service: &Service) -> bool {
        let is_its = |namespace: &String| namespace.trim() == service.name().namespace;
        self.namespaces.is_empty() || self.namespaces.iter().any(is_its)
    }
}

/// Parses a rate or a number of connections.
pub(crate) fn amount(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse() {
        Ok(number) if (0.0..=f64::from(i32::MAX)).contains(&number) => Ok(number),
        _ => Err("use a number from 0 to 2147483647"),
    }
}
