use super::entry;
use super::template::Template;

/// The names and defaults are autoneg's.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "negs")]
pub(crate) struct Options {
    /// Attach network endpoint groups to the backend services that Services name
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub(crate) enable_autoneg: bool,
    /// Also make the groups and keep their endpoints, on a cluster that is not GKE
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub(crate) manage_negs: bool,
    /// Names a backend service that the Service does not: {namespace}, {name}, {port} and {hash}, joined by hyphens
    #[arg(long, value_name = "TEMPLATE", default_value = "{name}-{port}")]
    pub(super) default_backendservice_name: Template,
    /// Let Services name their backend services; otherwise the template always does
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    pub(super) enable_custom_service_names: bool,
    /// Detach the groups when the annotations go; otherwise they are left and forgotten
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    pub(super) deregister_negs_on_annotation_removal: bool,
    /// For entries that give neither a rate nor connections
    #[arg(long, value_name = "RATE", default_value_t = 0.0, value_parser = entry::amount)]
    pub(super) max_rate_per_endpoint: f64,
    /// For entries that give neither, if there is no default rate
    #[arg(long, value_name = "COUNT", default_value_t = 0.0, value_parser = entry::amount)]
    pub(super) max_connections_per_endpoint: f64,
    /// Attach only for Services of these namespaces [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(super) namespaces: Vec<String>,
}
